"""One training step: what an objective is given, and the objective of supervised training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from asfosda.inference.deciding import merge
from asfosda.models.hardware import autocast
from asfosda.models.model import Model
from asfosda.training.examples import Example
from asfosda.training.loss import SMOOTHING, segmentation_loss
from asfosda.training.patches import draw_patch

BATCH_SIZE = 2
FOREGROUND_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Step:
    model: Model
    dtype: torch.dtype
    rng: np.random.Generator
    frugal: bool = False
    """Whether to hold the activations of only one patch at a time."""
    teacher: Model | None = None

    def draw(self, examples: Sequence[Example], count: int = BATCH_SIZE) -> list[Example]:
        return [examples[index] for index in self.rng.integers(len(examples), size=count).tolist()]

    def patches(self, examples: Sequence[Example], *, strong: bool = False) -> tuple[Tensor, Tensor]:
        """A batch of images and labels. As in nnU-Net, a fixed part of it, drawn at random, is centred on an organ."""
        on_foreground = self.rng.permutation(len(examples)) < FOREGROUND_SHARE * len(examples)
        patches = [
            draw_patch(example, self.model.card, self.rng, self.model.device, on_foreground=centred, strong=strong)
            for example, centred in zip(examples, on_foreground.tolist(), strict=True)
        ]
        images, labels = zip(*patches, strict=True)
        return torch.stack(images), torch.stack(labels)

    def logits(self, images: Tensor, model: Model | None = None) -> Tensor:
        """Of the background and each class, from the model in training or from another."""
        model = model or self.model
        module, images = model.network.module, images.contiguous(memory_format=torch.channels_last_3d)
        with autocast(model.device, self.dtype):
            if self.frugal:
                outputs = torch.cat([checkpoint(module, one, use_reentrant=False) for one in images.split(1)])
            else:
                outputs = module(images)
        return merge(outputs.to(torch.float32, memory_format=torch.contiguous_format), model.card.channels, dim=1)

    def logits_and_features(self, images: Tensor, model: Model | None = None) -> tuple[Tensor, Tensor]:
        """The logits, and the bottleneck's map."""
        network, seen = (model or self.model).network, []
        with network.bottleneck.register_forward_hook(lambda *call: seen.append(call[-1])):
            return self.logits(images, model), torch.cat([network.as_map(one) for one in seen]).float()

    @torch.no_grad()
    def teach(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The teacher's logits and bottleneck."""
        return self.logits_and_features(images, self.teacher)


Objective = Callable[[Step], Tensor]
"""Draws a batch and returns its loss."""


@dataclass(frozen=True, eq=False)
class Supervised:
    groups: Sequence[Sequence[Example]]
    """Each group fills an equal part of every batch and has its own loss. The losses are added."""
    strong: bool = False
    """Whether patches are also deformed and restyled."""
    smoothing: float = SMOOTHING

    def __call__(self, step: Step) -> Tensor:
        share = BATCH_SIZE // len(self.groups)
        examples = [example for group in self.groups for example in step.draw(group, share)]
        images, labels = step.patches(examples, strong=self.strong)
        silent = [[e.silent for e in examples[start : start + share]] for start in range(0, len(examples), share)]
        logits = step.logits(images)
        parts = zip(logits.split(share) if len(silent) > 1 else [logits], labels.split(share), silent, strict=True)
        return torch.stack([segmentation_loss(*part, self.smoothing) for part in parts]).sum()
