"""Pull in one or two targets that lie far beyond the tail of all the others.

Such a value is most likely a mistake, and under any loss for the mean it would outweigh the whole
table. A heavy tail is left alone: its own steps between ranks (Hill 1975) say what is too far.
"""

import math

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles

# More than this many could be a segment of their own, and fewer rows show no tail.
MOST_OUTLIERS, FEWEST_ROWS = 2, 30
# An outlier is at least this many times as far from the median as the rest. Its step is also this
# many times the usual one, which a Pareto tail does once in 3,000 tables.
LEAST_RATIO, LEAST_STEP = 4.0, 8.0
# Two such targets are no mistakes if a column sets their rows apart from all but so many in all.
SEGMENT_ROWS, FEW_VALUES = 4, 12


def without_outliers(X: Doubles, y: Doubles, weights: Doubles) -> Doubles:
    """A row of little weight, such as a rate over a short exposure, may lie further out."""
    median = np.partition(y, len(y) // 2)[len(y) // 2]
    shares = weights / weights.max()
    deviations = (y / 2 - median / 2) * np.minimum(shares / shares.mean(), 1)
    if np.count_nonzero(deviations) < FEWEST_ROWS:
        return y
    is_outlier = _are_wild(abs(deviations))
    # An amount's heavy tail would hide a mistake below 0, where it has no tail at all.
    if 0 < np.count_nonzero(y < 0) <= MOST_OUTLIERS:
        is_outlier |= (median / 2 - y / 2) / LEAST_RATIO > median / 2 - y[y >= 0].min() / 2
    if not is_outlier.any() or _are_a_segment(X, X[is_outlier], y[is_outlier] / 2 - median / 2):
        return y
    return np.where(is_outlier, y.clip(y[~is_outlier].min(), y[~is_outlier].max()), y)


def _are_wild(distances: Doubles) -> NDArray[np.bool_]:
    tail = MOST_OUTLIERS + int(2 * math.sqrt(np.count_nonzero(distances)))
    farthest = np.sort(np.partition(distances, -tail)[-tail:])[::-1]
    gaps = -np.diff(np.log(farthest))
    steps = gaps * np.arange(1, tail)
    is_wild = (gaps > math.log(LEAST_RATIO)) & (steps > LEAST_STEP * steps[MOST_OUTLIERS:].mean())
    wild = np.flatnonzero(is_wild[:MOST_OUTLIERS])
    return np.asarray(distances >= (farthest[wild[-1]] if len(wild) else np.inf))


def _are_a_segment(X: Doubles, rows: Doubles, deviations: Doubles) -> bool:
    """Tell whether rows on one side of y share a rare value, or one end of a column."""
    if len(rows) < 2 or deviations.min() < 0 < deviations.max():
        return False
    are_copies = deviations.min() == deviations.max()
    low, high = rows.min(axis=0), rows.max(axis=0)
    below, above = (high >= X).sum(axis=0), (low <= X).sum(axis=0)
    sharing = np.where(low == high, (low == X).sum(axis=0), np.minimum(below, above))
    # Copies share most values, so only a column whose other values repeat can mark them.
    marks = np.flatnonzero((sharing > 0) & (sharing <= SEGMENT_ROWS))
    return any(not are_copies or len(np.unique(X[:, j])) <= FEW_VALUES for j in marks)
