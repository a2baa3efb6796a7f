"""How each model version did on the labels that came after it."""

from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

from asfosda.campaign.versions import list_versions
from asfosda.store.workspace import Workspace

WORTH_A_LABEL = 0.2
"""Dice points."""
Dice = dict[str, float | None]
"""0 to 100 by class. None where there was nothing to measure."""


def mean_of(dice: Dice) -> float | None:
    values = [value for value in dice.values() if value is not None]
    return round(fmean(values), 2) if values else None


def mean_by_class(results: Sequence[Dice]) -> Dice:
    names = dict.fromkeys(name for result in results for name in result)
    return {name: mean_of({str(i): result.get(name) for i, result in enumerate(results)}) for name in names}


def trend(workspace: Workspace) -> list[dict[str, Any]]:
    """One entry for each version that met new labels. A label that has since been corrected or removed is left out."""
    rows = workspace.db.rows(
        "SELECT version, dice FROM checks JOIN labels USING (case_id, digest) WHERE tag = 'final' ORDER BY version"
    )
    entries = []
    for version, group in groupby(rows, key=lambda row: row["version"]):
        results = [row["dice"] for row in group]
        by_class = mean_by_class(results)
        entries.append({"model_version": version, "labels": len(results), "dice": by_class, "mean": mean_of(by_class)})
    return entries


def payoff(workspace: Workspace) -> dict[str, Any]:
    """Whether more labels still pay, from the last two models that differ in their number of labels.

    `points` has each such model's Dice: on the test cases if two have that, and else on the labels that came later.
    """
    records = [record for record in list_versions(workspace) if record["kind"] != "source"]
    tested = {r["version"]: mean_of(r["test_dice"]) for r in records if r["test_dice"]}
    later = {entry["model_version"]: entry["mean"] for entry in trend(workspace)}

    def points_of(dice: dict[int, float | None]) -> list[dict[str, Any]]:
        by_labels = {len(r["labels"]): r["version"] for r in records if dice.get(r["version"]) is not None}
        return [
            {"labels": n, "model_version": version, "dice": dice[version]} for n, version in sorted(by_labels.items())
        ]

    on_test = len(points_of(tested)) >= max(1, min(2, len(points_of(later))))
    points = points_of(tested if on_test else later)
    if len(points) < 2:
        advice = "Two adapted models must be measured first: label a few test cases, or train again after new labels."
        return {"pays": None, "points": points, "text": f"Too early to tell. {advice}"}
    before, after = points[-2:]
    pays = (after["dice"] - before["dice"]) / (after["labels"] - before["labels"]) >= WORTH_A_LABEL
    basis = "on the test cases" if on_test else "on the labels that came after each model, which is a rough guide"
    change = f"From {before['labels']} to {after['labels']} labels, "
    change += f"Dice went from {before['dice']:.1f} to {after['dice']:.1f}"
    return {"pays": pays, "points": points, "text": f"{'Yes' if pays else 'Hardly'}. {change} {basis}."}
