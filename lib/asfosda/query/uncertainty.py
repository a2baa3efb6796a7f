"""Class-aware aleatoric and epistemic uncertainty of one scan: equations 1 to 6 of the paper."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asfosda.errors import AsfosdaError
from asfosda.inference.prediction import predict
from asfosda.inference.views import View
from asfosda.models.card import ModelCard
from asfosda.models.model import Model
from asfosda.store.classes import values_in

CACHED_VOXELS = 16_384
"""A CPU takes the logits of this many voxels at a time, which then stay in its cache."""
THUMBNAIL = 6
"""Cells along each axis."""


@dataclass(frozen=True, eq=False)
class Score:
    cau: float
    ceu: float
    embedding: np.ndarray
    organs: np.ndarray
    """Shaped (classes, 3): the voxels that each class wins, and over them its mean of 1 - p and mean intensity."""
    thumbnail: np.ndarray


def unknown_channels(card: ModelCard) -> list[int]:
    """The classes that the source model lacked or, if there are none, all foreground classes."""
    return values_in(card.classes, card.new_classes or card.classes)


def entropy_and_energy(logits: Tensor, unknown: Sequence[int]) -> Tensor:
    """Equations 1 and 4 at each voxel, with T = 1, shaped (2, ...). Sums run over the unknown classes.

    E = -log sum exp(z_i), and H = -sum p_i log p_i with softmax over all classes. With q the softmax over the unknown
    classes alone and P their total probability, H = -P (log P + sum q_i log q_i), so each logit is exponentiated once.
    """
    known = [channel for channel in range(len(logits)) if channel not in unknown]
    parts = []
    for run in _runs(logits):
        below = run[list(unknown)]
        below -= (highest := below.amax(dim=0))
        shares = below.exp()
        log_total = (total := shares.sum(dim=0)).log()
        energy = -(highest + log_total)
        log_share = functional.logsigmoid(-energy - run[known].logsumexp(dim=0))
        entropy = -log_share.exp() * (log_share + shares.mul_(below).sum(dim=0) / total - log_total)
        parts.append(torch.stack([entropy, energy]))
    return torch.cat(parts, dim=1).unflatten(1, logits.shape[1:])


def winner_and_doubt(logits: Tensor, untrained: list[int]) -> Tensor:
    """The most probable class at each voxel, and off the background one minus its probability, shaped (2, ...).

    As in a served mask, the probability of the `untrained` classes is the background's.
    """
    parts = []
    for run in _runs(logits):
        if untrained:
            run = torch.cat([run[[0, *untrained]].logsumexp(dim=0, keepdim=True), run[1:]])
            run[untrained] = -math.inf
        winner, doubt = run.new_zeros((2, run.shape[1]))
        # Most voxels are plain background, and a maximum without its index is much cheaper.
        inside = (run[1:].amax(dim=0) > run[0]).nonzero()[:, 0]
        best = run[:, inside].softmax(dim=0).max(dim=0)
        winner[inside], doubt[inside] = best.indices.to(run.dtype), 1 - best.values
        parts.append(torch.stack([winner, doubt]))
    return torch.cat(parts, dim=1).unflatten(1, logits.shape[1:])


def _runs(logits: Tensor) -> Iterator[Tensor]:
    size = CACHED_VOXELS if logits.is_cpu else logits[0].numel()
    return (run.contiguous() for run in logits.flatten(1).split(size, dim=1))


def _organs(winner: Tensor, doubt: Tensor, image: Tensor, classes: int) -> np.ndarray:
    values = winner.flatten().long().cpu()
    inside = values.nonzero()[:, 0]
    values = values[inside]
    voxels = values.bincount(minlength=classes + 1)[1:]
    sums = [
        values.bincount(one.flatten().cpu()[inside].double(), classes + 1)[1:] for one in (doubt, image.mean(dim=0))
    ]
    return torch.column_stack([voxels, *(total / voxels.clamp(min=1) for total in sums)]).double().numpy()


def cau_and_ceu(views: Iterable[tuple[Tensor, Tensor, Tensor]]) -> tuple[float, float]:
    """Equations 3 and 6, from each view's entropy, energy and weight, the original first. Out of view, weight is 0.

    At each voxel, CAU is the mean entropy and CEU the population variance of the energy, over the views. Both are then
    averaged over voxels. Views are reduced as they arrive, by Welford's method.
    """
    rest = iter(views)
    mean_entropy, mean_energy, count = next(rest)
    count, squares = count.float(), torch.zeros_like(mean_energy)
    for entropy, energy, weight in rest:
        count = count + weight
        share = weight / count
        mean_entropy = torch.addcmul(mean_entropy, share, entropy - mean_entropy)
        deviation = energy - mean_energy
        mean_energy = torch.addcmul(mean_energy, share, deviation)
        squares = torch.addcmul(squares, deviation.square_(), weight * (1 - share))
    return mean_entropy.mean().item(), (squares / count).mean().item()


def score_scan(model: Model, image: Tensor, views: Sequence[View]) -> Score:
    """CAU, CEU and the embedding, with one forward pass for each view. The first view is the original."""
    unknown, untrained = unknown_channels(model.card), values_in(model.card.classes, model.card.untrained)
    image = image.to(model.device)
    of_original: list[np.ndarray] = []

    def reduce(logits: Tensor) -> Tensor:
        maps = entropy_and_energy(logits, unknown)
        return maps if of_original else torch.cat([maps, winner_and_doubt(logits, untrained)])

    def measure(view: View) -> tuple[Tensor, Tensor, Tensor]:
        prediction = predict(model, view.apply(image), reduce)
        if not of_original:
            organs = _organs(prediction.maps[2], prediction.maps[3], image, len(model.card.classes))
            of_original.extend([prediction.embedding.cpu().numpy(), organs])
        maps, in_view = view.invert(prediction.maps[:2])
        return maps[0], maps[1], in_view * view.weight

    cau, ceu = cau_and_ceu(map(measure, views))
    if not math.isfinite(cau + ceu):
        raise AsfosdaError("The model's outputs are not finite, so it cannot score. Roll back to another version.")
    embedding, organs = of_original
    thumbnail = functional.adaptive_avg_pool3d(image, THUMBNAIL).flatten()
    return Score(cau, ceu, embedding, organs, thumbnail.cpu().numpy())
