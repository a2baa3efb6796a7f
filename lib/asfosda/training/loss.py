"""Dice plus cross-entropy, for labels that may be silent about some classes."""

from collections.abc import Sequence

import torch
from torch import Tensor

SMOOTHING = 1e-5
"""In voxels, as in MONAI. A class that a batch lacks then has Dice 0 whatever the model marks."""
ONE_VOXEL = 1.0
"""With this smoothing, such a class has Dice 1 until the model marks some of it. False positives then have a price."""


def segmentation_loss(
    logits: Tensor, labels: Tensor, silent: Sequence[Sequence[int]], smoothing: float = SMOOTHING
) -> Tensor:
    """The loss of logits (batch, channels, ...) against labels (batch, ...).

    It equals cross-entropy plus MONAI's batch `DiceLoss` without the background, but builds no one-hot labels.
    `silent` lists, for each label, the channels that it says nothing about. Their probability counts as the
    background's, so finding such an organ in the label's background costs nothing.
    """
    log_p = logits.log_softmax(dim=1)
    if any(silent):
        log_p = torch.stack([_merge(one, list(channels)) for one, channels in zip(log_p, silent, strict=True)])
    of_label, channels = log_p.gather(1, labels[:, None])[:, 0], log_p.shape[1]
    overlap = _by_label(of_label.exp(), labels, channels)
    sizes = log_p.exp().flatten(2).sum(dim=(0, 2)) + _by_label(torch.ones_like(of_label), labels, channels)
    return 1 - ((2 * overlap + smoothing) / (sizes + smoothing))[1:].mean() - of_label.mean()


def _by_label(values: Tensor, labels: Tensor, channels: int) -> Tensor:
    """The sum for each label. Each row is summed first, so that a GPU's threads do not all queue for one number."""
    return values.new_zeros(*values.shape[:-1], channels).scatter_add(-1, labels, values).flatten(0, -2).sum(dim=0)


def _merge(log_p: Tensor, channels: list[int]) -> Tensor:
    merged = log_p.clone()
    merged[0] = log_p[[0, *channels]].logsumexp(dim=0)
    merged[channels] = -torch.inf
    return merged
