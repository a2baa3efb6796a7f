"""The statistics of a study: one row for each method and setting, over its seeds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy import stats

from asfosda.study.methods import ALL_LABELS, DEFAULT_K, METHODS, PAPER
from asfosda.study.results import Result

REFERENCES = (PAPER, "rand")
Runs = Sequence[Result]
Estimate = tuple[float | None, float | None, float | None]
"""A figure, and the ends of its 95% interval."""


def _mean(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None


def _deviation(values: Sequence[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None


def by_case(runs: Runs, metric: str) -> list[float]:
    """For each test case, the mean over its classes and then over the seeds."""
    cases = runs[0].test["cases"]
    means = (_mean(_mean(one[metric] for one in run.test["cases"][case].values()) for run in runs) for case in cases)
    return [mean for mean in means if mean is not None]


def _paired(runs: Runs, others: Runs) -> list[tuple[Result, Result]]:
    return [(run, other) for run in runs for other in others if run.seed == other.seed]


def _t(seeds: int) -> float:
    return float(stats.t.ppf(0.975, seeds - 1))


def _columns(name: str, estimate: Estimate) -> dict[str, float | None]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def difference(runs: Runs, others: Runs) -> Estimate:
    """The mean difference in Dice over the seeds that both have, and its 95% interval by Student's t."""
    gaps = [run.test["all"]["dice"] - other.test["all"]["dice"] for run, other in _paired(runs, others)]
    if len(gaps) < 2:
        return _mean(gaps), None, None
    reach = _t(len(gaps)) * stdev(gaps) / len(gaps) ** 0.5
    return fmean(gaps), fmean(gaps) - reach, fmean(gaps) + reach


def gap_ratio(runs: Runs, papers: Runs, tops: Runs) -> Estimate:
    """The gap to all labels as a share of the paper's, on the seeds that all three have, and Fieller's 95% interval.

    There is no ratio if the paper has no gap, and no interval unless that gap is clear of zero.
    """
    sides = [{run.seed: run.test["all"]["dice"] for run in side} for side in (runs, papers, tops)]
    seeds = sorted(set.intersection(*map(set, sides)))
    own, paper, top = (np.array([side[seed] for seed in seeds]) for side in sides)
    if top.sum() <= paper.sum():
        return None, None, None
    gaps = np.stack([top - own, top - paper])
    means = gaps.mean(axis=1)
    ratio = float(means[0] / means[1])
    if len(seeds) < 2:
        return ratio, None, None
    # The ratios r for which a t-test finds no difference between the method's gaps and r times the paper's.
    (constant, mixed), (_, square) = np.outer(means, means) - _t(len(seeds)) ** 2 * np.cov(gaps) / len(seeds)
    if square <= 0:
        return ratio, None, None
    reach = max(mixed**2 - square * constant, 0) ** 0.5
    return ratio, float((mixed - reach) / square), float((mixed + reach) / square)


def mann_whitney(runs: Runs, others: Runs) -> float | None:
    """Two-sided, on the test cases' Dice. Seeds are averaged first, so that no case counts more than once."""
    pairs = _paired(runs, others)
    return (
        float(stats.mannwhitneyu(*(by_case(side, "dice") for side in zip(*pairs, strict=True))).pvalue)
        if pairs
        else None
    )


def summarise(results: Runs, budget: int) -> list[dict[str, Any]]:
    """A method that picks cases is compared with the references at its own number of labels, and others at `budget`."""
    groups: defaultdict[tuple[str, str, int, str], list[Result]] = defaultdict(list)
    for result in sorted(
        results, key=lambda r: (r.network != "unet", r.network, list(METHODS).index(r.method), r.labels)
    ):
        groups[result.network, result.method, result.labels, result.candidates].append(result)
    rows = []
    for (network, method, labels, candidates), runs in groups.items():
        lines = [run.row() for run in runs]
        row: dict[str, Any] = {"network": network, "method": method, "labels": labels, "candidates": candidates}
        row["seeds"] = len(runs)
        for metric in ("dice", "hd95"):
            row |= {key: _mean(line[key] for line in lines) for key in (metric, f"{metric}_known", f"{metric}_new")}
            row[f"{metric}_sd_cases"] = _deviation(by_case(runs, metric))
            row[f"{metric}_sd_seeds"] = _deviation([line[metric] for line in lines])
        tops = groups.get((network, ALL_LABELS, runs[0].pool, DEFAULT_K), [])
        own, top = (sum(pair[side].test["all"]["dice"] for pair in _paired(runs, tops)) for side in (0, 1))
        row["share_of_all_labels"] = 100 * own / top if top else None
        compared_at = labels if METHODS[method].strategy else budget
        row |= _columns("gap_ratio", gap_ratio(runs, groups.get((network, PAPER, compared_at, DEFAULT_K), []), tops))
        for reference in REFERENCES:
            others = groups.get((network, reference, compared_at, DEFAULT_K), [])
            others = [] if others is runs else others
            row |= _columns(f"minus_{reference}", difference(runs, others))
            row[f"p_{reference}"] = mann_whitney(runs, others)
        rows.append(
            row
            | {
                key: _mean(line[key] for line in lines)
                for key in ("warmup_steps", "steps", "seconds", "scoring_seconds")
            }
        )
    return rows
