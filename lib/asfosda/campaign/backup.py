"""A copy of a campaign that is itself a studies folder, taken while the campaign runs."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from asfosda.campaign.label_index import DRAFT, FINAL, ORIGINAL, STOCK_INDEX
from asfosda.errors import AsfosdaError
from asfosda.progress import track
from asfosda.store import files
from asfosda.store.workspace import DATABASE_FILE, DEFAULT_FOLDER, Workspace
from asfosda.volumes.formats import scan_files


def back_up(workspace: Workspace, out: Path, *, scans: bool) -> Path:
    """The copy is made under another name and renamed when it is whole."""
    out = out.resolve()
    if out.exists() or out.is_relative_to(workspace.studies) or out.is_relative_to(workspace.folder):
        raise AsfosdaError(f"{out} exists or lies inside the campaign. Give a new folder somewhere else.")
    partial = out.with_name(f"{files.STAGING_PREFIX}{out.name}")
    shutil.rmtree(partial, ignore_errors=True)
    folder = partial / DEFAULT_FOLDER
    folder.mkdir(mode=0o770, parents=True)
    try:
        # The database goes first. Models never change, and an index that is older than its labels is rebuilt.
        with closing(sqlite3.connect(folder / DATABASE_FILE)) as copy:
            workspace.db.copy_to(copy)
        _copy_folder(workspace.folder / "models", folder / "models")
        # A final label takes its draft's place, and a replaced one moves to `replaced`: copy in that direction.
        for tag in (ORIGINAL, DRAFT, FINAL):
            _copy_folder(workspace.labels / tag, partial / "labels" / tag)
        _copy_folder(workspace.folder / "replaced", folder / "replaced")
        for path in track(
            workspace.db.column("SELECT path FROM cases WHERE present") if scans else [], "Copying scans"
        ):
            for file in scan_files(workspace.studies / path, workspace.channels):
                _copy(file, partial / file.relative_to(workspace.studies))
        _copy(workspace.studies / STOCK_INDEX, partial / STOCK_INDEX)
        return partial.rename(out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _copy_folder(source: Path, destination: Path) -> None:
    for path in source.rglob("[!.]*"):
        if path.is_file():
            _copy(path, destination / path.relative_to(source))


def _copy(source: Path, destination: Path) -> None:
    with suppress(FileNotFoundError), files.atomic(destination) as temporary:  # It may be removed meanwhile.
        shutil.copy2(source, temporary)
