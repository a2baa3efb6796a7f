"""Keeping the source model's classes where the labels show only the new ones. Untaught, they are forgotten."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from asfosda.inference.segmentation import segment_image
from asfosda.models.card import ModelCard
from asfosda.models.model import Model
from asfosda.models.optimizing import optimized
from asfosda.store.classes import values_in, without
from asfosda.training.examples import Example


def with_known_classes(examples: Sequence[Example], card: ModelCard, source: Callable[[], Model]) -> list[Example]:
    """A known class that no label shows is drawn by the source, in the background of each label that is silent on it.

    `source` loads that model, with its head grown to the classes of `card`.
    """
    known = values_in(card.classes, without(card.classes, card.new_classes))
    untaught = set(known).difference(*(example.anchors for example in examples))
    if not any(untaught.intersection(example.silent) for example in examples):
        return list(examples)
    model = optimized(source())
    return [_completed(example, untaught.intersection(example.silent), model) for example in examples]


def _completed(example: Example, classes: set[int], source: Model) -> Example:
    if not classes:
        return example
    label, mask = example.label(), segment_image(source, torch.from_numpy(example.image()))
    completed = np.where((label == 0) & np.isin(mask, list(classes)), mask, label)
    silent = tuple(value for value in example.silent if value not in classes)
    return Example.create(example.image, completed, example.label_file.with_suffix(".completed.npy"), silent)
