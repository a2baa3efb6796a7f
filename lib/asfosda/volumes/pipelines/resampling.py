"""Resizing and rotating arrays shaped (slices, rows, columns)."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional


def resize(array: Tensor, shape: Sequence[int]) -> Tensor:
    """Linear resampling that keeps the outer faces of the volume in place, and averages when it shrinks."""
    # Torch filters against aliasing only in 2D, so this takes two passes: within the slices, then across them.
    if tuple(array.shape[1:]) != tuple(shape[1:]):
        array = _resize_2d(array, shape[1], shape[2])
    if array.shape[0] != shape[0]:
        array = _resize_2d(array.flatten(1)[None], shape[0], shape[1] * shape[2]).reshape(*shape)
    return array


def _resize_2d(planes: Tensor, rows: int, columns: int) -> Tensor:
    if columns == 1 < rows:  # With one column left, torch's filter repeats the first row.
        return _resize_2d(planes.mT, columns, rows).mT
    shrinks = rows < planes.shape[1] or columns < planes.shape[2]
    return functional.interpolate(planes[None], size=(rows, columns), mode="bilinear", antialias=shrinks)[0]


def resized_argmax(channels: Iterable[tuple[int, Tensor]], resample: Callable[[Tensor], Tensor]) -> Tensor:
    """The value whose channel is highest after `resample`. One channel is in memory at a time, and ties go first."""
    best, winner = None, None
    for value, channel in channels:
        resized = resample(channel)
        if best is None or winner is None:
            best, winner = resized.clone(), torch.full_like(resized, value, dtype=torch.uint8)
        else:
            winner.masked_fill_(resized > best, value)
            torch.maximum(best, resized, out=best)
    if winner is None:
        raise ValueError("There is no channel to choose from.")
    return winner


def rotation_grid(
    source: Sequence[int],
    result: Sequence[int],
    *,
    degrees: float,
    zoom: float = 1.0,
    aspect: float = 1.0,
    device: torch.device | None = None,
) -> Tensor:
    """Where each pixel of a `result` plane lies in a `source` plane that is rotated about their common centre.

    `aspect` is the spacing of the rows over that of the columns, which keeps the rotation rigid in mm. The
    coordinates are those of `grid_sample`: (column, row), with -1 and 1 at the outer edges of the source.
    """
    cos, sin = math.cos(math.radians(degrees)) / zoom, math.sin(math.radians(degrees)) / zoom
    row = (torch.arange(result[0], device=device) - (result[0] - 1) / 2)[:, None]
    column = (torch.arange(result[1], device=device) - (result[1] - 1) / 2)[None, :]
    source_row = cos * row + sin * column / aspect
    source_column = cos * column - sin * row * aspect
    return torch.stack([2 * source_column / source[1], 2 * source_row / source[0]], dim=-1)


def sample_slices(array: Tensor, grid: Tensor, *, mode: str = "bilinear", padding: str = "zeros") -> Tensor:
    """Read every slice of `array`, shaped (..., rows, columns), at the positions of a `rotation_grid`."""
    planes = array.reshape(1, -1, *array.shape[-2:])
    sampled = functional.grid_sample(planes, grid[None], mode=mode, padding_mode=padding, align_corners=False)
    return sampled.reshape(*array.shape[:-2], *grid.shape[:2])
