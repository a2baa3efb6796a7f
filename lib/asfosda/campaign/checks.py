"""Is it getting better? Models are only ever scored on labels that they were not trained on."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from asfosda.campaign import versions
from asfosda.campaign.cases import scan_path, setting_aside
from asfosda.campaign.label_index import final_labels
from asfosda.campaign.labeling import stored_label
from asfosda.campaign.loading import load_version
from asfosda.campaign.trend import Dice, mean_by_class, mean_of
from asfosda.errors import AsfosdaError
from asfosda.inference.segmentation import segment_scan
from asfosda.models.model import Model
from asfosda.models.optimizing import optimized
from asfosda.progress import track
from asfosda.store.workspace import Workspace
from asfosda.volumes.metrics import dice
from asfosda.volumes.reading import read_scan

CLEARLY_WORSE = 2.0
"""Dice points."""


def check_new_labels(workspace: Workspace) -> None:
    """Score the served model on each label that no run has trained on yet."""
    db, current = workspace.db, versions.served(workspace)
    checked = {tuple(row) for row in db.rows("SELECT case_id, digest FROM checks")}
    labels = final_labels(workspace)
    new = [c for c, row in labels.items() if c not in current.labels and (c, row["digest"]) not in checked]
    if new and workspace.has_model(current.version):
        for case_id, result in _dice(workspace, load_version(workspace, current.version), new, "New labels").items():
            db.put("checks", case_id=case_id, digest=labels[case_id]["digest"], version=current.version, dice=result)


def judge(workspace: Workspace, model: Model, trained_on: Sequence[str]) -> tuple[Dice | None, str | None]:
    """A new model's Dice on the test cases and, if it is clearly worse than the served model there, the reason."""
    cases = [case_id for case_id in final_labels(workspace, test=True) if case_id not in trained_on]
    if not cases:
        return None, None
    current = versions.served(workspace)
    new = _dice(workspace, model, cases, "Test cases")
    if not workspace.has_model(current.version):
        return mean_by_class(list(new.values())), None
    fair = [case_id for case_id in new if case_id not in current.labels]
    old = _dice(workspace, load_version(workspace, current.version), fair, "Test cases, served model")
    before, after = (mean_of(mean_by_class([results[case_id] for case_id in old])) for results in (old, new))
    reason = None
    if before is not None and after is not None and after < before - CLEARLY_WORSE:
        reason = (
            f"Its Dice on {len(old)} test cases is {after:.1f}, and that of version {current.version} is {before:.1f}."
        )
    return mean_by_class(list(new.values())), reason


def _dice(workspace: Workspace, model: Model, cases: Sequence[str], description: str) -> dict[str, Dice]:
    """Dice by case and class, for the classes that each label speaks for. Cases that cannot be read are left out."""
    classes, results, model = workspace.settings.labels, {}, optimized(model)
    for case_id in track(cases, description):
        with suppress(AsfosdaError):
            with setting_aside(workspace, case_id):
                scan = read_scan(scan_path(workspace, case_id), workspace.channels)
            row, label = stored_label(workspace, case_id)
            values = dice(segment_scan(model, scan, classes).array, label.array, len(classes))
            results[case_id] = {
                name: round(float(value), 2) if name in row["complete"] and not np.isnan(value) else None
                for name, value in zip(classes, values, strict=True)
            }
    return results
