"""Playing the annotator over REST, from a data set's own labels."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import asfosda
from asfosda.volumes.dataset import class_names
from benchmarks.harness import Server

HOURS = 4 * 3600


def label_and_train(server: Server, dataset: Path, count: int, say: Callable[[str], None] = print) -> list[str]:
    """Label the `count` cases that are offered, then train. A label is opened only once its case has been picked."""
    label_info = [{"name": name, "idx": value} for value, name in class_names(dataset).items()]
    picked = []
    for _ in range(count):
        sample = server.client.next_sample("asfosda", {})
        say(f"{sample['id']}: {sample['reason']}")
        Path(server.client.infer("asfosda", sample["id"], {})[0]).unlink()
        label = dataset / "labelsTr" / f"{sample['id']}.nii.gz"
        server.client.save_label(sample["id"], str(label), params={"label_info": label_info})
        picked.append(sample["id"])
        if len(picked) == 1:
            say("The server warms up on that label and scores the pool.")
            server.finish("train", "scoring", seconds=HOURS)
    say("Training.")
    server.client.train_start("asfosda", {})
    server.finish("train", seconds=HOURS)
    return picked


def evaluate_served_model(server: Server, dataset: Path, out: Path) -> dict[str, Any]:
    """Segment the test scans over REST into `out`, and measure them."""
    out.mkdir(parents=True, exist_ok=True)
    for scan in sorted((dataset / "imagesTs").glob("*.nii.gz")):
        shutil.move(server.client.infer("asfosda", "", {}, file=str(scan))[0], out / scan.name)
    return asfosda.evaluate(out, dataset / "labelsTs", known=server.get("/asfosda/status")["known"])
