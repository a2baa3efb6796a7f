"""Running a network over an image of any size, tile by tile.

An exported bundle carries a copy of this file, so it imports only torch and MONAI.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import torch
from monai.data.utils import compute_importance_map
from monai.utils import ensure_tuple_rep
from torch import Tensor
from torch.nn import functional

MAX_TILE_VOXELS = 2_000_000

Forward = Callable[[Tensor], Tensor]


def tile_shape(shape: Sequence[int], patch: Sequence[int], multiple: Sequence[int] | None) -> tuple[int, ...]:
    """The training patch or, for a network that takes any `multiple` of some size, as much as memory allows."""
    if multiple is None:
        return tuple(patch)
    tile = [max(least, math.ceil(size / step) * step) for size, least, step in zip(shape, patch, multiple, strict=True)]
    while math.prod(tile) > max(MAX_TILE_VOXELS, math.prod(patch)):
        axis = max(range(3), key=lambda axis: tile[axis] / patch[axis])
        tile[axis] -= multiple[axis]
    return tuple(tile)


def margins(shape: Sequence[int], tile: Sequence[int], centred: bool) -> list[tuple[int, int]]:
    """The padding before and after each axis that is shorter than the tile."""
    missing = [max(0, side - size) for side, size in zip(tile, shape, strict=True)]
    return [(count // 2, count - count // 2) if centred else (0, count) for count in missing]


def tiled(
    forward: Forward,
    image: Tensor,
    patch: Sequence[int],
    *,
    overlap: float | Sequence[float],
    blend: str,
    sigma: float | Sequence[float],
    padding: str,
    padding_value: float,
    centred: bool,
    mirror: Sequence[int],
    multiple: Sequence[int] | None,
) -> Tensor:
    """The network's outputs for an image shaped (channels, ...).

    `blend` is MONAI's `gaussian` or `constant`, with its placement of tiles, or `nnunet` for nnU-Net's weights and
    evenly spread tiles. Outputs are averaged over every combination of flips of the axes in `mirror`.
    """
    tile = tile_shape(image.shape[1:], patch, multiple)
    added = margins(image.shape[1:], tile, centred)
    padded = image[None]
    if any(map(any, added)):
        sides = [side for pair in reversed(added) for side in pair]
        padded = functional.pad(padded, sides, padding, padding_value if padding == "constant" else None)
    flips = [
        [axis + 2 for axis in axes]
        for count in range(len(mirror) + 1)
        for axes in itertools.combinations(mirror, count)
    ]

    def outputs(window: Tensor) -> Tensor:
        if not mirror:
            return forward(window)[0]
        return functools.reduce(torch.add, (forward(window.flip(axes)).flip(axes)[0] for axes in flips)) / len(flips)

    if padded.shape[2:] == tile:
        result = outputs(padded)
    else:
        weights = _weights(tile, blend, sigma).to(image.device)
        along = zip(padded.shape[2:], tile, ensure_tuple_rep(overlap, 3), strict=True)
        result, total = torch.zeros(0), image.new_zeros(padded.shape[2:])
        for corner in itertools.product(*(_starts(*axis, evenly=blend == "nnunet") for axis in along)):
            x, y, z = (slice(start, start + side) for start, side in zip(corner, tile, strict=True))
            output = outputs(padded[..., x, y, z])
            if not result.numel():
                result = output.new_zeros(len(output), *total.shape)
            result[..., x, y, z].addcmul_(output, weights)
            total[x, y, z] += weights
        result /= total
    x, y, z = (slice(before, before + size) for (before, _), size in zip(added, image.shape[1:], strict=True))
    return result[..., x, y, z].contiguous()


def _starts(size: int, side: int, overlap: float, *, evenly: bool) -> list[int]:
    stride = side * (1 - overlap) if evenly else max(int(side * (1 - overlap)), 1)
    gaps = math.ceil((size - side) / stride)
    if evenly:
        return [round((size - side) / max(gaps, 1) * index) for index in range(gaps + 1)]
    return [min(index * int(stride), size - side) for index in range(gaps + 1)]


def _weights(tile: Sequence[int], blend: str, sigma: float | Sequence[float]) -> Tensor:
    if blend != "nnunet":
        return compute_importance_map(tuple(tile), blend, sigma)
    x, y, z = (torch.exp(-(((torch.arange(side) - side // 2) / (side / 8)) ** 2) / 2) for side in tile)
    return x[:, None, None] * y[:, None] * z
