"""The statistics of a study: one row for each method and setting, over its seeds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

from scipy import stats

from asfosda.study.methods import ALL_LABELS, DEFAULT_K, METHODS, PAPER
from asfosda.study.results import Result

REFERENCES = (PAPER, "rand")
Runs = Sequence[Result]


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


def difference(runs: Runs, others: Runs) -> tuple[float | None, float | None, float | None]:
    """The mean difference in Dice over the seeds that both have, and its 95% interval by Student's t."""
    gaps = [run.test["all"]["dice"] - other.test["all"]["dice"] for run, other in _paired(runs, others)]
    if len(gaps) < 2:
        return _mean(gaps), None, None
    reach = float(stats.t.ppf(0.975, len(gaps) - 1)) * stdev(gaps) / len(gaps) ** 0.5
    return fmean(gaps), fmean(gaps) - reach, fmean(gaps) + reach


def gap_ratio(runs: Runs, papers: Runs, tops: Runs) -> float | None:
    """The gap to all labels as a share of the paper's, on the seeds that all three have. None if it has none."""
    seeds = set.intersection(*({run.seed for run in side} for side in (runs, papers, tops)))
    own, paper, top = (sum(r.test["all"]["dice"] for r in side if r.seed in seeds) for side in (runs, papers, tops))
    return (top - own) / (top - paper) if top > paper else None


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
        row["gap_ratio"] = gap_ratio(runs, groups.get((network, PAPER, compared_at, DEFAULT_K), []), tops)
        for reference in REFERENCES:
            others = groups.get((network, reference, compared_at, DEFAULT_K), [])
            others = [] if others is runs else others
            row |= dict(
                zip((f"minus_{reference}{end}" for end in ("", "_low", "_high")), difference(runs, others), strict=True)
            )
            row[f"p_{reference}"] = mann_whitney(runs, others)
        rows.append(
            row
            | {
                key: _mean(line[key] for line in lines)
                for key in ("warmup_steps", "steps", "seconds", "scoring_seconds")
            }
        )
    return rows
