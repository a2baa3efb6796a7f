"""Probability margin. Wang and Shang, A new active labeling method for deep learning, IJCNN 2014."""

from typing import Any

from asfosda.query.baselines.measured import Measured
from asfosda.query.pool import Pick


def at_voxels(probabilities: Any) -> Any:
    """The second probability minus the first, for a tensor with the classes first."""
    first, second = probabilities.topk(2, dim=0).values
    return second - first


def pick(pool: Measured) -> list[Pick]:
    return pool.by_falling(pool.measures["pmar"], "pmar", "mean negative margin between the two likeliest classes")
