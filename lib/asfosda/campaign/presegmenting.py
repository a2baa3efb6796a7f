"""Masks computed ahead, for the cases that annotators hold or will be offered next."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path

from asfosda.campaign import picking, versions
from asfosda.campaign.cases import scan_digest
from asfosda.query.strategies import DEFAULT
from asfosda.store.workspace import Workspace

AHEAD = 2
MOST_HELD = 16
FORMATS = (".nii.gz", ".nrrd")
"""The default and Slicer's. Both are kept, because converting a full-size mask takes longer than sending it."""


def wanted(workspace: Workspace) -> list[str]:
    """The cases that were leased last, and then the next in the queue."""
    if not workspace.has_model(versions.served_number(workspace)):
        return []
    sql = "SELECT id FROM scans WHERE leased_until > ? ORDER BY leased_until DESC LIMIT ?"
    held = workspace.db.column(sql, time.time(), MOST_HELD)
    return held + [pick.id for pick in picking.next_cases(workspace, AHEAD, DEFAULT)]


def mask_file(workspace: Workspace, case_id: str, version: versions.Version, suffix: str) -> Path:
    """Named by all that the mask depends on, so a stale one is never found."""
    inputs = [scan_digest(workspace, case_id), version.version, version.sha256, workspace.settings.labels]
    return workspace.masks / f"{hashlib.sha256(json.dumps(inputs).encode()).hexdigest()}{suffix}"


def keep_only(workspace: Workspace, files: set[Path]) -> None:
    for file in set(workspace.masks.glob("[!.]*")) - files:
        with suppress(OSError):
            file.unlink()
