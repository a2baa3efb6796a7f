"""Denoised pseudo-labelling. Chen et al., Source-free domain adaptive fundus image segmentation with denoised
pseudo-labeling, MICCAI 2021."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asfosda.inference.deciding import merge
from asfosda.inference.windows import tiled
from asfosda.models.model import Model
from asfosda.training.adaptation import Run
from asfosda.training.examples import Example, Image
from asfosda.training.fitting import Stage
from asfosda.training.pseudo import pseudo_labels
from asfosda.training.step import Step

PASSES = 10
CONFIDENCE = 0.75
DEVIATION = 0.05
DROPOUT = 0.5
"""Of the bottleneck's channels. More of it before a narrow head would leave whole organs with no trusted voxel."""
UNSURE = 255


def denoised(passes: Tensor, features: Tensor) -> Tensor:
    """The mean of `passes` (passes, classes, voxels), with all probabilities zero at the voxels that are not trusted.

    A trusted voxel is confident, steady over the passes, and nearer to its own class's prototype than to any other. A
    prototype is the mean of `features` (features, voxels) over the class's confident and steady voxels.
    """
    mean = passes.mean(dim=0)
    confidence, label = mean.max(dim=0)
    own = passes.gather(1, label.expand(len(passes), 1, -1))[:, 0]
    steady = (confidence > CONFIDENCE) & ((own - confidence).square().mean(dim=0) < DEVIATION**2)
    weights = torch.zeros_like(mean).scatter_(0, label[None], (confidence * steady)[None])
    totals = weights.sum(dim=1, keepdim=True)
    prototypes = weights @ features.T / totals.clamp(min=1e-6)
    distances = (prototypes.square().sum(dim=1, keepdim=True) - 2 * prototypes @ features).masked_fill(
        totals == 0, torch.inf
    )
    return mean * (steady & (distances.min(dim=0).indices == label))


@torch.inference_mode()
def label_scan(seed: int, model: Model, image: Tensor) -> np.ndarray:
    network, generator, seen = model.network, torch.Generator(model.device).manual_seed(seed), {}

    def dropped(maps: Tensor) -> Tensor:
        kept = torch.rand(1, maps.shape[1], *[1] * (maps.ndim - 2), generator=generator, device=maps.device) >= DROPOUT
        return maps * (kept / (1 - DROPOUT)).to(maps.dtype)

    def before_head(_layer: object, inputs: tuple[Tensor]) -> None:
        seen["features"] = inputs[0]

    def forward(window: Tensor) -> Tensor:
        window = window.to(model.dtype, memory_format=torch.channels_last_3d)
        outputs = (network.module(window)[0].contiguous() for _ in range(PASSES))
        passes = torch.stack([merge(one, model.card.channels).softmax(dim=0).flatten(1) for one in outputs])
        features = functional.interpolate(seen["features"], window.shape[2:])[0].flatten(1)
        return denoised(passes, features).unflatten(1, window.shape[2:])[None]

    def decide(trusted: Tensor) -> Tensor:
        confidence, label = trusted.max(dim=0, keepdim=True)
        return label.masked_fill(confidence <= CONFIDENCE, UNSURE).to(torch.uint8)

    with (
        network.bottleneck.register_forward_hook(lambda _, __, output: dropped(output)),
        network.last_convolution.register_forward_pre_hook(before_head),
    ):
        return tiled(forward, image, model.card.patch, decide, **model.card.tiling.model_dump())[0].cpu().numpy()


@dataclass(frozen=True, eq=False)
class Masked:
    examples: Sequence[Example]

    def __call__(self, step: Step) -> Tensor:
        images, labels = step.patches(step.draw(self.examples))
        return masked_loss(step.logits(images), labels)


def masked_loss(logits: Tensor, labels: Tensor) -> Tensor:
    total = functional.cross_entropy(logits, labels, ignore_index=UNSURE, reduction="sum")
    return total / (labels != UNSURE).sum().clamp(min=1)


def adapt(model: Model, _labeled: Sequence[Example], pool: Mapping[str, Image], steps: int, run: Run) -> int:
    examples = [
        replace(example, anchors={value: at for value, at in example.anchors.items() if value != UNSURE})
        for example in pseudo_labels(model, pool.values(), run.folder, partial(label_scan, run.seed))
    ]
    run.fit(model, Stage("DPL", Masked(examples), steps), done=0, total=steps)
    return len(examples)
