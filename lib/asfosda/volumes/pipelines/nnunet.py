"""nnU-Net v2's pipeline: reverse and transpose the axes, crop to what is not zero, normalise, resample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from .prepared import Prepared, finite
from .resampling import resize
from .restoring import axis_weights, interpolated_winners

SCHEMES = ("ZScoreNormalization", "CTNormalization", "NoNormalization", "RescaleTo01Normalization")
ANISOTROPY = 3
"""Past this ratio of spacings, the coarse axis is resampled apart from the others."""


@dataclass(frozen=True)
class NnUNet:
    transpose: tuple[int, int, int]
    spacing: tuple[float, float, float]
    normalisation: tuple[dict[str, Any], ...]
    """For each channel: `scheme`, `masked` and, for CT, `low`, `high`, `mean` and `std`."""
    image_orders: tuple[int, int]
    """The spline order within the slices, and across thick ones."""
    logit_orders: tuple[int, int]
    separate: bool | None = None
    kind: Literal["nnunet"] = "nnunet"

    def __post_init__(self) -> None:
        for channel in self.normalisation:
            if channel["scheme"] not in SCHEMES:
                raise ValueError(f"it normalises by {channel['scheme']}, and only {', '.join(SCHEMES)} are supported")

    @property
    def _order(self) -> list[int]:
        """The file's axis behind each of the network's. nnU-Net reads arrays with the last axis first."""
        return [2 - axis for axis in self.transpose]

    def axes(self, orientation: str) -> str:
        return "".join(orientation[axis] for axis in self._order)

    def prepare(self, channels: Sequence[np.ndarray], affine: np.ndarray) -> Prepared:
        stacked = np.array([finite(channel).transpose(self._order) for channel in channels], np.float32)
        spacing = np.linalg.norm(affine[:3, :3], axis=0)[self._order]
        filled = stacked.any(axis=0)
        box = (ndimage.find_objects(filled.astype(np.uint8)) or [(slice(None),) * 3])[0]
        cropped = filled[box].shape
        shape = [max(1, round(size)) for size in spacing / self.spacing * cropped]
        there, back = self._coarse_axis(spacing, self.spacing), self._coarse_axis(self.spacing, spacing)
        normalised = [
            _normalise(one[box], filled[box], **how) for one, how in zip(stacked, self.normalisation, strict=True)
        ]

        def winners(listed: Tensor) -> Tensor:
            weights = [
                axis_weights(old, partial(_spline, shape=(new, old), order=self.logit_orders[axis == back]))
                for axis, (old, new) in enumerate(zip(shape, cropped, strict=True))
            ]
            result = torch.zeros(filled.shape, dtype=torch.uint8)
            result[box] = interpolated_winners(listed, weights, probabilities=False)
            return result.permute(np.argsort(self._order).tolist())

        return Prepared(
            torch.stack([_resample(torch.from_numpy(one), shape, self.image_orders, there) for one in normalised]),
            to_model=lambda plane: resize(plane.permute(self._order)[box], shape),
            winners=winners,
        )

    def _coarse_axis(self, current: Any, wanted: Any) -> int | None:
        if self.separate is None:
            spacing = next((s for s in (current, wanted) if max(s) / min(s) > ANISOTROPY), None)
        else:
            spacing = current if self.separate else None
        coarsest = [] if spacing is None else np.flatnonzero(np.equal(spacing, max(spacing))).tolist()
        return coarsest[0] if len(coarsest) == 1 else None


def _normalise(channel: np.ndarray, filled: np.ndarray, scheme: str, masked: bool, **ct: float) -> np.ndarray:
    if scheme == "CTNormalization":
        return (channel.clip(ct["low"], ct["high"]) - np.float32(ct["mean"])) / np.float32(max(ct["std"], 1e-8))
    if scheme == "RescaleTo01Normalization":
        return (channel - channel.min()) / np.float32(max(np.ptp(channel), 1e-8))
    if scheme == "ZScoreNormalization":
        body = ndimage.binary_fill_holes(filled) if masked and filled.any() else np.ones_like(filled)
        return np.where(body, (channel - channel[body].mean()) / np.float32(max(channel[body].std(), 1e-8)), channel)
    return channel.copy()


def _resample(array: Tensor, shape: Any, orders: tuple[int, int], coarse_axis: int | None) -> Tensor:
    if tuple(array.shape) == tuple(shape):
        return array
    if coarse_axis is None:
        return _spline(array, shape, orders[0])
    plane = [size for axis, size in enumerate(shape) if axis != coarse_axis]
    slices = torch.stack([_spline(one, plane, orders[0]) for one in array.unbind(coarse_axis)], coarse_axis)
    return _spline(slices, shape, orders[1])


def _spline(array: Tensor, shape: Any, order: int) -> Tensor:
    if tuple(array.shape) == tuple(shape):
        return array
    if order <= 1:
        mode = "nearest-exact" if order == 0 else "bilinear" if array.ndim == 2 else "trilinear"
        return functional.interpolate(array[None, None], size=list(shape), mode=mode)[0, 0]
    zoomed = ndimage.zoom(
        array.cpu().numpy(), np.divide(shape, array.shape), order=order, mode="nearest", grid_mode=True
    )
    return torch.from_numpy(zoomed).to(array.device).clamp(array.min(), array.max())
