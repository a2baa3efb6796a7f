"""Growing a model's head by class name."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from asfosda.errors import AsfosdaError
from asfosda.models.card import MAX_CHANNELS
from asfosda.models.model import Model
from asfosda.store.classes import among, values_in, without


def grow_head(model: Model, classes: Sequence[str]) -> Model:
    """A copy of `model` whose classes are `classes`, in that order.

    Every output keeps its weights, and one whose class is not among `classes` counts as background. Each of the n new
    classes gets an output that copies the background's, and all n + 1 get the bias b - log(n + 1). They then share the
    background's old probability equally, and no other probability changes.
    """
    old = model.card
    added, values = without(classes, old.classes), [0, *values_in(classes, old.classes)]
    channels = (*(values[value] for value in old.channels), *values_in(classes, added))
    if len(channels) > MAX_CHANNELS:
        raise AsfosdaError(
            f"The source's outputs and the new classes are {len(channels)}. The limit is {MAX_CHANNELS}."
        )
    untrained = among(classes, (*old.untrained, *added))
    grown = Model.untrained(
        old.model_copy(update={"classes": tuple(classes), "channels": channels, "untrained": untrained})
    )
    grown.to(model.device)
    layers, weights = dict(grown.network.module.named_modules()), model.weights()
    for name, wanted in grown.weights().items():
        is_transposed = isinstance(layers[name.rpartition(".")[0]], nn.ConvTranspose3d) and wanted.ndim > 1
        weights[name] = _widen(weights[name], wanted.shape, output_axis=int(is_transposed))
    grown.set_weights(weights)
    if added:
        grown.network.last_convolution.bias.data[[0, *range(-len(added), 0)]] -= math.log(len(added) + 1)  # type: ignore[union-attr]
    return grown


def _widen(tensor: Tensor, shape: Sequence[int], output_axis: int) -> Tensor:
    """New outputs copy the background's. New inputs get no weight: MONAI's UNet convolves its class channels again."""
    for axis, size in enumerate(shape):
        if missing := size - tensor.shape[axis]:
            copies = tensor.narrow(axis, 0, 1).repeat_interleave(missing, dim=axis)
            tensor = torch.cat([tensor, copies if axis == output_axis else torch.zeros_like(copies)], dim=axis)
    return tensor
