"""What the campaign has to do next, read from its state. Nothing here needs torch."""

import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from filelock import Timeout

from asfosda.campaign import measures, versions
from asfosda.campaign.label_index import final_labels
from asfosda.campaign.versions import Version
from asfosda.errors import AsfosdaError
from asfosda.store.classes import among, without
from asfosda.store.workspace import Workspace

TRAINING_LOCK = "training"
Labels = Mapping[str, sqlite3.Row]


def require_labels(workspace: Workspace) -> Labels:
    labels = final_labels(workspace)
    if not labels:
        problem = workspace.db.value("SELECT problem FROM labels WHERE tag = 'final' AND problem IS NOT NULL")
        advice = problem or "Ask for the next sample, and submit its label first."
        raise AsfosdaError(f"There are no labels to train on. {advice}")
    return labels


def digests(labels: Labels) -> dict[str, str]:
    return {case_id: row["digest"] for case_id, row in labels.items()}


def still_holds(workspace: Workspace, warmup: Version, labels: Labels) -> bool:
    """Not once one of its labels was corrected, removed or set aside, or a class was added that only the source has."""
    known = among(workspace.settings.labels, versions.get_version(workspace, 0).finds)
    return warmup.labels.items() <= digests(labels).items() and not without(known, warmup.finds)


def warmup_due(workspace: Workspace) -> bool:
    """After the first label and, until the first full training, when a label was corrected or brings a new class."""
    if versions.latest(workspace, "trained"):
        return False
    labels, warmup = final_labels(workspace), versions.latest(workspace, "warmup")
    if not labels or warmup is None:
        return bool(labels)
    known = versions.get_version(workspace, 0).finds
    contained = [name for row in labels.values() for name in row["contains"]]
    return not still_holds(workspace, warmup, labels) or bool(without(contained, (*warmup.taught, *known)))


UNSCORED = "FROM scans WHERE NOT test AND NOT EXISTS (SELECT 1 FROM scores WHERE version = ? AND case_id = id)"


def unscored(workspace: Workspace, version: int) -> list[str]:
    """Labelled cases come first, because picks keep away from them."""
    return workspace.db.column(f"SELECT id {UNSCORED} ORDER BY NOT labeled, lot", version)


def count_unscored(workspace: Workspace, version: int) -> int:
    """Among the unlabelled cases."""
    return workspace.db.value(f"SELECT count(*) {UNSCORED} AND NOT labeled", version)


def scoring_due(workspace: Workspace) -> bool:
    """Once there has been a warm-up or a training, whenever the served model has not scored the whole pool."""
    if workspace.db.value("SELECT max(version) FROM versions") == 0:
        return False
    current = versions.served_number(workspace)
    has_pool = workspace.db.row("SELECT 1 FROM pool LIMIT 1") is not None
    any_unscored = f"SELECT 1 {UNSCORED} LIMIT 1"
    is_behind = workspace.db.get("scored_version") != current or workspace.db.row(any_unscored, current) is not None
    return has_pool and (is_behind or measures.are_due(workspace, current))


def scores_are_behind(workspace: Workspace) -> bool:
    return warmup_due(workspace) or scoring_due(workspace)


def training_state(workspace: Workspace) -> dict[str, Any] | None:
    """The current or last run, in the server or not."""
    state = workspace.db.get("training")
    if state and state["state"] == "running":
        # A run that was killed could not say so itself, but it has let go of the lock.
        with suppress(Timeout, sqlite3.OperationalError), workspace.lock(TRAINING_LOCK).acquire(timeout=0):
            state = workspace.db.get("training")
            if state["state"] == "running":
                state["state"] = "stopped"
                workspace.db.set("training", state)
    return state


def running(workspace: Workspace) -> str | None:
    """`warmup` or `trained`, while a run of that kind is under way."""
    state = training_state(workspace)
    return state["kind"] if state and state["state"] == "running" else None
