"""Find two or three features that matter only together, as those of an exclusive or do.

None shows in the additive term. Nor does a kernel's gradient point to them from among many others,
unless their widths start short. Each pair gets score tests of products of cosines of its ranks, of
which the first is about the product of the ranks themselves. Each triple gets that first test.
"""

import math
from functools import partial
from itertools import combinations

import numpy as np
from scipy.stats import rankdata

from mlfast._data.types import Doubles, Indices
from mlfast._linalg.dense import product
from mlfast._linalg.vectors import inner
from mlfast._solvers.tables.encoding import FEW_LEVELS

# The tests take time in the rows, in the scores, and in the square or the cube of the features.
MOST_ROWS, MOST_SCORES, MOST_FEATURES, MOST_TRIPLED = 4000, 4, 500, 64
# Few features get up to this many cosines each, and so many in all.
MOST_COSINES, ALL_COSINES = 12, 200
# A product's z² must pass the largest that chance would give by this much.
MARGIN = 8.0
# Triples of up to so many columns of a few levels are tested by their cells, and must have this z.
MOST_LEVELLED, CLEAR_AGREEMENT = 12, 8.0


def joint_effects(F: Doubles, gradient: Doubles, curvature: Doubles, threads: int) -> Doubles:
    """Return the variance of the effect of each feature's best product, or 0 if none is clear.

    The loss has this `gradient` and `curvature` in each row's scores.
    """
    features = F.shape[1]
    effects = np.zeros(features)
    if not 2 < features <= MOST_FEATURES:
        return effects
    waves = _cosines(F[:MOST_ROWS], max(min(ALL_COSINES // features, MOST_COSINES), 1))
    for score in np.argsort(-curvature.sum(axis=0), kind="stable")[:MOST_SCORES]:
        slopes = gradient[:MOST_ROWS, score]
        best = _best_pairs(waves, slopes, 4 * math.log(waves[0].size), threads)
        if features <= MOST_TRIPLED:
            best = np.maximum(best, _best_triples(waves[..., :1].copy(), slopes, threads))
        effects += best / max(curvature[:MOST_ROWS, score].sum(), 1e-100) ** 2
    return effects


def level_effects(
    levels: dict[int, Indices], gradient: Doubles, curvature: Doubles
) -> dict[int, float]:
    """Do as `joint_effects` for the best triple of these columns of a few levels.

    Rows that agree in all three must agree in their slopes, far more than those that agree in two.
    """
    effects = dict.fromkeys(levels, 0.0)
    for score in np.argsort(-curvature.sum(axis=0), kind="stable")[:MOST_SCORES]:
        slopes = gradient[:MOST_ROWS, score] / max(curvature[:MOST_ROWS, score].mean(), 1e-100)
        agreement = partial(_agreement, levels, slopes, np.square(slopes))
        triples = {each: agreement(each) for each in combinations([*levels][:MOST_LEVELLED], 3)}
        if not triples:
            break
        best = max(triples, key=lambda each: triples[each][1])
        variance, z = triples[best]
        if z > CLEAR_AGREEMENT and variance > 2 * max(map(agreement, combinations(best, 2)))[0]:
            effects |= {column: effects[column] + variance for column in best}
    return effects


def _agreement(
    levels: dict[int, Indices], slopes: Doubles, squares: Doubles, columns: tuple[int, ...]
) -> tuple[float, float]:
    """Return the mean product of the slopes of two rows that agree in these columns, and its z."""
    cells = np.zeros(len(slopes), np.intp)
    for column in columns:
        cells = cells * (FEW_LEVELS + 1) + levels[column][:MOST_ROWS]
    pairs, products, noise = (
        np.square(np.bincount(cells, terms)).sum() - inner(terms, terms)
        for terms in (np.ones(len(cells)), slopes, squares)
    )
    return products / max(pairs, 1), products / math.sqrt(2 * noise) if noise > 0 else 0.0


def _cosines(F: Doubles, count: int) -> Doubles:
    """Return standardised waves in the ranks, by row, feature and frequency."""
    ranks = rankdata(F, axis=0) - 0.5
    waves = np.cos(ranks[..., None] * (np.pi / len(ranks) * np.arange(1, count + 1)))
    waves -= waves.mean(axis=0)
    spreads = waves.std(axis=0)
    return np.asarray(waves / np.where(spreads > 1e-3, spreads, np.inf))


def _best_pairs(waves: Doubles, slopes: Doubles, chance: float, threads: int) -> Doubles:
    """Return each feature's largest squared sum whose z² is clearly above `chance`."""
    _, features, count = waves.shape
    columns, owners = waves.reshape(len(waves), -1), np.arange(features).repeat(count)
    weighted = columns * slopes[:, None]
    signal = np.square(product(weighted.T, columns, threads))
    signal[owners[:, None] == owners] = 0
    noise = product(np.square(weighted).T, np.square(columns), threads)
    clear = np.where(signal > (chance + MARGIN) * noise, signal, 0)
    return np.asarray(clear.reshape(features, -1).max(axis=1))


def _best_triples(waves: Doubles, slopes: Doubles, threads: int) -> Doubles:
    features = waves.shape[1]
    best = np.zeros(features)
    for first in range(features - 2):
        later = slice(first + 1, None)
        own = slopes * waves[:, first, 0]
        found = _best_pairs(waves[:, later], own, 6 * math.log(features), threads)
        best[first], best[later] = max(best[first], found.max()), np.maximum(best[later], found)
    return best
