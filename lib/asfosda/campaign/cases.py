"""The scans of a campaign, kept in step with the studies folder."""

import hashlib
import itertools
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asfosda.errors import AsfosdaError, NotFoundError, TooLargeError, UnreadableError
from asfosda.store import files
from asfosda.store.workspace import Workspace
from asfosda.volumes.formats import SEGMENTATION, extension, find_volumes, stem

LABEL_FOLDERS = ("labels", "labelsTr", "labelsTs")
FOLDER = "studies folder"
"""Who did it, in the history, when a change was found on disk."""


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
        stamp = files.stamp(path.stat())
        if stamp == case["stamp"] and case["digest"]:
            return case["digest"]
        digest = files.digest(path)
    except OSError as error:
        raise UnreadableError(f"{case['path']} cannot be read: {error.strerror}.") from error
    workspace.db.run("UPDATE cases SET digest = ? WHERE id = ? AND stamp = ?", digest, case_id, stamp)
    return digest


@contextmanager
def setting_aside(workspace: Workspace, case_id: str) -> Iterator[None]:
    """If the block cannot read the case's scan, record why. The case is left alone until its file changes."""
    try:
        yield
    except (NotFoundError, TooLargeError, UnreadableError) as error:
        workspace.db.run("UPDATE cases SET problem = ? WHERE id = ?", str(error), case_id)
        workspace.db.log(FOLDER, "scan set aside", case_id, reason=str(error))
        raise


def sync_scans(workspace: Workspace) -> None:
    """Notice scans that were added, changed or removed. A removed scan keeps its id and its labels."""
    db = workspace.db
    found = find_volumes(workspace.studies, lambda name: _holds_no_scans(workspace, name))
    stamps = {path: files.stamp(status) for path, status in found.items() if extension(path) != SEGMENTATION}
    known = {case["path"]: case for case in db.rows("SELECT id, path, stamp, digest, present FROM cases")}
    gone = [case["id"] for path, case in known.items() if case["present"] and path not in stamps]
    changed = [p for p in stamps if p not in known or known[p]["stamp"] != stamps[p] or not known[p]["present"]]
    if not gone and not changed:
        return
    problems = {path: _header_problem(workspace.studies / path, path) for path in changed}
    # A file that was only copied or touched keeps its scores.
    digests = {p: files.digest(workspace.studies / p) for p in changed if p in known and not problems[p]}
    seed = workspace.settings.seed
    with db.transaction():
        if changed:
            db.log(FOLDER, "scans added or changed", count=len(changed))
        for case_id in gone:
            db.run("UPDATE cases SET present = 0 WHERE id = ?", case_id)
            db.log(FOLDER, "scan removed", case_id)
        for path, case_id in _new_ids(
            [p for p in changed if p not in known], {c["id"] for c in known.values()}
        ).items():
            lot = hashlib.sha256(f"{seed} {case_id}".encode()).hexdigest()[:16]
            db.put("cases", id=case_id, path=path, stamp=stamps[path], lot=lot, problem=problems[path])
        for path in (path for path in changed if path in known):
            db.run(
                "UPDATE cases SET present = 1, stamp = ?, digest = ?, problem = ? WHERE path = ?",
                *(stamps[path], digests.get(path), problems[path], path),
            )
            if digests.get(path) != known[path]["digest"] or not known[path]["digest"]:
                db.run("DELETE FROM scores WHERE case_id = ?", known[path]["id"])
                db.run("UPDATE labels SET stamp = '' WHERE case_id = ?", known[path]["id"])  # Check their grid again.


def _holds_no_scans(workspace: Workspace, folder: str) -> bool:
    return folder.rpartition("/")[2] in LABEL_FOLDERS or workspace.studies / folder == workspace.folder


def _header_problem(path: Path, name: str) -> str | None:
    from asfosda.volumes.reading import read_grid  # Not needed while the folder is unchanged.

    try:
        read_grid(path, name)
    except AsfosdaError as error:
        return str(error)
    return None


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
    from asfosda.volumes.reading import read_volume

    relative = stem(name) + extension(file.name)
    parts = stem(name).split("/")
    if any(not part or part.startswith(".") or part in LABEL_FOLDERS or len(part.encode()) > 200 for part in parts) or (
        not name.isprintable() or "\\" in name or ":" in name or extension(relative) == SEGMENTATION
    ):
        raise AsfosdaError(f"{name!r} cannot name a scan. Use a plain name, such as patient_07.")
    read_volume(file, name)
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
    """Exclude a case, make it a test case or, with neither, return it to ordinary use."""
    with workspace.db.transaction():
        get_case(workspace, case_id)
        workspace.db.run("UPDATE cases SET excluded = ?, test = ? WHERE id = ?", excluded, test, case_id)
        action = "case excluded" if excluded else "case set aside for testing" if test else "case included"
        workspace.db.log(who, action, case_id, **({"reason": excluded} if excluded else {}))
