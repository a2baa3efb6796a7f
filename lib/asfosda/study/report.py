"""A study's report: `summary.csv`, `runs.csv`, `report.json` and `report.html`."""

import csv
import io
import json
from collections.abc import Sequence
from importlib import resources
from statistics import fmean
from typing import Any

import jinja2

from asfosda.query.discrepancy import group_size
from asfosda.store import files
from asfosda.study import figures
from asfosda.study.methods import (
    ALL_LABELS,
    DEFAULT_K,
    METHODS,
    OTHER_MEASURES,
    PAPER,
    SOURCE_ONLY,
    TABLE_1,
    TABLE_2,
    Arm,
)
from asfosda.study.plan import Plan
from asfosda.study.results import Result
from asfosda.study.summary import summarise

Rows = Sequence[dict[str, Any]]


def write_report(plan: Plan, results: Sequence[Result]) -> None:
    summary, runs = summarise(results, plan.budget), [result.row() for result in results]
    networks = dict.fromkeys(row["network"] for row in summary)
    sections = {name: _section(plan, name, summary, [r for r in results if r.network == name]) for name in networks}
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(template)
    texts = {
        "summary.csv": _csv(summary),
        "runs.csv": _csv([_flat(run) for run in runs]),
        "report.json": json.dumps({"summary": summary, "runs": runs}, indent=1) + "\n",
        "report.html": page.render(plan=plan, sections=sections, classes=results[0].test),
    }
    for name, text in texts.items():
        with files.atomic(plan.out / name) as temporary:
            temporary.write_text(text, encoding="utf-8", newline="")


def _flat(run: dict[str, Any]) -> dict[str, Any]:
    """No cell begins with a user's text, which a spreadsheet could take for a formula."""
    plain = {key: value for key, value in run.items() if key not in ("picked", "class_dice")}
    return plain | {f"dice of {name}": dice for name, dice in run["class_dice"].items()}


def _csv(rows: Rows) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(key for row in rows for key in row), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: float(f"{v:.4g}") if isinstance(v, float) else v for key, v in row.items()} for row in rows)
    return text.getvalue()


def _section(plan: Plan, network: str, summary: Rows, results: Sequence[Result]) -> dict[str, Any]:
    def is_main(method: str, labels: int, candidates: str) -> bool:
        return candidates == DEFAULT_K and (labels == plan.budget or not METHODS[method].strategy)

    rows = [row for row in summary if row["network"] == network]
    main = {row["method"]: row for row in rows if is_main(row["method"], row["labels"], row["candidates"])}

    def table(arms: Sequence[Arm]) -> Rows:
        return [main[arm.method] for arm in arms if arm.method in main]

    order = [arm.method for arm in TABLE_1]
    shown = [r for r in results if r.method in order and is_main(r.method, r.labels, r.candidates)]
    seeds = [run.seed for run in shown]
    seed = min(seeds, key=lambda seed: (-seeds.count(seed), seed), default=None)
    shown = sorted((run for run in shown if run.seed == seed), key=lambda run: order.index(run.method))
    return {
        "table_1": table(TABLE_1),
        "table_2": table(TABLE_2) and table([*TABLE_2, METHODS[PAPER]]),
        "others": [row for row in rows if row not in table([*TABLE_1, *TABLE_2])],
        "figures": _figure_3(plan, results),
        "seed": seed,
        "overlays": {case: figures.overlays(case, shown) for case in shown[0].slices} if shown else {},
    }


def _on_shared_seeds(groups: dict[Any, list[Result]]) -> dict[Any, float]:
    """The mean Dice of each group over the seeds that all have, so that no point gains from other seeds."""
    seeds = set.intersection(*({run.seed for run in runs} for runs in groups.values())) if groups else set()
    return {key: fmean(r.test["all"]["dice"] for r in runs if r.seed in seeds) for key, runs in groups.items() if seeds}


def _grouped(results: Sequence[Result], *fields: str) -> dict[Any, list[Result]]:
    groups: dict[Any, list[Result]] = {}
    for result in results:
        groups.setdefault(tuple(getattr(result, field) for field in fields), []).append(result)
    return groups


def _figure_3(plan: Plan, results: Sequence[Result]) -> dict[str, str]:
    pool, pictures = results[0].pool, {}
    usual = [r for r in results if r.candidates == DEFAULT_K]
    varied = [m for m in METHODS if METHODS[m].strategy and len({r.labels for r in usual if r.method == m}) > 1]
    dice = _on_shared_seeds(
        _grouped([r for r in usual if r.method in (*varied, SOURCE_ONLY, ALL_LABELS)], "method", "labels")
    )
    if varied and dice:
        lines = {
            name: [(100 * n / pool, d) for (m, n), d in dice.items() if m in (name, SOURCE_ONLY)] for name in varied
        }
        pictures["Dice against budget"] = figures.curves(lines, "Labels, % of the pool", dice.get((ALL_LABELS, pool)))
    dice = _on_shared_seeds(
        _grouped([r for r in results if (r.method, r.labels) == (PAPER, plan.budget)], "candidates")
    )
    if len(dice) > 1:
        points = [(100 * group_size(pool - 1, plan.budget, k) / pool, value) for (k,), value in dice.items()]
        pictures["Dice against K"] = figures.curves({PAPER: points}, "K, % of the pool")
    names = [arm.method for arm in (*OTHER_MEASURES, *TABLE_2[:3])]
    dice = _on_shared_seeds(_grouped([r for r in usual if r.method in names and r.labels == plan.budget], "method"))
    if any((arm.method,) in dice for arm in OTHER_MEASURES):
        values = {name.partition("_")[0]: dice[name,] for name in names if (name,) in dice}
        pictures["Uncertainty measures, without self-training"] = figures.dots(values)
    return pictures
