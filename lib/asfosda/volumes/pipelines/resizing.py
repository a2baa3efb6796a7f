"""The pipeline of the models that ASFOSDA plans: resize to a spacing, then z-score."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from .prepared import Prepared, as_tensor
from .resampling import resize
from .restoring import axis_weights, interpolated_winners

AIR = -1024
PADDING_SHARE = 0.005
SLAB_VOXELS = 1_000_000


@dataclass(frozen=True)
class Resizing:
    spacing: tuple[float, float, float]
    kind: Literal["resizing"] = "resizing"

    def axes(self, orientation: str) -> str:
        return orientation

    def prepare(self, channels: Sequence[np.ndarray], affine: np.ndarray) -> Prepared:
        original = channels[0].shape
        starts = range(0, original[0], count := max(1, SLAB_VOXELS // channels[0][0].size))
        return self.from_slabs([[one[at : at + count] for at in starts] for one in channels], original, affine)

    def from_slabs(
        self,
        channels: Sequence[Iterable[np.ndarray]],
        original: Sequence[int],
        affine: np.ndarray,
        backwards: bool = False,
    ) -> Prepared:
        """From each channel's slices, a few at a time and perhaps `backwards`, so that no full-size scan is held."""
        shape = [max(1, round(size)) for size in np.linalg.norm(affine[:3, :3], axis=0) * original / self.spacing]

        def winners(listed: Tensor) -> Tensor:
            weights = [axis_weights(old, partial(_rows, new)) for old, new in zip(shape, original, strict=True)]
            return interpolated_winners(listed, weights, probabilities=True)

        planes = (_resized_slices(slabs, shape[1:], math.prod(original)) for slabs in channels)
        image = torch.stack([_z_score(resize(one.flip(0) if backwards else one, shape)) for one in planes])
        return Prepared(image, to_model=lambda plane: resize(plane, shape), winners=winners)


def _rows(count: int, matrix: Tensor) -> Tensor:
    return resize(matrix[None], (1, count, matrix.shape[1]))[0]


def _resized_slices(slabs: Iterable[np.ndarray], plane: Sequence[int], voxels: int) -> Tensor:
    """Voxels that are not finite take the scan's lowest value, and a scanner's padding, such as -3024, becomes air.

    Both depend on the whole scan. Resizing is linear, so their places are resized too, and filled in at the end.
    """

    def small(slab: np.ndarray) -> Tensor:
        return resize(as_tensor(slab), (len(slab), *plane))

    parts, lows, gaps, floors = [], [], [], []
    for slab in slabs:
        low, is_whole = float(slab.min()), slab.dtype.kind != "f" or np.isfinite([slab.min(), slab.max()]).all()
        if not is_whole:
            usable = np.isfinite(slab)
            low, slab = float(slab[usable].min(initial=np.inf)), np.where(usable, slab, 0)
        parts.append(small(slab))
        lows.append(low)
        gaps.append(0.0 if is_whole else small(~usable))
        floors.append((small(at := slab == low), np.count_nonzero(at)) if low < AIR - 100 else (0.0, 0))
    lowest = min(lows) if math.isfinite(min(lows)) else 0.0
    is_padded = (
        sum(count for low, (_, count) in zip(lows, floors, strict=True) if low == lowest) > PADDING_SHARE * voxels
    )
    fill = AIR if is_padded else lowest
    for part, low, gap, (floor, _) in zip(parts, lows, gaps, floors, strict=True):
        part += gap * fill + floor * (fill - lowest) * (low == lowest)
    return torch.cat(parts)


def _z_score(channel: Tensor) -> Tensor:
    return (channel - channel.mean()) / channel.std(correction=0).clamp(min=1e-30)
