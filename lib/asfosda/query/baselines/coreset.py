"""Greedy k-centre. Sener and Savarese, Active learning for convolutional neural networks, ICLR 2018."""

import numpy as np

from asfosda.query.baselines.measured import Measured
from asfosda.query.pool import Pick


def pick(pool: Measured) -> list[Pick]:
    """Each pick is the case furthest from every case that is labelled or picked."""
    from sklearn.metrics import pairwise_distances_argmin_min

    points, picks = pool.measures["embedding"].astype(float), []
    centres = pool.taken if len(pool.taken) else points.mean(axis=0, keepdims=True)
    distance = pairwise_distances_argmin_min(points, centres.astype(float))[1]
    for _ in range(min(pool.wanted, len(points))):
        index = int(distance.argmax())
        reason = f"The case furthest from all that are labelled or picked (distance {distance[index]:.3g})."
        picks.append(Pick(pool.ids[index], reason, {"distance": float(distance[index])}))
        distance = np.minimum(distance, np.linalg.norm(points - points[index], axis=1))
        distance[index] = -1
    return picks
