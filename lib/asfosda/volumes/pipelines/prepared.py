"""What every pipeline returns, and how each begins."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Prepared:
    image: Tensor
    """The network's input, shaped (channels, ...)."""
    to_model: Callable[[Tensor], Tensor]
    """Resamples a map from the scan's voxels to the image's, linearly."""
    winners: Callable[[Tensor], Tensor]
    """From a `restoring.shortlist` on the image's voxels, the winning channel at each of the scan's voxels."""


def finite(array: np.ndarray) -> np.ndarray:
    """Voxels that are NaN or infinite take the lowest value of the rest."""
    if array.dtype.kind != "f" or (np.isfinite(array.min()) and np.isfinite(array.max())):
        return array
    usable = np.isfinite(array)
    return np.where(usable, array, array[usable].min() if usable.any() else 0)


def as_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, np.float32, order="C"))
