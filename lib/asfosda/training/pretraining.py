"""Training a source model from a labelled data set."""

import os
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field

from asfosda.errors import AsfosdaError
from asfosda.models.card import ModelCard, Provenance, Statistics
from asfosda.models.hardware import find_hardware, training_dtype
from asfosda.models.model import Model, save_model
from asfosda.models.planning import NetworkName, plan_model
from asfosda.models.statistics import source_statistics, watching
from asfosda.progress import track
from asfosda.store.classes import numbered, parse_classes, without
from asfosda.store.settings import Device, Options, Preset, Seed, Steps, validated
from asfosda.training.duration import PAPER_SOURCE_EPOCHS, epoch_steps, plan_steps
from asfosda.training.examples import Example
from asfosda.training.fitting import Stage, fit
from asfosda.training.step import Step, Supervised
from asfosda.volumes.cache import ScanCache
from asfosda.volumes.dataset import Dataset, read_dataset
from asfosda.volumes.labels import read_label
from asfosda.volumes.reading import read_grid

BATCHES_FOR_STATISTICS = 8


class PretrainOptions(Options):
    network: NetworkName = "unet"
    patch_voxels: int | None = Field(default=None, ge=1000, le=256**3)
    steps: Steps | None = None
    seed: Seed = 0
    preset: Preset = "auto"
    device: Device = "auto"


def pretrain(
    dataset: str | Path, out: str | Path, *, labels: str | Sequence[str] | None = None, **options: Any
) -> Path:
    """Train a source model on the classes `labels`, or on all, and write it to `out`.

    `options` are the fields of `PretrainOptions`.
    """
    chosen = validated(PretrainOptions, options)
    return pretrain_on(read_dataset(Path(dataset)), Path(out), labels, chosen)


def pretrain_on(data: Dataset, out: Path, labels: str | Sequence[str] | None, chosen: PretrainOptions) -> Path:
    available = data.classes
    classes = parse_classes(available if labels is None else labels)
    if missing := without(classes, available):
        raise AsfosdaError(f"{data.folder} has no class {missing[0]!r}. Its classes are {numbered(available)}.")
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.is_dir() or not os.access(out.parent, os.W_OK):
        raise AsfosdaError(f"{out} cannot be written. Give the name of a file, such as source.safetensors.")
    hardware = find_hardware(chosen.device)
    grids = [read_grid(image, channels=data.channels) for image, _ in data.training]
    card = plan_model(grids, classes, chosen.network, hardware, chosen.preset, data.channels, chosen.patch_voxels)
    source = Provenance(kind="data set", name=data.folder.resolve().name, licence=data.licence)
    model = Model.untrained(card.model_copy(update={"source": source}), chosen.seed).to(hardware.device)
    with tempfile.TemporaryDirectory(prefix="asfosda-") as folder:
        examples = read_examples(data, card, Path(folder))
        if chosen.preset == "paper":
            planned = epoch_steps(PAPER_SOURCE_EPOCHS, len(examples))
        else:
            planned = plan_steps(card, hardware, sum(example.label().size for example in examples))
        fit(model, Stage("Pretraining", Supervised([examples]), chosen.steps or planned), seed=chosen.seed)
        if not source_statistics(model):
            model.card = model.card.model_copy(update={"statistics": _statistics(model, examples)})
    save_model(model, out)
    return out


@torch.no_grad()
def _statistics(model: Model, examples: Sequence[Example]) -> Statistics:
    step = Step(model, training_dtype(model.device), np.random.default_rng(0))
    batches = []
    for _ in range(BATCHES_FOR_STATISTICS):
        with watching(model) as found:
            step.logits(step.patches(step.draw(examples))[0])
        batches.append(found)
    return {name: tuple(torch.stack([one[name] for one in batches]).mean(dim=0).tolist()) for name in found}


def read_examples(data: Dataset, card: ModelCard, folder: Path) -> list[Example]:
    examples, cache = [], ScanCache(folder / "scans", card.preprocessing, card.inputs)
    for index, (image, label_file) in enumerate(track(data.training, "Reading")):
        scan = card.preprocessing.read(image, card.inputs)
        resampled = scan.label(
            read_label(label_file, scan.grid, card.classes, names=data.names, drop_others=True).array
        )
        examples.append(Example.create(partial(cache.load, image, str(index)), resampled, folder / f"{index}.npy"))
    found = {value for example in examples for value in example.anchors}
    if absent := [name for value, name in enumerate(card.classes, start=1) if value not in found]:
        raise AsfosdaError(f"No training label holds {', '.join(absent)}. Leave it out with --labels.")
    return examples
