"""Class-aware aleatoric and epistemic uncertainty of one scan: equations 1 to 6 of the paper."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from asfosda.inference.prediction import predict
from asfosda.inference.views import View
from asfosda.models.card import ModelCard
from asfosda.models.model import Model
from asfosda.store.classes import values_in

TEMPERATURE = 1.0


@dataclass(frozen=True, eq=False)
class Score:
    cau: float
    ceu: float
    embedding: np.ndarray


def unknown_channels(card: ModelCard) -> list[int]:
    """The classes that the source model lacked or, if there are none, all foreground classes."""
    return values_in(card.classes, card.new_classes or card.classes)


def entropy(logits: Tensor, unknown: Sequence[int]) -> Tensor:
    """Equation 1 at each voxel: H = -sum of p_i log p_i over the unknown classes, with softmax over all classes."""
    log_p = logits[list(unknown)] - logits.logsumexp(dim=0)
    return -(log_p.exp() * log_p).sum(dim=0)


def energy(logits: Tensor, unknown: Sequence[int], temperature: float = TEMPERATURE) -> Tensor:
    """Equation 4 at each voxel: E = -T log of the sum of exp(z_i / T) over the unknown classes."""
    return -temperature * (logits[list(unknown)] / temperature).logsumexp(dim=0)


def cau_and_ceu(views: Iterable[tuple[Tensor, Tensor, Tensor]]) -> tuple[float, float]:
    """Equations 3 and 6, from each view's entropy, energy and in-view mask, the original first.

    At each voxel, CAU is the mean entropy and CEU the population variance of the energy, over the views that hold
    the voxel. Both are then averaged over voxels. Views are reduced as they arrive, by Welford's method.
    """
    count = mean_entropy = mean_energy = squares = torch.zeros(())
    for view_entropy, view_energy, in_view in views:
        count = count + in_view
        weight = in_view / count
        mean_entropy = mean_entropy + weight * (view_entropy - mean_entropy)
        deviation = view_energy - mean_energy
        mean_energy = mean_energy + weight * deviation
        squares = squares + in_view * deviation * (view_energy - mean_energy)
    return mean_entropy.mean().item(), (squares / count).mean().item()


def score_scan(model: Model, image: Tensor, views: Sequence[View]) -> Score:
    """CAU, CEU and the embedding, with one forward pass for each view. The first view is the original."""
    unknown = unknown_channels(model.card)
    image = image.to(model.device)
    embeddings = []

    def measure(view: View) -> tuple[Tensor, Tensor, Tensor]:
        prediction = predict(model, view.apply(image))
        embeddings.append(prediction.embedding)
        maps = torch.stack([entropy(prediction.logits, unknown), energy(prediction.logits, unknown)])
        maps, in_view = view.invert(maps)
        return maps[0], maps[1], in_view

    cau, ceu = cau_and_ceu(map(measure, views))
    return Score(cau, ceu, embeddings[0].cpu().numpy())
