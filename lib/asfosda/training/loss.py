"""Dice plus cross-entropy, for labels that may be silent about some classes."""

from collections.abc import Sequence

import torch
from monai.losses import DiceLoss
from torch import Tensor
from torch.nn import functional

_DICE = DiceLoss(include_background=False, batch=True)


def segmentation_loss(logits: Tensor, labels: Tensor, silent: Sequence[Sequence[int]]) -> Tensor:
    """The loss of logits (batch, channels, ...) against labels (batch, ...).

    `silent` lists, for each label, the channels that it says nothing about. Their probability counts as the
    background's, so finding such an organ in the label's background costs nothing.
    """
    log_p = logits.float().contiguous().log_softmax(dim=1)
    if any(silent):
        log_p = torch.stack([_merge(one, list(channels)) for one, channels in zip(log_p, silent, strict=True)])
    one_hot = torch.zeros_like(log_p).scatter_(1, labels[:, None], 1.0)
    return functional.nll_loss(log_p, labels) + _DICE(log_p.exp(), one_hot)


def _merge(log_p: Tensor, channels: list[int]) -> Tensor:
    merged = log_p.clone()
    merged[0] = log_p[[0, *channels]].logsumexp(dim=0)
    merged[channels] = -torch.inf
    return merged
