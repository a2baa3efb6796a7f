"""The strong augmentation of recipe `default`. From a few labels, it makes other anatomies and other contrasts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asfosda.models.hardware import upload

BEND = 0.03
"""The standard deviation of a control point's shift, as a share of the patch's side."""
CONTROL_POINTS = 5
MAX_STRETCH = 0.15
TONE_CHANCE = 0.5
TONE_KNOTS = 6
SHADE_CHANCE = 0.3
BLUR_CHANCE = 0.2


def deformation(plane: Sequence[int], rng: np.random.Generator, device: torch.device) -> Tensor:
    """How far from each pixel of a patch's slices to read it, as (row, column) in voxels, shaped (2, rows, columns)."""
    places = torch.stack(torch.meshgrid(*(torch.arange(n, device=device) - n / 2 for n in plane), indexing="ij"))
    stretch = torch.einsum("ij,jrc->irc", _tensor(rng.uniform(-MAX_STRETCH, MAX_STRETCH, (2, 2)), device), places)
    bend = _smooth_noise((2, CONTROL_POINTS, CONTROL_POINTS), plane, rng, device)
    return stretch + BEND * bend * _tensor(np.array(plane), device)[:, None, None]


def restyled(image: Tensor, rng: np.random.Generator) -> Tensor:
    """A patch shaped (channels, slices, rows, columns), with a random tone curve, shading and blur."""
    if rng.random() < TONE_CHANCE:
        low, span = image.min(), (image.max() - image.min()).clamp(min=1e-6)
        knots = _tensor(np.linspace(0, 1, TONE_KNOTS) + rng.normal(0, 0.1, TONE_KNOTS), image.device)
        place = (image - low) / span * (TONE_KNOTS - 1)
        below = place.long().clamp(0, TONE_KNOTS - 2)
        image = knots[below].lerp(knots[below + 1], place - below) * span + low
    if rng.random() < SHADE_CHANCE:
        shade = _smooth_noise((1, 3, 3), image.shape[-2:], rng, image.device)
        image = (image - image.min()) * (0.2 * shade).exp() + image.min()
    if rng.random() < BLUR_CHANCE:
        image = _blurred(image, rng.uniform(0.4, 0.9))
    return image


def _blurred(planes: Tensor, sigma: float) -> Tensor:
    """A Gaussian within each plane, as two products with banded matrices."""

    def weights(side: int) -> Tensor:
        places = torch.arange(side, device=planes.device)
        return (-((places[:, None] - places) / sigma).square() / 2).clamp(min=-30).softmax(dim=1)

    return weights(planes.shape[-2]) @ planes @ weights(planes.shape[-1]).T


def _smooth_noise(
    coarse: tuple[int, ...], plane: Sequence[int], rng: np.random.Generator, device: torch.device
) -> Tensor:
    noise = _tensor(rng.standard_normal(coarse), device)
    return functional.interpolate(noise[None], size=tuple(plane), mode="bicubic", align_corners=True)[0]


def _tensor(values: np.ndarray, device: torch.device) -> Tensor:
    return upload(values.astype(np.float32), device)
