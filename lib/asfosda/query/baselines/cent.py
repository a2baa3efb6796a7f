"""Cluster entropy. Liu et al., Cluster entropy: active domain adaptation in pathological image segmentation, ISBI 2023.

arXiv 2304.13513.
"""

import warnings

import numpy as np

from asfosda.query.baselines.measured import Measured
from asfosda.query.pool import Pick

CLUSTERS = 10
COMPONENTS = 30


def pick(pool: Measured) -> list[Pick]:
    """All patches are clustered together. First come the cases whose patches spread most evenly over the clusters."""
    from scipy.stats import entropy
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    patches = pool.measures["patches"].reshape(-1, pool.measures["patches"].shape[-1])
    with warnings.catch_warnings(action="ignore"):  # About pools of identical patches.
        reduced = PCA(min(COMPONENTS, *patches.shape), random_state=pool.seed).fit_transform(patches)
        clusters = KMeans(min(CLUSTERS, len(patches)), random_state=pool.seed).fit_predict(reduced)
    counts = [np.bincount(own, minlength=CLUSTERS) for own in clusters.reshape(len(pool.ids), -1)]
    return pool.by_falling(entropy(counts, axis=1), "cent", "the entropy of its patches over the pool's clusters")
