"""Steps of the proximal Newton method on all the columns of a sparse table, with no Hessian."""

import math

import numpy as np
from scipy import sparse

from mlfast._data.types import Doubles
from mlfast._linalg.sparse import sparse_product
from mlfast._linalg.vectors import inner
from mlfast._loss import by_row
from mlfast._optim.control import Control
from mlfast._optim.newton import Ending, Step
from mlfast._runtime import costs
from mlfast._solvers.glm.sparse_design import SparseDesign
from mlfast._solvers.lasso.objective import LassoObjective
from mlfast._solvers.lasso.penalty import ElasticPenalty, slack_for
from mlfast._solvers.lasso.steps import Point, ProximalSteps
from mlfast._solvers.lasso.sweeps import Sweeps
from mlfast._solvers.lasso.working_set import has_room

# A step's sweeps go on until they move by this share of the first, or by its decrement if less.
LOOSEST_SOLVE = 0.1
# They read the table at most so many times.
MOST_SWEEPS = 500
# A solve with Hessians takes about so many, and is tried once the sweeps have cost as much.
USUAL_HESSIANS = 4


class SparseColumns:
    """Those of a sparse design, and then the intercept's. They are not centred.

    The free intercept of a single score is eliminated instead, which is as good as centring them.
    """

    def __init__(self, objective: LassoObjective, design: SparseDesign) -> None:
        rows = design.rows
        self.eliminates_intercept = (
            objective.loss.scores == 1 and objective.scaling.penalty.intercept
        )
        value = float(objective.intercept and not self.eliminates_intercept)
        last = sparse.csr_array(np.full((1, rows.X.shape[0]), value))
        self.matrix = matrix = sparse.vstack([rows.transposed, last], "csr")
        matrix.indices = matrix.indices.astype(np.int64, copy=False)
        matrix.indptr = matrix.indptr.astype(np.int64, copy=False)
        self.design = design

    def curvatures(self, theta: Doubles, weight: float) -> Doubles:
        """Return those of the mean loss, as `Sweeps` takes them."""
        design, labels = self.design, self.design.labels
        weights = np.ones(labels.n_rows) if labels.weights is None else labels.weights
        given = np.add(*design.rows.split_scores(theta)), labels.y[:, None], weights / weight
        return by_row.evaluate(design.passes.loss, *given, labels.threads)[2].T.copy()


class SparseSteps(ProximalSteps):
    """It also ends, as stalled, once Hessians would be cheaper."""

    def __init__(
        self,
        objective: LassoObjective,
        columns: SparseColumns,
        penalty: ElasticPenalty,
        theta: Doubles,
        control: Control,
    ) -> None:
        super().__init__(objective, theta, control)
        self.columns, self.design, self.penalty = columns, columns.design, penalty
        self._work = 0.0
        self._is_settled = False

    def start(self) -> Point:
        return self.evaluate(self.first_theta, False)

    def minimise_model(self, damping: float) -> Doubles:
        columns, centre = self.columns, self.columns.design.rows.centre
        theta, gradient = self.point.theta.copy(), self.point.gradient.copy()
        curvatures = columns.curvatures(theta, self.objective.weight)
        theta[-1] -= np.einsum("j,jk->k", centre, theta[:-1])
        gradient[:-1] += centre[:, None] * gradient[-1]
        if columns.eliminates_intercept:
            start, root = theta.copy(), math.sqrt(curvatures.sum() + damping) or 1.0
            means = sparse_product(columns.matrix, curvatures.T / root, self.control.threads)
            slope = gradient[-1] / root
            self._descend(curvatures, means.ravel(), gradient - means * slope, theta, damping)
            theta[-1] -= (slope + inner(means, theta - start)) / root
        else:
            self._descend(curvatures, np.zeros(theta.size), gradient, theta, damping)
        theta[-1] += np.einsum("j,jk->k", centre, theta[:-1])
        return theta

    def _descend(
        self, curvatures: Doubles, means: Doubles, gradient: Doubles, theta: Doubles, damping: float
    ) -> None:
        matrix, slack = self.columns.matrix, slack_for(self.control.tol)
        penalty = self.penalty._replace(ridge=self.penalty.ridge + damping)
        sweeps = Sweeps(
            matrix, curvatures, means, gradient - damping * theta, penalty, theta, slack
        )
        gain = sweeps.descend(math.inf, 0)
        if not sweeps.is_settled:
            share = min(LOOSEST_SOLVE**2, gain / self.size())
            most = MOST_SWEEPS * matrix.nnz * len(curvatures)
            sweeps.descend(share * gain, min(most, self._patience(theta)))
        self._work += sweeps.work
        self._is_settled, self.noise = sweeps.is_settled, sweeps.rounding()

    def _patience(self, theta: Doubles) -> float:
        """Return the work that the sweeps may still do."""
        used, scores = int(theta.any(axis=1).sum()), theta.shape[1]
        if not has_room(2 * used, scores):
            return math.inf
        matrix, size = self.columns.matrix, used * scores
        hessian = costs.gram(matrix.shape[1], used) * math.comb(scores, 2)
        hessian += 2 * costs.factor(size) + costs.stored_products(matrix.nnz, 2 * size)
        hessian += costs.SCIPY_STEP
        return USUAL_HESSIANS * hessian / (2 * costs.SPARSE_VALUE) - self._work

    def is_solved_by(self, step: Step[Doubles]) -> bool:
        if not self._is_settled and step.decrement > self.control.tol**2:
            return False
        if (tested := self.test(self.penalty, step)) is None:
            return False
        if tested.residual < self.confirmed:
            self.best, self.confirmed = tested, tested.residual
        return tested.residual <= self.control.tol

    def review(self, last: Point, step: Step[Doubles]) -> Ending | None:
        ending = super().review(last, step)
        return Ending.STALLED if self._patience(self.point.theta) <= 0 else ending
