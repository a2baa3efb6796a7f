"""The training of recipe `default`: a supervised stage, then rounds of self-training, on one falling rate."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from scipy import ndimage
from torch import Tensor

from asfosda.inference.segmentation import segment_image
from asfosda.models.model import Model
from asfosda.training.adaptation import Run, begin
from asfosda.training.examples import Example, Image
from asfosda.training.fitting import Stage
from asfosda.training.loss import ONE_VOXEL
from asfosda.training.optimisers import Optimisers, muon
from asfosda.training.pseudo import pseudo_labels
from asfosda.training.step import BATCH_SIZE, Supervised

ROUNDS = 2
SUPERVISED_SHARE = 0.5
WARM_STEPS = 20
ONE_PIECE = 0.9
PASSES_TO_MEMORISE = 100
"""A run with fewer passes over its labels' voxels does not overfit, and strong augmentation only slows it."""


def adapt(
    model: Model,
    labeled: Sequence[Example],
    pool: Mapping[str, Image],
    steps: int,
    run: Run,
    *,
    optimisers: Optimisers = muon,
    distort: bool = True,
    rounds: int = ROUNDS,
    tidy: bool = True,
    smoothing: float = ONE_VOXEL,
) -> int:
    """Each round makes its pseudo-labels anew, with the model as it then is. A study's ablation sets the keywords."""
    ends = np.linspace(SUPERVISED_SHARE * steps, steps, rounds + 1) if pool else np.array([steps])
    head_rate, labeler = begin(model, labeled), partial(_tidy_mask, in_one_piece(labeled) if pool and tidy else [])
    passes = steps * BATCH_SIZE * math.prod(model.card.patch) / sum(example.label().size for example in labeled)
    strong = distort and passes >= PASSES_TO_MEMORISE
    pseudo: list[Example] = []
    for index, (start, stop) in enumerate(itertools.pairwise(sorted({0, *np.ceil(ends).astype(int).tolist()}))):
        name = f"Self-training, round {index}" if index else "Supervised"
        if index:
            run.report("Pseudo-labels", start, steps)
            pseudo = pseudo_labels(model, pool.values(), run.folder, labeler)
        objective = Supervised([labeled, pseudo] if pseudo else [labeled], strong, smoothing)
        stage = Stage(
            name,
            objective,
            stop - start,
            head_rate,
            optimisers=optimisers,
            part_of=(start, steps),
            warm_steps=WARM_STEPS,
        )
        run.fit(model, stage, done=start, total=steps)
    return len(pseudo)


def supervised(model: Model, labeled: Sequence[Example], _pool: Mapping[str, Image], steps: int, run: Run) -> int:
    return adapt(model, labeled, {}, steps, run)


def in_one_piece(labeled: Sequence[Example]) -> list[int]:
    """The classes that every label shows as one piece. A class that some scans lack, such as a lesion, is not one."""
    shared = set.intersection(*(set(example.anchors) for example in labeled))
    for label in (np.asarray(example.label()) for example in labeled):
        shared = {v for v in shared if _largest_piece(label == v).sum() >= ONE_PIECE * np.count_nonzero(label == v)}
    return sorted(shared)


def _tidy_mask(single: Sequence[int], model: Model, image: Tensor) -> np.ndarray:
    mask = segment_image(model, image)
    for value, box in enumerate(ndimage.find_objects(mask), start=1):
        if box and value in single:
            organ = mask[box] == value
            mask[box][organ & ~_largest_piece(organ)] = 0
    return mask


def _largest_piece(mask: np.ndarray) -> np.ndarray:
    pieces, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    return pieces == np.bincount(pieces[mask]).argmax()
