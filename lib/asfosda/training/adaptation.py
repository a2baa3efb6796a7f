"""The stages of recipe `paper`: the warm-up, supervised training, and self-training on pseudo-labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from asfosda.inference.segmentation import segment_image
from asfosda.models import team
from asfosda.models.model import Model
from asfosda.models.optimizing import optimized
from asfosda.progress import track
from asfosda.store.classes import values_in, without
from asfosda.training.examples import Example
from asfosda.training.fitting import Stage, fit
from asfosda.training.step import Supervised
from asfosda.volumes.metrics import dice

NEW_HEAD_RATE = 10.0
WARMUP_ROUNDS = 3
FOUND_DICE = 20.0

Image = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Run:
    """What the stages of one run share."""

    seed: int
    folder: Path
    """For checkpoints and pseudo-labels. The same run in the same folder goes on where it stopped."""
    report: Callable[[str, int, int], None] = lambda stage, done, total: None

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


def adapt(model: Model, labeled: Sequence[Example], unlabeled: Sequence[Image], steps: int, run: Run) -> int:
    """Spend half of `steps` on the labels, and half on the labels with pseudo-labels made once in between.

    Returns the number of pseudo-labelled scans.
    """
    taught = _classes_in(model, labeled)
    head_rate = NEW_HEAD_RATE if set(taught) & set(model.card.untrained) else 1.0
    _mark_trained(model, taught)
    second = steps // 2 if unlabeled else 0
    run.fit(model, Stage("Supervised", Supervised([labeled]), steps - second, head_rate), done=0, total=steps)
    if not second:
        return 0
    run.report("Pseudo-labels", steps - second, steps)
    pseudo = _pseudo_labels(model, unlabeled, run.folder)
    groups = [labeled, pseudo] if pseudo else [labeled]
    run.fit(model, Stage("Self-training", Supervised(groups), second), done=steps - second, total=steps)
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


def _pseudo_labels(model: Model, images: Sequence[Image], folder: Path) -> list[Example]:
    results = team.spread(partial(_pseudo_labeler, folder), model, enumerate(track(images, "Pseudo-labels")))
    return [example for _, example in results if isinstance(example, Example)]  # A scan may go away during the run.


def _pseudo_labeler(folder: Path, model: Model) -> tuple[Callable, Callable]:
    # The model cannot predict a class that it has not met, so its background may hide one.
    fast, silent = optimized(model), tuple(values_in(model.card.classes, model.card.untrained))

    def label(read: tuple[int, Image, np.ndarray]) -> Example:
        index, image, array = read
        mask = segment_image(fast, torch.from_numpy(array))
        return replace(Example.create(lambda: array, mask, folder / f"pseudo-{index}.npy", silent), image=image)

    return lambda item: (*item, item[1]()), label


def _classes_in(model: Model, examples: Sequence[Example]) -> list[str]:
    return [model.card.classes[value - 1] for value in sorted({v for example in examples for v in example.anchors})]


def _mark_trained(model: Model, taught: Sequence[str]) -> None:
    """From here on the model is ours. A source's mirroring ends, because our training keeps left and right apart."""
    card = model.card
    tiling = card.tiling.model_copy(update={"mirror": ()})
    model.card = card.model_copy(
        update={"untrained": without(card.untrained, taught), "adapted": True, "tiling": tiling}
    )
