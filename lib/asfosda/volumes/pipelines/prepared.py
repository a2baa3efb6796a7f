"""What every pipeline returns."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Prepared:
    image: Tensor
    """The network's input, shaped (channels, ...)."""
    to_model: Callable[[Tensor], Tensor]
    """Resamples a map from the scan's voxels to the image's, linearly."""
    winners: Callable[[Tensor], Tensor]
    """From a `restoring.shortlist` on the image's voxels, the winning channel at each of the scan's voxels."""


def finite(array: Tensor) -> Tensor:
    """Voxels that are NaN or infinite take the lowest value of the rest."""
    if array.sum().isfinite():
        return array
    usable = array.isfinite()
    return array.where(usable, array[usable].min() if usable.any() else 0.0)
