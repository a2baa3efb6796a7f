"""What a strategy is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Pool:
    """The scored cases that may be picked. They come in the seeded random order, which also breaks ties."""

    ids: list[str]
    cau: np.ndarray
    ceu: np.ndarray
    embeddings: np.ndarray
    """Shaped (cases, features)."""
    budget: int
    candidates: str = "20%"
    """K, as a number or as a share of the cases."""
    organs: np.ndarray = field(default_factory=lambda: np.zeros((0, 0, 3)))
    """Shaped (cases, classes, 3): the voxels that each class wins, and the mean doubt and intensity in them."""
    thumbnails: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    """Shaped (cases, cells)."""
    taken: Pool | None = None
    """The cases that are labelled, leased or picked already."""

    @cached_property
    def cdu(self) -> np.ndarray:
        return cdu(self.cau, self.ceu)

    def uncertainties(self, index: int) -> dict[str, float]:
        scores = {"cau": float(self.cau[index]), "ceu": float(self.ceu[index]), "cdu": float(self.cdu[index])}
        doubts = [doubt for voxels, doubt, _ in self.organs[index] if voxels] if len(self.organs) else []
        return scores | ({"doubt": float(np.mean(doubts))} if doubts else {})


@dataclass(frozen=True)
class Pick:
    id: str
    reason: str
    figures: dict[str, float] = field(default_factory=dict)


Strategy = Callable[[Pool], list[Pick]]
"""One round of picks, best first, from a pool of at least one case."""


def cdu(cau: np.ndarray, ceu: np.ndarray) -> np.ndarray:
    """Equation 7: the sum of the two scores' uniform quantiles over the pool, from 0 to 2.

    The paper's min-max step before the quantile transform changes no quantile, so it is left out.
    """
    return (_quantiles(cau) + _quantiles(ceu)).round(9)


def _quantiles(values: np.ndarray) -> np.ndarray:
    """As scikit-learn's `quantile_transform`, whose import would take longer than all the rest of `asfosda next`."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    quantiles = (counts.cumsum() - (counts + 1) / 2) / max(len(values) - 1, 1)
    quantiles[-1], quantiles[0] = 1, 0
    return quantiles[place]


def falling(values: np.ndarray) -> np.ndarray:
    """Indices from the highest value down. Ties keep their order."""
    return np.argsort(-values, kind="stable")
