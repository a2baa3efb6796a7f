"""Target and task specific adaptation. VS et al., Target and task specific source-free domain adaptive image
segmentation, arXiv 2203.15792."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asfosda.inference.prediction import predict
from asfosda.inference.views import intensity_views
from asfosda.models.model import Model
from asfosda.training.adaptation import Run
from asfosda.training.examples import Example, Image
from asfosda.training.fitting import Stage
from asfosda.training.loss import segmentation_loss
from asfosda.training.patches import strong_view
from asfosda.training.pseudo import pseudo_labels
from asfosda.training.step import Step

VIEWS = 4
OWN_SHARE = 0.75
TEACHER_DECAY = 0.9


def _entropy(logits: Tensor, dim: int) -> Tensor:
    log_p = logits.contiguous().log_softmax(dim)
    return -(log_p.exp() * log_p).sum(dim)


def voted(probability: Tensor, own_entropy: Tensor, views_entropy: Tensor) -> Tensor:
    """Where the likeliest organ is kept: at 0.5 or more, or above 0.3 where the scaled entropy is above 0.5."""
    entropy = OWN_SHARE * own_entropy + (1 - OWN_SHARE) * views_entropy
    scaled = (entropy - entropy.min()) / (entropy.max() - entropy.min()).clamp(min=1e-12)
    return (probability >= 0.5) | ((probability > 0.3) & (scaled > 0.5))


def label_scan(seed: int, model: Model, image: Tensor) -> np.ndarray:
    def measure(logits: Tensor) -> Tensor:
        probability, organ = logits.contiguous().softmax(dim=0)[1:].max(dim=0)
        return torch.stack([probability, organ + 1.0, _entropy(logits, 0)])

    probability, organ, entropy = predict(model, image, measure).maps
    views = intensity_views(model.card, seed)[:VIEWS]
    others = sum(predict(model, view.apply(image), lambda z: _entropy(z, 0)[None]).maps[0] for view in views) / VIEWS
    return (organ * voted(probability, entropy, others)).to(torch.uint8).cpu().numpy()  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class TargetSpecific:
    """The voted pseudo-labels, and low entropy on a patch and on a strong view of it."""

    examples: Sequence[Example]

    def __call__(self, step: Step) -> Tensor:
        examples = step.draw(self.examples)
        images, labels = step.patches(examples)
        logits, viewed = step.logits(images), step.logits(strong_view(images, step.rng))
        entropy = (_entropy(logits, 1).mean() + _entropy(viewed, 1).mean()) / 2
        return segmentation_loss(logits, labels, [example.silent for example in examples]) + entropy


@dataclass(frozen=True, eq=False)
class TaskSpecific:
    """On a strong view, the student follows the averaged teacher's labels and features of the weak one."""

    examples: Sequence[Example]

    def __call__(self, step: Step) -> Tensor:
        examples = step.draw(self.examples)
        images = step.patches(examples)[0]
        taught, their_features = step.teach(images)
        logits, features = step.logits_and_features(strong_view(images, step.rng))
        loss = segmentation_loss(logits, taught.max(dim=1).indices, [example.silent for example in examples])
        return loss + functional.mse_loss(features, their_features)


def adapt(model: Model, _labeled: Sequence[Example], pool: Mapping[str, Image], steps: int, run: Run) -> int:
    examples, half = pseudo_labels(model, pool.values(), run.folder, partial(label_scan, run.seed)), steps // 2
    run.fit(model, Stage("Target specific", TargetSpecific(examples), half), done=0, total=steps)
    stage = Stage("Task specific", TaskSpecific(examples), steps - half, teacher_decay=TEACHER_DECAY)
    run.fit(model, stage, done=half, total=steps)
    return len(examples)
