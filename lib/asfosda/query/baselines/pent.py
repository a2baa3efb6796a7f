"""Predictive entropy. Wang and Shang, A new active labeling method for deep learning, IJCNN 2014."""

from typing import Any

from asfosda.query.baselines.measured import Measured
from asfosda.query.pool import Pick


def at_voxels(probabilities: Any) -> Any:
    """-sum p log p, for a tensor with the classes first."""
    return -probabilities.xlogy(probabilities).sum(dim=0)


def pick(pool: Measured) -> list[Pick]:
    return pool.by_falling(pool.measures["pent"], "pent", "mean entropy")
