"""The linear support vector classifier, by the method that suits its table and its loss.

| Table | Squared hinge | Hinge |
|---|---|---|
| Tall | Newton's method | The interior-point method |
| Wide | Coordinate descent | Coordinate descent |
| Wide, if that stalls | Newton's method | The method of multipliers |
"""

import math
from functools import cache, partial

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.linear.classifiers import (
    Fitted,
    Objective,
    coarse_start,
    finite_statistics,
    fitted,
    plan_passes,
    total_weight,
)
from mlfast._solvers.linear.design import Scaling, design_of
from mlfast._solvers.linear.dual_descent import DualDescent
from mlfast._solvers.linear.interior_point import iterates
from mlfast._solvers.linear.newton import Limits, Newton, Outcome
from mlfast._solvers.linear.smoothed_hinge import SmoothedHinge

# Coordinate descent converges in tens of sweeps, or else very slowly. It has stalled if so many do
# not halve its least violation.
IDLE_SWEEPS = 30
# The square root of a duality gap that counts as converged, if rounding keeps it from falling.
ROUNDED_GAP = 1e-5


class OneAgainstRest:
    """A support vector machine for each class, or one for two, under the hinge loss or its square.

    As in LIBLINEAR, a class's factor weighs its rows only in its own machine, if there are several.
    """

    def __init__(
        self, table: Table, factors: Doubles, objective: Objective, squared: bool, limits: Limits
    ) -> None:
        self.loss, _ = plan_passes(table.n_rows, table.n_features, table.n_values, 2, hinge=True)
        self.statistics = cache(partial(finite_statistics, table))
        if self.loss.blocks:
            self.statistics()
        else:  # coordinate descent needs none
            require_finite(table.X)
        self.table, self.factors, self.objective = table, factors, objective
        self.squared, self.limits = squared, limits

    def fit(self) -> Fitted:
        classes = range(len(self.factors)) if len(self.factors) > 2 else [1]
        fits = parallel_map(self._fit_class, classes, self.limits.threads)
        coef, intercept, n_iter, residual, converged, _ = zip(*fits, strict=True)
        return Fitted(
            np.vstack(coef), np.hstack(intercept), max(n_iter), max(residual), all(converged)
        )

    def _fit_class(self, positive: int) -> Fitted:
        table, limits, done = self.table, self.limits, 0
        own, others = self.factors[positive], self.factors[0] if len(self.factors) == 2 else 1
        if own != 1 or others != 1:
            weights = np.where(table.y == positive, own, others)
            weights = weights if table.weights is None else weights * table.weights
            table = Table(table.X, table.y, weights, table.threads)
        if not self.loss.blocks:
            fit = self._descend(table, positive)
            if fit.converged or limits.must_stop(fit.n_iter, fit.residual):
                return fit
            done = fit.n_iter
        finish = self._solve_squared if self.squared else self._solve_hinge
        fit = finish(table, positive, limits.after(done))
        return fit._replace(n_iter=done + fit.n_iter)

    def _descend(self, table: Table, positive: int) -> Fitted:
        """Solve the dual by coordinates, until no margin is further than tol from its place."""
        C, intercept, intercept_scaling = self.objective
        weights = np.ones(table.n_rows) if table.weights is None else table.weights
        rows = np.flatnonzero(weights)
        signs, bounds = np.where(table.y[rows] == positive, 1.0, -1.0), C * weights[rows]
        ridge = 0.5 / bounds if self.squared else np.zeros(len(rows))
        ends = signs * (np.inf if self.squared else bounds)
        lower, upper = np.minimum(ends, 0), np.maximum(ends, 0)
        stiffness = intercept * intercept_scaling**2
        descent = DualDescent(table, rows, signs, lower, upper, ridge, 0, stiffness, None)
        n_iter, tol, least, last_gain = 0, self.limits.tol, math.inf, 0
        while n_iter < last_gain + IDLE_SWEEPS:
            n_iter, violation = n_iter + 1, descent.sweep(tol)
            if self.limits.must_stop(n_iter, violation) or violation <= tol:
                break
            if violation < least / 2:
                least, last_gain = violation, n_iter
        model = descent.coef[None], np.array([descent.intercept])
        return Fitted(*model, n_iter, violation, violation <= tol)

    def _solve_squared(self, table: Table, positive: int, limits: Limits) -> Fitted:
        loss, weight = self.loss._replace(positive=positive), total_weight(table)
        drop_empty = table.sparse and not loss.blocks
        scaling = self.objective.scaling(self.statistics(), weight, drop_empty)
        theta = coarse_start(table, scaling, loss, 0, np.zeros((len(scaling.scale) + 1, 1)), limits)
        newton = Newton(design_of(table, scaling, loss), scaling, weight, not loss.remember)
        return fitted(scaling, newton.minimise(theta, limits))

    def _solve_hinge(self, table: Table, positive: int, limits: Limits) -> Fitted:
        X, codes, weight = table.X, table.y, total_weight(table)
        shares = (np.ones(table.n_rows) if table.weights is None else table.weights) / weight
        if not shares.all():
            X, codes, shares = X[shares > 0], codes[shares > 0], shares[shares > 0]
        rows, signs = Table(X, codes, None, table.threads), np.where(codes == positive, 1.0, -1.0)
        if self.loss.blocks:
            scaling = self.objective.scaling(self.statistics(), weight, False)
            return fitted(scaling, _follow_central_path(rows, scaling, signs, shares, limits))
        scaling = self.objective.scaling(self.statistics(), weight, table.sparse)
        hinge = SmoothedHinge(design_of(rows, scaling, self.loss), signs, shares)
        return fitted(scaling, hinge.minimise(scaling, limits))


def _follow_central_path(
    rows: Table, scaling: Scaling, signs: Doubles, shares: Doubles, limits: Limits
) -> Outcome:
    """Solve the hinge loss, until the objective is within a share tol² of its least."""
    path = iterates(
        rows, scaling, signs[None], np.minimum(signs * shares, 0)[None], shares[None], 0
    )
    best = Outcome(np.zeros((rows.n_features + 1, 1)), 0, math.inf, False)
    for n_iter, point in enumerate(path, 1):
        residual = math.sqrt(point.gap)
        if residual < best.residual or residual > ROUNDED_GAP:
            best = Outcome(point.theta, n_iter, residual, residual <= limits.tol)
        if limits.must_stop(n_iter, residual) or best.converged:
            return best
    return best._replace(converged=best.residual <= ROUNDED_GAP)
