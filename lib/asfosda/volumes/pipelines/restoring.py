"""From a network's logits to the winning class at each voxel of a scan, in memory that many classes fit."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from .resampling import resized_argmax

RANKS = 5
CLOSE = 3.0
"""A channel whose logit is always further below the best is too weak to win between voxels."""
BLOCK = 16
"""The side, in the network's voxels, of the blocks that are resampled one at a time."""
GPU_BLOCK = 128
"""A GPU is quicker with few blocks. This is their side on the finer of the two grids."""


def shortlist(logits: Tensor) -> Tensor:
    """At each voxel, how far the best few logits lie below the first, and then their channels: (2 ranks, ...)."""
    best, channels = logits.movedim(0, -1).topk(min(RANKS, len(logits)))
    return torch.cat([(best - best[..., :1]).clamp(min=-1e4).half(), channels.half()], dim=-1).movedim(-1, 0)


def winner(listed: Tensor) -> Tensor:
    return listed[len(listed) // 2].to(torch.uint8)


def planes(listed: Tensor, *, probabilities: bool) -> Iterator[tuple[int, Tensor]]:
    """The background and each channel that comes close to winning somewhere, with its map.

    Where a channel is off the list, its probability is 0, or its logit that of the last rank.
    """
    below, channels = listed.float().contiguous().chunk(2)
    shares = below.softmax(dim=0) if probabilities else below - below[-1]
    for channel in sorted({0, *torch.bincount(channels[below > -CLOSE].byte()).nonzero().flatten().tolist()}):
        yield channel, (shares * (channels == channel)).sum(dim=0)


def axis_weights(size: int, resample: Callable[[Tensor], Tensor]) -> Tensor:
    """The matrix of a linear resampling along one axis, shaped (new size, size). `resample` resizes its rows."""
    return resample(torch.eye(size))


def interpolated_winners(listed: Tensor, weights: Sequence[Tensor], *, probabilities: bool) -> Tensor:
    """The winning channel after each axis is resampled by its `axis_weights`.

    Where one channel wins throughout a block, it wins at every point in between, so most blocks need no arithmetic.
    """
    coarse = winner(listed).contiguous().cpu().numpy()
    result = listed.new_zeros([len(matrix) for matrix in weights], dtype=torch.uint8)
    for block in itertools.product(*(_blocks(matrix, listed.device) for matrix in weights)):
        to, source, (x, y, z) = zip(*block, strict=True)
        if (lowest := coarse[source].min()) != coarse[source].max():
            channels, maps = zip(*planes(listed[(slice(None), *source)], probabilities=probabilities), strict=True)
            within = y @ (torch.stack(maps) @ z.T)
            resampled = (x @ within.flatten(2)).unflatten(2, within.shape[2:])
            result[to] = resized_argmax(zip(channels, resampled, strict=True), lambda plane: plane)
        elif lowest:
            result[to] = int(lowest)
    return result.cpu()


def _blocks(matrix: Tensor, device: torch.device) -> list[tuple[slice, slice, Tensor]]:
    """Runs of an axis: the new voxels, the old ones that they are made from, and that part of the matrix."""
    zoom, blocks = matrix.shape[0] / matrix.shape[1], []
    run = max(1, round(BLOCK * zoom if device.type == "cpu" else GPU_BLOCK * min(zoom, 1)))
    for start in range(0, len(matrix), run):
        to = slice(start, start + run)
        used = (matrix[to].abs() > 1e-5).any(dim=0).nonzero()
        source = slice(int(used[0]), int(used[-1]) + 1)
        blocks.append((to, source, matrix[to, source].contiguous().to(device)))
    return blocks
