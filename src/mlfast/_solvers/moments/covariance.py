"""The weighted means and covariance of a table's columns, in a form that merges.

The moments of any split of the rows merge into those of the whole, to rounding. No finite table
overflows, and a large offset costs no accuracy.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.table import Table
from mlfast._data.types import EPSILON, Doubles, Indices
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import product, substitute
from mlfast._linalg.householder import triangular_root
from mlfast._runtime.blas import blas_call
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.moments.moment_pass import sum_moments
from mlfast._solvers.moments.normal_equations import MAX_CONDITION

# A pass takes this many targets, or as many as the features, so that its tile stays in the cache.
PASS_TARGETS = 256


class Moments(NamedTuple):
    """The moments of the features and then the targets, each divided by its unit.

    The unit is a power of two that is mostly 1. `origin` is the mean, and `offset` is what rounding
    took from it. `n_rows` counts the rows that have weight, and is NaN if some come from a model
    that did not count them.

    `matrix` has a row of covariances for each feature, and a last row with the targets' variances.
    No solver asks how two targets vary together, so its size is linear in them. If `rooted`, its
    columns for the features and any one target are instead an R whose RᵀR is their covariance. R
    takes longer to find, but does not square the condition number.
    """

    weight: float
    unit: Doubles
    origin: Doubles
    offset: Doubles
    matrix: Doubles
    rooted: bool
    n_rows: float

    @property
    def n_features(self) -> int:
        return len(self.matrix) - 1

    @property
    def n_targets(self) -> int:
        return len(self.unit) - self.n_features

    @property
    def std(self) -> Doubles:
        n, matrix = self.n_features, self.matrix
        if self.rooted:
            return np.asarray(np.sqrt(np.einsum("ij,ij->j", matrix, matrix)))
        return np.sqrt(np.append(matrix.diagonal()[:n], matrix[n, n:]))

    def of_targets(self, which: Indices) -> "Moments":
        """Return the moments of the features and some of the targets."""
        columns = np.append(np.arange(self.n_features), self.n_features + which)
        parts = (
            part.take(columns, -1) for part in (self.unit, self.origin, self.offset, self.matrix)
        )
        return Moments._make((self.weight, *parts, self.rooted, self.n_rows))

    def with_target(self, target: int) -> Doubles:
        """Return the whole covariance of the features and one target. The moments are unrooted."""
        n = self.n_features
        square = self.matrix[:, : n + 1].copy()
        square[n] = square[:, n] = self.matrix[:, n + target]
        return square

    def unrooted(self, threads: int) -> "Moments":
        if not self.rooted:
            return self
        n = self.n_features
        matrix = product(self.matrix[:, : n + 1].T, self.matrix, threads)
        matrix[n, :n] = 0
        matrix[n, n:] = np.square(self.std[n:])
        return self._replace(matrix=matrix, rooted=False)

    def root(self, threads: int) -> Doubles:
        """Return R. One that is derived from a covariance is only as accurate as that was."""
        if self.rooted:
            return self.matrix
        n, std = self.n_features, self.std
        divisor = np.where(std > 0, std, 1)
        correlation = self.matrix[:n] / divisor / divisor[:n, None]

        def rounding(columns: Doubles) -> Doubles:
            """A small pivot is rounding only if it is small beside the terms that cancel in it."""
            terms = 1 + np.square(factor.solve(columns)).sum(axis=0)
            return np.asarray(np.minimum(16 * (n + 1) * EPSILON * terms, 1 / MAX_CONDITION))

        floors = np.full(n, 1 / MAX_CONDITION)
        factor = Cholesky(lower := correlation[:, :n].copy(), floors, threads)
        if not factor.complete:
            floors[~factor.kept] = rounding(correlation[:, :n][:, ~factor.kept])
            factor = Cholesky(lower := correlation[:, :n].copy(), floors, threads)
        root = np.zeros_like(self.matrix)
        root[:n, :n] = np.where(factor.kept, np.tril(lower), 0).T
        root[:n, n:] = correlation[:, n:]
        substitute(lower, root[:n, n:], threads)
        rest = 1.0 * (std[n:] > 0) - np.einsum("ij,ij->j", root[:n, n:], root[:n, n:])
        small = np.flatnonzero(rest <= 1 / MAX_CONDITION)
        rest[small] *= rest[small] > rounding(correlation[:, n + small])
        root[n, n:] = np.sqrt(abs(rest))
        root *= std
        return root


def measure(table: Table, *, rooted: bool) -> Moments:
    """Return the moments of a table from one pass over y, which also finds any NaN or inf."""
    n, k = table.n_features, table.n_targets

    def measure_once(part: Table, only_targets: bool) -> Moments:
        sums = sum_moments(part, rooted, only_targets)
        if sums is None:
            require_finite_table(table)
            raise ValueError("X or y changed while it was being read.")
        return Moments._make(sums)

    passes = math.ceil(k / max(PASS_TARGETS, n))
    if passes <= 1:
        return measure_once(table, False)
    # Passes of one width round alike, so their targets' columns go with the same root.
    width = math.ceil(k / passes)
    frame, matrix = np.empty((3, n + k)), np.empty((n + 1, n + k))

    def fill(first: int) -> float:
        start = min(first, k - width)
        part = measure_once(table.with_targets(slice(start, start + width)), first > 0)
        skipped = n + first - start if first else 0
        columns = slice(start + skipped, n + start + width)
        frame[:, columns] = np.array([part.unit, part.origin, part.offset])[:, skipped:]
        matrix[:, columns] = part.matrix[:, skipped:]
        return part.weight

    weight = parallel_map(fill, range(0, k, width), table.threads)[0]
    return Moments._make((weight, *frame, matrix, rooted, float(table.n_weighted)))


def require_finite_table(table: Table) -> None:
    require_finite(table.X, "X")
    require_finite(table.y, "y")


def merge(parts: Sequence[Moments], threads: int) -> Moments:
    """Return the moments of all the parts' rows together: rooted, if any part is."""
    if len(parts) == 1:
        return parts[0]
    weights = np.array([part.weight for part in parts])
    shares = weights / weights.sum()
    units, origins, offsets = np.array([(p.unit, p.origin, p.offset) for p in parts]).swapaxes(0, 1)
    # A column of zeros has no magnitude, so its unit must not outvote a tiny one.
    present = (origins != 0) | (np.array([part.std for part in parts]) > 0)
    unit = np.where(present.any(axis=0), (units * present).max(axis=0), 1)
    shrinks = np.where(present, units, unit) / unit
    origin = (origins * shrinks)[weights.argmax()]
    means = (origins * shrinks - origin) + offsets * shrinks
    with blas_call():
        offset = shares @ means
    between = np.sqrt(shares)[:, None] * (means - offset)
    factors = zip(parts, shrinks * np.sqrt(shares)[:, None], strict=True)
    rooted = any(part.rooted for part in parts)
    n, k = parts[0].n_features, parts[0].n_targets
    if rooted:
        matrix = triangular_root([*(p.root(threads) * f for p, f in factors), between], n, k)
    else:
        matrix = np.zeros((n + 1, n + k))
        matrix[:n] = product(between[:, :n].T, between, threads)
        matrix[n, n:] = np.square(between[:, n:]).sum(axis=0)
        for part, factor in factors:
            matrix[:n] += part.matrix[:n] * factor * factor[:n, None]
            matrix[n] += part.matrix[n] * factor * factor
    n_rows = sum(part.n_rows for part in parts)
    return Moments(float(weights.sum()), unit, *rebased(origin, offset), matrix, rooted, n_rows)


def rebased(origin: Doubles, offset: Doubles) -> tuple[Doubles, Doubles]:
    """Return the same sum, as its rounded value and the remainder."""
    mean = origin + offset
    return mean, (origin - mean) + offset
