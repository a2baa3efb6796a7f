"""Keeping the source model's classes where the labels show only the new ones. Untaught, they are forgotten."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from asfosda.inference.segmentation import segment_image
from asfosda.models.card import ModelCard
from asfosda.models.model import Model
from asfosda.models.optimizing import optimized
from asfosda.store.classes import values_in, without
from asfosda.training.examples import Example

SLIP_OF_SCAN = 1e-4
SLIP_OF_ORGAN = 0.01
"""A mark under both shares, of the scan and of what the source finds of its class, is a slip of the brush."""


def with_known_classes(examples: Sequence[Example], card: ModelCard, source: Callable[[], Model]) -> list[Example]:
    """The source draws each known class that no label shows. `source` loads it, grown to the classes of `card`.

    A viewer sends an organ that nobody drew as it sends one that is not there. So where there are new classes, a label
    with no known class at all is taken to be silent on them, and a slip of the brush does not count as showing one.
    """
    known = set(values_in(card.classes, without(card.classes, card.new_classes)))
    model = cache(lambda: optimized(source()))

    def source_mask(example: Example) -> np.ndarray:
        return segment_image(model(), torch.from_numpy(example.image()))

    shown = [known.intersection(example.anchors) for example in examples]
    if card.new_classes:
        shown = [values - _slips(e, values, source_mask) for e, values in zip(examples, shown, strict=True)]
        examples = [e if values else _silent_on(known, e) for e, values in zip(examples, shown, strict=True)]
    if not (untaught := known.difference(*shown)):
        return list(examples)
    return [_completed(_silent_on(untaught, example), sorted(untaught), source_mask(example)) for example in examples]


def _slips(example: Example, classes: set[int], source_mask: Callable[[Example], np.ndarray]) -> set[int]:
    label = example.label()
    tiny = {value: n for value in classes if (n := np.count_nonzero(label == value)) < SLIP_OF_SCAN * label.size}
    if not tiny:
        return set()
    mask = source_mask(example)
    return {value for value, n in tiny.items() if n < SLIP_OF_ORGAN * np.count_nonzero(mask == value)}


def _silent_on(classes: set[int], example: Example) -> Example:
    if slips := sorted(classes.intersection(example.anchors)):
        label = example.label()
        example = _redrawn(example, np.where(np.isin(label, slips), 0, label), "cleared")
    return replace(example, silent=tuple(sorted(classes.union(example.silent))))


def _completed(example: Example, classes: Sequence[int], mask: np.ndarray) -> Example:
    label = example.label()
    completed = _redrawn(example, np.where((label == 0) & np.isin(mask, classes), mask, label), "completed")
    return replace(completed, silent=tuple(value for value in example.silent if value not in completed.anchors))


def _redrawn(example: Example, label: np.ndarray, step: str) -> Example:
    return Example.create(example.image, label, example.label_file.with_suffix(f".{step}.npy"), example.silent)
