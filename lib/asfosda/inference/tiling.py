"""One forward pass over a preprocessed scan of any size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from monai.inferers import sliding_window_inference
from torch import Tensor
from torch.nn import functional

from asfosda.models.hardware import autocast, inference_dtype
from asfosda.models.model import Model

OVERLAP = 0.25
MAX_TILE_VOXELS = 2_000_000


@dataclass(frozen=True, eq=False)
class Prediction:
    logits: Tensor
    """Shaped (channels, *image shape)."""
    embedding: Tensor
    """The spatial mean of the bottleneck over the scan, padding left out."""


def tile_shape(model: Model, shape: Sequence[int]) -> tuple[int, ...]:
    """The training patch or, where the network allows it, as much of the scan as memory does."""
    patch, divisor = model.card.patch, model.card.network.divisor
    if not model.network.any_size:
        return patch
    tile = [max(least, math.ceil(size / step) * step) for size, least, step in zip(shape, patch, divisor, strict=True)]
    while math.prod(tile) > max(MAX_TILE_VOXELS, math.prod(patch)):
        axis = max(range(3), key=lambda axis: tile[axis] / patch[axis])
        tile[axis] -= divisor[axis]
    return tuple(tile)


@torch.inference_mode()
def predict(model: Model, image: Tensor) -> Prediction:
    tile = tile_shape(model, image.shape)
    missing = [max(0, wanted - size) for wanted, size in zip(tile, image.shape, strict=True)]
    padded = functional.pad(image.to(model.device), (0, missing[2], 0, missing[1], 0, missing[0]))[None, None]
    means: list[Tensor] = []

    def keep_mean(_module: object, _inputs: object, features: Tensor) -> None:
        real = [math.ceil(n * size / side) for n, size, side in zip(features.shape[2:], image.shape, tile, strict=True)]
        means.append(features[0, :, : real[0], : real[1], : real[2]].float().mean(dim=(1, 2, 3)))

    def forward(window: Tensor) -> Tensor:
        with autocast(model.device, inference_dtype(model.device)):
            return model.network.module(window.contiguous(memory_format=torch.channels_last_3d)).float()

    model.network.module.eval()
    with model.network.bottleneck.register_forward_hook(keep_mean):
        if padded.shape[2:] == tile:
            logits = forward(padded)
        else:
            logits = sliding_window_inference(padded, tile, 1, forward, OVERLAP, mode="gaussian")  # type: ignore[assignment]
    slices, rows, columns = image.shape
    return Prediction(logits[0, :, :slices, :rows, :columns].contiguous(), torch.stack(means).mean(dim=0))
