"""Keeping the source model's classes where the labels show only the new ones. Untaught, they are forgotten."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from asfosda.inference.segmentation import segment_image
from asfosda.models.card import ModelCard
from asfosda.models.model import Model
from asfosda.models.optimizing import optimized
from asfosda.store.classes import values_in, without
from asfosda.training.examples import Example


def with_known_classes(examples: Sequence[Example], card: ModelCard, source: Callable[[], Model]) -> list[Example]:
    """The source draws each known class that no label shows. `source` loads it, grown to the classes of `card`.

    A viewer sends an organ that nobody drew as it sends one that is not there. So where there are new classes, a label
    with no known class at all is taken to be silent on them.
    """
    known = set(values_in(card.classes, without(card.classes, card.new_classes)))
    examples = [_silent_on(known, e) if card.new_classes and known.isdisjoint(e.anchors) else e for e in examples]
    if not (untaught := known.difference(*(example.anchors for example in examples))):
        return examples
    model = optimized(source())
    return [_completed(_silent_on(untaught, example), sorted(untaught), model) for example in examples]


def _silent_on(classes: set[int], example: Example) -> Example:
    return replace(example, silent=tuple(sorted(classes.union(example.silent))))


def _completed(example: Example, classes: Sequence[int], source: Model) -> Example:
    label, mask = example.label(), segment_image(source, torch.from_numpy(example.image()))
    drawn = np.where((label == 0) & np.isin(mask, classes), mask, label)
    completed = Example.create(example.image, drawn, example.label_file.with_suffix(".completed.npy"))
    return replace(completed, silent=tuple(value for value in example.silent if value not in completed.anchors))
