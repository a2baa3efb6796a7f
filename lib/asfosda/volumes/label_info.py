"""The `label_info` that MONAI Label clients send with a label: a list of {name, idx}."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from asfosda.errors import AsfosdaError
from asfosda.store.classes import BACKGROUND, class_key, without

# Slicer's MONAI Label plugin keeps these among the segments. They are drawing aids, not classes.
NOT_CLASSES = (BACKGROUND, "foreground_scribbles", "background_scribbles")


def names_from_label_info(label_info: Any, voxels: np.ndarray, classes: Sequence[str]) -> dict[int, str]:
    """The class of each value in `voxels`.

    A script means `idx` as the voxel value. Slicer's `idx` also counts the drawing aids that it does not export,
    while its voxel values run 1..n over the list. Where the two readings differ, the voxels decide.
    """
    by_idx = _by_idx(label_info)
    indices = list(by_idx)
    by_position = dict(enumerate(by_idx.values(), start=1))
    could_be_slicer = indices == sorted(indices) and 0 < max(indices, default=0) - len(indices) <= len(NOT_CLASSES)
    if not could_be_slicer:
        return by_idx
    values = set(np.unique(voxels[voxels != 0]).tolist())
    if not values <= set(by_position):
        return by_idx
    if not values <= set(by_idx) or all(by_idx[value] == by_position[value] for value in values):
        return by_position
    # Slicer sends every class, touched or not, and a background segment before them shifts all alike.
    if not without(classes, list(by_idx.values())) and indices[-1] - indices[0] == len(indices) - 1:
        return by_position
    value = min(value for value in values if by_idx[value] != by_position[value])
    raise AsfosdaError(
        f"label_info is ambiguous: value {value} is {by_idx[value]!r} by its idx, but {by_position[value]!r} by its "
        "position, which is how Slicer numbers segments. Number the classes 1..n, or submit a .seg.nrrd."
    )


def _by_idx(label_info: Any) -> dict[int, str]:
    try:
        entries = [(entry.get("idx"), entry["name"].strip()) for entry in label_info]
        entries = [(idx, name) for idx, name in entries if idx or class_key(name) != BACKGROUND]
        names = {position if idx is None else int(idx): name for position, (idx, name) in enumerate(entries, start=1)}
    except AttributeError, KeyError, OverflowError, TypeError, ValueError:
        raise AsfosdaError('label_info must be a list such as [{"name": "liver", "idx": 1}].') from None
    if len(names) < len(entries) or min(names, default=1) < 1:
        raise AsfosdaError("label_info repeats an idx, or gives a class an idx below 1. Give each class its own.")
    return names
