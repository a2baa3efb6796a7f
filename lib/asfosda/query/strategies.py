"""The strategies, by their public names."""

from functools import partial

from asfosda.errors import NotFoundError
from asfosda.query.baselines import BASELINES
from asfosda.query.coverage import by_coverage
from asfosda.query.discrepancy import by_discrepancy
from asfosda.query.plain import by_uncertainty
from asfosda.query.pool import Strategy

DEFAULT = "asfosda"
UNIFORM = "rand"
"""The seeded random order. It needs no scores, so the campaign serves it without a `Strategy`."""

OF_RECIPE: dict[str, Strategy] = {"default": by_coverage, "paper": by_discrepancy}
"""What `DEFAULT` means."""
PLAIN: dict[str, Strategy] = {
    "cau": partial(by_uncertainty, measure="cau"),
    "ceu": partial(by_uncertainty, measure="ceu"),
    "cdu": partial(by_uncertainty, measure="cdu"),
}
SCORED = (DEFAULT, *PLAIN)
DESCRIPTIONS = {
    DEFAULT: "The case whose label should teach the model most",
    "cau": "Highest class-aware aleatoric uncertainty first",
    "ceu": "Highest class-aware epistemic uncertainty first",
    "cdu": "Highest combined uncertainty first",
    UNIFORM: "Uniformly random, from the campaign's seed",
    "random": "The same as asfosda, for OHIF, which asks only for this name",
}
"""What viewers list. The baselines answer to their names too."""


def resolve(name: str) -> str:
    if name not in (names := [*DESCRIPTIONS, *BASELINES]):
        raise NotFoundError(f"There is no strategy {name!r}. The strategies are {', '.join(names)}.")
    return DEFAULT if name == "random" else name
