"""SIGKILL the server at random moments of submit, score, train and publish, and check what is left each time."""

import argparse
import itertools
import random
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from asfosda.store import files
from benchmarks.harness import Server, wait_for
from benchmarks.recording import hardware, save_result
from benchmarks.scene import LABELS, Scene, holds, make_source

MOMENTS = ("submit", "publish", "score", "train")


class Trial:
    def __init__(self, folder: Path, source: Path, seed: int) -> None:
        self.scene, self.random = Scene(folder, 40), random.Random(seed)
        self.server = Server(self.scene.studies, source=source, labels=LABELS, warmup_steps=5)
        self.workspace = self.scene.studies / ".asfosda"
        self.acknowledged: list[tuple[str, np.ndarray]] = []
        self.in_flight: dict[str, list[np.ndarray]] = {}
        self.numbers = itertools.count()
        self.faults: Counter[str] = Counter()

    def submit(self) -> None:
        """Only a few cases are labelled, so most labels replace an earlier one."""
        case = self.random.choice(self.scene.cases[:8])
        path, label_info, expected = self.scene.label(case, next(self.numbers))
        self.in_flight.setdefault(case, []).append(expected)
        self.server.client.save_label(case, str(path), params={"label_info": label_info})
        self.acknowledged.append((case, expected))
        del self.in_flight[case]

    def submit_until_killed(self) -> None:
        with suppress(OSError, HTTPException):
            while True:
                self.submit()

    def reach(self, moment: str) -> threading.Thread | None:
        """Start the work, and return at a random point within it."""
        server = self.server
        if moment == "submit":
            client = threading.Thread(target=self.submit_until_killed)
            client.start()
            time.sleep(self.random.uniform(0.05, 0.4))
            return client
        server.http.delete("/train/")  # An interrupted training may have resumed.
        if moment == "score":
            if server.get("/asfosda/status")["scored"]:
                server.post("/asfosda/rollback")
            server.post("/scoring/cdu")
            target = self.random.randint(1, 20)
            wait_for(lambda: server.get("/asfosda/status")["scored"] >= target, every=0.02)
        elif moment == "train":
            server.post("/train/asfosda", {"steps": 200})
            wait_for(lambda: (server.get("/asfosda/status")["training"] or {}).get("state") == "running", every=0.02)
            time.sleep(self.random.uniform(0, 3))
        else:
            before = set(self.workspace.glob("models/*"))
            server.post("/train/asfosda", {"steps": 4})
            wait_for(lambda: set(self.workspace.glob("models/*")) - before, every=0.0005)
            time.sleep(self.random.uniform(0, 0.02))
        return None

    def kill(self, *, tasks_too: bool) -> None:
        tasks = self.server.tasks()
        self.server.process.kill()
        for task in tasks if tasks_too else ():
            with suppress(psutil.NoSuchProcess):
                task.kill()
        self.server.process.wait()
        try:
            wait_for(lambda: not any(map(is_alive, tasks)), seconds=60)
        except TimeoutError:
            self.faults["tasks_that_outlived_the_server"] += 1

    def check(self, since: int) -> None:
        server, latest = self.server, dict(self.acknowledged)
        listed = server.get("/asfosda/status")["labeled"]
        for case, expected in latest.items():
            accepted = [expected, *self.in_flight.get(case, [])]
            self.faults["lost_labels"] += case not in listed or not any(
                holds(self.scene.final(case), a) for a in accepted
            )
        for case, expected in self.acknowledged[since:]:
            copies = [self.scene.final(case), *sorted(self.workspace.glob(f"replaced/{case}/[!.]*"), reverse=True)]
            self.faults["lost_replaced_labels"] += not any(holds(copy, expected) for copy in copies)
        (served,) = (version for version in server.get("/asfosda/versions") if version["served"])
        intact = files.digest(self.workspace / f"models/v{served['version']:04d}.safetensors") == served["sha256"]
        reply = server.http.post("/infer/asfosda", params={"image": self.scene.cases[-1], "output": "json"})
        self.faults["broken_models"] += not intact or reply.status_code != 200


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def run(folder: Path, source: Path, *, kills: int, seed: int = 0) -> dict[str, Any]:
    """A server that does not start again raises an error."""
    trial, moments = Trial(folder, source, seed), list(itertools.islice(itertools.cycle(MOMENTS), kills))
    with trial.server:
        trial.submit()
        for moment in moments:
            since = len(trial.acknowledged)
            client = trial.reach(moment)
            trial.kill(tasks_too=moment == "publish" or trial.random.random() < 0.5)
            if client:
                client.join()
            trial.server.start()
            trial.check(since)
    faults = ("lost_labels", "lost_replaced_labels", "broken_models", "tasks_that_outlived_the_server")
    return {"kills": dict(Counter(moments)), "acknowledged": len(trial.acknowledged)} | {
        f: trial.faults[f] for f in faults
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        result = run(Path(work), make_source(Path(work)), kills=given.kills, seed=given.seed)
    save_result("crashes", result | {"hardware": hardware()})
