"""How each model version did on the labels that came after it."""

from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

from asfosda.store.workspace import Workspace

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
