"""Maximum representation. Yang et al., Suggestive annotation, MICCAI 2017."""

import numpy as np

from asfosda.query.baselines.measured import Measured
from asfosda.query.pool import Pick, falling

CANDIDATES_PER_PICK = 2


def pick(pool: Measured) -> list[Pick]:
    """Among the cases of highest entropy, each pick most raises the pool's summed best cosine similarity to a pick."""
    from sklearn.metrics.pairwise import cosine_similarity

    embeddings = pool.measures["embedding"].astype(float)
    candidates = falling(pool.measures["pent"])[: CANDIDATES_PER_PICK * pool.wanted].tolist()
    similarity = dict(zip(candidates, cosine_similarity(embeddings[candidates], embeddings), strict=True))
    best, picks = np.full(len(embeddings), -1.0), []
    for _ in range(min(pool.wanted, len(candidates))):
        totals = {index: np.maximum(best, row).sum() for index, row in similarity.items()}
        index = max(totals, key=totals.__getitem__)
        best = np.maximum(best, similarity.pop(index))
        reason = f"Of the {len(candidates)} most uncertain cases, the one that best represents the rest of the pool."
        picks.append(Pick(pool.ids[index], reason, {"similarity": float(best.mean())}))
    return picks
