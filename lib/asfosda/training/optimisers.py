"""How each recipe turns gradients into updates."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from asfosda.models.model import Model

PAPER_RATE = 1e-3
MUON_RATE = 5e-3
RATE_BESIDE_MUON = 3e-3
SHORT_RUN = 1000
"""Beyond this many steps, Muon's rates fall with the square root of the run's length."""
MOMENTUM = 0.9
WEIGHT_DECAY = 0.01
QUINTIC = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5

Optimisers = Callable[[Model, float, int], list[Optimizer]]
"""From a model, its head's rate as a multiple of the rest's, and the run's steps. Each group has its peak `lr`."""


def adamw(model: Model, head_rate: float, _steps: int) -> list[Optimizer]:
    return [_adamw(model, PAPER_RATE, PAPER_RATE * head_rate)]


def muon(model: Model, head_rate: float, steps: int) -> list[Optimizer]:
    """Muon for the weights between hidden layers, and AdamW for the first layer, the head, norms and biases."""
    head, kinds = set(model.network.head.parameters()), nn.Conv3d | nn.ConvTranspose3d | nn.Linear
    weights = [layer.weight for layer in model.network.module.modules() if isinstance(layer, kinds)]
    hidden = [weight for weight in weights if weight not in head and weight.shape[1] > model.card.inputs]
    return [Muon(hidden, _slowing(steps) * MUON_RATE), *fast_adamw(model, head_rate, steps, hidden)]


def fast_adamw(model: Model, head_rate: float, steps: int, without: Iterable[Tensor] = ()) -> list[Optimizer]:
    """At the rates that it has beside Muon."""
    scale = _slowing(steps)
    return [_adamw(model, scale * RATE_BESIDE_MUON, scale * max(RATE_BESIDE_MUON, PAPER_RATE * head_rate), without)]


def _slowing(steps: int) -> float:
    return min(1.0, math.sqrt(SHORT_RUN / steps))


def _adamw(model: Model, rate: float, head_rate: float, without: Iterable[Tensor] = ()) -> AdamW:
    head = [*model.network.head.parameters()]
    taken = {*head, *without}
    body = [parameter for parameter in model.network.module.parameters() if parameter not in taken]
    return AdamW([{"params": body, "lr": rate}, {"params": head, "lr": head_rate}], fused=True)


class Muon(Optimizer):
    """Nesterov momentum, made orthogonal (Jordan et al., 2024), and scaled to AdamW's size (Liu et al., 2025).

    `torch.optim.Muon` takes no convolutions, and always multiplies in bfloat16, which many processors emulate slowly.
    """

    def __init__(self, weights: Iterable[Tensor], rate: float) -> None:
        super().__init__(weights, {"lr": rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_side: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            gradient, state = weight.grad.movedim(1, -1), self.state[weight]  # Channels are last in memory.
            if not state:
                state["momentum"] = torch.zeros_like(gradient)
            ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM).flatten(1)
            by_side[min(ahead.shape)].append((weight.movedim(1, -1), ahead))
        for side, pairs in by_side.items():
            wide = [ahead if len(ahead) == side else ahead.T for _, ahead in pairs]
            factors = _orthogonalising(torch.stack([matrix @ matrix.T for matrix in wide]))
            for (weight, ahead), factor in zip(pairs, factors, strict=True):
                update = factor @ ahead if len(ahead) == side else ahead @ factor.T
                weight.mul_(1 - group["lr"] * WEIGHT_DECAY)
                weight.sub_(update.view(weight.shape), alpha=0.2 * group["lr"] * math.sqrt(max(ahead.shape)))


def _orthogonalising(grams: Tensor) -> Tensor:
    """From a batch of Gram matrices, the factors that bring each matrix's singular values close to 1.

    Newton-Schulz runs on these, which are much smaller than the matrices, and which many layers have in one size.
    """
    linear, cubic, quintic = QUINTIC
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(dim=1).clamp(min=1e-30)[:, None, None]
    identity = torch.eye(grams.shape[1], device=grams.device)
    grams, product = grams / squared_norms, identity * squared_norms.rsqrt()
    for left in reversed(range(NEWTON_SCHULZ_STEPS)):
        factor = torch.baddbmm(grams, grams, grams, beta=cubic, alpha=quintic).add_(identity, alpha=linear)
        product = factor.bmm(product)
        if left:
            grams = factor.bmm(grams).bmm(factor)
    return product
