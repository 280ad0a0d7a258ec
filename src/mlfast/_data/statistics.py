"""The weight, extremes, mean and standard deviation of each column, in a form that merges.

Statistics of any split of the rows merge into those of the whole, to rounding. NaN entries and rows
of weight zero count for nothing. No finite input overflows or underflows, and a large offset costs
no accuracy. Blocks and the order of merging depend only on the shape of the data.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.sparse_statistics import sparse_statistics
from mlfast._data.types import Doubles, Floats, Matrix
from mlfast._runtime.pool import parallel_map

# Entries in a block. Half as many would fit L2, and lose more than that gains to Python's overhead.
BLOCK_ENTRIES = 1 << 18
# With fewer rows than this, a block's statistics would cost as much as the block.
FEWEST_BLOCK_ROWS = 64
# Blocks summarised between merges, which bounds the memory that their statistics take.
BLOCKS_PER_MERGE = 128
# NumPy pays for each row of a loop, so rows are laid side by side to about this many entries.
FOLDED_WIDTH = 2048
# Between 2⁻³⁰⁰ and 2³⁰⁰, the square of a value or of its last bit is an ordinary number.
SAFE_EXPONENT = 300


class ColumnStatistics(NamedTuple):
    """One entry for each column. A column with no values has weight 0 and low > high."""

    weight: Doubles
    low: Doubles
    high: Doubles
    anchor: Doubles  # the mean is anchor + offset; apart, they keep the digits that a sum loses
    offset: Doubles
    std: Doubles
    epsilon: Doubles  # of the coarsest type that the values came in


def column_statistics(X: Matrix, weights: Doubles | None, threads: int) -> ColumnStatistics:
    """Summarise X, which is read in place. Infinite entries raise ValueError."""

    def summarise(rows: slice) -> ColumnStatistics:
        block_weights = None if weights is None else weights[rows]
        summarise_block = _dense_block if isinstance(X, np.ndarray) else _sparse_block
        try:
            return summarise_block(X[rows], block_weights)
        except _InfiniteEntry:
            require_finite(X, allow_nan=True)
            raise

    blocks = row_blocks(X)
    parts = [] if blocks else [_nothing(X.shape[1])]
    for start in range(0, len(blocks), BLOCKS_PER_MERGE):
        parts += parallel_map(summarise, blocks[start : start + BLOCKS_PER_MERGE], threads)
        parts = [merge_statistics(parts)]
    return parts[0]


def merge_statistics(parts: Sequence[ColumnStatistics]) -> ColumnStatistics:
    """Return the statistics of all the parts' rows together."""
    if len(parts) == 1:
        return parts[0]
    stacked = ColumnStatistics(*np.array(parts).swapaxes(0, 1))
    low, high = stacked.low.min(axis=0), stacked.high.max(axis=0)
    weight, unit = stacked.weight.sum(axis=0), _safe_unit(low, high)
    shares = stacked.weight / np.where(weight > 0, weight, 1)
    anchor = (shares * (stacked.anchor / unit)).sum(axis=0)
    deviations = (stacked.anchor / unit - anchor) + stacked.offset / unit
    offset = (shares * deviations).sum(axis=0)
    variance = (shares * ((stacked.std / unit) ** 2 + (deviations - offset) ** 2)).sum(axis=0)
    moments = anchor * unit, offset * unit, np.sqrt(variance) * unit
    return ColumnStatistics(weight, low, high, *moments, stacked.epsilon.max(axis=0))


