"""A training set's kernel matrix, in the two precisions that the SVM solver works in."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import FLOAT32, FLOAT64, Doubles, Matrix
from mlfast._kernel.cache import CachedGram
from mlfast._kernel.formula import Formula
from mlfast._kernel.gram import ComputedGram, Gram, StoredGram
from mlfast._kernel.tiles.planning import SPARSE_DENSITY, choose_layout, holds_float32
from mlfast._kernel.tiles.points import Points

# Ample for a first solve, which is then checked in float64.
ROUGH_TOLERANCE = 1e-4
# Once an entry's error times a coefficient's bound passes this, float32 gives no head start.
ROUGH_NOISE = 0.05
# A float64 entry's error, as a share of the largest entry: a few units in the last place.
EXACT_ERROR = 4e-16
# Below this many rows a fit is over before a second copy of them would be ready.
ROUGH_ROWS = 200
WIDEST_BLOCK = 1024
# With fewer multiply-adds than this, computing an entry is nearly as quick as fetching it.
DEAR_TERMS = 128
# Fewer columns than this would not pay for packing every row.
FEWEST_KEPT = 64


class TrainingKernel:
    """What the solves on one set of rows share. X is dense or CSR, as it is to be held."""

    def __init__(self, kernel: Formula, X: Matrix, threads: int) -> None:
        width = min(X.shape[0], WIDEST_BLOCK)
        self.largest = kernel.magnitude(X)
        self._exact = Points(X, choose_layout(kernel, X, FLOAT64, width), threads)
        terms = X.shape[1] if isinstance(X, np.ndarray) else X.nnz / X.shape[0] / SPARSE_DENSITY
        self._is_dear = terms >= DEAR_TERMS
        self._rough, self._rough_error = None, math.inf
        if X.shape[0] >= ROUGH_ROWS and holds_float32(kernel) and 1e-6 < self.largest < 1e12:
            packed = X.shape[0] if self._is_dear else width
            layout = choose_layout(kernel, X, FLOAT32, packed, ROUGH_TOLERANCE)
            self._rough = Points(X, layout, threads)
            self._rough_error = (
                self._rough.rounding_error()
                if kernel.is_radial
                else 1e-6 * max(kernel.degree, 1) * self.largest
            )

    def operators(
        self, rows: NDArray[np.intp], bound: float, width: int, cache_bytes: int, threads: int
    ) -> tuple[Gram | None, Gram]:
        """Return a quick operator, if it serves coefficients up to `bound`, and an exact one."""
        exact = ComputedGram(self._exact, EXACT_ERROR * self.largest, width, threads)
        error = self._rough_error
        if (
            self._rough is None
            or error > ROUGH_TOLERANCE * self.largest
            or not 1e-12 < bound < ROUGH_NOISE / error
        ):
            return None, exact
        capacity = min(cache_bytes // (4 * len(rows)), len(rows))
        if self._is_dear and capacity >= min(FEWEST_KEPT, len(rows)):
            return CachedGram(self._rough, error, width, threads, rows, capacity), exact
        return ComputedGram(self._rough, error, width, threads), exact


class PrecomputedKernel:
    """The same, for a symmetric matrix that the user has computed."""

    def __init__(self, matrix: Doubles, name: str) -> None:
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(
                f"{name} must be a square kernel matrix, but has shape {matrix.shape}."
            )
        self._matrix = matrix
        self.largest = float(max(matrix.max(), -matrix.min()))
        for start in range(0, len(matrix), 64):
            band = slice(start, start + 64)
            # The allowance is for a matrix that was computed in float32.
            if abs(matrix[band, start:].T - matrix[start:, band]).max() > 1e-4 * self.largest:
                raise ValueError(f"{name} must be a kernel matrix, but is not symmetric.")

    def operators(
        self, rows: NDArray[np.intp], bound: float, width: int, cache_bytes: int, threads: int
    ) -> tuple[Gram | None, Gram]:
        return None, StoredGram(self._matrix, EXACT_ERROR * self.largest)
