"""Planning spacing, patch and network from the scans and the hardware. docs/method.md gives the rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from asfosda.models.card import ModelCard, NetworkSpec, Tiling, one_channel_each
from asfosda.models.hardware import Hardware
from asfosda.store.settings import Preset
from asfosda.volumes.grid import Grid, turned
from asfosda.volumes.pipelines.resizing import Resizing
from asfosda.volumes.preprocessing import Preprocessing

NetworkName = Literal["unet", "swin_unetr"]
PAPER_PATCH = (96, 96, 96)
SMALLEST_FEATURE_MAP = 4


@dataclass(frozen=True)
class Capacity:
    """What one kind of device can train in reasonable time."""

    patch_voxels: int
    patches_per_scan: float
    """Spacing is made coarser until the median scan is no larger than this many patches."""
    widths: tuple[int, ...]
    mixing: float = 2.0
    """An axis is convolved once it has been halved, or its spacing is within this multiple of the finest."""
    window: int = 7
    """The side of Swin UNETR's attention windows. Their cost grows with its cube."""


CAPACITY = {
    ("unet", False): Capacity(72_000, 4.0, (16, 16, 32, 64, 96), mixing=1.25),
    ("unet", True): Capacity(96**3, 32.0, (32, 64, 128, 256, 320)),
    ("swin_unetr", False): Capacity(32 * 64 * 64, 1.0, (12,), window=4),
    ("swin_unetr", True): Capacity(96**3, 32.0, (48,)),
}


def plan_model(
    grids: Sequence[Grid],
    classes: Sequence[str],
    network: NetworkName,
    hardware: Hardware,
    preset: Preset = "auto",
    inputs: int = 1,
    patch_voxels: int | None = None,
) -> ModelCard:
    capacity = CAPACITY[network, hardware.is_gpu or preset == "paper"]
    capacity = replace(capacity, patch_voxels=patch_voxels or capacity.patch_voxels)
    axes, is_papers = _slices_first(grids), preset == "paper" and not patch_voxels
    grids = [turned(grid, axes) for grid in grids]
    spacing = np.median([grid.spacing for grid in grids], axis=0)
    extent = np.median([grid.spacing * grid.shape for grid in grids], axis=0)
    if network == "unet":
        spacing = _coarsen(spacing, extent, capacity.patch_voxels * capacity.patches_per_scan)
        wanted = PAPER_PATCH if is_papers else _patch(extent / spacing, spacing, capacity.patch_voxels)
        spec = _unet(wanted, spacing, capacity)
        divisor = np.prod(spec.arguments["strides"], axis=0)
    else:
        # Swin UNETR halves every axis five times, so an axis with fewer than 32 voxels is interpolated up to 32.
        coarsest = extent / 32
        spacing = _coarsen(spacing, extent, capacity.patch_voxels * capacity.patches_per_scan, coarsest)
        wanted = PAPER_PATCH if is_papers else _patch(extent / spacing, spacing, capacity.patch_voxels, 32)
        spec = NetworkSpec(
            name="SwinUNETR", arguments={"feature_size": capacity.widths[0], "window_size": capacity.window}
        )
        divisor = np.full(3, 32)
    patch = np.maximum(np.round(np.divide(wanted, divisor)), 1).astype(int) * divisor
    if (patch == divisor).all():  # Normalisation needs more than one voxel in the bottleneck.
        patch[-1] *= 2
    return ModelCard(
        network=spec,
        preprocessing=Preprocessing(orientation=axes, pipeline=Resizing(tuple(spacing.round(4).tolist()))),
        patch=patch.tolist(),
        # Batch norm does not depend on the tile, so the U-Net may take a whole scan at once.
        tiling=Tiling(centred=False, multiple=divisor.tolist() if network == "unet" else None),
        inputs=inputs,
        **one_channel_each(tuple(classes)),
    )


def _slices_first(grids: Sequence[Grid]) -> str:
    """Axial, unless the scans are clearly thickest along another axis."""
    axial, coronal, sagittal = np.median([turned(grid, "SAR").spacing for grid in grids], axis=0)
    if max(coronal, sagittal) < 1.5 * axial:
        return "SAR"
    return "ASR" if coronal >= sagittal else "RSA"


def _coarsen(spacing: np.ndarray, extent: np.ndarray, voxels: float, coarsest: np.ndarray | None = None) -> np.ndarray:
    """Raise the finest axes first, until a scan of `extent` mm has at most `voxels` voxels."""
    floor = spacing.min()
    while True:
        result = np.minimum(np.maximum(spacing, floor), extent if coarsest is None else coarsest)
        if np.prod(extent / result) <= voxels or floor > extent.max():
            return result
        floor *= 1.01


def _patch(shape: np.ndarray, spacing: np.ndarray, voxels: int, shortest: int = 1) -> tuple[int, ...]:
    """The whole scan, with its longest side in mm trimmed until it has at most `voxels` voxels."""
    patch = np.maximum(np.round(shape), shortest).astype(int)
    while math.prod(patch) > max(voxels, shortest**3):
        patch[np.argmax(patch * spacing * (patch > shortest))] -= 1
    return tuple(patch)


def _unet(patch: Sequence[int], spacing: np.ndarray, capacity: Capacity) -> NetworkSpec:
    """An axis is halved once its spacing is within twice the finest, for as long as it has room."""
    widths = capacity.widths
    size, kernels, strides = np.array(patch, float), [], [np.ones(3, int)]
    for level in range(len(widths)):
        finest = spacing[size > 1].min(initial=spacing.max())
        kernels.append(np.where((spacing <= capacity.mixing * finest) | (size < patch), 3, 1))
        stride = np.where((spacing <= 2 * finest) & (size >= 2 * SMALLEST_FEATURE_MAP), 2, 1)
        # MONAI's network has at least three levels. A tiny volume gets them without halving.
        if level == len(widths) - 1 or (level >= 2 and stride.max() == 1):
            break
        strides.append(stride)
        size, spacing = size / stride, spacing * stride
    steps = np.array(strides).tolist()
    shape = {"kernel_size": np.array(kernels).tolist(), "strides": steps, "upsample_kernel_size": steps[1:]}
    return NetworkSpec(
        name="DynUNet",
        arguments={"spatial_dims": 3, **shape, "filters": list(widths[: len(kernels)]), "norm_name": "batch"},
    )
