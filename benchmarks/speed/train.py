"""Training steps, beside stock MONAI and beside a bare forward and backward pass.

Each turn goes on from the trained model for an eighth of its steps, with another seed. Reading the scans is not timed.
"""

import time
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from asfosda.campaign.retraining import RECIPES
from asfosda.campaign.segmenting import segment_files
from asfosda.models.hardware import autocast, find_hardware, training_dtype
from asfosda.models.model import load_model
from asfosda.training.adaptation import Run
from asfosda.training.pretraining import read_examples
from asfosda.training.step import BATCH_SIZE
from asfosda.volumes.dataset import read_dataset
from asfosda.volumes.formats import stem
from benchmarks.speed import stock
from benchmarks.speed.inputs import Inputs, main, mean_dice
from benchmarks.speed.race import Timed, race, row


def _dice(inputs: Inputs, out: Path) -> float | None:
    truth = [label for scan in inputs.scans if (label := inputs.truth(scan))]
    masks = [out / f"{stem(scan.name)}.nii.gz" for scan in inputs.scans]
    return mean_dice(masks, truth) if len(truth) == len(masks) else None


def ours(inputs: Inputs, file: Path, steps: int, recipe: str, turn: int) -> Timed:
    model, folder = load_model(file, find_hardware().device), inputs.scratch / file.stem / "ours"
    examples = read_examples(read_dataset(inputs.dataset), model.card, folder)
    (checkpoints := folder / f"{recipe}-{turn}").mkdir()
    started = time.perf_counter()
    RECIPES[recipe](model, examples, {}, steps, Run(turn + 1, checkpoints))
    seconds = time.perf_counter() - started
    segment_files(model, model.card.classes, inputs.scans, folder)
    return Timed(seconds / steps, _dice(inputs, folder))


def baseline(inputs: Inputs, file: Path, steps: int, turn: int) -> Timed:
    model, folder = stock.load(file), inputs.scratch / file.stem / "stock"
    seconds = stock.train(model, read_dataset(inputs.dataset).training, steps, turn + 1)
    stock.segment(model, inputs.scans, folder)
    return Timed(seconds / steps, _dice(inputs, folder))


def bare(file: Path, steps: int, _turn: int) -> Timed:
    """One batch that is always there, no labels and no optimiser, at our precision and memory layout."""
    model = load_model(file, find_hardware().device)
    dtype, module, patch = training_dtype(model.device), model.network.module.train(), model.card.patch
    images = torch.randn(BATCH_SIZE, 1, *patch, device=model.device).to(memory_format=torch.channels_last_3d)
    started = time.perf_counter()
    for _ in range(steps):
        module.zero_grad()
        with autocast(model.device, dtype):
            outputs = module(images)
        loss = outputs.square().mean()
        loss.backward()
    loss.item()  # Waits for a GPU.
    return Timed((time.perf_counter() - started) / steps)


def run(inputs: Inputs) -> list[dict[str, Any]]:
    rows, steps = [], max(1, inputs.steps // 8)
    for network in inputs.networks:
        file = inputs.model(network)
        contenders = {"stock": partial(baseline, inputs, file, steps)}
        contenders |= {recipe: partial(ours, inputs, file, steps, recipe) for recipe in ("default", "paper")}
        records = race(contenders | {"bare": partial(bare, file, steps)}, inputs.turns)
        dice = {name: records[name].results[0] and fmean(records[name].results) for name in contenders}
        rows += [
            row(
                f"{network}, a step of recipe {recipe}",
                records[recipe],
                records["stock"],
                headline=(network, recipe) == (inputs.networks[0], "default"),
                share_of_bare_rate=records["bare"].seconds / records[recipe].seconds,
                dice=dice[recipe],
                baseline_dice=dice["stock"],
            )
            for recipe in ("default", "paper")
        ]
    return rows


if __name__ == "__main__":
    main(__doc__, run)
