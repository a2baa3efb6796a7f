"""Pseudo-labels for a pool of scans."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asfosda.errors import SCAN_ERRORS
from asfosda.inference.segmentation import segment_image
from asfosda.inference.spreading import Work, spread
from asfosda.models.model import Model
from asfosda.progress import track
from asfosda.store.classes import values_in
from asfosda.training.examples import Example, Image

Labeler = Callable[[Model, Tensor], np.ndarray]


def pseudo_labels(
    model: Model, images: Iterable[Image], folder: Path, labeler: Labeler = segment_image
) -> list[Example]:
    """By default the argmax. A scan that went away during the run is left out."""
    scans = list(images)
    results = spread(
        Work(_read, partial(_label, folder, labeler)), model, enumerate(track(scans, "Pseudo-labels")), len(scans)
    )
    examples = []
    for _, result in results:
        if isinstance(result, Example):
            examples.append(result)
        elif not isinstance(result, SCAN_ERRORS):
            raise result
    return examples


def _read(item: tuple[int, Image]) -> tuple[int, Image, np.ndarray]:
    return *item, item[1]()


def _label(folder: Path, labeler: Labeler, model: Model, read: tuple[int, Image, np.ndarray]) -> Example:
    index, image, array = read
    # The model cannot predict a class that it has not met, so its background may hide one.
    silent = tuple(values_in(model.card.classes, model.card.untrained))
    mask = labeler(model, torch.from_numpy(array).to(model.device))
    return replace(Example.create(lambda: array, mask, folder / f"pseudo-{index}.npy", silent), image=image)
