"""The kernel operator: the functions k(·, y) for the rows y of one matrix, prepared once.

Every function, solver and fitted model reaches a kernel through it. It alone decides whether the
rows are held dense or sparse, and whether float32 would pay. It may refer to Y, and never copies it
without need. Any number of threads may share one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mlfast._data.rows import take_rows, values_per_row
from mlfast._data.types import FLOAT64, Doubles, Floats, Indices, Matrix
from mlfast._kernel.cache import CachedGram
from mlfast._kernel.formula import Formula, RadialKernel
from mlfast._kernel.gram import ComputedGram, Gram, StoredGram
from mlfast._kernel.locality import ENTRIES_PER_ROW, Neighbourhoods, is_mostly_far, may_skip
from mlfast._kernel.tiles.columns import Columns, Weights
from mlfast._kernel.tiles.planning import (
    DOUBLE,
    ESTIMATE,
    PAIRED,
    Precision,
    choose_layout,
    holds_float32,
    pairs_pay,
    prefers_sparse,
    recomputes_often,
    stored_as,
)
from mlfast._kernel.tiles.points import Points
from mlfast._kernel.tiles.sweep import Sweep, entry_cost, sum_error, sums_both_ways
from mlfast._linalg.dense import product
from mlfast._runtime.lazy import Lazy

# Other rows are prepared in batches of this many values, so memory does not grow with their number.
BATCH_VALUES = 1 << 21
# Each batch reads all the columns, which fewer rows than this would not pay for.
MIN_BATCH_ROWS = 768
# A float32 copy takes as long to prepare as this many entries for each row, and this many in all.
SINGLE_ROWS, SINGLE_ENTRIES = 256, 1 << 17
# Once an entry's error times a coefficient's bound passes this, float32 gives an SVM no head start.
SINGLE_NOISE = 0.05
# The same for 16 bits, whose bound is further above their usual error, and the range of that bound.
PAIRED_NOISE, LEAST_PAIRED_ERROR, MOST_PAIRED_ERROR = 0.01, 1e-4, 2e-3
# A float64 entry's usual error, as a share of the largest entry: a few units in the last place.
DOUBLE_ERROR = 4e-16
# From this many multiply-adds, an entry is quicker to fetch from a float32 cache than to compute.
CACHED_COST = 148
# Fewer cached columns than this would not pay for packing every row.
FEWEST_CACHED = 64
# Rows are put in order in larger batches, since more of them make smaller boxes.
ORDERED_VALUES = 1 << 23
# A sum may skip the entries below this share of the error that its precision allows them.
CUTOFF_SHARE = 1 / 64


class KernelOperator:
    """K(·, Y) for validated rows Y. `block` is the most of them that are packed at a time."""

    def __init__(
        self,
        kernel: Formula,
        Y: Matrix,
        threads: int,
        precision: Precision = DOUBLE,
        block: int | None = None,
    ) -> None:
        self.kernel, self.Y, self.precision = kernel, Y, precision
        self.count: int = Y.shape[0]
        self._block = min(block or self.count, self.count)
        self._stored = stored_as(Y, prefers_sparse(kernel, Y, precision), threads)
        self._points: dict[Precision, Points] = {}
        self._columns: dict[Precision, Columns] = {}
        self._errors: dict[Precision, float] = {}
        self._neighbourhoods: Neighbourhoods | None = None
        self.entry_cost: int = 0
        self.entry_cost = entry_cost(self.points(precision, threads))

    @Lazy
    def largest(self) -> float:
        """A bound on the entries among the rows, and on whatever is rounded on the way to them."""
        return self.kernel.magnitude(self.Y)

    @Lazy
    def diagonal(self) -> Doubles:
        return finite_diagonal(self.kernel, self.Y)

    def take(self, members: Indices, threads: int) -> KernelOperator:
        """Return the operator of some of the rows."""
        return KernelOperator(self.kernel, self.rows(members), threads)

    def rows(self, members: Indices) -> Matrix:
        """Return some of the rows, dense if that is how they are held."""
        return take_rows(self._stored if isinstance(self._stored, np.ndarray) else self.Y, members)

    def points(self, precision: Precision, threads: int) -> Points:
        if precision not in self._points:
            working = precision if holds_float32(self.kernel) else DOUBLE
            packed = self.count if self.entry_cost >= CACHED_COST else self._block
            layout = choose_layout(self.kernel, self._stored, working, packed)
            self._points.setdefault(precision, Points(self._stored, layout, threads))
        return self._points[precision]

    def columns(self, precision: Precision, threads: int) -> Columns:
        if precision not in self._columns:
            packed = Columns.of(self.points(precision, threads), None, threads)
            self._columns.setdefault(precision, packed)
        return self._columns[precision]

    def single_pays(self, rows: int) -> bool:
        """Tell whether float32 would save time on the entries of this many rows."""
        enough = rows >= SINGLE_ROWS and rows * self.count >= SINGLE_ENTRIES
        return enough and holds_float32(self.kernel) and 1e-6 < self.largest < 1e12

    def pairs_pay(self, rows: int) -> bool:
        """Tell whether 16 bits would save more time than float32."""
        return self.single_pays(rows) and pairs_pay(self.kernel, self._stored)

    def recomputes_often(self, precision: Precision, threads: int) -> bool:
        """Tell whether many entries would be computed twice. Only sparse rows cannot avoid that."""
        layout = self.points(precision, threads).layout
        return layout.sparse and recomputes_often(layout, self.Y)

    def matrix(self, X: Matrix | None, threads: int, out: Floats | None = None) -> Floats:
        """Return K(X, Y). For None, return K(Y, Y), which is symmetric bit for bit."""
        dtype, columns = self.precision.dtype, self.columns(self.precision, threads)
        if out is None:
            out = allocate_matrix((self.count if X is None else X.shape[0], self.count), dtype)
        for rows, points in _batches(X, columns, threads):
            if points.layout.dtype == dtype:
                Sweep(points, columns, None, threads).store(out[rows])
            else:
                wide = allocate_matrix(out[rows].shape, FLOAT64)
                Sweep(points, columns, None, threads).store(wide)
                wide[abs(wide) < np.finfo(dtype).tiny] = 0
                out[rows] = wide
        return out

    def batches(self, X: Matrix, threads: int) -> Iterator[tuple[slice, Points, Columns]]:
        """Yield the two sides of K(X, Y), some rows at a time, for a solver's own native pass."""
        columns = self.columns(self.precision, threads)
        return ((rows, points, columns) for rows, points in _batches(X, columns, threads))

    def sums_both_ways(self, targets: int, threads: int) -> bool:
        """Tell whether such a pass for this many targets beats two products."""
        return sums_both_ways(self.points(self.precision, threads), targets)

    def expansion(
        self, weights: Doubles, threads: int, precision: Precision | None = None
    ) -> Expansion:
        """Return Σ weights[j] k(·, Y[j]): a function for each column of `weights`."""
        return Expansion(self, precision or self.precision, weights, threads)

    def neighbourhoods(self, cutoff: float, threads: int) -> Neighbourhoods | None:
        """Return the rows in the order of a tree, if skipping the entries below `cutoff` pays."""
        kernel = self.kernel
        if not (cutoff > 0 and isinstance(kernel, RadialKernel) and may_skip(kernel, self.Y)):
            return None
        if not is_mostly_far(kernel, self.Y, cutoff):
            return None
        if self._neighbourhoods is None:
            self._neighbourhoods = Neighbourhoods(kernel, self.Y, threads)
        return self._neighbourhoods if self._neighbourhoods.skips_enough(cutoff) else None

    def exact_gram(self, width: int, threads: int) -> Gram:
        return ComputedGram(
            self.points(DOUBLE, threads), DOUBLE_ERROR * self.largest, width, threads
        )

    def grams(
        self, rows: Indices, bound: float, cutoff: float, width: int, cache_bytes: int, threads: int
    ) -> tuple[Gram | None, Gram, Indices | None]:
        """Return the kernel among `rows` as the SVM solver takes it, in float32 and in float64.

        The first is None unless it serves coefficients up to `bound`. If it pays to skip entries
        below `cutoff`, their rows are in another order, and last come the places of `rows` in it.
        """
        fine, coarse = (min(cutoff, CUTOFF_SHARE * each.tolerance) for each in (DOUBLE, ESTIMATE))
        local = self.neighbourhoods(coarse, threads) if len(rows) > ENTRIES_PER_ROW else None
        if local is None:
            double, places = self.exact_gram(width, threads), None
        else:
            double, places = (
                local.gram(DOUBLE, DOUBLE_ERROR, fine, width, threads),
                local.places[rows],
            )
        if not self.single_pays(self.count):
            return None, double, places
        if local is not None:
            error = local.points(ESTIMATE, threads).rounding_error()
            if not self._serves(error, bound):
                return None, double, places
            return local.gram(ESTIMATE, error, coarse, width, threads), double, places
        precision = PAIRED if self._pairs_serve(bound, threads) else ESTIMATE
        points, error = self.points(precision, threads), self._error(precision, threads)
        if not (precision.paired or self._serves(error, bound)):
            return None, double, None
        capacity = min(cache_bytes // (4 * len(rows)), len(rows))
        if entry_cost(points) >= CACHED_COST and capacity >= min(FEWEST_CACHED, len(rows)):
            return CachedGram(points, error, width, threads, rows, capacity), double, None
        return ComputedGram(points, error, width, threads), double, None

    def _serves(self, error: float, bound: float) -> bool:
        return error <= ESTIMATE.tolerance * self.largest and 1e-12 < bound < SINGLE_NOISE / error

    def _pairs_serve(self, bound: float, threads: int) -> bool:
        if not (self.pairs_pay(self.count) and 1e-12 < bound < PAIRED_NOISE / LEAST_PAIRED_ERROR):
            return False
        return self._error(PAIRED, threads) < min(MOST_PAIRED_ERROR, PAIRED_NOISE / bound)

    def _error(self, precision: Precision, threads: int) -> float:
        if not self.kernel.is_radial:
            return 1e-6 * max(self.kernel.degree, 1) * self.largest
        if precision not in self._errors:
            self._errors[precision] = self.points(precision, threads).rounding_error()
        return self._errors[precision]


class Expansion:
    """An operator's columns with their weights. Whatever the entries are, sums are float64."""

    def __init__(
        self, operator: KernelOperator, precision: Precision, weights: Doubles, threads: int
    ) -> None:
        self._operator, self._columns = operator, operator.columns(precision, threads)
        self._precision, self._scales = precision, None
        self._cutoff = CUTOFF_SHARE * precision.tolerance * may_skip(operator.kernel, operator.Y)
        if self._columns.points.layout.dtype != FLOAT64:
            # Powers of two bring the weights into float32's range, and lose nothing.
            self._scales = np.ldexp(0.5, np.frexp(abs(weights).max(axis=0, initial=0))[1])
            weights = weights / self._scales
        self._weights = Weights.of_rows(self._columns.points.layout, np.ascontiguousarray(weights))
        self._unpacked = weights[: None if self._cutoff else 0].copy()  # to be put in another order

    def dot(self, X: Matrix | None, threads: int) -> Doubles:
        """Return K(X, Y) @ weights, without storing K. None stands for Y."""
        count = self._columns.count
        out = np.zeros((count if X is None else X.shape[0], self._weights.targets))
        local = self._neighbourhoods(len(out), threads) if len(out) > ENTRIES_PER_ROW else None
        if local is None:
            for rows, points in _batches(X, self._columns, threads):
                Sweep(points, self._columns, self._weights, threads).add_product(out[rows])
        else:
            layout = local.points(self._precision, threads).layout
            weights = Weights.of_rows(layout, self._unpacked.take(local.order, axis=0))
            step = len(out) if X is None else ORDERED_VALUES // X.shape[1]
            for start in range(0, len(out), step):
                rows = slice(start, start + step)
                batch = None if X is None else X[rows]
                out[rows] = local.product(batch, weights, self._precision, self._cutoff, threads)
        return out if self._scales is None else out * self._scales

    def _neighbourhoods(self, rows: int, threads: int) -> Neighbourhoods | None:
        """Return the columns in order, if that pays for this many rows and keeps `error` true."""
        count = self._columns.count
        if rows * count <= ENTRIES_PER_ROW * (rows + count):
            return None
        local = self._operator.neighbourhoods(self._cutoff, threads)
        if local is None or sum_error(local.columns(self._precision, threads)) > self.error():
            return None
        return local

    def error(self) -> float:
        """Bound a radial kernel's error in `dot`, as a share of Σ |weights|."""
        error = sum_error(self._columns) + self._cutoff
        return error if error < 0.01 else math.inf  # the bound is of first order


class GivenOperator:
    """A symmetric matrix that the user has computed, in the place of a `KernelOperator`."""

    def __init__(self, matrix: Any, name: str) -> None:
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(
                f"{name} must be a square kernel matrix, but has shape {matrix.shape}."
            )
        self._matrix, self.largest = matrix, float(max(matrix.max(), -matrix.min()))
        for start in range(0, len(matrix), 64):
            band = slice(start, start + 64)
            # The allowance is for a matrix that was computed in float32.
            if abs(matrix[band, start:].T - matrix[start:, band]).max() > 1e-4 * self.largest:
                raise ValueError(f"{name} must be a kernel matrix, but is not symmetric.")

    def exact_gram(self, *unused: object) -> Gram:
        return StoredGram(self._matrix, DOUBLE_ERROR * self.largest)

    def grams(self, *unused: object) -> tuple[None, Gram, None]:
        return None, self.exact_gram(), None


def finite_diagonal(kernel: Formula, X: Matrix) -> Doubles:
    """Return k(x, x) for each row, or refuse entries whose products would overflow."""
    diagonal = kernel.diagonal(X)
    if not diagonal.max() < 1e150:
        raise ValueError(f"The {kernel.name} kernel overflows on X. Rescale X, or lower degree.")
    return diagonal


def combine_rows(X: Matrix, weights: Doubles, threads: int) -> Doubles:
    """Return Xᵀ weights: the slopes of an expansion in the linear kernel."""
    return product(X.T, weights, threads) if isinstance(X, np.ndarray) else X.T @ weights


def _batches(X: Matrix | None, columns: Columns, threads: int) -> Iterator[tuple[slice, Points]]:
    if X is None:
        yield slice(None), columns.points
        return
    layout, count = columns.points.layout, X.shape[0]
    step = max(BATCH_VALUES // (values_per_row(X) if layout.sparse else X.shape[1]), MIN_BATCH_ROWS)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        stored = stored_as(X if count <= step else X[rows], layout.sparse, threads)
        yield rows, Points(stored, layout, threads)


def allocate_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Floats:
    """Return memory for a kernel matrix, or a MemoryError that says how to do without it."""
    try:
        return np.empty(shape, dtype)
    except MemoryError:
        raise MemoryError(
            f"A {shape[0]:,} x {shape[1]:,} kernel matrix needs "
            f"{shape[0] * shape[1] * dtype.itemsize / 2**30:,.1f} GiB. gaussian_kernel_dot "
            "multiplies by it without storing it, and landmarks= gives it fewer columns."
        ) from None
