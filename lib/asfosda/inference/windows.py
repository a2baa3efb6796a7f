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
SHARED_OF_PATCH = 0.25
"""Tiles that are fitted to the image overlap by this share of the training patch."""

Forward = Callable[[Tensor], Tensor]


def tile_shape(
    shape: Sequence[int], patch: Sequence[int], multiple: Sequence[int] | None, voxels: int = MAX_TILE_VOXELS
) -> tuple[int, ...]:
    """The training patch or, for a network that takes any `multiple` of some size, the fewest equal tiles that fit."""
    if multiple is None:
        return tuple(patch)
    counts = [1, 1, 1]
    while True:
        tile = [
            max(least, math.ceil((size + (count - 1) * SHARED_OF_PATCH * least) / count / step) * step)
            for size, least, step, count in zip(shape, patch, multiple, counts, strict=True)
        ]
        if math.prod(tile) <= max(voxels, math.prod(patch)):
            return tuple(tile)
        counts[max(range(3), key=lambda axis: tile[axis] / patch[axis])] += 1


def margins(shape: Sequence[int], tile: Sequence[int], centred: bool) -> list[tuple[int, int]]:
    """The padding before and after each axis that is shorter than the tile."""
    missing = [max(0, side - size) for side, size in zip(tile, shape, strict=True)]
    return [(count // 2, count - count // 2) if centred else (0, count) for count in missing]


def tiled(
    forward: Forward,
    image: Tensor,
    patch: Sequence[int],
    reduce: Forward = lambda outputs: outputs,
    voxels: int = MAX_TILE_VOXELS,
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
    """The network's outputs for an image shaped (channels, ...), after `reduce`, which treats each voxel on its own.

    `blend` is MONAI's `gaussian` or `constant`, with its placement of tiles, or `nnunet` for nnU-Net's weights and
    evenly spread tiles. With `multiple`, tiles are fitted to the image and fade into each other instead. Outputs are
    averaged over every combination of flips of the axes in `mirror`.
    """
    tile = tile_shape(image.shape[1:], patch, multiple, voxels)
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
        result = reduce(outputs(padded))
    else:
        if multiple is not None:
            overlap, blend = [SHARED_OF_PATCH * least / side for least, side in zip(patch, tile, strict=True)], "fade"
        along = list(zip(padded.shape[2:], tile, ensure_tuple_rep(overlap, 3), strict=True))
        starts = [_starts(*axis, evenly=blend in ("nnunet", "fade")) for axis in along]
        result = _blended(outputs, padded, starts, _weights(tile, blend, sigma, overlap).to(image.device), reduce)
    x, y, z = (slice(before, before + size) for (before, _), size in zip(added, image.shape[1:], strict=True))
    return result[..., x, y, z]


def _blended(outputs: Forward, image: Tensor, starts: list[list[int]], weights: Tensor, reduce: Forward) -> Tensor:
    """The weighted mean of the tiles. Only cells that a later tile still adds to are held with all outputs."""
    shape, result, total = image.shape[2:], torch.zeros(0), image.new_zeros(image.shape[2:])
    edges = [sorted({*axis, *(s + side for s in axis)}) for axis, side in zip(starts, weights.shape, strict=True)]
    waiting: dict[tuple[tuple[int, int], ...], Tensor] = {}
    # On each axis, a tile is the last to cover the stretch from its own start to the next tile's.
    for stretches in itertools.product(*(itertools.pairwise([*s, n]) for s, n in zip(starts, shape, strict=True))):
        box = [(start, start + side) for (start, _), side in zip(stretches, weights.shape, strict=True)]
        summed = outputs(image[_within(box)]).mul_(weights)
        total[_within(box)] += weights
        cuts = ([edge for edge in axis if low <= edge <= high] for axis, (low, high) in zip(edges, box, strict=True))
        for cell in itertools.product(*map(itertools.pairwise, cuts)):
            if cell in waiting:
                summed[_within(cell, box)] += waiting.pop(cell)
            if any(low >= end for (low, _), (_, end) in zip(cell, stretches, strict=True)):
                waiting[cell] = summed[_within(cell, box)].clone()
        finished = reduce(summed[_within(stretches, box)].div_(total[_within(stretches)]))
        if not result.numel():
            result = finished.new_empty(len(finished), *shape)
        result[_within(stretches)] = finished
        del summed, finished  # Before the next tile is computed.
    return result


def _within(box: Sequence[tuple[int, int]], outer: Sequence[tuple[int, int]] = ((0, 0),) * 3) -> tuple:
    return (..., *(slice(low - start, high - start) for (low, high), (start, _) in zip(box, outer, strict=True)))


def _starts(size: int, side: int, overlap: float, *, evenly: bool) -> list[int]:
    stride = side * (1 - overlap) if evenly else max(int(side * (1 - overlap)), 1)
    gaps = math.ceil((size - side) / stride)
    if evenly:
        return sorted({round((size - side) / max(gaps, 1) * index) for index in range(gaps + 1)})
    return [min(index * int(stride), size - side) for index in range(gaps + 1)]


def _weights(
    tile: Sequence[int], blend: str, sigma: float | Sequence[float], overlap: float | Sequence[float]
) -> Tensor:
    if blend == "nnunet":
        x, y, z = (torch.exp(-(((torch.arange(side) - side // 2) / (side / 8)) ** 2) / 2) for side in tile)
    elif blend == "fade":
        depths = (side / 2 - (torch.arange(side) + 0.5 - side / 2).abs() for side in tile)
        shared = ensure_tuple_rep(overlap, 3)
        x, y, z = (depth.clamp(max=share * len(depth)) for depth, share in zip(depths, shared, strict=True))
    else:
        return compute_importance_map(tuple(tile), blend, sigma)
    return x[:, None, None] * y[:, None] * z
