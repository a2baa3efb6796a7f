"""Growing a model's head by class name."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from asfosda.models.card import ModelCard
from asfosda.models.model import Model
from asfosda.store.classes import among, values_in, without


def grow_head(model: Model, classes: Sequence[str]) -> Model:
    """A copy of `model` whose channels are the background and `classes`, in that order.

    A class that the model has keeps its weights. Each of the n others copies the background's, and all n + 1 get the
    bias b - log(n + 1). They then share the background's old probability equally, and no other probability changes.
    """
    old = model.card
    added = without(classes, old.classes)
    card = old.model_copy(update={"classes": tuple(classes), "untrained": among(classes, (*old.untrained, *added))})
    grown = Model.untrained(card).to(model.device)
    rows = torch.tensor([0, *values_in(old.classes, classes)], device=model.device)
    head = next(name for name, layer in model.network.module.named_modules() if layer is model.network.head)
    weights = model.weights()
    weights[f"{head}.weight"] = weights[f"{head}.weight"][rows]
    weights[f"{head}.bias"] = weights[f"{head}.bias"][rows] - (rows == 0) * math.log(len(added) + 1)
    grown.set_weights(weights)
    return grown


def trained_probabilities(logits: Tensor, card: ModelCard) -> Tensor:
    """Softmax over channels (the first axis), with each untrained class's share given to the background."""
    probabilities = logits.softmax(dim=0)
    for channel in values_in(card.classes, card.untrained):
        probabilities[0] += probabilities[channel]
        probabilities[channel] = 0
    return probabilities
