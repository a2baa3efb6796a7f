"""Least confidence. Lewis and Gale, A sequential algorithm for training text classifiers, SIGIR 1994."""

from typing import Any

from asfosda.query.baselines.measured import Measured
from asfosda.query.pool import Pick


def at_voxels(probabilities: Any) -> Any:
    """One minus the highest probability, for a tensor with the classes first."""
    return 1 - probabilities.amax(dim=0)


def pick(pool: Measured) -> list[Pick]:
    return pool.by_falling(pool.measures["lc"], "lc", "mean lack of confidence")
