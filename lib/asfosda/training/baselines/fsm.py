"""Fourier style mining. Yang et al., Source free domain adaptation for medical image segmentation with Fourier style
mining, Medical Image Analysis 2022."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asfosda.models.hardware import training_dtype
from asfosda.models.model import Model
from asfosda.models.statistics import source_statistics, watching
from asfosda.progress import track
from asfosda.training.adaptation import Run
from asfosda.training.examples import Example, Image
from asfosda.training.fitting import Stage
from asfosda.training.pseudo import pseudo_labels
from asfosda.training.step import Step

INVERSION_STEPS = 100
INVERSION_RATE = 0.1
INVERTED_BATCHES = 2
CONTENT, DISTILLATION, CONTRAST = 0.5, 0.1, 0.01
LOW_FREQUENCIES = 0.05
AXES = (2, 3, 4)
TEMPERATURE = 0.1
CONTRASTED_CELLS = 512


def inverted(step: Step, images: Tensor, steps: int) -> Tensor:
    """Noise, optimised until the source's first layers see their stored statistics and its bottleneck sees `images`."""
    wanted = {name: torch.tensor(pair, device=images.device) for name, pair in source_statistics(step.model).items()}
    step.model.network.module.eval().requires_grad_(False)
    content = step.logits_and_features(images)[1]
    noise = torch.from_numpy(step.rng.standard_normal(images.shape, np.float32)).to(images.device).requires_grad_()
    optimizer = torch.optim.Adam([noise], INVERSION_RATE)
    for _ in range(steps):
        with watching(step.model) as found:
            features = step.logits_and_features(noise)[1]
        style = sum((found[name] - pair).norm(dim=1).sum() for name, pair in wanted.items())
        optimizer.zero_grad()
        (style + CONTENT * functional.mse_loss(features, content)).backward()
        optimizer.step()
    return noise.detach()


def style_gain(images: Tensor, styled: Tensor) -> Tensor:
    """By frequency, the factor that gives `images` the low-frequency amplitudes of `styled`, over the whole batch.

    For one image this is the paper's swap. Amplitudes themselves hold anatomy, so they would not carry to another.
    """
    own, other = (torch.fft.fftn(batch, dim=AXES).abs().sum(dim=0) for batch in (images, styled))
    x, y, z = (torch.fft.fftfreq(size, device=images.device).abs() <= LOW_FREQUENCIES for size in images.shape[2:])
    return torch.where(x[:, None, None] & y[:, None] & z, other / own.clamp(min=1e-6), 1.0)


def with_style(images: Tensor, gain: Tensor) -> Tensor:
    return torch.fft.ifftn(torch.fft.fftn(images, dim=AXES) * gain, dim=AXES).real


def compactness(masks: Tensor, slice_axis: int) -> Tensor:
    """For masks (batch, classes, ...): 16 area / perimeter² in each slice, which is 1 for a square, by area."""
    slices = functional.pad(masks.movedim(slice_axis + 2, 2), (1, 1, 1, 1))
    area = slices.sum(dim=(3, 4))
    perimeter = sum(slices.diff(dim=axis).abs().sum(dim=(3, 4)) for axis in (3, 4))
    return (16 * area.square() / perimeter.clamp(min=1).square()).sum(dim=2) / area.sum(dim=2).clamp(min=1)  # type: ignore[union-attr]


@dataclass(frozen=True, eq=False)
class Consistency:
    """The frozen first model labels a source-like version of each patch, and the student follows it on the original."""

    examples: Sequence[Example]
    gain: Tensor

    def __call__(self, step: Step) -> Tensor:
        images = step.patches(step.draw(self.examples))[0]
        taught, their_features = step.teach(with_style(images, self.gain.to(images.device)))
        logits, features = step.logits_and_features(images)
        masks = torch.zeros_like(taught).scatter_(1, taught.max(dim=1, keepdim=True).indices, 1.0)[:, 1:]
        p, weights = logits.softmax(dim=1)[:, 1:], compactness(masks, step.model.card.preprocessing.slice_axis)
        dice = 2 * (p * masks).sum(dim=(2, 3, 4)) / (p + masks).sum(dim=(2, 3, 4)).clamp(min=1e-5)
        loss = (weights * (1 - dice)).sum() / weights.sum().clamp(min=1e-5)
        distillation = functional.mse_loss(features, their_features)
        return loss + DISTILLATION * distillation + CONTRAST * _contrast(features, their_features)


def _contrast(features: Tensor, others: Tensor) -> Tensor:
    """Each bottleneck cell should be more like the same cell of the other version than like any other cell."""
    ours, theirs = (functional.normalize(maps.movedim(1, -1).flatten(0, 3)) for maps in (features, others))
    every = max(1, len(ours) // CONTRASTED_CELLS)
    similarity = ours[::every] @ theirs[::every].T / TEMPERATURE
    return functional.cross_entropy(similarity, torch.arange(len(similarity), device=similarity.device))


def adapt(model: Model, _labeled: Sequence[Example], pool: Mapping[str, Image], steps: int, run: Run) -> int:
    examples = pseudo_labels(model, pool.values(), run.folder)  # They only say where to cut patches.
    step = Step(
        run.source() if run.source else copy.deepcopy(model),
        training_dtype(model.device),
        np.random.default_rng(run.seed),
    )
    batches = [step.patches(step.draw(examples))[0] for _ in range(INVERTED_BATCHES)]
    styled = [inverted(step, images, min(steps, INVERSION_STEPS)) for images in track(batches, "Style mining")]
    gain = style_gain(torch.cat(batches), torch.cat(styled)).cpu()
    run.fit(model, Stage("FSM", Consistency(examples, gain), steps, teacher_decay=1.0), done=0, total=steps)
    return len(examples)
