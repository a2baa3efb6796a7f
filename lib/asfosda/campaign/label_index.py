"""The database's index of the label files. The files are the truth: the index is rebuilt from them where it differs."""

import json
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asfosda.campaign.cases import FOLDER, scan_digest, scan_path
from asfosda.errors import AsfosdaError, one_line
from asfosda.store import files
from asfosda.store.classes import among
from asfosda.store.workspace import Workspace
from asfosda.volumes.formats import find_volumes, stem

if TYPE_CHECKING:
    from asfosda.volumes.labels import Label

FINAL, DRAFT, ORIGINAL = "final", "draft", "original"
TAGS = (FINAL, DRAFT, ORIGINAL)
STOCK_INDEX = "datastore_v2.json"


def label_row(workspace: Workspace, case_id: str, tag: str) -> sqlite3.Row | None:
    return workspace.db.row("SELECT * FROM labels WHERE case_id = ? AND tag = ?", case_id, tag)


def final_labels(workspace: Workspace, *, test: bool = False) -> dict[str, sqlite3.Row]:
    """The labels to train on or, with `test`, those set aside, by case id."""
    rows = workspace.db.rows(
        "SELECT labels.* FROM labels JOIN scans ON id = case_id WHERE tag = ? AND labeled AND test = ? ORDER BY id",
        *(FINAL, test),
    )
    return {row["case_id"]: row for row in rows}


def describe(label: Label, classes: Sequence[str], complete: Sequence[str] | None) -> dict[str, Any]:
    """The index columns that follow from a label's content. By default it speaks for the classes that it names."""
    complete = among(classes, list(label.names.values()) if complete is None else complete)
    return {
        "names": label.names,
        "complete": complete,
        "contains": among(complete, [classes[value - 1] for value in label.values]),
        "digest": label.digest(*complete),
    }


def index_label(workspace: Workspace, case_id: str, tag: str, path: Path, stamp: str, **columns: Any) -> None:
    relative = path.relative_to(workspace.studies).as_posix()
    workspace.db.put("labels", case_id=case_id, tag=tag, path=relative, stamp=stamp, **columns)
    if tag == FINAL:
        workspace.db.run("UPDATE cases SET labeled = ? WHERE id = ?", "problem" not in columns, case_id)


def forget_label(workspace: Workspace, case_id: str, tag: str) -> None:
    workspace.db.run("DELETE FROM labels WHERE case_id = ? AND tag = ?", case_id, tag)
    if tag == FINAL:
        workspace.db.run("UPDATE cases SET labeled = 0 WHERE id = ?", case_id)


def sync_labels(workspace: Workspace) -> None:
    """Index the label files that were put in place, changed or removed by hand, or just before a crash."""
    db = workspace.db
    cases = {row[0]: row[1] for row in db.rows("SELECT id, problem IS NULL FROM cases WHERE present")}
    stock: dict[str, Any] = {}
    for tag in TAGS:
        indexed = {row[0]: row[1:] for row in db.rows("SELECT case_id, path, stamp FROM labels WHERE tag = ?", tag)}
        found = _newest_files(workspace, tag)
        for case_id in indexed.keys() - found.keys():
            with db.transaction():
                row = label_row(workspace, case_id, tag)
                if row and not (workspace.studies / row["path"]).exists():
                    forget_label(workspace, case_id, tag)
                    db.log(FOLDER, "label removed", case_id, tag=tag)
        for case_id, (path, stamp) in found.items():
            if cases.get(case_id) and indexed.get(case_id) != (path, stamp):
                stock = stock or _stock_index(workspace)
                _index_file(workspace, case_id, tag, workspace.studies / path, stamp, stock)
        strays = [path for case_id, (path, _) in found.items() if case_id not in cases]
        if tag == FINAL and strays != (db.get("stray_labels") or []):
            db.set("stray_labels", strays)


def _newest_files(workspace: Workspace, tag: str) -> dict[str, tuple[str, str]]:
    """Path and stamp by case id. Stock MONAI Label leaves an older label behind when the extension changes."""
    found = sorted(find_volumes(workspace.labels / tag).items(), key=lambda item: item[1].st_mtime_ns)
    return {stem(name): (f"{workspace.labels.name}/{tag}/{name}", files.stamp(status)) for name, status in found}


def _index_file(workspace: Workspace, case_id: str, tag: str, path: Path, stamp: str, stock: dict[str, Any]) -> None:
    from asfosda.volumes.labels import read_label
    from asfosda.volumes.masks import read_notes
    from asfosda.volumes.reading import read_grid

    classes, name = workspace.settings.labels, path.relative_to(workspace.studies).as_posix()
    before = label_row(workspace, case_id, tag)
    try:
        notes = read_notes(path, name)
        stock_info = stock["objects"].get(case_id, {}).get("labels", {}).get(tag, {}).get("info", {})
        label_info = None if notes else stock_info.get("label_info")
        label = read_label(path, read_grid(scan_path(workspace, case_id)), classes, label_info=label_info, name=name)
        columns = describe(label, classes, notes.get("complete"))
        # A file without names that was only copied or touched still belongs to its scan and its classes.
        if before and before["digest"] and label.digest(*before["complete"]) == before["digest"] and not notes:
            columns = describe(label, classes, before["complete"])
            notes = {"scan": before["scan"]}
        scan = scan_digest(workspace, case_id)
        columns |= {"info": notes.get("info", stock_info), "scan": notes.get("scan", scan)}
        if columns["scan"] != scan:
            columns["problem"] = (
                f"{name} was drawn on an earlier content of its scan. "
                f"If it still fits, confirm it with `asfosda case mark STUDIES {case_id}`."
            )
    except AsfosdaError as error:
        columns = {"problem": str(error)}
    with workspace.db.transaction():
        now = label_row(workspace, case_id, tag)
        # Unless a submit came in between, which has indexed its own file.
        if now == before and path.exists() and files.stamp(path.stat()) == stamp:
            index_label(workspace, case_id, tag, path, stamp, **columns)
            if not before or before["digest"] != columns.get("digest"):
                workspace.db.log(FOLDER, "label found", case_id, tag=tag, problem=columns.get("problem"))


def _stock_index(workspace: Workspace) -> dict[str, Any]:
    """Stock MONAI Label keeps the class names of its labels here, and their order may not be ours."""
    path = workspace.studies / STOCK_INDEX
    try:
        return {"objects": {}} | json.loads((path.read_bytes() if path.is_file() else b"") or "{}")
    except (TypeError, ValueError) as error:
        raise AsfosdaError(
            f"{path} names the classes of existing labels, but cannot be read: {one_line(error)}. Repair or remove it."
        ) from None
