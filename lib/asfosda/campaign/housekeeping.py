"""Removing temporary files that a request or a killed process left behind."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from asfosda.store.files import STAGING_PREFIX
from asfosda.store.workspace import Workspace

SECONDS_KEPT = 3600


def clean_up(workspace: Workspace) -> None:
    unfinished = {path for top in (workspace.folder, workspace.labels) for path in top.rglob(f"{STAGING_PREFIX}*")}
    for path in (*unfinished, *workspace.uploads.glob("*")):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > SECONDS_KEPT:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)
