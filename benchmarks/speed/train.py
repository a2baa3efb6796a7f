"""Training steps, beside stock MONAI and beside a bare forward and backward pass.

Each turn goes on from the trained model for an eighth of its steps, with another seed. Reading the scans is not timed.
"""

import time
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch

from asfosda.campaign.retraining import RECIPES
from asfosda.campaign.segmenting import segment_files
from asfosda.models.hardware import autocast, find_hardware, training_dtype
from asfosda.models.model import load_model
from asfosda.training.adaptation import Run
from asfosda.training.loss import segmentation_loss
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
    """Its result is the Dice, and its rate as a share of a bare pass's."""
    model, folder = load_model(file, find_hardware().device), inputs.scratch / file.stem / "ours"
    examples, bare = read_examples(read_dataset(inputs.dataset), model.card, folder), BarePass(file)
    (checkpoints := folder / f"{recipe}-{turn}").mkdir()
    started = time.perf_counter()
    RECIPES[recipe](model, examples, {}, steps, Run(turn + 1, checkpoints, bare.after_step))
    seconds = time.perf_counter() - started - sum(whole for _, whole, _ in bare.times)
    segment_files(model, model.card.classes, inputs.scans, folder)
    return Timed(seconds / steps, (_dice(inputs, folder), bare.shares()))


def baseline(inputs: Inputs, file: Path, steps: int, turn: int) -> Timed:
    model, folder = stock.load(file), inputs.scratch / file.stem / "stock"
    seconds = stock.train(model, read_dataset(inputs.dataset).training, steps, turn + 1)
    stock.segment(model, inputs.scans, folder)
    return Timed(seconds / steps, (_dice(inputs, folder), None))


class BarePass:
    """Forward, loss and backward on a batch that is always there. One follows each step, so both meet the same load."""

    def __init__(self, file: Path) -> None:
        model = load_model(file, find_hardware().device)
        self.device, self.dtype, self.module = model.device, training_dtype(model.device), model.network.module.train()
        images = torch.randn(BATCH_SIZE, model.card.inputs, *model.card.patch, device=model.device)
        self.images = images.contiguous(memory_format=torch.channels_last_3d)
        self.labels = torch.randint_like(images[:, 0], len(model.card.channels), dtype=torch.long)
        self.times: list[tuple[float, float, float]] = []
        """Of the step before, of the pass, and of its loss."""
        self.ended = time.perf_counter()

    def after_step(self, *_: object) -> None:
        started = self._now()
        self.module.zero_grad()
        with autocast(self.device, self.dtype):
            outputs = self.module(self.images)
        logits, before_loss = outputs.detach().requires_grad_(), self._now()
        plain = logits.to(torch.float32, memory_format=torch.contiguous_format)
        segmentation_loss(plain, self.labels, [()] * BATCH_SIZE).backward()
        loss = self._now() - before_loss
        outputs.backward(logits.grad)
        step, self.ended = started - self.ended, self._now()
        self.times.append((step, self.ended - started, loss))

    def shares(self) -> dict[str, float]:
        step, whole, loss = map(median, zip(*self.times, strict=True))
        return {"share_of_bare_rate": whole / step, "share_of_rate_without_loss": (whole - loss) / step}

    def _now(self) -> float:
        torch.get_device_module(self.device).synchronize()
        return time.perf_counter()


def run(inputs: Inputs) -> list[dict[str, Any]]:
    rows, steps = [], max(1, inputs.steps // 8)
    for network in inputs.networks:
        file = inputs.model(network)
        contenders = {"stock": partial(baseline, inputs, file, steps)}
        contenders |= {recipe: partial(ours, inputs, file, steps, recipe) for recipe in ("default", "paper")}
        records = race(contenders, inputs.turns)
        dice = {name: own.results[0][0] and fmean(one for one, _ in own.results) for name, own in records.items()}
        rows += [
            row(
                f"{network}, a step of recipe {recipe}",
                records[recipe],
                records["stock"],
                headline=(network, recipe) == (inputs.networks[0], "default"),
                **{key: fmean(one[key] for _, one in records[recipe].results) for key in records[recipe].results[0][1]},
                dice=dice[recipe],
                baseline_dice=dice["stock"],
            )
            for recipe in ("default", "paper")
        ]
    return rows


if __name__ == "__main__":
    main(__doc__, run)
