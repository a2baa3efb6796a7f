"""Training examples, kept on disk and read a patch at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from asfosda.volumes.labels import values_present

ANCHORS_PER_CLASS = 128
Image = Callable[[], np.ndarray]


@dataclass(frozen=True, eq=False)
class Example:
    """A scan, with its channels first, and its label or pseudo-label, both on the model's grid."""

    image: Image
    label_file: Path
    anchors: dict[int, np.ndarray]
    """For each class in the label, the flat indices of some of its voxels. Patches are centred on them."""
    spread: np.ndarray
    """Each channel's standard deviation, which is the unit of intensity augmentation."""
    silent: tuple[int, ...] = ()
    """Classes that the label says nothing about: they may be hiding in its background."""

    @classmethod
    def create(cls, image: Image, label: np.ndarray, label_file: Path, silent: tuple[int, ...] = ()) -> Self:
        label_file.parent.mkdir(parents=True, exist_ok=True)
        np.save(label_file, label)
        rng = np.random.default_rng(0)
        anchors = {
            value: rng.choice(np.flatnonzero(label == value), ANCHORS_PER_CLASS) for value in values_present(label)
        }
        return cls(image, label_file, anchors, image().std(axis=(1, 2, 3), keepdims=True), silent)

    def label(self) -> np.ndarray:
        return np.load(self.label_file, mmap_mode="r")
