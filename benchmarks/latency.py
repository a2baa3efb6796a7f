"""How quickly the server and the CLI answer as the pool grows, when idle and during a training.

The scores are random numbers, written straight to the database: they cost the same to pick from as real ones.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from asfosda import Campaign
from asfosda.campaign.scoring import store
from asfosda.query.uncertainty import THUMBNAIL, Score
from asfosda.volumes.phantoms import CLASSES
from benchmarks.harness import Server, wait_for
from benchmarks.recording import hardware, save_result
from benchmarks.scene import LABELS, Scene, make_source

EMBEDDING_SIZE = 128


def prepare(scene: Scene, source: Path) -> None:
    campaign = Campaign.init(scene.studies, source=source, labels=LABELS, warmup_steps=20)
    path, label_info, _ = scene.label(scene.cases[0], 0)
    campaign.submit(scene.cases[0], path, labels=[str(entry["name"]) for entry in label_info])
    campaign.warm_up()
    db, rng = campaign.workspace.db, np.random.default_rng(0)
    with db.transaction():
        for case in scene.cases:
            organs = rng.random((len(CLASSES), 3)) * (1000, 0.2, 1)
            score = Score(rng.random(), rng.random(), rng.random(EMBEDDING_SIZE), organs, rng.random(THUMBNAIL**3))
            store(campaign.workspace, 1, case, score)
    campaign.score()


def measure(server: Server, scene: Scene, rounds: int) -> dict[str, Any]:
    """Milliseconds, as one client sees them, over `rounds` of info, status, next sample and submit.

    Every tenth round also loads the campaign page.
    """
    times: dict[str, list[float]] = {}

    def timed[T](name: str, request: Callable[[], T]) -> T:
        started = time.perf_counter()
        result = request()
        times.setdefault(name, []).append(1000 * (time.perf_counter() - started))
        return result

    for number in range(1, rounds + 1):
        timed("info", server.client.info)
        timed("status", partial(server.get, "/asfosda/status"))
        if number % 10 == 1:
            timed("page", lambda: server.http.get("/asfosda/").raise_for_status())
        case = timed("next_sample", partial(server.client.next_sample, "asfosda", {}))["id"]
        path, label_info, _ = scene.label(case, number)
        timed("save_label", partial(server.client.save_label, case, str(path), params={"label_info": label_info}))
        time.sleep(0.05)  # So that the rounds span several of the server's looks at the folder.
    return {name: {"median": np.median(values), "p95": np.percentile(values, 95)} for name, values in times.items()}


def command_seconds(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "asfosda", *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def run(folder: Path, source: Path, cases: int) -> dict[str, Any]:
    scene, rounds = Scene(folder, cases), min(200, (cases - 2) // 2)
    prepare(scene, source)
    result: dict[str, Any] = {"cases": cases, "rounds": rounds}
    result["cli_seconds"] = {name: command_seconds(name, str(scene.studies)) for name in ("status", "next")}
    with Server(scene.studies) as server:
        result["idle"] = measure(server, scene, rounds)
        server.client.train_start("asfosda", {"steps": 100_000})
        wait_for(lambda: server.get("/info/")["train_stats"]["asfosda"]["stage"] == "Supervised", seconds=3600, every=1)
        result["training"] = measure(server, scene, rounds)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=[30, 3000, 30_000])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        model = make_source(Path(work))
        pools = [run(Path(work) / str(size), model, size) for size in given.cases]
    save_result("latency", {"hardware": hardware(), "pools": pools})
