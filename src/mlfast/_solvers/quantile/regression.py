"""Minimise the mean pinball loss plus alpha ‖coef‖₁, by the interior-point method.

A row's β lies between quantile − 1 and quantile, times its share of the weight: see Koenker,
"Quantile Regression" (2005). A wide table is solved on a working set of its columns.
"""

import math
from contextlib import suppress

import numpy as np

from mlfast._data.rows import rows_that_count, take_rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices
from mlfast._optim.control import Control, Stopped
from mlfast._solvers.glm.classifiers import Fitted, finite_survey
from mlfast._solvers.glm.scaling import Scaling
from mlfast._solvers.glm.standard_rows import DenseRows
from mlfast._solvers.hinge.answers import Answers
from mlfast._solvers.hinge.interior_point import InteriorPoint
from mlfast._solvers.hinge.problem import Answer, HingeProblem
from mlfast._solvers.hinge.support_vectors import rows_of
from mlfast._solvers.lasso.working_set import FEW_COEFFICIENTS, grown, has_room, take_columns
from mlfast._solvers.quantile.penalty_rows import penalised_path
from mlfast._solvers.quantile.pinball import PinballHinge, without_dependent_columns

# Only the side on which a target lies matters to the fit. So those beyond this many usual
# deviations are moved in, lest they swamp the objective, unless the fit then comes near them.
FAR_TARGET = 1e4
# The gap is a share of the objective plus the loss of so many usual deviations, so that an exact
# fit can end.
FLOOR = 0.02
# A pull within this share of its terms may be that of a sum of the columns that are in use.
PULL_ROUNDING = 1e-12


def fit_quantile(
    table: Table, quantile: float, alpha: float, intercept: bool, control: Control
) -> Fitted:
    survey = finite_survey(table)
    X, y = table.X, table.y
    weights = np.ones(len(y)) if table.weights is None else table.weights / table.weights.max()
    if len(used := rows_that_count(weights)) < len(y):
        X, y, weights = take_rows(X, used, table.threads), y[used], weights[used]
    centre = _weighted_quantile(y, weights, quantile) if intercept else 0.0
    halves = y / 2 - centre / 2  # which cannot overflow
    unit = float(np.quantile(abs(halves[halves != 0]), 0.5, method="lower")) if halves.any() else 1
    rows = Table(X, None, None, table.threads)
    is_wide = table.n_features >= FEW_COEFFICIENTS
    scaling = Scaling.of(survey, 0.0, intercept, drop_empty=is_wide and table.sparse)
    shares, limit, n_iter = weights / weights.sum(), FAR_TARGET, 0
    floor = FLOOR * min(quantile, 1 - quantile)
    while True:
        with np.errstate(over="ignore"):
            targets = (halves / unit).clip(-limit, limit)
        problem = HingeProblem(targets, (quantile - 1) * shares, quantile * shares, floor=floor)
        solver = _Rounds(rows, scaling, problem, alpha, control.after(n_iter))
        solver.solve()
        best, n_iter = solver.best, n_iter + solver.n_iter
        is_moved = abs(targets) == limit
        is_near = (best.errors[: len(y)][is_moved] / targets[is_moved] < 0.5).any()
        if not is_near or limit > 1e100 or n_iter >= control.max_iter or control.has_stopped():
            break
        limit *= FAR_TARGET
    converged = solver.converged and not is_near
    with np.errstate(over="ignore"):
        coef, offset = best.coef[None] * 2 * unit, np.array([best.intercept]) * 2 * unit + centre
    suspect = None if converged else scaling.extreme_column()
    return Fitted(coef, offset, max(n_iter, 1), best.residual, converged, False, suspect)


def _weighted_quantile(y: Doubles, weights: Doubles, quantile: float) -> float:
    given = None if weights.min() == 1 else weights
    return float(np.quantile(y, quantile, method="inverted_cdf", weights=given))


class _Rounds(Answers):
    """Solves on more and more columns. With none, the model that is 0 is the best."""

    def __init__(
        self, table: Table, scaling: Scaling, problem: HingeProblem, alpha: float, control: Control
    ) -> None:
        self.table, self.scaling, self.problem = table, scaling, problem
        self.rows = rows_of(table, scaling)
        self.is_penalised = alpha > 0
        with np.errstate(over="ignore"):  # no pull comes near 10, so a larger lasso does no more
            self.lasso = np.minimum(alpha * scaling.scale, 10)
        beta, is_tied = problem.best_beta(problem.target), problem.target == 0
        if scaling.penalty.intercept:
            ranges = (problem.upper - problem.lower)[is_tied]
            beta[is_tied] = ranges * (-beta.sum() / ranges.sum())
        loss = problem.loss(problem.target)
        start = Answer(np.zeros(table.n_features), 0.0, beta, problem.target, loss, 0.0, 0.0)
        super().__init__(start, control.but(tol=math.inf), control.tol)  # only the gap counts

    def solve(self) -> None:
        working = np.zeros(0, np.intp)
        while self.converged and len(working) < len(self.lasso):
            is_exact = self.best.objective <= self.problem.floor * self.gap_tol**2
            if is_exact or (shares := self._pull_shares(working)).max() <= 1:
                return
            self.best = self.best._replace(residual=math.inf)
            if self.n_iter >= self.control.max_iter:
                return
            with suppress(Stopped), np.errstate(all="ignore"):  # a ruined step is thrown away
                working = self.control.run(self._solve_on, self._grown(working, shares))

    def _pull_shares(self, working: Indices) -> Doubles:
        """Return the pull on each column outside the working set, as a share of its lasso."""
        beta = self.best.beta[: self.table.n_rows]
        magnitudes = self.rows.combine(abs(beta), 1)[:-1, 0] + self.scaling.bulk * abs(beta).sum()
        pulls = abs(self.rows.combine(beta)[:-1, 0]) - PULL_ROUNDING * magnitudes
        pulls[working] = 0
        return np.asarray(pulls / np.maximum(self.lasso, 1e-150))

    def _grown(self, working: Indices, shares: Doubles) -> Indices:
        n = len(self.lasso)
        is_mostly_needed = 4 * len(working) >= n or not self.is_penalised
        if n < FEW_COEFFICIENTS or (is_mostly_needed and has_room(n) and not self.scaling.is_wide):
            return np.arange(n)
        return grown(working, shares)

    def _solve_on(self, working: Indices) -> Indices:
        """Return the columns that it has used."""
        table, scaling, columns = self.table, self.scaling, self.scaling.columns[working]
        if len(columns) < table.n_features:
            table = take_columns(table, columns)
        scaling = scaling.of_columns(working)
        if self.is_penalised:
            path = penalised_path(self.problem, self.lasso[working], table, scaling, self.gap_tol)
        else:
            if not self.n_iter:  # a later round takes back any that its pull shows to be needed
                scaling = without_dependent_columns(table, scaling)
                working = working[scaling.scale > 0]
            rows = DenseRows(table, scaling.centre, scaling.scale, True)
            hinge = PinballHinge(self.problem, rows, scaling, table.X)
            path = InteriorPoint(hinge, table, self.gap_tol)
        self.best = self.best._replace(coef=self.best.coef[columns])
        self._run(path.iterates())
        coef = np.zeros(self.table.n_features)
        coef[columns] = self.best.coef
        self.best = self.best._replace(coef=coef)
        return working
