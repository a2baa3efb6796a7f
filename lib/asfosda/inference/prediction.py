"""One forward pass over a preprocessed scan: its logits and its embedding."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from asfosda.inference.deciding import merge
from asfosda.inference.windows import margins, tile_shape, tiled
from asfosda.models.hardware import autocast, inference_dtype
from asfosda.models.model import Model


@dataclass(frozen=True, eq=False)
class Prediction:
    logits: Tensor
    """Of the background and each class, shaped (classes + 1, *image shape)."""
    embedding: Tensor
    """The spatial mean of the bottleneck over the scan, padding left out."""


def forward(model: Model, window: Tensor) -> Tensor:
    with autocast(model.device, inference_dtype(model.device)):
        return model.network.module(window.contiguous(memory_format=torch.channels_last_3d)).float()


@torch.inference_mode()
def predict(model: Model, image: Tensor) -> Prediction:
    """For an image shaped (channels, ...). A source's own mirroring is left out: the views are ours to choose."""
    card, shape = model.card, image.shape[1:]
    tile = tile_shape(shape, card.patch, card.tiling.multiple)
    real = [
        (before / side, 1 - after / side)
        for (before, after), side in zip(margins(shape, tile, card.tiling.centred), tile, strict=True)
    ]
    tiling = card.tiling.model_copy(update={"mirror": ()})
    means: list[Tensor] = []

    def keep_mean(_module: object, _inputs: object, output: Tensor) -> None:
        features = model.network.as_map(output)[0]
        x, y, z = (
            slice(math.floor(n * low + 1e-9), math.ceil(n * high - 1e-9))
            for n, (low, high) in zip(features.shape[1:], real, strict=True)
        )
        means.append(features[:, x, y, z].float().mean(dim=(1, 2, 3)))

    model.network.module.eval()
    with model.network.bottleneck.register_forward_hook(keep_mean):
        outputs = tiled(partial(forward, model), image.to(model.device), card.patch, **tiling.model_dump())
    return Prediction(merge(outputs, card.channels), torch.stack(means).mean(dim=0))
