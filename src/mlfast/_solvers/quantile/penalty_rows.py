"""The L1 penalty as further rows of a hinge problem, which follow the table's own.

Row j has a target of 0, and only feature j: not even the intercept. So with bounds of ± lasso, its
loss is lasso |θⱼ|.
"""

import numpy as np
from scipy import sparse

from mlfast._data.table import Table
from mlfast._data.types import Doubles, Matrix
from mlfast._loss.penalties import Solver
from mlfast._solvers.glm.scaling import Scaling
from mlfast._solvers.glm.standard_rows import DenseRows
from mlfast._solvers.hinge.interior_point import Betas, InteriorPoint
from mlfast._solvers.hinge.problem import Answer, HingeProblem
from mlfast._solvers.quantile.pinball import PinballHinge

# A larger θ is not on its way to 0, though an early β may not yet have reached its bound.
VANISHING = 1e-4


class PenaltyRows:
    """Some rows, and then the penalty's. It has the methods of `DenseRows`."""

    def __init__(self, rows: DenseRows, count: int) -> None:
        self.rows, self.count = rows, count

    def multiply(self, theta: Doubles) -> Doubles:
        return np.append(self.rows.multiply(theta), theta[:-1])

    def combine(self, factors: Doubles, power: int = 0) -> Doubles:
        sums = self.rows.combine(factors[: self.count], power)
        sums[:-1, 0] += factors[self.count :]
        return sums

    def block(self, curvatures: Doubles) -> Doubles:
        return _with_diagonal(self.rows.block(curvatures[: self.count]), curvatures[self.count :])


class PenaltyBetas:
    """The β of a table's rows and of the penalty's, with the methods of `InteriorRows`."""

    def __init__(self, own: Betas, penalty: Betas, theta: Doubles) -> None:
        self.own, self.penalty = own, penalty
        self.slopes = self.step = theta  # whose intercepts are 0

    @property
    def curvatures(self) -> Doubles:
        return np.append(self.own.curvatures, self.penalty.curvatures)

    def predict(self, step: Doubles) -> tuple[float, float, Doubles, Doubles]:
        own, other = self.own.predict(step), self.penalty.predict(_slopes(step))
        centring, second_order = own[2] + _slopes(other[2]), own[3] + _slopes(other[3])
        return max(own[0], other[0]), own[1] + other[1], centring, second_order

    def correct(self, step: Doubles, product: float, trust: float) -> float:
        self.step = _slopes(step)
        other = self.penalty.correct(self.step, product, trust)
        return float(np.maximum(self.own.correct(step, product, trust), other))  # which keeps NaN

    def advance(
        self, length: float, theta: Doubles | None = None
    ) -> tuple[float, float, Doubles, Doubles | None]:
        if length:
            self.slopes = self.slopes + length * self.step
        products, loss, sums, block = self.own.advance(length, theta)
        other = self.penalty.advance(length, self.slopes)
        if block is not None:
            block = _with_diagonal(block, self.penalty.curvatures)
        return products + other[0], loss + other[1], sums + _slopes(other[2]), block

    def recentre(self, mean_product: float) -> None:
        self.own.recentre(mean_product)
        self.penalty.recentre(mean_product)

    def values(self) -> Doubles:
        return np.append(self.own.values(), self.penalty.values())


class PenalisedHinge(PinballHinge):
    """A problem on `PenaltyRows`, whose answers have exact zeros."""

    def judge(self, theta: Doubles, errors: Doubles, beta: Doubles) -> Answer:
        n = len(theta) - 1
        is_held = (abs(beta[-n:]) < self.problem.upper[-n:]) & (abs(theta[:-1, 0]) < VANISHING)
        if is_held.any():
            theta = np.where(np.append(is_held, False)[:, None], 0, theta)
            errors = self.errors(theta)
        return super().judge(theta, errors, beta)

    def _row_sizes(self, X: Matrix, sides: Doubles) -> Doubles:
        return np.append(super()._row_sizes(X, sides[: X.shape[0]]), np.ones(X.shape[1]))


class PenalisedPath(InteriorPoint):
    """The interior-point method on a `PenalisedHinge`."""

    def _start(self) -> Betas:
        table, scaling = self.table, self.hinge.scaling
        count, n = table.n_rows, table.n_features
        units = Table(sparse.eye_array(n, format="csr"), None, None, 1)
        own = self._betas_of(table, scaling.centre, scaling.scale, slice(count))
        penalty = self._betas_of(units, np.zeros(n), np.ones(n), slice(count, None))
        return PenaltyBetas(own, penalty, scaling.zeros())

    def _by_qr(self, curvatures: Doubles, scaling: Scaling) -> Solver:
        count = self.table.n_rows
        penalty = scaling.penalty._replace(ridge=scaling.penalty.ridge + curvatures[count:])
        return super()._by_qr(curvatures[:count], scaling._replace(penalty=penalty))


def penalised_path(
    problem: HingeProblem, lasso: Doubles, table: Table, scaling: Scaling, tol: float
) -> InteriorPoint:
    """Return the method for a problem on the table's rows, plus Σ lasso |θ|."""
    problem = problem._replace(
        target=np.append(problem.target, np.zeros(len(lasso))),
        lower=np.append(problem.lower, -lasso),
        upper=np.append(problem.upper, lasso),
    )
    rows = PenaltyRows(DenseRows(table, scaling.centre, scaling.scale, True), table.n_rows)
    return PenalisedPath(PenalisedHinge(problem, rows, scaling, table.X), table, tol)


def _slopes(theta: Doubles) -> Doubles:
    slopes = theta.copy()
    slopes[-1] = 0
    return slopes


def _with_diagonal(block: Doubles, diagonal: Doubles) -> Doubles:
    features = np.arange(len(diagonal))
    block[0, features, features] += diagonal
    return block
