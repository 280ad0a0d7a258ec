"""Leave wild rows, such as typing errors and sentinel values, out of a table's statistics.

Rows are wild if they are a minority, hold most of the variance, and lie beyond a wide gap: several
times as far from the centre as any other row. A long tail has no such gap, so a skewed table keeps
all its rows. Every step is a weighted sum over rows, so a weight counts as repeats do, and the
rows may be in blocks on other machines.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mlfast._data.distances import squared_distances, sum_beyond
from mlfast._data.statistics import ColumnStatistics, column_statistics, merge_statistics
from mlfast._data.types import Doubles, Matrix

# reduce(summarise, merge) returns the merge of summarise(X, weights) over a table's blocks.
Reduce: TypeAlias = Callable[[Callable[..., Any], Callable[[list[Any]], Any]], Any]

# The share of the weight that wild rows stay below.
WILD_SHARE = 0.2
# Equal rows with that share lie this far from the mean: a squared distance, over its average.
FAR = (1 - WILD_SHARE) / WILD_SHARE
# Squared distances are counted by powers of two. This many empty bins make a gap, which is a
# factor of 8 to 11 in distance. The tails of skewed public tables leave at most two.
GAP_BINS = 6
# A float64's exponents, and so the bins, run from -1073 to 1024.
BIN_OFFSET = 1074


class _Distance(NamedTuple):
    """Squared distance from `centre`, after each column is multiplied by its factor."""

    centre: Doubles
    factors: Doubles
    threads: int

    def of(self, X: Matrix) -> Doubles:
        centre, factors = self.centre.copy(), self.factors.copy()  # a network buffer is unaligned
        if isinstance(X, np.ndarray):
            return squared_distances(X, centre, factors, self.threads)
        with np.errstate(all="ignore"):
            at_zero = (factors * centre) ** 2
            stored = (factors[X.indices] * (X.data - centre[X.indices])) ** 2
            implicit = at_zero.sum() - _row_sums(X, at_zero[X.indices])
            # Within rounding of the total, the difference says nothing about the row's zeros.
            return _row_sums(X, stored) + np.where(implicit > 1e-12 * at_zero.sum(), implicit, 0)


def without_wild_rows(whole: ColumnStatistics, reduce: Reduce, threads: int) -> ColumnStatistics:
    """Return the statistics of the rows that are not wild: `whole` itself, if none is."""
    if not (radius := _radius(whole)):
        return whole
    from_mean = _Distance(whole.anchor, np.full(len(whole.std), 1 / radius), threads)
    if not reduce(partial(_far_variance, from_mean, whole.weight[0]), sum) >= 0.5:
        return whole
    if (distance := _distance_from_bulk(whole, reduce, threads)) is None:
        return whole
    limit = _first_gap(reduce(partial(_histogram, distance), sum), whole.weight[0])
    if limit is None:
        return whole
    rest: ColumnStatistics = reduce(partial(_statistics_within, distance, limit), merge_statistics)
    return rest if 0 < _radius(rest) * 2**0.5 <= radius else whole


def _radius(statistics: ColumnStatistics, columns: Any = None) -> float:
    """Return the root mean square distance from the mean, over the given columns."""
    return math.hypot(*(statistics.std if columns is None else statistics.std[columns]).tolist())


def _distance_from_bulk(whole: ColumnStatistics, reduce: Reduce, threads: int) -> _Distance | None:
    """Find a centre that wild rows have not moved, by dropping far rows while that matters."""
    measured = ~_flags(whole)
    if not (radius := _radius(whole, measured)):
        return None
    distance = _Distance(whole.anchor, measured / radius, threads)
    while True:
        near = reduce(partial(_statistics_within, distance, FAR), merge_statistics)
        before, radius = radius, _radius(near, measured)
        centre = np.clip(near.anchor + near.offset, near.low, near.high)
        distance = _Distance(centre, measured / (radius or before), threads)
        if not 0 < radius < 0.9 * before or near.weight[0] < (1 - WILD_SHARE) * whole.weight[0]:
            return distance


def _flags(whole: ColumnStatistics) -> Any:
    """Tell the columns of two values, coded as 0 and 1, as ±1 or as z-scores. None is wild."""
    above, below = whole.high - whole.anchor, whole.anchor - whole.low
    variance = whole.std**2  # it reaches above * below only if no value lies between the extremes
    return (variance >= (1 - 1e-6) * above * below) & (variance > 0) & (variance < 1.01)


def _first_gap(histogram: Doubles, total: float) -> float | None:
    """Return the least squared distance that has a gap, and then only a minority, beyond it."""
    bins = np.flatnonzero(histogram)
    beyond = np.cumsum(histogram[bins[:0:-1]])[::-1]
    edges = bins[:-1][(np.diff(bins) > GAP_BINS) & (beyond < WILD_SHARE * total)]
    return float(np.ldexp(1.0, edges[0] - BIN_OFFSET)) if len(edges) else None


def _far_variance(distance: _Distance, total: float, X: Matrix, weights: Doubles | None) -> float:
    """Return the share of the whole variance that these rows' far ones hold."""
    return sum_beyond(distance.of(X), weights, FAR, total)  # BLAS would leave its threads spinning


def _statistics_within(
    distance: _Distance, limit: float, X: Matrix, weights: Doubles | None
) -> ColumnStatistics:
    near = distance.of(X) <= limit
    kept = np.where(near, 1.0 if weights is None else weights, 0.0)
    return column_statistics(X, kept, distance.threads)


def _histogram(distance: _Distance, X: Matrix, weights: Doubles | None) -> Doubles:
    """Return the weight at each power of two. Rows at the very centre are in no bin."""
    squares = np.fmin(distance.of(X), 1e300)
    counted = (squares > 0) * (1.0 if weights is None else weights)
    return np.bincount(np.frexp(squares)[1] + BIN_OFFSET, counted, 2 * BIN_OFFSET).astype(float)


def _row_sums(X: Any, values: Doubles) -> Doubles:
    """Sum values that stand in the places of a CSR matrix's stored entries."""
    sums, filled = np.zeros(X.shape[0]), np.flatnonzero(np.diff(X.indptr))
    sums[filled] = np.add.reduceat(values, X.indptr[filled])
    return sums
