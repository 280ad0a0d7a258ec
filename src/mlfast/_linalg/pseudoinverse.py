"""Least squares of least norm, for a matrix whose rank is in doubt.

Two QR factorisations give A = Q Tᵀ Zᵀ, with T triangular and the columns of Q and Z orthonormal.
The first finds the rank, and the second the span of the rows, in which the solution lies.
"""

import numpy as np

from mlfast._data.types import EPSILON, Doubles
from mlfast._linalg.dense import invert_triangle, substitute
from mlfast._linalg.householder import PivotedQR


def rounding_floor(size: int) -> float:
    """Return the length that a factorisation's rounding can give a combination of unit columns."""
    return max(size, 1000) * EPSILON


class Pseudoinverse:
    """A matrix A, without the combinations of its columns that are no longer than their `noise`.

    `noise` is positive: one value, or one for each column. Methods take and return rows of vectors.

    Attributes
    ----------
    rows : QᵀA, with a row for each of the `rank` directions that are kept
    condition : an estimate of the ratio of its extreme singular values
    """

    def __init__(self, matrix: Doubles, noise: Doubles | float, threads: int) -> None:
        self._threads = threads
        self._left = left = PivotedQR(matrix / noise, 1.0, threads)
        root = left.root()
        # Row k of the inverse is the combination of columns that gives direction k unit length.
        inverse = invert_triangle(root[:, : left.rank].T, threads)
        is_signal = np.einsum("ij,ij->i", inverse, inverse) < 1
        self.rank = left.rank if is_signal.all() else int(is_signal.argmin())
        self.rows: Doubles = root[: self.rank, left.order.argsort()] * noise
        self._right = PivotedQR(self.rows.T, 0.0, threads)
        self._triangle = self._right.root().T
        lengths = abs(self._triangle.diagonal())
        self.condition = float(lengths[0] / lengths[-1]) if self.rank else 1.0

    def reduce(self, targets: Doubles) -> Doubles:
        """Return Qᵀ y, the targets that go with `rows`."""
        return self._left.coordinates(targets)[:, : self.rank]

    def solve(self, targets: Doubles) -> Doubles:
        """Return A⁺ y."""
        return self._from_reduced(self.reduce(targets)[:, self._right.order])

    def solve_normal(self, gradients: Doubles) -> Doubles:
        """Return (AᵀA)⁺ g."""
        reduced = self._right.coordinates(gradients)
        substitute(self._triangle, reduced.T, self._threads, transposed=True)
        return self._from_reduced(reduced)

    def _from_reduced(self, reduced: Doubles) -> Doubles:
        substitute(self._triangle, reduced.T, self._threads)
        return self._right.combine(reduced)


def solve_damped(matrix: Doubles, damping: Doubles, targets: Doubles, threads: int) -> Doubles:
    """Return the x that minimises ‖A x - y‖² + ‖damping x‖², for each row y of `targets`.

    With u = damping x, that is the solution of least norm to (A / damping) u + rest = y. No entry
    of A or `damping` is much above 1.
    """
    damping = np.maximum(damping, 1e-280)
    # Raised this far, even a column that is 1e-280 of the largest has a square.
    boost = 1e140 * min(damping.min(), 1)
    whole = np.hstack([matrix * (boost / damping), boost * np.eye(len(matrix))])
    return solve_graded(whole, targets, threads)[:, : len(damping)] * (boost / damping)


def solve_graded(matrix: Doubles, targets: Doubles, threads: int) -> Doubles:
    """Return A⁺ y for rows y that A can reach, where its columns differ in size by any factor.

    The largest columns go first, and each is judged against its own rounding. So a small column
    is not lost beside a large one, nor a large one's small coefficient beside the others.
    """
    noise = rounding_floor(len(matrix)) * np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    left = PivotedQR(matrix, noise, threads)
    right = PivotedQR(left.root().T, 0.0, threads)
    reduced = left.coordinates(targets)[:, right.order]
    substitute(right.root().T, reduced.T, threads)
    return right.combine(reduced)[:, left.order.argsort()]
