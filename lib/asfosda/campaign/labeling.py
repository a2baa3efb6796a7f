"""Accepting, reading and removing labels. A label that is replaced or removed is kept in the workspace."""

import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asfosda.campaign.cases import scan_digest, scan_path
from asfosda.campaign.label_index import DRAFT, FINAL, TAGS, describe, forget_label, index_label, label_row
from asfosda.errors import AsfosdaError, NotFoundError
from asfosda.store import files
from asfosda.store.classes import numbered, parse_classes, without
from asfosda.store.database import now
from asfosda.store.workspace import Workspace
from asfosda.volumes.formats import DETACHED, EXTENSIONS, extension
from asfosda.volumes.grid import Volume
from asfosda.volumes.labels import by_position, read_label
from asfosda.volumes.masks import read_notes, write_mask
from asfosda.volumes.reading import read_grid

Classes = str | Sequence[str]


def submit(
    workspace: Workspace,
    case_id: str,
    file: Path,
    who: str,
    *,
    tag: str = FINAL,
    labels: Classes | None = None,
    complete: Classes | None = None,
    info: dict[str, Any] | None = None,
    name: str | None = None,
) -> dict[str, Any]:
    """Check a label and store it. When this returns, the label is on disk with its class names."""
    if tag not in TAGS:
        raise AsfosdaError(f"There is no label tag {tag!r}. The tags are {', '.join(TAGS)}.")
    classes, info = workspace.settings.labels, info or {}
    finished = None if complete is None else _campaign_classes(complete, classes)
    grid = read_grid(scan_path(workspace, case_id))
    names = None if labels is None else by_position(parse_classes(labels))
    label = read_label(file, grid, classes, names=names, label_info=info.get("label_info"), name=name or str(file))
    # A label of ours that comes back still says which classes it had not finished.
    columns = describe(label, classes, finished or read_notes(file, name).get("complete"))
    columns |= {"names": by_position(classes), "scan": scan_digest(workspace, case_id)}
    stored_order = [{"name": class_name, "idx": value} for value, class_name in by_position(classes).items()]
    info = info | {"label_info": stored_order, "by": who, "time": now()}
    path = workspace.labels / tag / f"{case_id}.nii.gz"
    with files.staged(path) as temporary:
        notes = {"complete": columns["complete"], "scan": columns["scan"], "info": info}
        write_mask(temporary, grid.holding(label.array), classes, **notes)
        with workspace.db.transaction():
            replaced = _files_of(workspace, case_id, tag)
            kept = [_keep(workspace, case_id, tag, old) for old in replaced]
            files.put_in_place(temporary, path)
            for old in replaced - {path}:
                old.unlink()
            index_label(workspace, case_id, tag, path, files.stamp(path.stat()), info=info, **columns)
            workspace.db.log(who, "label submitted", case_id, tag=tag, complete=columns["complete"], replaced=kept)
            if tag == FINAL:
                workspace.db.run("UPDATE cases SET leased_until = 0, place = 0 WHERE id = ?", case_id)
                if label_row(workspace, case_id, DRAFT):
                    remove(workspace, case_id, DRAFT, who)
    return {
        "id": case_id,
        "tag": tag,
        "contains": list(columns["contains"]),
        "silent_about": list(without(classes, columns["complete"])),
    }


def remove(workspace: Workspace, case_id: str, tag: str, who: str) -> None:
    with workspace.db.transaction():
        if extension(path := existing(workspace, case_id, tag)["path"]) in DETACHED:
            raise AsfosdaError(f"{path} is a header with a data file. Move the two out of the folder by hand.")
        removed = _files_of(workspace, case_id, tag)
        kept = [_keep(workspace, case_id, tag, file) for file in removed]
        forget_label(workspace, case_id, tag)
        workspace.db.log(who, "label removed", case_id, tag=tag, kept=kept)
        for file in removed:
            file.unlink()


def mark(
    workspace: Workspace, case_id: str, who: str, *, draft: bool = False, complete: Classes | None = None
) -> dict[str, Any]:
    """Store a case's saved label again: as a draft, as final for the classes `complete`, or as final for all."""
    with workspace.db.transaction(), workspace.scratch(".nii") as file:
        row, label = stored_label(workspace, case_id, saved_tag(workspace, case_id), despite_changed_scan=True)
        unchanged = {"complete": row["complete"]} if draft or row["problem"] else {}
        write_mask(file, label, workspace.settings.labels, **unchanged)
        tag, info = DRAFT if draft else FINAL, row["info"] | {"label_info": None}
        result = submit(workspace, case_id, file, who, tag=tag, complete=complete, info=info)
        if draft and label_row(workspace, case_id, FINAL):
            remove(workspace, case_id, FINAL, who)
    return result


def saved_tag(workspace: Workspace, case_id: str) -> str:
    """The tag of a case's latest work. A final label that was put in place by hand may be newer than the draft."""
    rows = {tag: label_row(workspace, case_id, tag) for tag in (DRAFT, FINAL)}
    written = {tag: files.written(row["stamp"]) for tag, row in rows.items() if row}
    return max(written, key=written.__getitem__, default=FINAL)


def stored_label(
    workspace: Workspace, case_id: str, tag: str = FINAL, *, despite_changed_scan: bool = False
) -> tuple[sqlite3.Row, Volume]:
    """A label's index row, and its voxels on the scan's grid in the campaign's class order."""
    grid = read_grid(scan_path(workspace, case_id))
    with ExitStack() as stack:
        with workspace.db.transaction():  # So that the row and the file belong together.
            row = existing(workspace, case_id, tag)
            if row["problem"] and not (despite_changed_scan and row["names"]):
                raise AsfosdaError(row["problem"])
            file = workspace.studies / row["path"]
            if extension(file.name) not in DETACHED:  # Those are never ours, so no submit replaces them in place.
                file = shutil.copyfile(file, stack.enter_context(workspace.scratch(extension(file.name))))
        names = {int(value): name for value, name in row["names"].items()}
        label = read_label(file, grid, workspace.settings.labels, names=names, name=row["path"])
    return row, grid.holding(label.array)


def existing(workspace: Workspace, case_id: str, tag: str) -> sqlite3.Row:
    row = label_row(workspace, case_id, tag)
    if row is None or not (workspace.studies / row["path"]).exists():
        raise NotFoundError(f"The case {case_id!r} has no {tag} label.")
    return row


def _campaign_classes(names: Classes, classes: Sequence[str]) -> tuple[str, ...]:
    listed = parse_classes(names)
    if unknown := without(listed, classes):
        raise AsfosdaError(f"complete lists {unknown[0]!r}, but the classes are {numbered(classes)}.")
    return listed


def _files_of(workspace: Workspace, case_id: str, tag: str) -> set[Path]:
    """A case's label files under one tag, in any format, indexed or not."""
    row = label_row(workspace, case_id, tag)
    paths = {workspace.labels / tag / f"{case_id}{suffix}" for suffix in EXTENSIONS}
    if row and extension(row["path"]) not in DETACHED:  # A header and its data stay, and the newer file counts.
        paths.add(workspace.studies / row["path"])
    return {path for path in paths if path.is_file()}


def _keep(workspace: Workspace, case_id: str, tag: str, path: Path) -> str:
    """Copy a label to where replaced labels go. Returns the copy's path within the workspace."""
    name = f"replaced/{case_id}/{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{tag}{extension(path.name)}"
    files.copy(path, workspace.folder / name)
    return name
