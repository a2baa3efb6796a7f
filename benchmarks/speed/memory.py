"""Peak memory to segment and to score a 512 x 512 x 500 CT, each in a fresh process.

The models on a fine grid have random weights and few filters, so that a CPU can run them: it is their outputs that
fill memory. They are scored with two views, because views are reduced one at a time.
"""

import time
from pathlib import Path
from typing import Any

import torch
from monai.networks.nets import SegResNet

import asfosda
from asfosda.inference.views import draw_views
from asfosda.models.hardware import Hardware, find_hardware
from asfosda.models.importers import import_source
from asfosda.models.model import Model, load_model, save_model
from asfosda.models.optimizing import optimized
from asfosda.models.planning import plan_model
from asfosda.query.uncertainty import score_scan
from asfosda.volumes.reading import read_grid
from benchmarks.bundles import bundle_config, write_bundle
from benchmarks.speed.inputs import Inputs, full_size, main
from benchmarks.speed.race import own_process, peak_gb


def job(work: str, file: Path, scan: Path, views: int | None, out: Path) -> dict[str, float]:
    started = time.perf_counter()
    if work == "segment":
        asfosda.segment(file, scan, out)
    else:
        model = optimized(load_model(file, find_hardware().device))
        image = model.card.preprocessing.read(scan, 1).image
        score_scan(model, image, draw_views(model.card, 0)[:views])
    return {"seconds": time.perf_counter() - started, "peak_gb": peak_gb()}


def fine_unet(scan: Path) -> Model:
    """On the grid that a GPU's plan gives."""
    card = plan_model([read_grid(scan)], [f"c{n}" for n in range(13)], "unet", Hardware(torch.device("cuda"), 1))
    thin = card.network.arguments | {"filters": [16] * len(card.network.arguments["filters"])}
    return Model.untrained(card.model_copy(update={"network": card.network.model_copy(update={"arguments": thin})}))


def whole_body_bundle(folder: Path) -> Model:
    """As the Model Zoo's: 105 outputs at 1.5 mm, tiles of 96 voxels, and the argmax before resampling."""
    shape: dict[str, Any] = {"out_channels": 105, "init_filters": 16, "blocks_down": [1, 1], "blocks_up": [1]}
    config = bundle_config({"_target_": "SegResNet", **shape}, fine=[1.5] * 3, coarse=[3] * 3, patch=[96] * 3)
    config["inferer"]["overlap"] = 0.25
    softmax, invert, argmax = config["postprocessing"]["transforms"]
    config["postprocessing"]["transforms"] = [softmax, argmax, invert | {"nearest_interp": True}]
    return import_source(write_bundle(folder, config, SegResNet(**shape).state_dict(), [f"c{n}" for n in range(104)]))


def run(inputs: Inputs) -> list[dict[str, Any]]:
    scan = full_size(inputs.scans[0], inputs.work / "full-size" / inputs.scans[0].name)
    models: dict[str, tuple[Path, int | None]] = {"unet": (inputs.model("unet"), None)}
    for name, model in (("fine unet", fine_unet(scan)), ("whole-body bundle", whole_body_bundle(inputs.scratch / "b"))):
        models[name] = inputs.scratch / f"{name}.safetensors", 2
        save_model(model, models[name][0])
    rows = []
    for name, (file, views) in models.items():
        for work in ("segment", "score"):
            with own_process() as process:
                measured = process.submit(job, work, file, scan, views, inputs.scratch / "masks").result()
            card = load_model(file).card
            about = {"outputs": len(card.channels), "spacing": card.preprocessing.pipeline.spacing}
            rows.append({"name": f"{name}, {work}", **about, **measured})
    return rows


if __name__ == "__main__":
    main(__doc__, run)
