"""The optimiser loop that every stage shares."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asfosda.errors import AsfosdaError
from asfosda.inference.deciding import merge
from asfosda.models.hardware import autocast, training_dtype
from asfosda.models.model import Model
from asfosda.progress import track
from asfosda.store.files import atomic
from asfosda.training.examples import Example
from asfosda.training.loss import segmentation_loss
from asfosda.training.patches import draw_patch

BATCH_SIZE = 2
LEARNING_RATE = 1e-3
DECAY_POWER = 0.9
FOREGROUND_SHARE = 0.5
MAX_GRADIENT_NORM = 12.0
SECONDS_BETWEEN_CHECKPOINTS = 30.0


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    groups: Sequence[Sequence[Example]]
    """Each group fills an equal part of every batch and has its own loss. The losses are added."""
    steps: int
    head_rate: float = 1.0
    """The head's learning rate, as a multiple of the rest's."""


def learning_rate(step: int, steps: int) -> float:
    return LEARNING_RATE * (1 - step / steps) ** DECAY_POWER


def fit(
    model: Model,
    stage: Stage,
    *,
    seed: int,
    checkpoint: Path | None = None,
    on_step: Callable[[int], None] = lambda _: None,
) -> None:
    """Train `model` in place. Each step draws from its own seed, so a run resumed from `checkpoint` ends the same."""
    module, device, dtype = model.network.module, model.device, training_dtype(model)
    head = set(model.network.head.parameters())
    body = [parameter for parameter in module.parameters() if parameter not in head]
    optimizer = torch.optim.AdamW([{"params": body}, {"params": [*model.network.head.parameters()]}], fused=True)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    first = _resume(checkpoint, model, optimizer) if checkpoint and checkpoint.exists() else 0
    saved = time.monotonic()
    module.train()
    for step in track(range(first, stage.steps), stage.name):
        for group, factor in zip(optimizer.param_groups, (1.0, stage.head_rate), strict=True):
            group["lr"] = factor * learning_rate(step, stage.steps)
        loss = batch_loss(model, stage, dtype, np.random.default_rng([seed, step, *stage.name.encode()]))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(module.parameters(), MAX_GRADIENT_NORM, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        if step + 1 == stage.steps or time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS:
            if not model.is_finite():
                raise AsfosdaError(f"{stage.name} diverged by step {step + 1}, so no model was written.")
            if checkpoint:
                with atomic(checkpoint) as temporary, temporary.open("wb") as file:
                    torch.save((step + 1, model.weights(), optimizer.state_dict()), file)
            saved = time.monotonic()
        on_step(step + 1)
    module.eval()


def batch_loss(model: Model, stage: Stage, dtype: torch.dtype, rng: np.random.Generator) -> Tensor:
    share = BATCH_SIZE // len(stage.groups)
    examples = [group[index] for group in stage.groups for index in rng.integers(len(group), size=share)]
    # As in nnU-Net, a fixed part of each batch is centred on an organ. Which part is drawn, so no group is left out.
    on_foreground = rng.permutation(len(examples)) < FOREGROUND_SHARE * len(examples)
    patches = [
        draw_patch(example, model.card, rng, model.device, on_foreground=centred)
        for example, centred in zip(examples, on_foreground, strict=True)
    ]
    images, labels = (torch.stack(part) for part in zip(*patches, strict=True))
    with autocast(model.device, dtype), torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
        torch.manual_seed(int(rng.integers(2**31)))  # For networks with dropout.
        outputs = model.network.module(images.contiguous(memory_format=torch.channels_last_3d))
    logits = merge(outputs.float(), model.card.channels, dim=1)
    parts = [slice(start, start + share) for start in range(0, len(examples), share)]
    losses = [segmentation_loss(logits[part], labels[part], [e.silent for e in examples[part]]) for part in parts]
    return torch.stack(losses).sum()


def _resume(checkpoint: Path, model: Model, optimizer: torch.optim.Optimizer) -> int:
    step, weights, state = torch.load(checkpoint, map_location=model.device, weights_only=True)
    model.set_weights(weights)
    optimizer.load_state_dict(state)
    return step
