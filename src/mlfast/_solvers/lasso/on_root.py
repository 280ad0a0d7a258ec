"""The elastic net from a square root of the covariance, for columns that are nearly dependent.

It is the active-set method of Osborne, Presnell and Turlach (2000), with orthogonal steps. No
condition number is squared, and no pull is a difference of large terms. So the penalty counts even
where it is far below the rounding of the target.
"""

import math

import numpy as np

from mlfast._data.types import EPSILON, Doubles
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, substitute
from mlfast._linalg.householder import triangular_root
from mlfast._linalg.vectors import inner
from mlfast._solvers.lasso.penalty import ElasticPenalty
from mlfast._solvers.moments.normal_equations import MAX_CONDITION

# It usually needs fewer changes than columns, and this many for each is a cycle.
CHANGES_PER_COLUMN = 20
# A column of the start's support is tried afresh if those before it leave less of its length.
CLEAR_SHARE = 1e-5


def needs_root(matrix: Doubles, penalty: ElasticPenalty, allowance: Doubles, threads: int) -> bool:
    """Tell whether rounding blurs the penalty of a column that the others nearly span."""
    blurred = penalty.is_blurred(allowance) & (matrix.diagonal() > 0)
    if not blurred.any():
        return False
    order = blurred.argsort(kind="stable")
    whole = (matrix + np.diag(penalty.ridge))[np.ix_(order, order)]
    kept = Cholesky(whole, whole.diagonal() / MAX_CONDITION, threads).kept
    return not kept[blurred[order]].all()


def minimise_on_root(
    root: Doubles, penalty: ElasticPenalty, noise: Doubles, theta: Doubles, threads: int
) -> bool:
    """Move θ to the least of ½ ‖root (θ, −1)‖² plus the penalty, and tell whether it got there.

    `noise` is the length that rounding alone can give each column.
    """
    active = _ActiveSet(root, penalty, noise, theta, threads)
    for _ in range(CHANGES_PER_COLUMN * (len(theta) + 1)):
        if active.advance() and not active.add_column():
            return True
    return False


class _ActiveSet:
    """The first `size` columns of `matrix` are the support, and triangular. The last is the target.

    `order` gives each column's place in θ, which is changed in place.
    """

    def __init__(
        self, root: Doubles, penalty: ElasticPenalty, noise: Doubles, theta: Doubles, threads: int
    ) -> None:
        self.penalty, self.noise, self.theta, self.threads = penalty, noise, theta, threads
        self.order = (theta == 0).argsort(kind="stable")
        self.signs, self.size = np.sign(theta), int(np.count_nonzero(theta))
        n, columns = len(theta), np.append(self.order, -1)
        parts = root, np.sqrt(penalty.ridge)[:, None] * np.eye(n, n + 1)
        self.matrix = triangular_root((part[:, columns] for part in parts), n + 1).copy()
        lengths = np.sqrt(np.einsum("ij,ij->j", self.matrix, self.matrix))
        is_unclear = abs(self.matrix.diagonal()) <= CLEAR_SHARE * lengths
        for place in np.flatnonzero(is_unclear[: self.size])[::-1]:
            self._remove(place)

    def advance(self) -> bool:
        """Move toward the support's own optimum, and tell whether no sign was in the way."""
        support = self.order[: self.size]
        aim = self._solve(self.matrix[: self.size, -1] - self._shrinkage())
        if (self.signs[support] * aim > 0).all():
            self.theta[support] = aim
            return True
        self._go_to_first_zero(aim - self.theta[support])
        return False

    def add_column(self) -> bool:
        """Add the column that is pulled hardest, or return False if none is beyond its penalty."""
        k, others = self.size, self.order[self.size :]
        inside, outside = self.matrix[:k, k:-1], self.matrix[k:, k:-1]
        shrinkage, rest = self._shrinkage(), self.matrix[k:, -1]
        lengths = np.sqrt(np.einsum("ij,ij->j", outside, outside))
        shared = np.einsum("ij,i->j", inside, shrinkage)
        pulls = shared + np.einsum("ij,i->j", outside, rest)
        rounding = np.einsum("ij,i->j", abs(inside), abs(shrinkage)) + lengths * _length(rest)
        bounds = self.penalty.lasso[others] + 8 * EPSILON * rounding
        excess = np.maximum(*map(self.penalty.strength, (pulls, shared))) - bounds
        for j in (-excess).argsort(kind="stable")[: np.count_nonzero(excess > 0)]:
            shares = self._solve(inside[:, j])
            noise = _length(np.append(shares * self.noise[self.order[:k]], self.noise[others[j]]))
            is_dependent = lengths[j] <= noise
            pull = shared[j] if is_dependent else pulls[j]
            bound = bounds[j] + is_dependent * noise * _length(shrinkage)
            if self.penalty.strength(pull) > bound:
                self.signs[others[j]] = sign = np.sign(pull)
                if is_dependent:  # it gives the same scores for less penalty than some other
                    column = others[j]
                    self.theta[column] = sign * self._go_to_first_zero(-sign * shares)
                self._add(k + j)
                return True
        return False

    def _shrinkage(self) -> Doubles:
        """Return the part of the residual that the penalty leaves in the support's span."""
        support = self.order[: self.size]
        return self._solve(self.penalty.lasso[support] * self.signs[support], transposed=True)

    def _solve(self, values: Doubles, transposed: bool = False) -> Doubles:
        solution, lower = values[:, None].copy(), self.matrix[: self.size, : self.size].T
        substitute(lower, solution, self.threads, transposed=not transposed)
        return solution[:, 0]

    def _go_to_first_zero(self, step: Doubles) -> float:
        """Follow a step until a coefficient leaves the support, and return the length taken."""
        support = self.order[: self.size]
        falls = -self.signs[support] * step
        lengths = np.full(self.size, np.inf)
        np.divide(abs(self.theta[support]), falls, out=lengths, where=falls > 0)
        lengths[(step == 0) & (self.theta[support] == 0)] = 0
        place = int(lengths.argmin())
        self.theta[support] += lengths[place] * step
        self._remove(place)
        return float(lengths[place])

    def _add(self, place: int) -> None:
        """Bring a column into the triangle, by a Householder reflection."""
        k, matrix = self.size, self.matrix
        self.order[[k, place]] = self.order[[place, k]]
        matrix[:, [k, place]] = matrix[:, [place, k]]
        mirror = matrix[k:, k].copy()
        head = -math.copysign(_length(mirror), mirror[0])
        mirror[0] -= head
        mirror /= _length(mirror)
        overlaps = np.einsum("i,ij->j", mirror, matrix[k:, k:])
        add_product(mirror[:, None], overlaps[None], matrix[k:, k:], self.threads, scale=-2)
        matrix[k, k], matrix[k + 1 :, k] = head, 0
        self.size += 1

    def _remove(self, place: int) -> None:
        """Take a column out of the triangle, and close the gap by Givens rotations."""
        matrix, moved = self.matrix, slice(place, self.size)
        self.theta[self.order[place]] = 0
        self.order[moved] = np.roll(self.order[moved], -1)
        matrix[:, moved] = np.roll(matrix[:, moved], -1, axis=1)
        self.size -= 1
        for i in range(place, self.size):
            if matrix[i + 1, i]:
                pair = matrix[i : i + 2, i:]
                cosine, sine = pair[:, 0] / math.hypot(*pair[:, 0])
                pair[:] = cosine * pair[0] + sine * pair[1], cosine * pair[1] - sine * pair[0]
                pair[1, 0] = 0


def _length(vector: Doubles) -> float:
    return math.sqrt(inner(vector, vector))
