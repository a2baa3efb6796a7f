"""The scans of a campaign, kept in step with the studies folder."""

import hashlib
import itertools
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asfosda.campaign.pacs.series import address
from asfosda.errors import SCAN_ERRORS, AsfosdaError, NotFoundError, UnavailableError
from asfosda.store import files
from asfosda.store.workspace import Workspace
from asfosda.volumes import formats
from asfosda.volumes.formats import LABEL_FOLDERS, SEGMENTATION, extension, find_scans, stem

FOLDER = "studies folder"
"""Who did it, in the history, when a change was found on disk."""
OF_PATIENTS = "SELECT uid FROM series WHERE patient IN (SELECT patient FROM series WHERE uid IN"
"""Followed by some cases' ids and a closing bracket: all the series of those cases' patients."""


def get_case(workspace: Workspace, case_id: str) -> sqlite3.Row:
    case = workspace.db.row("SELECT * FROM cases WHERE id = ? AND present", case_id)
    if case is None:
        raise NotFoundError(
            f"There is no case {case_id!r}. A case's id is its path in the studies folder, without the extension."
        )
    return case


def scan_path(workspace: Workspace, case_id: str) -> Path:
    return workspace.studies / get_case(workspace, case_id)["path"]


def scan_digest(workspace: Workspace, case_id: str) -> str:
    """The SHA-256 of the scan's file as it is now. It is computed once for each content."""
    case = get_case(workspace, case_id)
    path = workspace.studies / case["path"]
    try:
        stamp = formats.scan_stamp(path, workspace.channels)
        if stamp == case["stamp"] and case["digest"]:
            return case["digest"]
        digest = formats.scan_digest(path, workspace.channels)
    except OSError as error:
        raise UnavailableError(f"{case['path']} cannot be opened: {error.strerror}.") from error
    workspace.db.run("UPDATE cases SET digest = ? WHERE id = ? AND stamp = ?", digest, case_id, stamp)
    return digest


@contextmanager
def setting_aside(workspace: Workspace, case_id: str) -> Iterator[None]:
    """If the block cannot read the case's scan, record why.

    A damaged scan is left alone until its file changes. One that was only out of reach is tried at the next look.
    """
    try:
        yield
    except SCAN_ERRORS as error:
        sql = "UPDATE cases SET problem = ?, stamp = CASE WHEN ? THEN '' ELSE stamp END WHERE id = ?"
        workspace.db.run(sql, str(error), _may_pass(error), case_id)
        workspace.db.log(FOLDER, "scan set aside", case_id, reason=str(error))
        raise


def _may_pass(error: AsfosdaError) -> bool:
    return isinstance(error, NotFoundError | UnavailableError)


def sync_scans(workspace: Workspace) -> None:
    """Notice scans that were added, changed or removed. A removed scan keeps its id and its labels."""
    db, channels, seed = workspace.db, workspace.channels, workspace.settings.seed
    stamps = find_scans(workspace.studies, channels, lambda name: workspace.studies / name == workspace.folder)
    known = {case["path"]: case for case in db.rows("SELECT id, path, stamp, digest, present, problem FROM cases")}
    gone = [case["id"] for path, case in known.items() if case["present"] and path not in stamps]
    changed = {}
    for path, stamp in stamps.items():
        case = known.get(path)
        if case is None or case["stamp"] != stamp or not case["present"]:
            found = _examine(workspace, path, stamp, channels, with_digest=bool(case and case["digest"]))
            if (
                case is None
                or not case["present"]
                or (found["stamp"], found["problem"]) != (case["stamp"], case["problem"])
            ):
                changed[path] = found
    if not gone and not changed:
        return
    with db.transaction():
        if changed:
            db.log(FOLDER, "scans added or changed", count=len(changed))
        for case_id in gone:
            db.run("UPDATE cases SET present = 0 WHERE id = ?", case_id)
            db.log(FOLDER, "scan removed", case_id)
        taken = {case["id"] for case in known.values()}
        for path, case_id in _new_ids([path for path in changed if path not in known], taken).items():
            db.put("cases", id=case_id, path=path, lot=lot(seed, case_id), **changed[path])
        for path in changed.keys() & known.keys():
            _update(workspace, known[path], **changed[path])
        db.run(f"UPDATE cases SET test = 1 WHERE NOT test AND id IN ({OF_PATIENTS} (SELECT id FROM cases WHERE test)))")


def _examine(workspace: Workspace, path: str, stamp: str, channels: int, *, with_digest: bool) -> dict[str, Any]:
    from asfosda.volumes.labels import own_names  # Neither is needed while the folder is unchanged.
    from asfosda.volumes.reading import read_grid, reading

    scan = workspace.studies / path
    try:
        if path == ".":
            raise AsfosdaError("The studies folder itself holds DICOM files. Put each series in a subfolder.")
        read_grid(scan, path, channels=channels)
        if own_names(scan, path):
            raise AsfosdaError(f"{path} is a label map, not a scan. Labels belong in labels/final.")
        with reading(scan, path):
            return {
                "stamp": stamp,
                "problem": None,
                "digest": formats.scan_digest(scan, channels) if with_digest else None,
            }
    except AsfosdaError as error:
        return {"stamp": "" if _may_pass(error) else stamp, "problem": str(error), "digest": None}


