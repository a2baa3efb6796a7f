"""Background tasks, one at a time of each kind, run through MONAI Label's task entry point.

Records have the fields and statuses of MONAI Label's own runner. That runner is not used because it drops a task's
last lines of output, hangs on output that is not UTF-8, cannot cancel what is queued, and outlives the server.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from asfosda.errors import EXPECTED, explain

logger = logging.getLogger(__name__)

TASK_MARKER = "ASFOSDA_TASK"
RESULT_PREFIX = "asfosda result: "
ERROR_PREFIX = "error: "
KEPT_TASKS = 100
KEPT_LINES = 20
SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGINT)
SECONDS_BEFORE_RESUMING = 3


def _timestamp() -> str:
    return f"{datetime.now():%Y-%m-%d %H:%M:%S}"


@dataclass(eq=False)
class Task:
    request: dict[str, Any]
    on_end: Callable[[Task, str], None] = lambda task, status: None
    """Called with the final status, just before that status shows."""
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    status: str = "SUBMITTED"
    start_ts: str = field(default_factory=_timestamp)
    end_ts: str | None = None
    details: list[str] = field(default_factory=lambda: ["Submitted"])
    """Never empty: Slicer reads the last line of a task that it has stopped."""
    result: Any = None
    error: str | None = None
    stopping: bool = False
    ended: threading.Event = field(default_factory=threading.Event)

    def record(self) -> dict[str, Any]:
        names = ("id", "status", "request", "start_ts", "end_ts", "details", "result", "error")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


class Lane:
    """The tasks of one kind: `train`, `scoring` or `batch_infer`."""

    def __init__(self, method: str) -> None:
        self.method = method
        self._past: deque[Task] = deque(maxlen=KEPT_TASKS)
        self._active: list[Task] = []
        self._process: subprocess.Popen[str] | None = None
        self._changed = threading.Condition()
        threading.Thread(target=self._work, name=method, daemon=True).start()

    def submit(self, task: Task) -> Task:
        with self._changed:
            task.status = "SUBMITTED" if self._active else "RUNNING"
            self._active.append(task)
            self._changed.notify()
        return task

    def active(self) -> list[Task]:
        """The running task, then those that wait."""
        with self._changed:
            return list(self._active)

    def all(self) -> list[Task]:
        with self._changed:
            return [*self._past, *self._active]

    def stop(self) -> Task | None:
        """Kill the running task and cancel the waiting ones."""
        with self._changed:
            tasks = list(self._active)
            for task in tasks:
                task.stopping = True
            if self._process:
                self._process.kill()
        for task in tasks:
            task.ended.wait()
        return next(iter(tasks), None)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._active)
                task = self._active[0]
            status = "ERROR"
            try:
                status = self._run(task)
            except OSError as error:
                task.error = f"The task could not be started: {error}."
            try:
                task.on_end(task, status)
            except Exception:
                logger.exception("Could not follow up a %s task", self.method)
            with self._changed:
                task.status, task.end_ts = status, _timestamp()
                self._past.append(self._active.pop(0))
                if self._active:
                    self._active[0].status = "RUNNING"
            task.ended.set()

    def _run(self, task: Task) -> str:
        command = [sys.executable, "-P", "-m", "monailabel.interfaces.utils.app", "-m", self.method]
        with self._changed:
            if task.stopping:
                return "STOPPED"
            self._process = process = subprocess.Popen(
                [*command, "-r", json.dumps(task.request)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                env=os.environ | {TASK_MARKER: "1", "PYTHONIOENCODING": "utf-8"},
            )
        with process:
            for line in filter(None, map(str.rstrip, process.stdout or ())):
                self._read(task, line)
            process.wait()
        if process.returncode == 0 or task.result is not None:
            return "DONE"
        if task.stopping:
            return "STOPPED"
        if -process.returncode in SHUTDOWN_SIGNALS:
            # A service stop or Ctrl-C reaches the task before the server. That is no failure: if the server is still
            # here in a moment the task goes on, and otherwise the next server takes it up.
            time.sleep(SECONDS_BEFORE_RESUMING)
            return self._run(task)
        task.error = task.error or f"The task ended with code {process.returncode}: {''.join(task.details[-1:])}"
        return "ERROR"

    def _read(self, task: Task, line: str) -> None:
        if line.startswith(RESULT_PREFIX):
            task.result = json.loads(line.removeprefix(RESULT_PREFIX))
            return
        if line.startswith(ERROR_PREFIX):
            task.error = line.removeprefix(ERROR_PREFIX)
        logger.info("%s: %s", self.method, line)
        task.details = [*task.details[1 - KEPT_LINES :], line]


def is_task() -> bool:
    return TASK_MARKER in os.environ


def follow_server() -> None:
    """In a task: give way to the server on the processor, and end when it does, however it ends."""

    def exit_on_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)  # The server holds this pipe open and never writes to it.
        os._exit(1)

    threading.Thread(target=exit_on_end_of_input, daemon=True).start()
    logging.getLogger("__main__").setLevel(logging.WARNING)  # MONAI Label would log the whole result again.
    if os.name == "posix":
        os.nice(10)


def reported(work: Callable[[], Any]) -> Any:
    """In a task: do `work`, and hand its result or its one-line error to the server."""
    try:
        result = work()
    except EXPECTED as error:
        sys.exit(f"{ERROR_PREFIX}{explain(error)}")
    print(f"{RESULT_PREFIX}{json.dumps(result)}", flush=True)
    return result
