"""Find pairs of features that matter only together, as those of an exclusive or do.

Neither shows in the additive term. Nor does a kernel's gradient point to them from among many
others, unless their widths start short. Each pair gets a score test of the product of its ranks.
"""

import math

import numpy as np
from scipy.stats import rankdata

from mlfast._data.types import Doubles
from mlfast._linalg.dense import product

# The test takes time in the rows, in the scores, and in the square of the features.
MOST_ROWS, MOST_SCORES, MOST_FEATURES = 4000, 4, 500
# A pair's z² must pass the largest that chance would give by this much.
MARGIN = 8.0


def pair_effects(F: Doubles, gradient: Doubles, curvature: Doubles, threads: int) -> Doubles:
    """Return the variance of the effect of each feature's best pair, or 0 if none is clear.

    The loss has this `gradient` and `curvature` in each row's scores.
    """
    features = F.shape[1]
    effects = np.zeros(features)
    if not 2 < features <= MOST_FEATURES:
        return effects
    ranks = rankdata(F[:MOST_ROWS], axis=0)
    ranks -= ranks.mean(axis=0)
    ranks /= np.maximum(ranks.std(axis=0), 1e-100)
    squares = np.square(ranks)
    for score in np.argsort(-curvature.sum(axis=0), kind="stable")[:MOST_SCORES]:
        slopes = gradient[:MOST_ROWS, score]
        signal = np.square(product(ranks.T * slopes, ranks, threads))
        noise = product(squares.T * np.square(slopes), squares, threads)
        np.fill_diagonal(signal, 0)
        clear = np.where(signal > (4 * math.log(features) + MARGIN) * noise, signal, 0)
        effects += clear.max(axis=0) / max(curvature[:MOST_ROWS, score].sum(), 1e-100) ** 2
    return effects
