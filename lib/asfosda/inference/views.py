"""Test-time views of a preprocessed scan. Drawing a view is separate from applying it and from undoing it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from asfosda.models.card import ModelCard
from asfosda.volumes.pipelines.resampling import rotation_grid, sample_slices

AUGMENTED_VIEWS = 8
REPRESENTATIVE_VIEWS = 5
MAX_DEGREES = 15.0
MAX_BRIGHTNESS = 0.2  # In standard deviations of the scan, as is the noise.
MAX_CONTRAST = 0.25
MAX_NOISE = 0.1


@dataclass(frozen=True)
class View:
    """The default is the original. Rotation is within the slices that lie along `slice_axis`."""

    flips: tuple[int, ...] = ()
    degrees: float = 0.0
    brightness: float = 0.0
    contrast: float = 1.0
    noise: float = 0.0
    noise_seed: int = 0
    slice_axis: int = 0
    aspect: float = 1.0
    weight: int = field(default=1, compare=False)
    """How many views it stands for."""

    def apply(self, image: Tensor) -> Tensor:
        """The view of an image shaped (channels, ...). Intensities change in units of each channel's deviation."""
        if self == View():
            return image
        spread, mean = torch.std_mean(image, dim=(1, 2, 3), correction=0, keepdim=True)
        image = (image - mean) * self.contrast + (mean + self.brightness * spread)
        if self.degrees:
            image = self._rotate(image, self.degrees)[0]
        if self.noise:
            generator = torch.Generator(image.device).manual_seed(self.noise_seed)
            image = image + self.noise * spread * torch.randn(image.shape, generator=generator, device=image.device)
        return image.flip([axis + 1 for axis in self.flips])

    def invert(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Bring maps shaped (count, ...) back to the original's voxels.

        Also returns which voxels were in view, in a shape that broadcasts. The maps mean nothing elsewhere.
        """
        maps = maps.flip([axis + 1 for axis in self.flips])
        return self._rotate(maps, -self.degrees) if self.degrees else (maps, maps.new_ones((), dtype=torch.bool))

    def _rotate(self, maps: Tensor, degrees: float) -> tuple[Tensor, Tensor]:
        slices = maps.movedim(self.slice_axis + 1, 1)
        plane = slices.shape[-2:]
        grid = rotation_grid(plane, plane, degrees=degrees, aspect=self.aspect, device=maps.device)
        rotated = sample_slices(slices, grid, padding="border").movedim(1, self.slice_axis + 1)
        return rotated, (grid.abs() <= 1).all(dim=-1).unsqueeze(self.slice_axis)


def draw_views(card: ModelCard, seed: int) -> list[View]:
    """The original and the seeded views. Every scan gets the same ones, so that their scores compare."""
    rng = np.random.default_rng(seed)
    augmented = [
        View(
            flips=tuple(axis for axis in card.preprocessing.flippable_axes if rng.random() < 0.5),
            degrees=rng.uniform(-MAX_DEGREES, MAX_DEGREES),
            brightness=rng.uniform(-MAX_BRIGHTNESS, MAX_BRIGHTNESS),
            contrast=1 + rng.uniform(-MAX_CONTRAST, MAX_CONTRAST),
            noise=rng.uniform(0, MAX_NOISE),
            noise_seed=int(rng.integers(2**31)),
            slice_axis=card.preprocessing.slice_axis,
            aspect=card.preprocessing.aspect,
        )
        for _ in range(AUGMENTED_VIEWS)
    ]
    return [View(), *augmented]


def intensity_views(card: ModelCard, seed: int) -> list[View]:
    """The eight seeded views without their flips and rotations."""
    return [replace(view, flips=(), degrees=0.0) for view in draw_views(card, seed)[1:]]


def representatives(views: Sequence[View]) -> list[View]:
    """The original and the few views that are closest to all the rest, each weighted by how many it is closest to.

    A flip changes a network's output about as much as the full range of rotation or of contrast does.
    """
    ranges = [
        (v.degrees / MAX_DEGREES, (v.contrast - 1) / MAX_CONTRAST, v.brightness / MAX_BRIGHTNESS / 2) for v in views
    ]
    places = np.hstack([np.divide(ranges, 2), [[axis in view.flips for axis in range(3)] for view in views]])
    distances = np.square(places[:, None] - places).sum(axis=-1)
    choices = ([0, *others] for others in itertools.combinations(range(1, len(views)), REPRESENTATIVE_VIEWS - 1))
    chosen = min(choices, key=lambda choice: distances[choice].min(axis=0).sum())
    weights = np.bincount(distances[chosen].argmin(axis=0), minlength=len(chosen))
    return [replace(views[index], weight=int(weight)) for index, weight in zip(chosen, weights, strict=True)]
