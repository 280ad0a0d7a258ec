"""Feature scaling: (x − μ) / s for each column.

The arithmetic is in float64 whatever the input, and a column's units never decide whether it counts
as constant.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise, product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mlfast._data.finite import is_finite, require_finite
from mlfast._data.rows import with_values
from mlfast._data.source import Block, Rows
from mlfast._data.statistics import (
    ColumnStatistics,
    column_statistics,
    merge_statistics,
    without_extremes,
)
from mlfast._data.types import Doubles, Floats, Matrix, is_sparse
from mlfast._estimator.base import Transformer, atomic_fit, atomic_update, without_names
from mlfast._model.state import State
from mlfast._runtime.pool import parallel_map
from mlfast._runtime.threads import thread_count
from mlfast._validation import (
    IN_PLACE,
    check_option,
    check_sample_weight,
    column_labels,
)

# A range within this many epsilons of a column's magnitude, two to four neighbouring floats, is
# rounding noise.
NOISE_EPSILONS = 2
# Entries in a block. Half as many would fit L2, and lose more than that gains to Python's overhead.
BLOCK_ENTRIES = 1 << 18
# Stored values in a block, which also holds their columns and operands.
STORED_ENTRIES = 1 << 15
# NumPy pays for each row of a loop, so rows are laid side by side to about this many entries.
FOLDED_WIDTH = 2048
# So many empty columns, as hashed features have, take longer to fit than to set aside.
FEWEST_EMPTY_COLUMNS = 50_000

# From some values and their operands, into an output.
Compute = Callable[[Floats, list[Doubles], Floats], None]


class FeatureScaler(Transformer):
    """Put columns of different units on one scale, by turning each x into (x − μ) / s.

    Use it before gradient descent or a kernel model, where a column in large units would drown the
    others. By default, each column gets a mean of 0 and a standard deviation of 1.

    NaN is ignored by `fit` and passes through `transform`. float32 stays float32, and sparse input
    stays sparse.

    Examples
    --------
    >>> from mlfast import FeatureScaler
    >>> FeatureScaler(center="min", scale="range").fit_transform([[1, 50], [2, 10], [5, 20]])
    array([[0.  , 1.  ],
           [0.25, 0.  ],
           [1.  , 0.25]])

    Parameters
    ----------
    center : {"mean", "min", None}, default="mean"
        What μ is. Sparse input needs None.
    scale : {"std", "range", "max", None}, default="std"
        What s is: the standard deviation (ddof 0), the range, or the largest of ``abs(x − μ)``.
    n_jobs : int, optional
        Threads to use. By default, every core that this process may use.

    Attributes
    ----------
    center_ : ndarray of shape (n_features,)
        μ, or zeros.
    scale_ : ndarray of shape (n_features,)
        s, or ones. It is 1 for a column that is constant, or varies only in its last bit or two.
    n_features_in_ : int
        Number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the columns, if they were all strings.
    """

    center_: Doubles
    scale_: Doubles
    _statistics: dict[str, Doubles]

    def __init__(
        self, center: str | None = "mean", scale: str | None = "std", *, n_jobs: int | None = None
    ) -> None:
        self.center = center
        self.scale = scale
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the centre μ and the scale s of each column.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            Training rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        X = self._check_fit_input(X, sparse=True, **IN_PLACE)
        weights = check_sample_weight(sample_weight, X.shape[0])
        threads = thread_count(self.n_jobs)
        if is_sparse(X) and X.size < X.shape[1] - FEWEST_EMPTY_COLUMNS:
            with suppress(ValueError):  # the fit of all the columns names the right one
                return self._fit_stored_columns(X, weights, threads)
        return self._fit_rows(Rows.unlabelled(X, weights, threads))

    @atomic_update
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to those already seen. Any split into chunks gives the scaling of the whole.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            More training rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        fitted = self.__sklearn_is_fitted__()
        X = (self._check_input if fitted else self._check_fit_input)(X, sparse=True, **IN_PLACE)
        if fitted and self._uses_extremes() and not self._has_extremes:
            raise ValueError(
                f"center={self.center!r} and scale={self.scale!r} need each column's extremes, "
                "which were not kept under the earlier settings. Fit it again."
            )
        seen = [ColumnStatistics(**self._statistics)] if fitted else []
        weights = check_sample_weight(sample_weight, X.shape[0], allow_all_zero=True)
        _refuse_to_centre_sparse(X, self._centres())
        statistics = column_statistics(X, weights, thread_count(self.n_jobs))
        return self._fit_summary(merge_statistics([*seen, statistics]))

    def transform(self, X: Any) -> Matrix:
        """Scale the rows, to (X − μ) / s.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            Rows in their own units.

        Returns
        -------
        ndarray or CSR matrix of shape (n_rows, n_features)
        """
        X = self._check_input(X, sparse=True, **IN_PLACE)
        return self._apply(X, {np.subtract: self.center_, np.divide: self.scale_})

    def inverse_transform(self, X: Any) -> Matrix:
        """Put scaled rows back in their own units, as X s + μ.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            Scaled rows.

        Returns
        -------
        ndarray or CSR matrix of shape (n_rows, n_features)
        """
        # `transform` gives an array for a frame, so an array is no cause for a warning here.
        checker = without_names(self) if column_labels(X) is None else self
        X = checker._check_input(X, sparse=True, **IN_PLACE)
        return self._apply(X, {np.multiply: self.scale_, np.add: self.center_})

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the names of the columns, which scaling does not change.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the input columns.

        Returns
        -------
        ndarray of str
        """
        return self._input_names(input_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self.center is None
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @classmethod
    def _check_state(cls, state: State) -> None:
        state.array("center_", state.n)
        state.require("scale_", (state.array("scale_", state.n) > 0).all())
        state.instance("_has_extremes", bool)
        state.fields("_statistics")
        for field in ColumnStatistics._fields:
            values = state.array(f"_statistics.{field}", state.n, finite=False)
            state.require("_statistics", not np.isnan(values).any())

    def _fit_rows(self, rows: Rows) -> Self:
        return self._fit_summary(rows.reduce(_measure, merge_statistics, self._centres()))

    def _fit_stored_columns(self, X: Any, weights: Doubles | None, threads: int) -> Self:
        """Fit the columns that store a value, and one of zeros that stands for all the others."""
        n = X.shape[1]
        used, places = np.unique(X.indices, return_inverse=True)
        narrow = type(X)((X.data, places, X.indptr), shape=(X.shape[0], len(used) + 1))
        self._fit_rows(Rows.unlabelled(narrow, weights, threads))

        def widen(values: Doubles) -> Doubles:
            wide = np.full(n, values[-1]) if values[-1] else np.zeros(n)
            wide[used] = values[:-1]
            return wide

        arrays = [self.center_, self.scale_, *self._statistics.values()]
        self.center_, self.scale_, *fields = parallel_map(widen, arrays, threads)
        self._statistics = dict(zip(self._statistics, fields, strict=True))
        return self

    def _centres(self) -> bool:
        """Check the parameters, and tell whether they move the columns."""
        check_option(self.center, "center", ("mean", "min", None))
        check_option(self.scale, "scale", ("std", "range", "max", None))
        return self.center is not None

    def _fit_summary(self, statistics: ColumnStatistics) -> Self:
        """Set μ and s from the statistics of all the rows."""
        seen = statistics.low <= statistics.high
        low, high = np.where(seen, statistics.low, 0), np.where(seen, statistics.high, 0)
        with np.errstate(over="ignore"):
            span = high - low
        if np.isinf(span).any():
            raise ValueError(f"The range of column {span.argmax()} of X is too large for float64.")
        mean = np.clip(statistics.anchor + statistics.offset, low, high)
        center = {"mean": mean, "min": low, None: np.zeros(len(low))}[self.center]
        if self.scale == "max":
            scale: Any = np.maximum(high - center, center - low)
        else:
            scale = {"std": statistics.std, "range": span, None: 1.0}[self.scale]
        varies = span > NOISE_EPSILONS * statistics.epsilon * np.maximum(-low, high)
        self.center_ = center
        self.scale_ = np.where(varies & (scale > 0), scale, 1.0)
        self._has_extremes: bool = self._uses_extremes()
        if not self._has_extremes:
            statistics = without_extremes(statistics, NOISE_EPSILONS)
        self._statistics = statistics._asdict()
        return self

    def _uses_extremes(self) -> bool:
        return self.center == "min" or self.scale in ("range", "max")

    def _apply(self, X: Matrix, steps: dict[np.ufunc, Doubles]) -> Matrix:
        """Apply each function in turn, with its operand for each column."""
        if not isinstance(X, np.ndarray):
            _refuse_to_centre_sparse(X, bool(self.center_.any()))
            steps = {step: steps[step] for step in steps if step not in (np.add, np.subtract)}
        *earlier, last = steps

        def compute(values: Floats, operands: list[Doubles], out: Floats) -> None:
            with np.errstate(over="ignore"):
                for step, operand in zip(earlier, operands, strict=False):
                    values = step(values, operand, out=out if out.itemsize == 8 else None)
                last(values, operands[-1], out=out)
            if not is_finite(out) and np.isinf(out).any():
                require_finite(X, allow_nan=True)
                raise ValueError(f"X has values that overflow {out.dtype} when they are scaled.")

        operands, threads = [*steps.values()], thread_count(self.n_jobs)
        if not isinstance(X, np.ndarray):
            scaled: Matrix = _by_stored_values(compute, X, operands, threads)
            return scaled
        has_long_columns = abs(X.strides[0]) < abs(X.strides[1]) and len(X) >= FOLDED_WIDTH
        return (_by_columns if has_long_columns else _by_rows)(compute, X, operands, threads)


def _by_stored_values(compute: Compute, X: Any, operands: list[Doubles], threads: int) -> Any:
    sparse = with_values(X, np.empty_like(X.data))
    sparse.indices, sparse.indptr = np.empty_like(X.indices), X.indptr.copy()

    def fill(start: int) -> None:
        at = slice(start, start + STORED_ENTRIES)
        columns = sparse.indices[at] = X.indices[at]
        compute(X.data[at], [values.take(columns) for values in operands], sparse.data[at])

    parallel_map(fill, range(0, X.nnz, STORED_ENTRIES), threads)
    return sparse


def _by_columns(compute: Compute, X: Floats, operands: list[Doubles], threads: int) -> Floats:
    dense, (m, n) = np.empty(X.shape, X.dtype, "F"), X.shape
    width = BLOCK_ENTRIES // m + 1

    def fill(corner: tuple[int, int]) -> None:
        top, left = corner
        rows, columns = slice(top, top + BLOCK_ENTRIES), slice(left, left + width)
        own = [values[columns, None] for values in operands]
        compute(X[rows, columns].T, own, dense[rows, columns].T)

    parallel_map(fill, product(range(0, m, BLOCK_ENTRIES), range(0, n, width)), threads)
    return dense


def _by_rows(compute: Compute, X: Floats, operands: list[Doubles], threads: int) -> Floats:
    dense, (m, n) = np.empty(X.shape, X.dtype), X.shape
    fold = 1 << min(FOLDED_WIDTH // (2 * n), m // 2).bit_length()
    # Blocks hold whole folds, and the odd rows of a long table get a block of their own.
    step, odd = (BLOCK_ENTRIES // (n * fold) + 1) * fold, m % fold * (m > FOLDED_WIDTH)
    edges = sorted({*range(0, m, step), m - odd, m})
    folded = [values[None].repeat(fold, axis=0).ravel() for values in operands]

    def fill(bounds: tuple[int, int]) -> None:
        rows, width = slice(*bounds), n * math.gcd(bounds[1] - bounds[0], fold)
        own = [values[:width] for values in folded]
        compute(X[rows].reshape(-1, width), own, dense[rows].reshape(-1, width))

    parallel_map(fill, pairwise(edges), threads)
    return dense


def _measure(block: Block, centres: bool) -> ColumnStatistics | None:
    _refuse_to_centre_sparse(block.X, centres)
    statistics = column_statistics(block.X, block.weights, block.threads)
    return statistics if block.has_weight() else None


def _refuse_to_centre_sparse(X: Matrix, centred: bool) -> None:
    if centred and is_sparse(X):
        raise ValueError("Centring would fill a sparse X: fit with center=None, or pass it dense.")
