"""What a baseline is given. Its measures are taken only in a campaign that has asked for it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from asfosda.query.pool import Pick, falling

ONE_PASS = "one_pass"


@dataclass(frozen=True, eq=False)
class Measured:
    """The cases that may be picked, in the seeded random order, which also breaks ties."""

    ids: list[str]
    measures: dict[str, np.ndarray]
    """Each with the cases as its first axis."""
    taken: np.ndarray
    """The embeddings of the cases that are labelled or were picked in earlier rounds."""
    wanted: int
    """How many labels the budget still has, and at least 1."""
    seed: int

    def by_falling(self, values: np.ndarray, name: str, meaning: str) -> list[Pick]:
        return [
            Pick(
                self.ids[i], f"Number {rank} of {len(values)} by {meaning} ({values[i]:.3g}).", {name: float(values[i])}
            )
            for rank, i in enumerate(falling(values), start=1)
        ]


@dataclass(frozen=True)
class Baseline:
    measure: str
    """A key of `measuring.MEASURES`."""
    pick: Callable[[Measured], list[Pick]]
