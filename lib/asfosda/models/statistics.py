"""The mean and deviation of what a network's first normalisation layers saw in training: the style of its data."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from asfosda.models.card import Statistics
from asfosda.models.model import Model

LAYERS = 3


def _first_norms(model: Model) -> dict[str, nn.Module]:
    kinds = (nn.BatchNorm3d, nn.InstanceNorm3d, nn.GroupNorm)
    return dict([named for named in model.network.module.named_modules() if isinstance(named[1], kinds)][:LAYERS])


def source_statistics(model: Model) -> Statistics:
    """Batch norm's own, or else those that pretraining stored. Empty if there are neither."""
    return {
        name: (layer.running_mean.tolist(), layer.running_var.sqrt().tolist())  # type: ignore[union-attr]
        for name, layer in _first_norms(model).items()
        if isinstance(layer, nn.BatchNorm3d) and layer.track_running_stats
    } or model.card.statistics


@contextmanager
def watching(model: Model) -> Iterator[dict[str, Tensor]]:
    """The same statistics of the last batch that the model sees in the block, each shaped (2, channels)."""
    found: dict[str, Tensor] = {}

    def keep(name: str, _layer: object, inputs: tuple[Tensor]) -> None:
        rows = inputs[0].movedim(1, -1).flatten(0, 3).float()
        mean = rows.mean(dim=0)
        found[name] = torch.stack([mean, ((rows - mean).square().mean(dim=0) + 1e-8).sqrt()])

    with ExitStack() as stack:
        for name, layer in _first_norms(model).items():
            stack.enter_context(layer.register_forward_pre_hook(partial(keep, name)))
        yield found
