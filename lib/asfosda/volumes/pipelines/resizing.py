"""The pipeline of the models that ASFOSDA plans: resize to a spacing, then z-score."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from .prepared import Prepared, finite
from .resampling import resize
from .restoring import axis_weights, interpolated_winners

AIR = -1024.0
PADDING_SHARE = 0.005


@dataclass(frozen=True)
class Resizing:
    spacing: tuple[float, float, float]
    kind: Literal["resizing"] = "resizing"

    def axes(self, orientation: str) -> str:
        return orientation

    def prepare(self, array: Tensor, affine: np.ndarray) -> Prepared:
        original = array.shape[1:]
        shape = [max(1, round(size)) for size in np.linalg.norm(affine[:3, :3], axis=0) * original / self.spacing]

        def winners(listed: Tensor) -> Tensor:
            weights = [
                axis_weights(old, lambda eye, new=new: resize(eye[None], (1, new, len(eye)))[0])  # type: ignore[misc]
                for old, new in zip(shape, original, strict=True)
            ]
            return interpolated_winners(listed, weights, probabilities=True)

        return Prepared(
            torch.stack([_z_score(resize(_without_padding(finite(channel)), shape)) for channel in array]),
            to_model=lambda plane: resize(plane, shape),
            winners=winners,
        )


def _without_padding(channel: Tensor) -> Tensor:
    """Scanners fill the corners outside their field of view with one value far below air, such as -3024.

    They are overwritten in place, because a copy of a full-size CT takes half a gigabyte.
    """
    lowest = channel.min()
    if lowest >= AIR - 100:
        return channel
    padding = channel == lowest
    return channel.masked_fill_(padding, AIR) if padding.count_nonzero() > PADDING_SHARE * channel.numel() else channel


def _z_score(channel: Tensor) -> Tensor:
    return (channel - channel.mean()) / channel.std(correction=0).clamp(min=1e-30)
