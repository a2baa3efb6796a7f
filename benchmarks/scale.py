"""Time and peak memory of scoring and of self-training, on a pool of phantoms and on one ten times as large."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from asfosda import Campaign
from benchmarks.recording import hardware, save_result
from benchmarks.scene import LABELS, Scene, make_source
from benchmarks.speed.race import own_process, peak_gb

STEPS = 40


def job(work: str, studies: Path) -> dict[str, float]:
    campaign, started = Campaign.open(studies), time.perf_counter()
    if work == "score":
        campaign.score()
    else:
        campaign.train(score=False)
    return {"seconds": time.perf_counter() - started, "peak_gb": peak_gb()}


def run(folder: Path, usual: int) -> dict[str, object]:
    source, results = make_source(folder), {}
    for count in (usual, 10 * usual):
        scene = Scene(folder / str(count), count)
        for index, case in enumerate(scene.cases):  # Scans with equal bytes would share one entry of the cache.
            scan = scene.studies / f"{case}.nii.gz"
            content = scan.read_bytes()
            scan.unlink()
            scan.write_bytes(content[:4] + index.to_bytes(4, "little") + content[8:])  # gzip's time stamp.
        campaign = Campaign.init(scene.studies, source=source, labels=LABELS, steps=STEPS)
        campaign.submit(scene.cases[0], scene.truth[scene.cases[0]])
        campaign.warm_up()
        for work in ("score", "train"):
            shutil.rmtree(campaign.workspace.cache)
            with own_process() as process:
                results[f"{work}, {count} scans"] = process.submit(job, work, scene.studies).result()
    return {"hardware": hardware(), "steps": STEPS, **results}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=114, help="The usual pool.")
    with tempfile.TemporaryDirectory(prefix="asfosda-") as scratch:
        save_result("scale", run(Path(scratch), parser.parse_args().cases))
