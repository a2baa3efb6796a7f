"""Cutting an augmented patch out of an example, on the training device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asfosda.models.card import ModelCard
from asfosda.models.hardware import upload
from asfosda.training.distorting import deformation, restyled
from asfosda.training.examples import Example
from asfosda.volumes.pipelines.resampling import rotation_grid, sample_slices

WARP_CHANCE = 0.7
MAX_DEGREES = 30.0
MAX_ZOOM = 1.3
FLIP_CHANCE = 0.1
ROOM_TO_DEFORM = 1.2


def draw_patch(
    example: Example,
    card: ModelCard,
    rng: np.random.Generator,
    device: torch.device,
    *,
    on_foreground: bool,
    strong: bool = False,
) -> tuple[Tensor, Tensor]:
    """An image, with its channels first, and a label, both of the card's patch size. Outside the scan they are zero."""
    # Rotation is within the slices, so the slice axis goes first until the patch is cut.
    axis, aspect = card.preprocessing.slice_axis, card.preprocessing.aspect
    order = [axis, *(other for other in range(3) if other != axis)]
    image, label, patch = np.moveaxis(example.image(), axis + 1, 1), example.label(), np.take(card.patch, order)
    warped = rng.random() < WARP_CHANCE
    degrees, zoom = (rng.uniform(-MAX_DEGREES, MAX_DEGREES), MAX_ZOOM ** rng.uniform(-1, 1)) if warped else (0.0, 1.0)
    box = _box_around(patch, degrees, zoom / (ROOM_TO_DEFORM if strong and warped else 1), aspect)
    start = _patch_start(example, label.shape, card.patch, rng, on_foreground)[order] - (box - patch) // 2
    image_patch, label_patch = _crop(image, start, box, device), _crop(label.transpose(order), start, box, device)
    if warped:
        plane = patch[1:].tolist()
        grid = rotation_grid(box[1:].tolist(), plane, degrees=degrees, zoom=zoom, aspect=aspect, device=device)
        if strong and min(plane) > 1:
            rows, columns = deformation(plane, rng, device)[..., None]
            grid = grid + rows * (grid[1, 0] - grid[0, 0]) + columns * (grid[0, 1] - grid[0, 0])
        image_patch = sample_slices(image_patch, grid)
        label_patch = sample_slices(label_patch.float(), grid, mode="nearest")
    if strong:
        image_patch = restyled(image_patch, rng)
    flips = [axis - 3 for axis in card.preprocessing.flippable_axes if rng.random() < FLIP_CHANCE]
    image_patch, label_patch = (part.movedim(-3, axis - 3).flip(flips) for part in (image_patch, label_patch))
    return _vary_intensity(image_patch, upload(example.spread, device), rng), label_patch.long()


def strong_view(images: Tensor, rng: np.random.Generator) -> Tensor:
    """A batch with each patch's gamma, contrast, brightness and noise changed further than `draw_patch` does."""
    generator = torch.Generator(images.device).manual_seed(int(rng.integers(2**31)))
    views = []
    for image in images:
        low, span = image.min(), (image.max() - image.min()).clamp(min=1e-6)
        curved = ((image - low) / span) ** (2 ** rng.uniform(-1, 1)) * span + low
        spread, mean = torch.std_mean(image)
        noise = rng.uniform(0, 0.2) * torch.randn(image.shape, generator=generator, device=image.device)
        contrast = 1.5 ** rng.uniform(-1, 1) * spread / curved.std().clamp(min=1e-6)
        views.append((curved - curved.mean()) * contrast + mean + spread * (rng.uniform(-0.3, 0.3) + noise))
    return torch.stack(views)


def _patch_start(
    example: Example, shape: Sequence[int], patch: Sequence[int], rng: np.random.Generator, on_foreground: bool
) -> np.ndarray:
    """Anywhere in the scan, or around a voxel of a class drawn uniformly, so that small organs get their share."""
    room = np.maximum(np.subtract(shape, patch), 0)
    if not on_foreground or not example.anchors:
        return rng.integers(room + 1)
    anchor = rng.choice(example.anchors[int(rng.choice(list(example.anchors)))])
    return np.clip(np.array(np.unravel_index(anchor, shape)) - np.floor_divide(patch, 2), 0, room)


def _box_around(patch: np.ndarray, degrees: float, zoom: float, aspect: float) -> np.ndarray:
    """The shape of a box, centred on the patch, that holds it after rotation and zoom."""
    cos, sin = abs(math.cos(math.radians(degrees))) / zoom, abs(math.sin(math.radians(degrees))) / zoom
    needed = np.array([patch[0], cos * patch[1] + sin * patch[2] / aspect, cos * patch[2] + sin * patch[1] * aspect])
    return patch + 2 * np.ceil(np.maximum(needed - patch, 0) / 2).astype(int)


def _crop(array: np.ndarray, start: np.ndarray, shape: np.ndarray, device: torch.device) -> Tensor:
    low, high = np.maximum(start, 0), np.minimum(start + shape, array.shape[-3:])
    x, y, z = map(slice, low, high, strict=True)
    inside = upload(np.array(array[..., x, y, z], order="C"), device)
    margins = np.column_stack([low - start, start + shape - high])
    return functional.pad(inside, margins[::-1].ravel().tolist())


def _vary_intensity(image: Tensor, spread: Tensor, rng: np.random.Generator) -> Tensor:
    if rng.random() < 0.3:
        low, span = image.min(), (image.max() - image.min()).clamp(min=1e-6)
        image = ((image - low) / span) ** (1.5 ** rng.uniform(-1, 1)) * span + low
    image = image * rng.uniform(0.75, 1.25) + rng.uniform(-0.2, 0.2) * spread
    if rng.random() < 0.3:
        generator = torch.Generator(image.device).manual_seed(int(rng.integers(2**31)))
        image = image + rng.uniform(0, 0.1) * spread * torch.randn(
            image.shape, generator=generator, device=image.device
        )
    return image
