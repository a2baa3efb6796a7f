"""The stages of recipe `paper`: the warm-up, supervised training, and self-training on pseudo-labels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from asfosda.inference.segmentation import segment_image
from asfosda.models.model import Model
from asfosda.models.optimizing import optimized
from asfosda.store.classes import without
from asfosda.training.examples import Example, Image
from asfosda.training.fitting import Stage, fit
from asfosda.training.pseudo import pseudo_labels
from asfosda.training.step import Supervised
from asfosda.volumes.metrics import dice

NEW_HEAD_RATE = 10.0
WARMUP_ROUNDS = 3
FOUND_DICE = 20.0


@dataclass(frozen=True)
class Run:
    """What the stages of one run share."""

    seed: int
    folder: Path
    """For checkpoints and pseudo-labels. The same run in the same folder goes on where it stopped."""
    report: Callable[[str, int, int], None] = lambda stage, done, total: None
    source: Callable[[], Model] | None = None
    """Loads the source model as it came."""

    def fit(self, model: Model, stage: Stage, *, done: int, total: int) -> None:
        checkpoint = self.folder / f"{stage.name}.checkpoint"
        self.report(stage.name, done, total)
        fit(
            model,
            stage,
            seed=self.seed,
            checkpoint=checkpoint,
            on_step=lambda n: self.report(stage.name, done + n, total),
        )


Method = Callable[[Model, Sequence[Example], Mapping[str, Image], int, Run], int]
"""Trains a model on labels and unlabelled scans for some steps, and returns how many scans it pseudo-labelled."""


def warm_up(model: Model, labeled: Sequence[Example], steps: int, run: Run) -> int:
    """Train a grown head in rounds of `steps`, until it finds the new classes in its own labels or rounds run out.

    Returns the number of steps taken.
    """
    taught = _classes_in(model, labeled)
    _mark_trained(model, taught)
    for index in range(WARMUP_ROUNDS):
        name = "Warm-up" if index == 0 else f"Warm-up, round {index + 1}"
        stage = Stage(name, Supervised([labeled]), steps, NEW_HEAD_RATE)
        run.fit(model, stage, done=index * steps, total=(index + 1) * steps)
        if not set(unseen_classes(model, labeled)) & set(taught):
            break
    return (index + 1) * steps


def adapt(model: Model, labeled: Sequence[Example], pool: Mapping[str, Image], steps: int, run: Run) -> int:
    """Spend half of `steps` on the labels, and half on the labels with pseudo-labels made once in between."""
    first = steps - steps // 2 if pool else steps
    run.fit(model, Stage("Supervised", Supervised([labeled]), first, begin(model, labeled)), done=0, total=steps)
    return self_train(model, labeled, pool.values(), run, "Self-training", range(first, steps), steps)


def supervised(model: Model, labeled: Sequence[Example], _pool: Mapping[str, Image], steps: int, run: Run) -> int:
    return adapt(model, labeled, {}, steps, run)


def begin(model: Model, labeled: Sequence[Example]) -> float:
    """Mark the labels' classes as trained, and return the head's rate: higher if one of them is new to it."""
    taught = _classes_in(model, labeled)
    head_rate = NEW_HEAD_RATE if set(taught) & set(model.card.untrained) else 1.0
    _mark_trained(model, taught)
    return head_rate


def self_train(
    model: Model,
    labeled: Sequence[Example],
    images: Iterable[Image],
    run: Run,
    name: str,
    steps: range,
    total: int,
    head_rate: float = 1.0,
) -> int:
    """Pseudo-label `images` once, and train with each batch half labelled. Returns how many were pseudo-labelled."""
    if not steps:
        return 0
    run.report("Pseudo-labels", steps.start, total)
    pseudo = pseudo_labels(model, images, run.folder)
    objective = Supervised([labeled, pseudo] if pseudo else [labeled])
    run.fit(model, Stage(name, objective, len(steps), head_rate), done=steps.start, total=total)
    return len(pseudo)


def unseen_classes(model: Model, labeled: Sequence[Example]) -> tuple[str, ...]:
    """The new classes that the model does not find in any of the labels it was trained on."""
    classes, unseen = model.card.classes, set(model.card.new_classes)
    fast = optimized(model)
    for example in labeled:
        if unseen & set(_classes_in(model, [example])):
            overlap = dice(
                segment_image(fast, torch.from_numpy(example.image())), np.asarray(example.label()), len(classes)
            )
            unseen -= {name for name, value in zip(classes, overlap, strict=True) if value >= FOUND_DICE}
    return tuple(name for name in classes if name in unseen)


def _classes_in(model: Model, examples: Sequence[Example]) -> list[str]:
    return [model.card.classes[value - 1] for value in sorted({v for example in examples for v in example.anchors})]


def _mark_trained(model: Model, taught: Sequence[str]) -> None:
    """From here on the model is ours. A source's mirroring ends, because our training keeps left and right apart."""
    card = model.card
    tiling = card.tiling.model_copy(update={"mirror": ()})
    model.card = card.model_copy(
        update={"untrained": without(card.untrained, taught), "adapted": True, "tiling": tiling}
    )
