"""Find pairs of features that matter only together, as those of an exclusive or do.

Neither shows in the additive term. Nor does a kernel's gradient point to them from among many
others, unless their widths start short. Each pair gets score tests of products of cosines of its
ranks, of which the first is about the product of the ranks themselves.
"""

import math

import numpy as np
from scipy.stats import rankdata

from mlfast._data.types import Doubles
from mlfast._linalg.dense import product

# The test takes time in the rows, in the scores, and in the square of the features.
MOST_ROWS, MOST_SCORES, MOST_FEATURES = 4000, 4, 500
# Few features get up to this many cosines each, and so many in all.
MOST_COSINES, ALL_COSINES = 12, 200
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
    ranks = rankdata(F[:MOST_ROWS], axis=0) - 0.5
    count = max(min(ALL_COSINES // features, MOST_COSINES), 1)
    waves = np.cos(ranks[..., None] * (np.pi / len(ranks) * np.arange(1, count + 1)))
    waves = waves.reshape(len(ranks), -1) - waves.mean(axis=0).ravel()
    spreads = waves.std(axis=0)
    waves /= np.where(spreads > 1e-3, spreads, np.inf)
    squares = np.square(waves)
    owners = np.arange(features).repeat(count)
    for score in np.argsort(-curvature.sum(axis=0), kind="stable")[:MOST_SCORES]:
        slopes = gradient[:MOST_ROWS, score]
        signal = np.square(product(waves.T * slopes, waves, threads))
        noise = product(squares.T * np.square(slopes), squares, threads)
        signal[owners[:, None] == owners] = 0
        clear = np.where(signal > (4 * math.log(len(owners)) + MARGIN) * noise, signal, 0)
        effects += (
            clear.reshape(features, -1).max(axis=1)
            / max(curvature[:MOST_ROWS, score].sum(), 1e-100) ** 2
        )
    return effects
