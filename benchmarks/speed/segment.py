"""Segmenting scans from file to file, beside stock MONAI. Loading the model is timed too."""

from functools import partial
from pathlib import Path
from typing import Any

import asfosda
from asfosda.campaign.segmenting import segment_files
from asfosda.models.hardware import find_hardware
from asfosda.models.model import load_model
from asfosda.volumes.formats import stem
from benchmarks.speed import stock
from benchmarks.speed.inputs import Inputs, main, mean_dice
from benchmarks.speed.race import race, row

COMPARISONS = {
    "default": ("default", "stock"),
    "in float32": ("exact", "stock"),
    "against stock with the argmax before resampling": ("default", "nearest"),
}


def contend(name: str, model: Path, scans: list[Path], out: Path, _turn: int) -> None:
    if name == "default":
        asfosda.segment(model, scans, out)
    elif name == "exact":
        exact = load_model(model, find_hardware().device)
        segment_files(exact, exact.card.classes, scans, out, exact=True)
    else:
        stock.segment(stock.load(model), scans, out, nearest=name == "nearest")


def run(inputs: Inputs) -> list[dict[str, Any]]:
    rows, truth = [], [label for scan in inputs.scans if (label := inputs.truth(scan))]
    for network in inputs.networks:
        model = inputs.model(network)
        folders = {name: inputs.scratch / network / name for name in ("stock", "nearest", "default", "exact")}
        contenders = {name: partial(contend, name, model, inputs.scans, out) for name, out in folders.items()}
        records = race(contenders, inputs.turns, inputs.scans)
        masks = {name: [out / f"{stem(scan.name)}.nii.gz" for scan in inputs.scans] for name, out in folders.items()}
        dice = {name: mean_dice(own, truth) if len(truth) == len(own) else None for name, own in masks.items()}
        rows += [
            row(
                f"{network}, {title}",
                records[ours],
                records[theirs],
                headline=(network, title) == (inputs.networks[0], "default"),
                approximates=ours != "exact",
                dice=dice[ours],
                baseline_dice=dice[theirs],
                dice_with_exact=mean_dice(masks[ours], masks["exact"]),
                dice_with_baseline=mean_dice(masks[ours], masks[theirs]),
            )
            for title, (ours, theirs) in COMPARISONS.items()
        ]
    return rows


if __name__ == "__main__":
    main(__doc__, run)
