"""The whole loop on real data, through the server, with default settings.

scripts/bench loop heart --data DIR --work DIR
"""

import argparse
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import asfosda
from asfosda.volumes.dataset import class_names
from benchmarks.annotator import evaluate_served_model, label_and_train
from benchmarks.harness import Server
from benchmarks.recording import hardware, save_result

# The source set, its classes, the target set, and the number of labels with the seed case.
TASKS = {
    "heart": ("acdc_healthy", "left_ventricle", "acdc_disease", 6),
    "abdomen": ("chaos_mr", None, "btcv_ct", 3),
    "spleen": ("btcv_ct", "spleen", "chaos_mr", 3),
}


class PeakMemory(threading.Thread):
    """The highest sum of resident memory over the server and its tasks, sampled five times a second."""

    def __init__(self, server: Server) -> None:
        super().__init__(daemon=True)
        self.server, self.bytes = server, 0

    def run(self) -> None:
        while self.server.process.poll() is None:
            with suppress(psutil.Error):
                processes = (psutil.Process(self.server.process.pid), *self.server.tasks())
                self.bytes = max(self.bytes, sum(process.memory_info().rss for process in processes))
            time.sleep(0.2)


def run(
    task: str, data: Path, work: Path, seed: int, given_source: Path | None, steps: int | None
) -> dict[str, object]:
    source_set, source_classes, target_set, count = TASKS[task]
    source, target, folder = work / f"{task}-source.safetensors", data / target_set, work / f"{task}-{seed}"
    if given_source:
        source = given_source.resolve()
    elif not source.exists():
        asfosda.pretrain(data / source_set, source, labels=source_classes)
    shutil.rmtree(folder, ignore_errors=True)
    studies = shutil.copytree(target / "imagesTr", folder / "studies", copy_function=shutil.copyfile)
    studies.chmod(0o755)
    conf: dict[str, Any] = {"labels": ",".join(class_names(target).values()), "seed": seed} | (
        {"steps": steps} if steps else {}
    )
    with Server(studies, source=source, **conf) as server:
        memory = PeakMemory(server)
        memory.start()
        before = evaluate_served_model(server, target, folder / "before")
        started = time.monotonic()
        picked = label_and_train(server, target, count)
        minutes = (time.monotonic() - started) / 60
        server.finish("scoring", seconds=3600)
        after = evaluate_served_model(server, target, folder / "after")
        _, warmup, *_, trained = server.get("/asfosda/versions")
    return {
        "task": task,
        "seed": seed,
        "hardware": hardware(),
        "picked": picked,
        "warmup_steps": warmup["steps"],
        "found_after_warmup": warmup["finds"],
        "steps": trained["steps"],
        "minutes": minutes,
        "peak_gb": memory.bytes / 1e9,
        "source": {key: before[key] for key in ("all", "known", "new", "classes")},
        "adapted": {key: after[key] for key in ("all", "known", "new", "classes")},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--data", type=Path, required=True, help="The folder that holds the data sets.")
    parser.add_argument("--work", type=Path, required=True, help="For the source model, which is reused, and the run.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--source", type=Path, help="A source model to import, in place of pretraining one.")
    parser.add_argument("--steps", type=int, help="Default: planned.")
    given = parser.parse_args()
    save_result(
        f"loop-{given.task}-{given.seed}{'-imported' if given.source else ''}",
        run(given.task, given.data.resolve(), given.work.resolve(), given.seed, given.source, given.steps),
    )
