"""A kernel with its columns fixed: k(·, y₁) … k(·, yₘ), as a matrix or as a weighted sum.

This is how every function and every fitted model evaluates a kernel. An expansion never changes,
so any number of threads may share one. It may refer to Y, and does not copy it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mlfast._data.types import FLOAT32, FLOAT64, Doubles, Floats, Matrix
from mlfast._kernel.formula import Formula
from mlfast._kernel.tiles.columns import Columns
from mlfast._kernel.tiles.planning import choose_layout, holds_float32, prefers_sparse, stored_as
from mlfast._kernel.tiles.points import Points
from mlfast._kernel.tiles.sweep import add_product, add_symmetric_product, store_kernel, sum_error

# Rows are prepared in batches of this many values, so memory does not grow with their number.
BATCH_VALUES = 1 << 21
# Each batch reads all the columns, which fewer rows than this would not pay for.
MIN_BATCH_ROWS = 768


class Expansion:
    """The functions k(·, y) for the rows y of Y, with a row of `weights` for each if given.

    X and Y are validated matrices, dense or CSR. `dtype` is the precision of the entries; sums of
    them are always float64.
    """

    def __init__(
        self,
        kernel: Formula,
        Y: Matrix,
        weights: Doubles | None = None,
        *,
        dtype: DTypeLike = FLOAT64,
        threads: int = 1,
    ) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        working = self.dtype if holds_float32(kernel) else FLOAT64
        stored = stored_as(Y, prefers_sparse(kernel, Y, working), threads)
        self._layout = choose_layout(kernel, stored, working, Y.shape[0])
        self._points = Points(stored, self._layout, threads)
        self._scales: Doubles | None = None
        if weights is not None and working == FLOAT32:
            # Powers of two bring the weights into float32's range, and lose nothing.
            _, exponents = np.frexp(abs(weights).max(axis=0, initial=0))
            self._scales = np.ldexp(0.5, exponents)
            weights = weights / self._scales
        self._columns = Columns.of_all(self._points, weights, threads)

    def matrix(self, X: Matrix | None, threads: int, out: Floats | None = None) -> Floats:
        """Return K(X, Y). For None, return K(Y, Y), which is symmetric bit for bit."""
        if out is None:
            count = self._points.count
            out = allocate_matrix((count if X is None else X.shape[0], count), self.dtype)
        for rows, points in self._batches(X, threads):
            if self._layout.dtype == self.dtype:
                store_kernel(points, self._columns, out[rows], threads)
            else:
                wide = allocate_matrix(out[rows].shape, FLOAT64)
                store_kernel(points, self._columns, wide, threads)
                wide[abs(wide) < np.finfo(self.dtype).tiny] = 0
                out[rows] = wide
        return out

    def dot(self, X: Matrix | None, threads: int) -> Doubles:
        """Return K(X, Y) @ weights, without storing K. None stands for Y."""
        out = np.zeros((self._points.count if X is None else X.shape[0], self._columns.targets))
        if X is None:
            add_symmetric_product(self._columns, out, threads)
        else:
            for rows, points in self._batches(X, threads):
                add_product(points, self._columns, out[rows], threads)
        return out if self._scales is None else out * self._scales

    def dot_error(self) -> float:
        """Bound the error of a Gaussian `dot`, as a share of Σ |weights|. It holds up to 0.01."""
        return sum_error(self._columns)

    def _batches(self, X: Matrix | None, threads: int) -> Iterator[tuple[slice, Points]]:
        if X is None:
            yield slice(None), self._points
            return
        count, features = X.shape
        if self._layout.sparse and not isinstance(X, np.ndarray):
            features = X.nnz // max(count, 1) + 1
        step = max(BATCH_VALUES // features, MIN_BATCH_ROWS)
        for start in range(0, count, step):
            rows = slice(start, start + step)
            stored = stored_as(X if count <= step else X[rows], self._layout.sparse, threads)
            yield rows, Points(stored, self._layout, threads)


def allocate_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Floats:
    """Return room for a kernel matrix, or a MemoryError that says how to do without it."""
    try:
        return np.empty(shape, dtype)
    except MemoryError:
        raise MemoryError(
            f"A {shape[0]:,} x {shape[1]:,} kernel matrix needs "
            f"{shape[0] * shape[1] * dtype.itemsize / 2**30:,.1f} GiB. gaussian_kernel_dot "
            "multiplies by it without storing it, and landmarks= gives it fewer columns."
        ) from None
