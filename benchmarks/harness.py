"""The real server in a process of its own, driven with MONAI Label's own client."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import httpx
import psutil
from monailabel.client import MONAILabelClient

APP = Path(__file__).resolve().parents[1] / "apps" / "asfosda"


def wait_for[T](condition: Callable[[], T | None], seconds: float = 180, every: float = 0.1) -> T:
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {seconds} s.")
        time.sleep(every)
    return value


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """`monailabel start_server` on 127.0.0.1, with `conf` as its `--conf` keys. Its output goes to `log`.

    With the URL of a `pacs`, `studies` is the workspace.
    """

    def __init__(
        self, studies: Path, *, app: Path = APP, extra: Sequence[str] = (), pacs: str | None = None, **conf: Any
    ) -> None:
        conf |= {"workspace": studies} if pacs else {}
        self.app, self.studies, self.port = app, studies, free_port()
        self.log = studies.with_name(f"{studies.name}-server.log")
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [sys.executable, "-m", "monailabel.main", "start_server", "--app", str(app)]
        self.command += ["--studies", pacs or str(studies), "--host", "127.0.0.1", "--port", str(self.port), *extra]
        self.command += [word for key, value in conf.items() for word in ("--conf", key, str(value))]
        self.client = MONAILabelClient(self.url, tmpdir=str(studies.parent), client_id="user-xyz")
        self.http = httpx.Client(base_url=self.url, timeout=600, trust_env=False)

    def launch(self) -> None:
        path = {} if self.app == APP else {"PYTHONPATH": str(APP.parents[1])}  # The baseline is in `benchmarks`.
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, cwd=self.studies.parent, env=os.environ | path
            )

    def start(self) -> Self:
        self.launch()
        wait_for(self._answers)
        return self

    def _answers(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"The server ended:\n{self.log.read_text()[-3000:]}")
        with suppress(httpx.TransportError):
            return self.http.get("/info/").status_code in (200, 401)
        return False

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    def get(self, path: str, **query: Any) -> Any:
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path: str, body: Any = None, **query: Any) -> Any:
        return self.http.post(path, params=query, json=body).raise_for_status().json()

    def finish(self, *lanes: str, seconds: float = 180) -> None:
        """Wait until no task of `train` or `scoring` is running, one after the other, and fail if the last failed."""
        for lane in lanes:
            wait_for(lambda: self.http.get(f"/{lane}/?check_if_running=true").status_code == 404, seconds, 0.25)  # noqa: B023
            last = self.http.get(f"/{lane}/").json()
            if last.get("status") == "ERROR":
                raise RuntimeError("\n".join([last["error"], *last["details"]]))

    def wait_until_idle(self) -> None:
        process = psutil.Process(self.process.pid)
        wait_for(lambda: process.cpu_percent(interval=1.5) < 10, 3600, 0)

    def tasks(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children(recursive=True)
