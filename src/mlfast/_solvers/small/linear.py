"""The small linear solvers' outputs, as the results of the general ones. None means no answer."""

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._solvers.descent.scaled_descent import DescentOutcome, DescentSettings
from mlfast._solvers.glm.classifiers import Fitted
from mlfast._solvers.least_squares.direct import LeastSquares
from mlfast._solvers.least_squares.leave_one_out import LeftOut
from mlfast._solvers.least_squares.summary import RowCount
from mlfast._solvers.moments.covariance import Moments
from mlfast._solvers.moments.standard_form import LinearSolution
from mlfast._solvers.small.descent import SmallDescent
from mlfast._solvers.small.least_squares import SmallLeastSquares
from mlfast._solvers.small.leave_one_out import SmallLeaveOneOut
from mlfast._solvers.small.linear_classifier import SmallLinearClassifier


def least_squares_solver(
    problem: LeastSquares, may_keep_rows: bool = False
) -> SmallLeastSquares | None:
    """Return the solver, unless the problem has a constraint or several penalties."""
    intercept, alpha, positive, _ = problem
    if positive or isinstance(alpha, np.ndarray):
        return None
    return SmallLeastSquares(intercept, alpha, may_keep_rows)


def solve_small(
    table: Table, problem: LeastSquares
) -> tuple[LinearSolution, Moments | RowCount] | None:
    """Do as `solve_directly`."""
    solver = least_squares_solver(problem)
    if solver is None or (found := solver.fit(table)) is None:
        return None
    weight, n_rows, rank = found["counts"].tolist()
    solution = LinearSolution(found["coef"], found["intercept"], int(rank))
    if not weight:
        return solution, RowCount(int(n_rows))
    frame = found["unit"], found["origin"], found["offset"]
    return solution, Moments(weight, *frame, found["root"], True, n_rows)


def descend_small(table: Table, settings: DescentSettings) -> DescentOutcome | None:
    """Do as `descend_on_table`."""
    if (found := SmallDescent(settings).fit(table)) is None:
        return None
    solution = LinearSolution(found["coef"], found["intercept"], None)
    return DescentOutcome(solution, found["costs"], bool(found["converged"]))


def leave_one_out_small(
    table: Table, intercept: bool, alphas: Doubles, keep: bool
) -> LeftOut | None:
    """Do as `leave_one_out`."""
    if (found := SmallLeaveOneOut(intercept, alphas, keep).fit(table)) is None:
        return None
    errors: Doubles | None = None
    if keep:
        weights = np.ones(table.n_rows) if table.weights is None else table.weights
        errors = np.zeros((len(alphas) * table.n_targets, table.n_rows))
        errors[:, weights > 0] = found["errors"].T / np.sqrt(weights[weights > 0])
        errors = errors.reshape(len(alphas), table.n_targets, -1)
    return LeftOut(found["squares"], np.ones(table.n_targets), errors)


def classify_small(table: Table, solver: SmallLinearClassifier) -> Fitted | None:
    """Do as `fit_smooth`, or as `OneAgainstRest`."""
    if (found := solver.fit(table)) is None:
        return None
    if table.n_weighted < table.n_rows:  # it has not read the others
        require_finite(table.X)
    n_iter, residual, converged = found["report"].tolist()
    return Fitted(found["coef"], found["intercept"], int(n_iter), residual, bool(converged))