def _update(workspace: Workspace, case: sqlite3.Row, stamp: str, problem: str | None, digest: str | None) -> None:
    """A scan that was only copied or touched keeps its scores. Otherwise its labels are checked against it again."""
    sql = "UPDATE cases SET present = 1, stamp = ?, problem = ?, digest = ? WHERE id = ?"
    workspace.db.run(sql, stamp, problem, case["digest"] if problem else digest, case["id"])
    if not problem and (digest is None or digest != case["digest"]):
        for table in ("scores", "measures"):
            workspace.db.run(f"DELETE FROM {table} WHERE case_id = ?", case["id"])
        workspace.db.run("UPDATE labels SET stamp = '' WHERE case_id = ?", case["id"])


def lot(seed: int, case_id: str) -> str:
    return hashlib.sha256(f"{seed} {case_id}".encode()).hexdigest()[:16]


def start_over(workspace: Workspace) -> None:
    """For a new source, seed or class list: draw the random order again, and have every file examined again."""
    seed = workspace.settings.seed
    for case_id in workspace.db.column("SELECT id FROM cases"):
        workspace.db.run(
            "UPDATE cases SET lot = ?, stamp = '', leased_until = 0 WHERE id = ?", lot(seed, case_id), case_id
        )
    workspace.db.run("UPDATE labels SET stamp = ''")


def _new_ids(paths: list[str], taken: set[str]) -> dict[str, str]:
    """The path without its extension. An id that is taken, in any letter case, gets `~2`, `~3` and so on."""
    used, ids = {case_id.casefold() for case_id in taken}, {}
    for path in sorted(paths):
        options = itertools.chain([stem(path)], (f"{stem(path)}~{number}" for number in itertools.count(2)))
        ids[path] = next(option for option in options if option.casefold() not in used)
        used.add(ids[path].casefold())
    return ids


def add_scan(workspace: Workspace, name: str, file: Path, who: str) -> str:
    """Copy a scan into the studies folder as `name`, after checking it. Returns its id. Nothing is overwritten."""
    from asfosda.volumes.reading import read_scan

    if address(workspace):
        raise AsfosdaError("This campaign takes its scans from a PACS. Send the series there.")
    relative = stem(name) + extension(file.name)
    parts = stem(name).split("/")
    if any(not part or part.startswith(".") or part in LABEL_FOLDERS or len(part.encode()) > 200 for part in parts) or (
        not name.isprintable() or "\\" in name or ":" in name or extension(relative) == SEGMENTATION
    ):
        raise AsfosdaError(f"{name!r} cannot name a scan. Use a plain name, such as patient_07.")
    read_scan(file, workspace.channels, name)
    destination = workspace.studies / relative
    if not destination.resolve().is_relative_to(workspace.studies) or destination.is_relative_to(workspace.folder):
        raise AsfosdaError(f"{name!r} leads out of the studies folder. Use a plain name, such as patient_07.")
    with workspace.lock("sync"):
        sync_scans(workspace)
        existing = workspace.db.row("SELECT * FROM cases WHERE id = ? OR path = ?", stem(name), relative)
        if existing and existing["present"] and scan_digest(workspace, existing["id"]) == files.digest(file):
            return existing["id"]
        if existing:  # Slicer submits its label under the name that it sent, so another id would mislabel a scan.
            raise AsfosdaError(f"The case {existing['id']!r} is another scan. Upload this one under a new name.")
        files.copy(file, destination)
        sync_scans(workspace)
    case_id = workspace.db.value("SELECT id FROM cases WHERE path = ?", relative)
    workspace.db.log(who, "scan added", case_id)
    return case_id


def set_role(workspace: Workspace, case_id: str, who: str, *, excluded: str | None = None, test: bool = False) -> None:
    """Exclude a case or make it a test case. With neither, undo its exclusion or, if it has none, its test role.

    A patient's series are all test cases, or none is.
    """
    with workspace.db.transaction():
        case = get_case(workspace, case_id)
        if excluded or test:
            role = excluded or case["excluded"], test or case["test"]
        else:
            role = None, bool(case["excluded"] and case["test"])
        workspace.db.run("UPDATE cases SET excluded = ?, test = ? WHERE id = ?", *role, case_id)
        workspace.db.run(f"UPDATE cases SET test = ? WHERE id IN ({OF_PATIENTS} (?)))", role[1], case_id)
        action = "case excluded" if excluded else "case set aside for testing" if test else "case included"
        workspace.db.log(who, action, case_id, **({"reason": excluded} if excluded else {}))
