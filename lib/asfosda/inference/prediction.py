"""One pass of a model over a preprocessed scan."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from asfosda.errors import AsfosdaError
from asfosda.inference import windows
from asfosda.inference.deciding import merge
from asfosda.inference.windows import Forward, margins, tile_shape, tiled
from asfosda.models.card import Tiling
from asfosda.models.model import Model


@dataclass(frozen=True, eq=False)
class Prediction:
    maps: Tensor
    """Shaped (maps, *image shape)."""
    embedding: Tensor
    """The spatial mean of the bottleneck over the scan, padding left out."""
    cells: Tensor
    """The same features before their mean, shaped (places, features)."""


def predict(model: Model, image: Tensor, measure: Forward = lambda logits: logits) -> Prediction:
    """`measure` turns the logits of the background and each class into maps, voxel by voxel.

    A source's own mirroring is left out: the views are ours to choose.
    """
    tiling = model.card.tiling.model_copy(update={"mirror": ()})
    return run_network(model, image, lambda outputs: measure(merge(outputs, model.card.channels)), tiling)


@torch.inference_mode()
def run_network(model: Model, image: Tensor, reduce: Forward, tiling: Tiling) -> Prediction:
    """For an image shaped (channels, ...). If the device runs out of memory, the tiles shrink down to the patch."""
    patch, voxels = model.card.patch, windows.MAX_TILE_VOXELS
    while True:
        tile = tile_shape(image.shape[1:], patch, tiling.multiple, voxels)
        try:
            return _in_tiles(model, image.to(model.device), reduce, tiling, tile)
        except torch.OutOfMemoryError:
            if tile == patch:
                raise AsfosdaError(
                    f"The GPU has too little free memory for one tile of {' x '.join(map(str, tile))} voxels. "
                    "Free some, or set the device to cpu."
                ) from None
            voxels = math.prod(tile) // 2


def _in_tiles(model: Model, image: Tensor, reduce: Forward, tiling: Tiling, tile: tuple[int, ...]) -> Prediction:
    network, cells = model.network, []
    real = [
        (before / side, 1 - after / side)
        for (before, after), side in zip(margins(image.shape[1:], tile, tiling.centred), tile, strict=True)
    ]

    def keep_cells(_module: object, _inputs: object, output: Tensor) -> None:
        features = network.as_map(output)[0]
        x, y, z = (
            slice(math.floor(n * low + 1e-9), math.ceil(n * high - 1e-9))
            for n, (low, high) in zip(features.shape[1:], real, strict=True)
        )
        cells.append(features[:, x, y, z].flatten(1).T.float())

    def forward(window: Tensor) -> Tensor:
        return network.module(window.to(model.dtype, memory_format=torch.channels_last_3d)).float()

    network.module.eval()
    with network.bottleneck.register_forward_hook(keep_cells):
        maps = tiled(forward, image, model.card.patch, reduce, math.prod(tile), **tiling.model_dump())
    joined = torch.cat(cells)
    return Prediction(maps, joined.mean(dim=0), joined)
