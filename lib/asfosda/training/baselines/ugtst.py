"""The tiered self-training of UGTST. Luo et al., MICCAI 2024. `query.baselines.ugtst` has its selection."""

from collections.abc import Collection, Mapping, Sequence

from asfosda.models.model import Model
from asfosda.training.adaptation import Run, begin, self_train
from asfosda.training.examples import Example, Image


def adapt(
    uncertain: Collection[str],
    model: Model,
    labeled: Sequence[Example],
    pool: Mapping[str, Image],
    steps: int,
    run: Run,
) -> int:
    """The first tier learns from the labels and the pseudo-labels of the stable scans, and the second from all."""
    stable, half = [image for case, image in pool.items() if case not in uncertain], steps - steps // 2
    self_train(model, labeled, stable, run, "Stable scans", range(half), steps, begin(model, labeled))
    return self_train(model, labeled, pool.values(), run, "Self-training", range(half, steps), steps)
