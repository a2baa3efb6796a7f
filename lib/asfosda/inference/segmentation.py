"""From a scan to a mask on its own grid."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from asfosda.inference.deciding import Inferer, merge
from asfosda.inference.prediction import run_network
from asfosda.models.card import ModelCard
from asfosda.models.model import Model
from asfosda.store.classes import values_in
from asfosda.volumes.grid import Volume
from asfosda.volumes.pipelines.restoring import shortlist
from asfosda.volumes.preprocessing import PreparedScan


def inferer_of(card: ModelCard, classes: Sequence[str]) -> Inferer:
    """Masks get values 1..n in the order of `classes`. A class of the model that is not among them is background."""
    (groups, own_values), values = card.decision(), [0, *values_in(classes, card.classes)]
    return Inferer(
        card.preprocessing.pipeline, card.patch, card.tiling.model_dump(), groups, [values[v] for v in own_values]
    )


def segment_image(model: Model, image: Tensor) -> np.ndarray:
    """The mask of a preprocessed scan, on the model's grid and in its class order."""
    inferer = inferer_of(model.card, model.card.classes)

    def winners(outputs: Tensor) -> Tensor:
        return merge(outputs, inferer.groups).max(dim=0, keepdim=True).indices.to(torch.uint8)

    return inferer.to_values(run_network(model, image, winners, model.card.tiling).maps[0].contiguous()).numpy()


def segment_scan(model: Model, scan: Volume, classes: Sequence[str]) -> Volume:
    return segment_prepared(model, model.card.preprocessing.prepare(scan), classes)


@torch.inference_mode()
def segment_prepared(model: Model, scan: PreparedScan, classes: Sequence[str]) -> Volume:
    inferer = inferer_of(model.card, classes)
    listed = run_network(model, scan.image, inferer.reduce, model.card.tiling).maps
    return scan.on_scan(inferer.to_values(scan.prepared.winners(listed)))


@torch.inference_mode()
def doubt_map(model: Model, scan: PreparedScan, levels: int) -> Volume:
    """One minus the gap between the two most probable classes, rounded to 0..`levels`, on the scan's grid."""
    groups = model.card.decision()[0]

    def reduce(outputs: Tensor) -> Tensor:
        best = merge(outputs, groups).softmax(dim=0).movedim(0, -1).topk(2).values
        steps = torch.arange(levels + 1, device=outputs.device)[:, None, None, None]
        # As logits under which the nearest level wins, so that each pipeline restores them as it does a mask.
        return shortlist(-(levels * (1 - best[..., 0] + best[..., 1]) - steps).square())

    return scan.on_scan(scan.prepared.winners(run_network(model, scan.image, reduce, model.card.tiling).maps))
