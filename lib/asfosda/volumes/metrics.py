"""Overlap and surface distance between two masks."""

import warnings
from typing import Literal

import numpy as np

from asfosda.volumes.grid import Grid, bounding_box


def dice(prediction: np.ndarray, truth: np.ndarray, count: int) -> np.ndarray:
    """Dice, 0 to 100, of values 1..count. NaN where neither mask has the value."""

    def sizes(values: np.ndarray) -> np.ndarray:
        return np.bincount(values, minlength=count + 1)[1 : count + 1]

    order: Literal["C", "F"] = "F" if truth.flags.f_contiguous else "C"
    prediction, truth = prediction.ravel(order), truth.ravel(order)
    in_truth = truth > 0
    total = sizes(prediction[prediction > 0]) + sizes(truth[in_truth])
    both = sizes(truth[in_truth & (prediction == truth)])
    return np.divide(200 * both, total, out=np.full(count, np.nan), where=total > 0)


def hausdorff95(prediction: np.ndarray, truth: np.ndarray, grid: Grid) -> float:
    """The larger of the two directed 95th-percentile surface distances between boolean masks, in mm.

    With one mask empty it is the diagonal of the scan, so that missing an organ never beats finding it badly.
    With both empty it is NaN.
    """
    if not prediction.any() or not truth.any():
        return float(np.linalg.norm(grid.spacing * grid.shape)) if prediction.any() or truth.any() else float("nan")
    from monai.metrics import compute_hausdorff_distance

    box = bounding_box(prediction | truth, margin=1)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # MONAI warns about its own call.
        distance = compute_hausdorff_distance(
            np.ascontiguousarray(prediction[box])[None, None],
            np.ascontiguousarray(truth[box])[None, None],
            include_background=True,
            percentile=95,
            spacing=grid.spacing.tolist(),
        )
    return float(distance)
