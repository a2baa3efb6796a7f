"""Test-time views of a preprocessed scan. Drawing a view is separate from applying it and from undoing it."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from asfosda.models.card import ModelCard
from asfosda.volumes.resampling import rotation_grid, sample_slices

AUGMENTED_VIEWS = 8
MAX_DEGREES = 15.0
MAX_BRIGHTNESS = 0.2  # In standard deviations of the scan, as is the noise.
MAX_CONTRAST = 0.25
MAX_NOISE = 0.1


@dataclass(frozen=True)
class View:
    """The default is the original. Rotation is within the slices."""

    flips: tuple[int, ...] = ()
    degrees: float = 0.0
    brightness: float = 0.0
    contrast: float = 1.0
    noise: float = 0.0
    noise_seed: int = 0
    aspect: float = 1.0

    def apply(self, image: Tensor) -> Tensor:
        """The view of a z-scored image shaped (slices, rows, columns)."""
        image = image * self.contrast + self.brightness
        if self.degrees:
            image = sample_slices(image, self._grid(image, self.degrees), padding="border")
        if self.noise:
            generator = torch.Generator(image.device).manual_seed(self.noise_seed)
            image = image + self.noise * torch.randn(image.shape, generator=generator, device=image.device)
        return image.flip(self.flips)

    def invert(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Bring maps shaped (..., slices, rows, columns) back to the original's voxels.

        Also returns which (row, column) positions were in view. The maps mean nothing elsewhere.
        """
        maps = maps.flip([axis - 3 for axis in self.flips])
        if not self.degrees:
            return maps, torch.ones(maps.shape[-2:], dtype=torch.bool, device=maps.device)
        grid = self._grid(maps, -self.degrees)
        return sample_slices(maps, grid, padding="border"), (grid.abs() <= 1).all(dim=-1)

    def _grid(self, like: Tensor, degrees: float) -> Tensor:
        plane = like.shape[-2:]
        return rotation_grid(plane, plane, degrees=degrees, aspect=self.aspect, device=like.device)


def flippable_axes(card: ModelCard) -> tuple[int, ...]:
    """Every axis, except left-right when a class has a side: mirrored, a left kidney looks like a right one."""
    words = {word.lower() for name in card.classes for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    sided = words & {"left", "right", "l", "r", "lt", "rt"}
    return tuple(axis for axis, code in enumerate(card.preprocessing.axes) if not (sided and code == "R"))


def draw_views(card: ModelCard, seed: int) -> list[View]:
    """The original and the seeded views. Every scan gets the same ones, so that their scores compare."""
    rng = np.random.default_rng(seed)
    augmented = [
        View(
            flips=tuple(axis for axis in flippable_axes(card) if rng.random() < 0.5),
            degrees=rng.uniform(-MAX_DEGREES, MAX_DEGREES),
            brightness=rng.uniform(-MAX_BRIGHTNESS, MAX_BRIGHTNESS),
            contrast=1 + rng.uniform(-MAX_CONTRAST, MAX_CONTRAST),
            noise=rng.uniform(0, MAX_NOISE),
            noise_seed=int(rng.integers(2**31)),
            aspect=card.preprocessing.aspect,
        )
        for _ in range(AUGMENTED_VIEWS)
    ]
    return [View(), *augmented]