def row_blocks(X: Matrix) -> list[slice]:
    """Split the rows into blocks that fit the cache and fold well."""
    n_rows, n_columns = X.shape
    if isinstance(X, np.ndarray):
        step = max(BLOCK_ENTRIES // n_columns, FEWEST_BLOCK_ROWS)
        step -= step % _widest_fold(n_columns)
        # A long last block would fold badly, so it leaves its odd rows to a block of their own.
        odd = n_rows % _widest_fold(n_columns) * (n_rows % step > FOLDED_WIDTH)
    else:
        step = max(BLOCK_ENTRIES, FEWEST_BLOCK_ROWS * n_columns) * n_rows // max(X.nnz, 1) + 1
        odd = 0
    edges = sorted({*range(0, n_rows, step), n_rows - odd, n_rows})
    return [slice(*bounds) for bounds in pairwise(edges)]


class FoldedColumns:
    """The columns of a C-contiguous block, viewed with several rows side by side."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        n_rows, self.count = shape
        self.folds = math.gcd(n_rows, _widest_fold(self.count))

    def fold(self, block: Floats) -> Floats:
        return block.reshape(-1, self.folds * self.count)

    def repeat(self, by_column: Doubles) -> Doubles:
        """Return what broadcasts one value for each column over a folded block."""
        return by_column[None].repeat(self.folds, axis=0).ravel() if self.folds > 1 else by_column

    def reduce(self, operation: np.ufunc, folded: Doubles) -> Doubles:
        return self._unfold(operation, operation.reduce(folded, axis=0))

    def sum_products(self, a: Doubles, b: Doubles) -> Doubles:
        return self._unfold(np.add, np.einsum("ij,ij->j", a, b))

    def _unfold(self, operation: np.ufunc, partial: Doubles) -> Doubles:
        return operation.reduce(partial.reshape(self.folds, -1)) if self.folds > 1 else partial


class _InfiniteEntry(Exception):
    """A block holds inf. Only the whole matrix can say where."""


def _dense_block(block: Any, weights: Doubles | None) -> ColumnStatistics:
    columns = FoldedColumns(block.shape)
    values = columns.fold(np.ascontiguousarray(block, np.float64))
    if weights is None:
        low = columns.reduce(np.minimum, values)
        high = columns.reduce(np.maximum, values)
        if np.isfinite(low).all() and np.isfinite(high).all():
            weight = np.full(columns.count, float(len(block)))
            return _complete(weight, low, high, values, None, columns, block.dtype)
        weights = np.ones(len(block))
    return _weighted(values, columns.fold(weights.repeat(columns.count)), columns, block.dtype)


def _sparse_block(block: Any, weights: Doubles | None) -> ColumnStatistics:
    n_rows, n_columns = block.shape
    weights = np.ones(n_rows) if weights is None else weights
    structure = block.indices.astype(np.intp), block.indptr.astype(np.intp)
    rows = sparse_statistics(block.data, *structure, weights, n_columns)
    if rows is None:
        raise _InfiniteEntry
    return ColumnStatistics._make([*rows, np.full(n_columns, np.finfo(block.dtype).eps)])


def _weighted(
    values: Doubles, weights: Doubles, columns: FoldedColumns, dtype: Any
) -> ColumnStatistics:
    if np.isinf(values).any():
        raise _InfiniteEntry
    ignored = np.isnan(values) | (weights == 0)
    if ignored.any():
        values, weights = np.where(ignored, np.nan, values), np.where(ignored, 0, weights)
    low = np.fmin(columns.reduce(np.fmin, values), np.inf)
    high = np.fmax(columns.reduce(np.fmax, values), -np.inf)
    if ignored.any():
        values[ignored] = 0
    weight = columns.reduce(np.add, weights)
    shares = weights / columns.repeat(np.where(weight > 0, weight, 1))
    return _complete(weight, low, high, values, shares, columns, dtype)


def _complete(
    weight: Doubles,
    low: Doubles,
    high: Doubles,
    values: Doubles,
    shares: Doubles | None,
    columns: FoldedColumns,
    dtype: Any,
) -> ColumnStatistics:
    """Add the mean and standard deviation, by the corrected two-pass formula."""

    unit = _safe_unit(low, high)
    if (unit != 1).any():
        values = values / columns.repeat(unit)
    total = weight if shares is None else 1.0
    anchor = columns.reduce(np.add, values if shares is None else values * shares) / total
    deviations = values - columns.repeat(anchor)
    weighted = deviations if shares is None else deviations * shares
    offset = columns.reduce(np.add, weighted) / total
    variance = np.maximum(columns.sum_products(weighted, deviations) / total - offset**2, 0)
    moments = anchor * unit, offset * unit, np.sqrt(variance) * unit
    return ColumnStatistics(weight, low, high, *moments, np.full_like(low, np.finfo(dtype).eps))


def _safe_unit(low: Doubles, high: Doubles) -> Doubles:
    """Return a power of two, mostly 1, in units of which a column can be squared."""
    size = np.maximum(np.maximum(-low, high), 0)
    if size.max() < 2.0**SAFE_EXPONENT and size.min() > 2.0**-SAFE_EXPONENT:
        return np.ones_like(size)
    exponent = np.frexp(size)[1]
    unit: Doubles = np.ldexp(1.0, np.where(abs(exponent) > SAFE_EXPONENT, exponent - 1, 0))
    return unit


def _nothing(n_columns: int) -> ColumnStatistics:
    zeros, infinities = np.zeros(n_columns), np.full(n_columns, np.inf)
    return ColumnStatistics(zeros, infinities, -infinities, zeros, zeros, zeros, zeros)


def _widest_fold(n_columns: int) -> int:
    if n_columns == 1:  # NumPy already reads it as one long row
        return 1
    return 1 << max((FOLDED_WIDTH // n_columns).bit_length() - 1, 0)
