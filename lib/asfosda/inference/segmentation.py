"""From a scan to a mask on its own grid."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from asfosda.inference.deciding import Inferer
from asfosda.inference.prediction import forward
from asfosda.models.card import ModelCard
from asfosda.models.model import Model
from asfosda.store.classes import values_in
from asfosda.volumes.grid import Volume


def inferer_of(card: ModelCard, classes: Sequence[str]) -> Inferer:
    """Masks get values 1..n in the order of `classes`. A class of the model that is not among them is background."""
    (groups, own_values), values = card.decision(), [0, *values_in(classes, card.classes)]
    return Inferer(
        card.preprocessing.pipeline, card.patch, card.tiling.model_dump(), groups, [values[v] for v in own_values]
    )


@torch.inference_mode()
def segment_image(model: Model, image: Tensor) -> np.ndarray:
    """The mask of a preprocessed scan, on the model's grid and in its class order."""
    inferer = inferer_of(model.card, model.card.classes)
    return inferer.to_values(_logits(model, inferer, image).max(dim=0).indices).numpy()


@torch.inference_mode()
def segment_scan(model: Model, scan: Volume, classes: Sequence[str]) -> Volume:
    inferer, prepared = inferer_of(model.card, classes), model.card.preprocessing.prepare(scan)
    return prepared.on_scan(inferer.to_values(prepared.prepared.winners(_logits(model, inferer, prepared.image))))


def _logits(model: Model, inferer: Inferer, image: Tensor) -> Tensor:
    model.network.module.eval()
    return inferer.logits(partial(forward, model), image.to(model.device))
