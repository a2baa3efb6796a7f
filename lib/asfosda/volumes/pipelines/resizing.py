"""The pipeline of the models that ASFOSDA plans: resize to a spacing, then z-score."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from .prepared import Prepared, finite
from .resampling import resize, resized_argmax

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
        return Prepared(
            torch.stack([_z_score(resize(_without_padding(finite(channel)), shape)) for channel in array]),
            to_model=lambda plane: resize(plane, shape),
            winners=lambda logits: resized_argmax(enumerate(logits.softmax(dim=0)), lambda p: resize(p, original)),
        )


def _without_padding(channel: Tensor) -> Tensor:
    """Scanners fill the corners outside their field of view with one value far below air, such as -3024."""
    lowest = channel.min()
    is_padded = lowest < AIR - 100 and torch.count_nonzero(channel == lowest) > PADDING_SHARE * channel.numel()
    return channel.masked_fill(channel == lowest, AIR) if is_padded else channel


def _z_score(channel: Tensor) -> Tensor:
    return (channel - channel.mean()) / channel.std(correction=0).clamp(min=1e-30)
