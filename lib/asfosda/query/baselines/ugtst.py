"""The selection of UGTST. Luo et al., An uncertainty-guided tiered self-training framework for active source-free
domain adaptation in prostate segmentation, MICCAI 2024. `training.baselines.ugtst` has its training."""

import warnings

import numpy as np

from asfosda.query.baselines.measured import Measured
from asfosda.query.pool import Pick, falling

BINS = 100
CANDIDATES_PER_PICK = 4


def uncertainty(entropy: np.ndarray) -> float:
    """The mean entropy above the histogram's first interior peak, which leaves out the confident background."""
    counts, edges = np.histogram(entropy, BINS)
    peaks = np.flatnonzero((counts[1:-1] > counts[:-2]) & (counts[1:-1] >= counts[2:])) + 1
    return float(entropy[entropy >= edges[peaks[0] if len(peaks) else 1].clip(max=entropy.max())].mean())


def pick(pool: Measured) -> list[Pick]:
    """The 4B most uncertain cases fall into B clusters. The case nearest to each centre comes first, then the rest."""
    from sklearn.cluster import KMeans

    values = pool.measures["ugtst"]
    candidates = falling(values)[: CANDIDATES_PER_PICK * pool.wanted]
    with warnings.catch_warnings(action="ignore"):  # About fewer distinct cases than clusters.
        means = KMeans(min(pool.wanted, len(candidates)), random_state=pool.seed)
        distances = means.fit_transform(pool.measures["embedding"][candidates].astype(float))
    central = set(candidates[distances.argmin(axis=0)])
    return [
        Pick(
            pool.ids[index],
            f"One of the {len(candidates)} most uncertain cases ({values[index]:.3g})"
            + (", and the most typical of its cluster." if index in central else "."),
            {"ugtst": float(values[index])},
        )
        for index in sorted(candidates, key=lambda index: index not in central)
    ]
