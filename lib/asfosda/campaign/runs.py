"""The frame around a training run: one at a time, with its progress on record and a folder to resume from."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from sqlite3 import OperationalError
from typing import Any

from filelock import Timeout

from asfosda.campaign import duties
from asfosda.campaign.versions import Kind
from asfosda.errors import BusyError, one_line
from asfosda.store.database import now
from asfosda.store.workspace import Workspace

ALREADY_TRAINING = "A training is already running in this campaign. Wait for it to end, or stop it."


@contextmanager
def only_run(workspace: Workspace, *, wait: bool) -> Iterator[None]:
    """Hold the training lock. A warm-up is always waited for, and a full training only with `wait`."""
    lock = workspace.lock(duties.TRAINING_LOCK)
    while not lock.is_locked:
        with suppress(Timeout):
            lock.acquire(timeout=1)
        if not lock.is_locked and not wait and duties.running(workspace) == "trained":
            raise BusyError(ALREADY_TRAINING)
    try:
        yield
    finally:
        lock.release()


class Progress:
    """The state of the current run, where `status` and the server read it."""

    def __init__(self, workspace: Workspace, kind: Kind) -> None:
        self._db = workspace.db
        self._started, self._written = time.monotonic(), 0.0
        self._state: dict[str, Any] = {"kind": kind, "started": now(), "stage": "Reading", "step": 0, "steps": 1}

    def __enter__(self) -> Progress:
        self._write("running")
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        state = "done" if error is None else "failed" if isinstance(error, Exception) else "stopped"
        with suppress(OperationalError):  # On a full disk, the run's own error says more.
            self._write(state, **({"error": one_line(error)} if error and state == "failed" else {}))

    def report(self, stage: str, step: int, steps: int) -> None:
        changed = stage != self._state["stage"]
        self._state |= {"stage": stage, "step": step, "steps": steps}
        if changed or time.monotonic() - self._written > 1:
            self._write("running")

    def _write(self, state: str, **more: str) -> None:
        self._written = time.monotonic()
        self._db.set(
            "training", self._state | {"state": state, "seconds": round(self._written - self._started), **more}
        )


@contextmanager
def run_folder(workspace: Workspace, *inputs: Any) -> Iterator[Path]:
    """A folder named by everything that decides a run's result. It outlasts an interruption, so the run resumes."""
    folder = workspace.runs / hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]
    for other in set(workspace.runs.glob("*")) - {folder}:
        shutil.rmtree(other)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    except Exception:  # A run that failed must not resume into the same failure.
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)
