"""From a scan's own grid to a model's, and back."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat
from torch import Tensor

from asfosda.volumes.grid import Grid, Volume, from_axes, to_axes, turned
from asfosda.volumes.labels import values_present
from asfosda.volumes.resampling import resize, resized_argmax


class Preprocessing(BaseModel):
    """What a model expects of its input. The slices are along the first axis, which has the largest spacing."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    axes: Annotated[str, Field(pattern="^(SAR|ASR|RSA)$")]
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    intensity: Literal["zscore"] = "zscore"

    @property
    def aspect(self) -> float:
        return self.spacing[1] / self.spacing[2]

    def shape(self, grid: Grid) -> tuple[int, ...]:
        """The shape that a scan has for the model."""
        own = turned(grid, self.axes)
        return tuple(max(1, round(size)) for size in own.spacing * own.shape / self.spacing)

    def image(self, scan: Volume) -> Tensor:
        array = torch.from_numpy(np.array(to_axes(scan.array, scan.grid, self.axes), np.float32, order="C"))
        if not array.sum().isfinite():
            finite = array.isfinite()
            array[~finite] = array[finite].min() if finite.any() else 0.0
        array = resize(array, self.shape(scan.grid))
        return (array - array.mean()) / array.std(correction=0).clamp(min=1e-30)

    def label(self, label: Volume) -> Tensor:
        """Each voxel gets the class that covers most of it. Nearest neighbours would shift the label instead."""
        array = np.array(to_axes(label.array, label.grid, self.axes), order="C")
        channels = ((value, torch.from_numpy(array == value).float()) for value in [0, *values_present(array)])
        return resized_argmax(channels, self.shape(label.grid))

    def mask(self, probabilities: Tensor, grid: Grid) -> np.ndarray:
        """The most probable channel of each voxel of `grid`, from probabilities shaped (channels, *shape(grid))."""
        winners = resized_argmax(enumerate(probabilities), turned(grid, self.axes).shape)
        return from_axes(winners.cpu().numpy(), grid, self.axes)
