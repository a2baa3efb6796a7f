"""Several clients ask for cases and submit labels at once, while scoring and training tasks run."""

import argparse
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.harness import Server, wait_for
from benchmarks.recording import hardware, save_result
from benchmarks.scene import LABELS, Scene, holds, make_source


def run(folder: Path, source: Path, *, clients: int, labels: int) -> dict[str, Any]:
    """The first half of the labels arrive while the pool is being scored, and the rest during a training."""
    scene = Scene(folder, 400 + 3 * labels)
    with Server(scene.studies, source=source, labels=LABELS, warmup_steps=20) as server:

        def annotate(number: int) -> tuple[str, Any, list[str]]:
            case = server.client.next_sample("asfosda", {})["id"]
            path, label_info, expected = scene.label(case, number)
            server.client.save_label(case, str(path), params={"label_info": label_info})
            busy = [
                lane for lane in ("scoring", "train") if server.http.get(f"/{lane}/").json().get("status") == "RUNNING"
            ]
            return case, expected, busy

        seed = annotate(0)
        wait_for(lambda: server.get("/asfosda/status")["scored"])
        started = time.monotonic()
        with ThreadPoolExecutor(clients) as pool:
            done = list(pool.map(annotate, range(1, labels // 2 + 1)))
            server.client.train_start("asfosda", {"steps": 100_000})
            wait_for(lambda: server.get("/info/")["train_stats"]["asfosda"]["stage"] == "Supervised")
            done += pool.map(annotate, range(labels // 2 + 1, labels + 1))
        seconds = time.monotonic() - started
        listed = set(server.get("/asfosda/status")["labeled"])
    return {
        "clients": clients,
        "labels": len(done),
        "while_scoring": sum("scoring" in busy for _, _, busy in done),
        "while_training": sum("train" in busy for _, _, busy in done),
        "lost": sum(case not in listed for case, _, _ in (seed, *done)),
        "misnamed": sum(not holds(scene.final(case), expected) for case, expected, _ in (seed, *done)),
        "leased_twice": sum(count > 1 for count in Counter(case for case, _, _ in (seed, *done)).values()),
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--labels", type=int, default=200)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        result = run(Path(work), make_source(Path(work)), clients=given.clients, labels=given.labels)
    save_result("concurrency", result | {"hardware": hardware()})
