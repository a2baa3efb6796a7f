"""The optimiser loop that every stage shares."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer

from asfosda.errors import AsfosdaError
from asfosda.models import team
from asfosda.models.hardware import training_dtype
from asfosda.models.model import Model
from asfosda.progress import track
from asfosda.store.files import atomic
from asfosda.training.optimisers import Optimisers, adamw
from asfosda.training.step import Objective, Step

DECAY_POWER = 0.9
MAX_GRADIENT_NORM = 12.0
SECONDS_BETWEEN_CHECKPOINTS = 30.0


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    objective: Objective
    steps: int
    head_rate: float = 1.0
    """The head's learning rate, as a multiple of the rest's."""
    teacher_decay: float | None = None
    """With this, the objective has a teacher: a running average of the model, or at 1 the model as it began."""
    optimisers: Optimisers = adamw
    part_of: tuple[int, int] | None = None
    """Where stages share one falling rate: the steps before this one, and the steps of them all."""
    warm_steps: int = 1
    """The rate rises over this many steps at first."""

    @property
    def span(self) -> tuple[int, int]:
        return self.part_of or (0, self.steps)

    def rate(self, step: int) -> float:
        """As a share of the peak rate."""
        before, total = self.span
        return min(1.0, (step + 1) / self.warm_steps) * (1 - (before + step) / total) ** DECAY_POWER


def fit(
    model: Model,
    stage: Stage,
    *,
    seed: int,
    checkpoint: Path | None = None,
    on_step: Callable[[int], None] = lambda _: None,
) -> None:
    """Train `model` in place. Each step draws from its own seed, so a run resumed from `checkpoint` ends the same.

    A team of n processes takes n steps at a time, as one update with their mean gradient, at sqrt(n) times the rate.
    """
    team.have_followers_run(_fit, model, stage, seed, checkpoint)
    _fit(model, stage, seed, checkpoint, on_step)


def _fit(
    model: Model, stage: Stage, seed: int, checkpoint: Path | None, on_step: Callable[[int], None] = lambda _: None
) -> None:
    module, dtype, width, leads = model.network.module, training_dtype(model.device), team.size(), not team.rank()
    optimizers = stage.optimisers(model, stage.head_rate, stage.span[1])
    peaks = [group["lr"] for group in _groups(optimizers)]
    parameters = [parameter for group in _groups(optimizers) for parameter in group["params"]]
    scaler = torch.amp.GradScaler(model.device.type, enabled=dtype == torch.float16)
    teacher = None if stage.teacher_decay is None else copy.deepcopy(model).to(model.device)
    models = [model, teacher] if teacher else [model]
    first = _resume(checkpoint, models, optimizers) if checkpoint and checkpoint.exists() else 0
    updates, saved, frugal = range(first, stage.steps, width), time.monotonic(), False
    module.train()
    for start in track(updates, stage.name) if leads else updates:
        for group, peak in zip(_groups(optimizers), peaks, strict=True):
            group["lr"] = peak * math.sqrt(width) * stage.rate(start)
        step = Step(
            model, dtype, np.random.default_rng([seed, start + team.rank(), *stage.name.encode()]), frugal, teacher
        )
        frugal = _backward(stage.objective, step, scaler)
        team.average_gradients(model)
        _update(parameters, optimizers, scaler)
        if teacher and stage.teacher_decay:
            _follow(teacher, model, stage.teacher_decay**width)
        done = min(start + width, stage.steps)
        if leads and (done == stage.steps or time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS):
            if not model.is_finite():
                raise AsfosdaError(f"{stage.name} diverged by step {done}, so no model was written.")
            if checkpoint:
                with atomic(checkpoint) as temporary, temporary.open("wb") as file:
                    torch.save((done, [m.weights() for m in models], [o.state_dict() for o in optimizers]), file)
            saved = time.monotonic()
        on_step(done)
    module.eval()


def _groups(optimizers: list[Optimizer]) -> list[dict[str, Any]]:
    return [group for optimizer in optimizers for group in optimizer.param_groups]


def _update(parameters: list[torch.Tensor], optimizers: list[Optimizer], scaler: torch.amp.GradScaler) -> None:
    for optimizer in optimizers:
        scaler.unscale_(optimizer)
    norm = torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, foreach=True)
    # In float16, an overflow in one optimiser's gradients reaches the other's through the norm.
    if not scaler.is_enabled() or norm.isfinite():
        for optimizer in optimizers:
            scaler.step(optimizer)
    scaler.update()


def _backward(objective: Objective, step: Step, scaler: torch.amp.GradScaler) -> bool:
    """Compute a step's gradients, and return whether memory is so short that steps have to be frugal."""
    device = step.model.device
    step.model.network.module.zero_grad()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            generator = (
                torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
            )
            generator.manual_seed(int(step.rng.integers(2**31)))  # For networks with dropout.
            scaler.scale(objective(step)).backward()
        return step.frugal
    except torch.OutOfMemoryError:
        if step.frugal:
            raise AsfosdaError(
                "The GPU has too little free memory to train on one patch. Free some, or set the device to cpu."
            ) from None
    return _backward(objective, replace(step, frugal=True), scaler)


def _follow(teacher: Model, model: Model, decay: float) -> None:
    for average, current in zip(teacher.weights().values(), model.weights().values(), strict=True):
        if average.is_floating_point():
            average.lerp_(current, 1 - decay)


def _resume(checkpoint: Path, models: list[Model], optimizers: list[Optimizer]) -> int:
    step, weights, states = torch.load(checkpoint, map_location=models[0].device, weights_only=True)
    for model, own in zip(models, weights, strict=True):
        model.set_weights(own)
    for optimizer, state in zip(optimizers, states, strict=True):
        optimizer.load_state_dict(state)
    return step
