"""The plain orders of the paper's ablation: highest CAU, CEU or CDU first."""

from typing import Literal

from asfosda.query.pool import Pick, Pool, falling

MEANING = {
    "cau": "how undecided the model is about the classes that it is learning",
    "ceu": "how much the model's response to those classes changes between views",
    "cdu": "the model's combined uncertainty",
}


def by_uncertainty(pool: Pool, measure: Literal["cau", "ceu", "cdu"]) -> list[Pick]:
    values = getattr(pool, measure)
    return [
        Pick(
            pool.ids[index],
            f"Number {rank} of {len(values)} by {measure.upper()} ({values[index]:.3g}), {MEANING[measure]}.",
            pool.uncertainties(index),
        )
        for rank, index in enumerate(falling(values), start=1)
    ]
