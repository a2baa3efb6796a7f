"""Where a campaign stands. Nothing here needs torch."""

import time
from collections import Counter
from typing import Any

from asfosda.campaign import duties, rounds, versions
from asfosda.campaign.label_index import DRAFT, final_labels
from asfosda.campaign.pacs import series
from asfosda.campaign.trend import payoff, trend
from asfosda.store.classes import among, without
from asfosda.store.workspace import Workspace

BY_ITSELF = "A running server does this by itself."


def class_groups(workspace: Workspace) -> dict[str, list[str]]:
    """The campaign's classes that the source model knows, those that are new, and the source's that go unused."""
    classes, source = workspace.settings.labels, versions.get_version(workspace, 0).finds
    groups = {"known": among(classes, source), "new": without(classes, source), "dropped": without(source, classes)}
    return {group: list(names) for group, names in groups.items()}


def describe_classes(groups: dict[str, Any]) -> str:
    titles = {"known": "Known classes", "new": "New classes", "dropped": "Source classes left out"}
    return " ".join(f"{title}: {', '.join(groups[group])}." for group, title in titles.items() if groups[group])


def status(workspace: Workspace, *, served: bool = False) -> dict[str, Any]:
    """With `served`, the next step leaves to the server what that does by itself."""
    db, classes, current = workspace.db, workspace.settings.labels, versions.served(workspace)
    labels = final_labels(workspace)
    counts = Counter(name for row in labels.values() for name in row["contains"])
    unlabeled = db.value("SELECT count(*) FROM pool")
    report = {
        "classes": list(classes),
        **class_groups(workspace),
        "cases": db.value("SELECT count(*) FROM scans"),
        "budget": rounds.budget(workspace),
        "labeled": list(labels),
        "unlabeled": unlabeled,
        "scored": unlabeled - duties.count_unscored(workspace, current.version),
        "leased": db.column("SELECT id FROM scans WHERE leased_until > ? ORDER BY id", time.time()),
        "drafts": db.column("SELECT id FROM labels JOIN scans ON id = case_id WHERE tag = ? ORDER BY id", DRAFT),
        "partial": {c: list(rest) for c, row in labels.items() if (rest := without(classes, row["complete"]))},
        "test": db.column("SELECT id FROM scans WHERE test ORDER BY id"),
        "excluded": dict(map(tuple, db.rows("SELECT id, excluded FROM cases WHERE present AND excluded IS NOT NULL"))),
        "labels_per_class": {name: counts[name] for name in classes},
        "model_version": current.version,
        "model_kind": current.kind,
        "unseen": list(without(classes, current.finds)),
        "training": duties.training_state(workspace),
        "trend": trend(workspace),
        "test_dice": current.test_dice,
        "payoff": payoff(workspace),
        "pacs": series.summary(workspace),
        "problems": _problems(workspace) + series.left_out(workspace),
    }
    return report | {
        "warnings": _warnings(workspace, report),
        "next_step": _next_step(workspace, report, labels, served),
    }


def _problems(workspace: Workspace) -> list[str]:
    """Files that are left out, each with its reason."""
    db = workspace.db
    return [
        *db.column("SELECT problem FROM cases WHERE present AND problem IS NOT NULL ORDER BY id"),
        *db.column("SELECT problem FROM labels WHERE problem IS NOT NULL ORDER BY case_id"),
        *(
            f"{path} matches no scan. If its scan was moved or renamed, do the same to it."
            for path in db.get("stray_labels") or []
        ),
    ]


def _warnings(workspace: Workspace, report: dict[str, Any]) -> list[str]:
    note = workspace.db.get("source_note")
    warnings = [note] if note and not report["labeled"] else []
    absent = [name for name, count in report["labels_per_class"].items() if not count]
    if report["labeled"] and (new := without(absent, report["known"])):
        warnings.append(f"No label contains {', '.join(new)}. Put a case that shows it at the front of the queue.")
    if report["labeled"] and (known := among(absent, report["known"])):
        warnings.append(f"No label contains {', '.join(known)}, so training keeps it as the source model draws it.")
    if report["model_version"] and (unseen := without(report["unseen"], absent)):
        warnings.append(f"The served model does not find {', '.join(unseen)} yet.")
    newest = versions.latest(workspace, "trained")
    if newest and newest.held_back and newest.version > report["model_version"]:
        warnings.append(f"Version {newest.version} is kept but not served. {newest.held_back}")
    if report["training"] and report["training"]["state"] == "failed":
        warnings.append(f"The last training failed: {report['training']['error']}.")
    return warnings + (report["pacs"]["trouble"] if report["pacs"] else [])


def _next_step(workspace: Workspace, report: dict[str, Any], labels: duties.Labels, served: bool) -> str:
    if not report["cases"] and report["pacs"]:
        return "Wait for series from the PACS." if served else f"Fetch the series with `asfosda sync`. {BY_ITSELF}"
    if not report["cases"]:
        return "Add scans to the studies folder."
    if not labels:
        return "Label the seed case: ask for the next sample."
    if report["training"] and report["training"]["state"] == "running":
        return "Wait for the training, or go on labelling."
    missing = min(report["budget"] - len(labels), report["unlabeled"])
    if missing > 0 and duties.scores_are_behind(workspace):
        return (
            "Wait for the scores, for the best picks."
            if served
            else f"Score the pool with `asfosda score`. {BY_ITSELF}"
        )
    if missing > 0:
        return f"Label {missing} more to reach the budget, then train."
    trained = versions.latest(workspace, "trained")
    if trained is None or trained.labels != duties.digests(labels):
        return "Train."
    return "The model has learned from every label. Use it, or label more and train again."
