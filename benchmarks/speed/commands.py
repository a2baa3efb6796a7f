"""The seconds that each command and route takes, start-up included, on a pool whose labels are the model's masks."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from asfosda import Campaign
from asfosda.models.model import load_model
from benchmarks.harness import Server
from benchmarks.speed.inputs import Inputs, main
from benchmarks.speed.scoring import studies_of

STEPS = 20
READING: tuple[str, ...] = (
    "/info/",
    "/datastore/?output=all",
    "/logs/",
    "/model/asfosda",
    "/asfosda/status",
    "/asfosda/queue",
)
READING += ("/asfosda/history", "/asfosda/versions", "/asfosda/schedules", "/asfosda/runs", "/datastore/dataset")


def run(inputs: Inputs) -> list[dict[str, Any]]:
    rows, model, studies, out = [], inputs.model("unet"), studies_of(inputs, "studies"), inputs.scratch / "masks"

    def timed(name: str, call: Callable[[], object]) -> None:
        started = time.perf_counter()
        call()
        rows.append({"name": name, "seconds": time.perf_counter() - started})

    def command(*words: object) -> None:
        line = [sys.executable, "-m", "asfosda", *map(str, words)]
        timed(f"asfosda {words[0]}", partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL))

    labels = ",".join(load_model(model).card.classes)
    command("--help")
    command("init", studies, "--source", model, "--labels", labels, "--steps", STEPS)
    command("segment", studies, studies, "--out", out)
    command("score", studies)
    command("next", studies)
    case = Campaign.open(studies).next()[0].id
    mask = out / f"{case}.nii.gz"
    command("submit", studies, case, mask)
    command("train", studies, "--no-score")
    command("status", studies)
    command("evaluate", mask, mask)
    command("export", studies, "--out", inputs.scratch / "bundle.zip")
    timed("Python: segment one scan", lambda: Campaign.open(studies).segment(inputs.scans[0], out))
    Campaign.open(studies).score()
    with Server(studies) as server:
        server.wait_until_idle()

        def route(method: str, path: str, **content: Any) -> None:
            name = f"{method} {path.partition('?')[0]}"
            timed(name, lambda: server.http.request(method, path, **content).raise_for_status())

        for path in (*READING, f"/datastore/image?image={case}", f"/datastore/label?label={case}&tag=final"):
            route("GET", path)
        route("POST", "/activelearning/asfosda")
        route("POST", f"/infer/asfosda?image={case}")
        route("PUT", "/session/", files={"files": (inputs.scans[0].name, inputs.scans[0].read_bytes())})
        route("PUT", f"/datastore/label?image={case}", files={"label": (mask.name, mask.read_bytes())})
        route("POST", f"/asfosda/cases/mark?image={case}", json={})
        route("POST", "/batch/infer/asfosda?run_sync=true")
        route("POST", "/train/asfosda?run_sync=true")
    return rows


if __name__ == "__main__":
    main(__doc__, run)
