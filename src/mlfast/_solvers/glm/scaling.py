"""The standardised features in which the classifiers are solved, and the penalty in them.

θ has a row for each column in use, then one for the score at the centre, and a column for each
score. Newton's method is the same in any such features, but for rounding. So the centre lies among
the bulk of the rows: about a mean that a sentinel value has moved, they would lose their digits.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mlfast._data.centring import median_of_distinct, ordinary_values
from mlfast._data.rows import as_dense, stack_rows, take_rows
from mlfast._data.standardisation import Standardisation
from mlfast._data.statistics import ColumnStatistics, column_statistics, merge_statistics
from mlfast._data.types import EPSILON, FLOAT64, Doubles, Indices, Matrix
from mlfast._linalg.vectors import inner
from mlfast._loss.penalties import L2Penalty

# A penalty on the intercept would silence a column whose mean is this many times its spread, such
# as a timestamp. So for that penalty, such a column is measured from its mean.
SILENCING_OFFSET = 2000
# A column has outliers if its standard deviation is this many times its usual deviation, and the
# least change in it that the penalty lets a score notice.
OUTLYING = 300
# Most rows lie within this many usual deviations.
USUAL_SPREAD = 10
# A value this many usual deviations out leaves the other rows under half of float64's digits.
EXTREME = 1e8
# Enough rows to tell where the bulk of a column lies.
SAMPLE_ROWS = 63


def penalised_point(mean: Doubles, spread: Doubles) -> Doubles:
    """Return the x whose score a penalty on the intercept holds down: mostly 0."""
    far = (abs(mean) / SILENCING_OFFSET > spread) & (spread > EPSILON * abs(mean))
    return np.where(far, mean, 0)


class Survey(NamedTuple):
    """What a first pass learns of some rows. `sample` holds a few of those that have weight."""

    statistics: ColumnStatistics
    sample: Matrix
    rows: int
    values: int

    @classmethod
    def of(cls, X: Matrix, weights: Doubles | None, threads: int = 1) -> Self:
        sample = _thinned(X) if weights is None else take_rows(X, _thinned(np.flatnonzero(weights)))
        return cls(column_statistics(X, weights, threads), sample, X.shape[0], X.size)

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        statistics, samples, rows, values = zip(*parts, strict=True)
        sample = _thinned(stack_rows(samples))
        return cls(merge_statistics(statistics), sample, sum(rows), sum(values))


def _thinned(rows: Any) -> Any:
    return rows[:: rows.shape[0] // SAMPLE_ROWS + 1]


class Scaling(NamedTuple):
    """The features (x − centre) scale, and the penalty on them beside the mean loss.

    A feature's variance and its ridge add up to 1.
    """

    n_features: int
    columns: Indices  # those in use
    centre: Doubles
    scale: Doubles
    penalty: L2Penalty
    bulk: Doubles  # a feature's usual size, where outliers make its variance; 1 elsewhere
    reach: Doubles  # a feature's largest magnitude
    is_wide: bool  # whether there are more features than rows

    @classmethod
    def of(
        cls,
        survey: Survey,
        damping: float,
        intercept: bool,
        intercept_scaling: float = math.inf,
        drop_empty: bool = False,
    ) -> Self:
        """Return the scaling for the penalty ½ damping² (‖coef‖² + (intercept / scaling)²)."""
        mean, spread = survey.statistics.anchor + survey.statistics.offset, survey.statistics.std
        n = len(mean)
        columns = np.flatnonzero((mean != 0) | (spread != 0)) if drop_empty else np.arange(n)
        mean, spread = standard = Standardisation.of(mean[columns], spread[columns], intercept)
        live = standard.varies() & (spread > 1e-300) | (damping > 0)
        scale = standard.scale(damping, live)
        ridge = np.where(live, np.square(damping * scale), 1)
        centre, bulk = mean.copy(), np.ones(len(mean))
        if len(large := np.flatnonzero(ridge < OUTLYING**-2)):
            sample = survey.sample[:, columns[large]]
            is_suspect, middle, deviation = _find_suspects(sample, spread[large], intercept)
            if len(suspects := large[is_suspect]):
                # Where the sample does not vary, the penalty's unit is the only one at hand.
                usual = np.maximum(np.where(deviation > 0, deviation, damping > 0), damping)
                usual *= scale[suspects]
                outlying = usual < 1 / OUTLYING
                centre[suspects[outlying]] = middle[outlying]
                bulk[suspects[outlying]] = np.where(usual > 0, usual, 1)[outlying]
        low, high = survey.statistics.low[columns] * scale, survey.statistics.high[columns] * scale
        reach = np.maximum(high - centre * scale, centre * scale - low)
        intercept_ridge = min(damping / intercept_scaling, 1e100) ** 2 * intercept
        reference = np.append((penalised_point(mean, spread) - centre) * scale, 1)[:, None]
        penalty = L2Penalty(ridge, intercept, intercept_ridge, reference)
        return cls(n, columns, centre, scale, penalty, bulk, reach, len(columns) > survey.rows)

    def of_columns(self, some: Indices) -> Self:
        """Return the scaling of a table that has only some of the columns in use."""
        reference = self.penalty.reference[np.append(some, -1)]
        penalty = self.penalty._replace(ridge=self.penalty.ridge[some], reference=reference)
        own = self.centre[some], self.scale[some], penalty, self.bulk[some], self.reach[some]
        return type(self)(len(some), np.arange(len(some)), *own, False)

    def has_outliers(self) -> bool:
        return bool(self.bulk.min(initial=1) < 1)

    def extreme_column(self) -> int | None:
        """Return the column whose values lie furthest out, if they may exhaust float64."""
        distances = self.reach / self.bulk
        return int(self.columns[distances.argmax()]) if distances.max(initial=0) > EXTREME else None

    def row_sizes(self, X: Matrix, sides: Doubles | None = None) -> Doubles:
        """Return how many times further out than is usual each row lies, or 1 if that is few.

        `sides` tells toward which sign each row's loss pushes its score, or is 0 for both. Rows
        that push a coefficient opposite ways make it tiny, and so do not count as far.
        """
        sizes = np.ones(X.shape[0])
        for j in np.flatnonzero(self.bulk < 1):
            values = as_dense(X[:, [self.columns[j]]])[:, 0].astype(FLOAT64)
            deviations = values * self.scale[j] - self.centre[j] * self.scale[j]
            if sides is not None:
                furthest = abs(deviations) > abs(deviations).max() / OUTLYING
                pushes = np.sign(sides * deviations)[furthest]
                if len(pushes) > 1 and abs(pushes.sum()) < len(pushes):
                    continue
            np.maximum(sizes, abs(deviations) / self.bulk[j] / USUAL_SPREAD, out=sizes)
        return sizes

    def longest_move(self, step: Doubles) -> float:
        """Return the most by which a change in θ can move any score of any row."""
        largest = abs(step).max(axis=1)
        return inner(largest[:-1], self.reach) + float(largest[-1])

    def zeros(self, scores: int = 1) -> Doubles:
        """Return the θ of the model that is 0 everywhere."""
        return np.zeros((len(self.scale) + 1, scores))

    def origin(self) -> Doubles:
        """Return the features of x = 0, whose score is the intercept."""
        return np.append(-self.centre * self.scale, 1)

    def to_model(self, theta: Doubles) -> tuple[Doubles, Doubles]:
        """Return coef, with a row for each score, and the intercepts."""
        coef = np.zeros((theta.shape[1], self.n_features))
        coef[:, self.columns] = theta[:-1].T * self.scale
        return coef, np.einsum("j,jk->k", self.origin(), theta)

    def from_model(self, coef: Doubles, intercept: Doubles) -> Doubles:
        slopes = coef[:, self.columns] * (self.scale > 0)
        at_centre = (intercept + np.einsum("kj,j->k", slopes, self.centre)) * self.penalty.intercept
        return np.vstack([(slopes / np.where(self.scale > 0, self.scale, 1)).T, at_centre])


def _find_suspects(
    sample: Matrix, spread: Doubles, centred: bool
) -> tuple[NDArray[np.bool_], Doubles, Doubles]:
    """Tell the columns that may have a tight bulk, and do as `_locate_bulk` for those."""
    n = len(spread)
    stored = np.arange(n) if isinstance(sample, np.ndarray) else np.unique(sample.indices)
    ordered = np.sort(as_dense(sample[:, stored] if len(stored) < n else sample), axis=0)
    is_suspect, bulk = np.ones(n, bool), np.zeros((2, n))
    is_suspect[stored] = is_tight = ~_is_spread_out(ordered.astype(FLOAT64), spread[stored])
    if is_tight.any():
        bulk[:, stored[is_tight]] = _locate_bulk(ordered[:, is_tight].astype(FLOAT64), centred)
    return is_suspect, bulk[0, is_suspect], bulk[1, is_suspect]


def _is_spread_out(ordered: Doubles, spread: Doubles) -> NDArray[np.bool_]:
    """Tell the sorted columns in which most values are too far apart to be a tight bulk."""
    is_apart = ordered[1:] / 2 - ordered[:-1] / 2 > spread / OUTLYING**1.5
    return np.asarray(4 * is_apart.sum(axis=0) > 3 * len(is_apart))


def _locate_bulk(ordered: Doubles, centred: bool) -> tuple[Doubles, Doubles]:
    """Return one of each column's ordinary values, or else 0, and their usual distance from it."""
    middle = ordinary_values(ordered) if centred else np.zeros(ordered.shape[1])
    with np.errstate(over="ignore"):
        distances = np.sort(abs(ordered - middle), axis=0)
    positive = np.where(distances > 0, distances, distances[-1])
    return middle, median_of_distinct(np.sort(positive, axis=0))
