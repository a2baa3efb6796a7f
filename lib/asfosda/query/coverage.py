"""The selection of recipe `default`: the case that brings a label closest to the most doubt in the pool.

It mends the paper's two steps. Uncertainty is taken for each class over its own voxels, so it does not grow with the
organ. Discrepancy is measured against the cases that are labelled or picked, and summed over the cases that a pick
would stand for, so that neither an outlier nor a near-duplicate wins.
"""

import numpy as np

from asfosda.query.pool import Pick, Pool

ROUND = 32
SAMPLE = 1500
"""A round looks at this many of the pool's cases, so that its time does not grow with the pool."""
SPECK = 0.25
"""A rare class with less than this share of its usual volume counts as only partly there."""
FARTHEST = 2.0
"""In standard deviations, so that a few failed masks do not outweigh the rest of the pool."""
ALONE = 0.1
"""The worth of a case that stands in for no other. It is often blank, a localiser, or of another part of the body."""
SMALLEST_SPREAD = 0.1
"""Of a log volume, or of a z-scored intensity. Where scans hardly differ, their differences are noise."""


def doubt_weights(voxels: np.ndarray, doubts: np.ndarray) -> np.ndarray:
    """Each case's part in the pool's doubt, by class. Dice is a mean over classes, so a rare class counts in full."""
    usual = np.square(voxels).sum(axis=0) / np.maximum(voxels.sum(axis=0), 1)
    held = np.minimum(voxels / np.maximum(SPECK * usual, 1), 1)
    # What most scans hold is an organ. Where the model finds little or none of it, the model has failed.
    is_organ = held.mean(axis=0) > 0.5
    doubts = np.where(is_organ & (voxels == 0), doubts.max(axis=0), doubts)
    held[:, is_organ] = 1
    return held * doubts / np.maximum(held.sum(axis=0), 1)


def places(thumbnails: np.ndarray, voxels: np.ndarray, intensities: np.ndarray) -> np.ndarray:
    """A point for each case, in which its layout, its organs' sizes and their brightness count alike."""
    usual = intensities.sum(axis=0) / np.maximum(np.count_nonzero(voxels, axis=0), 1)
    parts = (thumbnails, np.log1p(voxels), np.where(voxels > 0, intensities, usual))
    scaled = [(part - part.mean(axis=0)) / np.maximum(part.std(axis=0), SMALLEST_SPREAD) for part in parts]
    return np.hstack([part.clip(-FARTHEST, FARTHEST) / np.sqrt(part.shape[1]) for part in scaled])


def by_coverage(pool: Pool) -> list[Pick]:
    """Greedily lowers the doubt-weighted distance from each case to its nearest labelled or picked one."""
    free, parts = min(len(pool.ids), SAMPLE), [pool, pool.taken] if pool.taken else [pool]
    thumbnails = np.concatenate([part.thumbnails[:SAMPLE] for part in parts]).astype(float)
    organs = np.concatenate([part.organs[:SAMPLE] for part in parts]).astype(float)
    voxels, doubts, intensities = organs.transpose(2, 0, 1)
    points, weights = places(thumbnails, voxels, intensities), doubt_weights(voxels, doubts).sum(axis=1)
    weights = weights[:free] + 1e-9  # A model that finds nothing still tells scans apart.
    weights /= weights.sum()
    squares = np.square(points).sum(axis=1)
    squared = squares[:, None] + squares[:free] - 2 * points @ points[:free].T
    distances = np.sqrt(squared.round(10).clip(min=0)).astype(np.float32)
    nearest = distances[free:].min(axis=0, initial=distances.max())
    picks, left = [], np.ones(free, bool)
    for _ in range(min(ROUND, free)):
        closer = np.maximum(nearest - distances[:free], 0)
        gains = closer @ weights * np.where((closer > 0).sum(axis=1) > 1, 1, ALONE)
        index = int(np.argmax(np.where(left, gains.round(7), -1)))
        served = distances[index] < nearest
        figures = {"represents": round(served.sum() * len(pool.ids) / free), "doubt_share": weights[served].sum()}
        reason = (
            f"The best stand-in for {figures['represents']} of the unlabelled cases, "
            f"with {figures['doubt_share']:.0%} of the model's doubt."
            if served.any()
            else "It looks just like a case that is labelled or picked, and nothing else is left."
        )
        picks.append(
            Pick(pool.ids[index], reason, pool.uncertainties(index) | {k: float(v) for k, v in figures.items()})
        )
        nearest, left[index] = np.minimum(nearest, distances[index]), False
    return picks
