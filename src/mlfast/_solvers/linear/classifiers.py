"""Logistic regression and the linear support vector classifier, each by its cheapest route.

Both minimise C Σ w loss + ½ ‖coef‖². A table's target holds the class codes, all of them in use.
"""

import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.rows import as_doubles
from mlfast._data.statistics import ColumnStatistics, column_statistics, merge_statistics
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.linear.design import Loss, Scaling, SplitDesign, design_of
from mlfast._solvers.linear.dual_descent import DualDescent
from mlfast._solvers.linear.interior_point import iterates
from mlfast._solvers.linear.newton import Limits, Newton, Outcome

# Reading a value from memory takes as long as this many multiply-adds, and a sparse one this many.
DENSE_WORK, SPARSE_WORK = 16, 60
# A Hessian is worth this many passes, since raw columns can take conjugate gradients hundreds.
# One that takes under 10 ms is always formed, and none of more than 72 MB.
HESSIAN_PASSES, CHEAP_WORK, MAX_HESSIAN_SIZE = 60, 2e8, 3000
# The pairs of classes sample at least this many rows for each coefficient.
SAMPLES_PER_COEFFICIENT = 30
# A tall table starts from a rough fit to every seventh row: a stride that few patterns share. That
# needs this many of them for each feature and class, and enough to outweigh Python's overhead.
COARSE_STRIDE, COARSE_ROWS_EACH, FEWEST_COARSE_ROWS, COARSE_TOL = 7, 20, 2000, 0.05
# Coordinate descent converges in tens of sweeps, or else very slowly.
TRIAL_SWEEPS = 200
# The square root of a duality gap that counts as converged, if rounding keeps it from falling.
ROUNDED_GAP = 1e-5


class Objective(NamedTuple):
    """The intercept is penalised like a column of value `intercept_scaling`, if that is finite."""

    C: float
    intercept: bool
    intercept_scaling: float = math.inf

    def scaling(self, statistics: ColumnStatistics, weight: float, drop_empty: bool) -> Scaling:
        damping = min(1 / math.sqrt(self.C) / math.sqrt(weight), 1e300)
        return Scaling.of(statistics, damping, self.intercept, self.intercept_scaling, drop_empty)


class Fitted(NamedTuple):
    """`coef` has a row for each score."""

    coef: Doubles
    intercept: Doubles
    n_iter: int
    residual: float
    converged: bool
    separable: bool = False


def hessian_is_affordable(rows: int, n: int, values: int, scores: int = 1, joint: int = 1) -> bool:
    """Tell whether to form a Hessian that couples `joint` of the scores."""
    one_pass = values * ((SPARSE_WORK if values < rows * n else DENSE_WORK) + 4 * scores)
    size = (n + 1) * joint
    work = rows * (n * n / 2 + 10 * joint**2) + size**3 / 3
    return size <= MAX_HESSIAN_SIZE and work <= max(HESSIAN_PASSES * one_pass, CHEAP_WORK)


def _plan(rows: int, n: int, values: int, classes: int, hinge: bool = False) -> tuple[Loss, int]:
    """Return what the passes sum, and how many rows the Hessian samples, or 0 for all."""
    scores, pairs, samples = 1 if classes == 2 else classes, math.comb(classes, 2), 0
    if not hessian_is_affordable(rows, n, values, scores, scores):
        blocks = int(hessian_is_affordable(rows, n, values, scores))
        return Loss(scores, blocks, hinge, 1, True), 0
    if pairs > 3 and rows * pairs * (n + 8) ** 2 > CHEAP_WORK / 10:
        samples = max(rows, SAMPLES_PER_COEFFICIENT * (n + 1) * scores)
    return Loss(scores, pairs, hinge, 1, samples > 0), samples


def _statistics(table: Table) -> ColumnStatistics:
    statistics = column_statistics(table.X, table.weights, table.threads)
    if table.weights is not None or statistics.weight.min() < table.n_rows:  # it passes over NaN
        require_finite(table.X)
    return statistics


def _constant_model(scaling: Scaling, totals: Doubles) -> Doubles:
    theta, logs = np.zeros((len(scaling.scale) + 1, len(totals))), np.log(totals)
    theta[-1] = (logs - logs.mean()) * (scaling.intercept and not scaling.intercept_ridge)
    return theta if len(totals) > 2 else np.diff(theta)


def _fitted(scaling: Scaling, outcome: Outcome) -> Fitted:
    return Fitted._make([*scaling.to_model(outcome.theta), *outcome[1:]])


def _weight(table: Table) -> float:
    return float(table.n_rows if table.weights is None else table.weights.sum())


def _coarse_start(
    table: Table, scaling: Scaling, loss: Loss, samples: int, theta: Doubles, limits: Limits
) -> Doubles:
    """Improve θ on a sample of a tall table, which saves about half the steps on all its rows."""
    fewest = max(COARSE_ROWS_EACH * max(theta.shape), FEWEST_COARSE_ROWS)
    if not loss.blocks or table.n_rows < COARSE_STRIDE * fewest:
        return theta
    rows = slice(None, None, COARSE_STRIDE)
    weights = None if table.weights is None else table.weights[rows].copy()
    sample = Table(table.X[rows], table.y[rows], weights, table.threads)
    if not (weight := _weight(sample)):
        return theta
    # A stronger penalty keeps what the sample shows by chance from going far.
    stronger = scaling._replace(ridge=np.maximum(scaling.ridge * 3, 1e-2 / sample.n_rows))
    theta = _coarse_start(sample, stronger, loss, samples // COARSE_STRIDE, theta, limits)
    design = design_of(sample, stronger, loss)
    newton = Newton(design, stronger, weight, not loss.remember, samples // COARSE_STRIDE)
    return newton.minimise(theta, Limits(COARSE_TOL, 10, limits.threads, None)).theta


def fit_logistic(
    table: Table,
    totals: Doubles,
    objective: Objective,
    limits: Limits,
    start: tuple[Doubles, Doubles] | None = None,
) -> Fitted:
    """Fit the classes, which weigh `totals`. `start` is an earlier coef and intercept."""
    loss, samples = _plan(table.n_rows, table.n_features, table.n_values, len(totals))
    scaling = objective.scaling(_statistics(table), totals.sum(), table.sparse and not loss.blocks)
    if start is None:
        theta = _constant_model(scaling, totals)
        theta = _coarse_start(table, scaling, loss, samples, theta, limits)
    else:
        theta = scaling.from_model(*start)
    design = design_of(table, scaling, loss)
    newton = Newton(design, scaling, totals.sum(), not loss.remember, samples)
    return _fitted(scaling, newton.minimise(theta, limits, math.inf == objective.C))


class Survey(NamedTuple):
    """What a first pass learns of rows that are held in blocks."""

    statistics: ColumnStatistics
    rows: int
    values: int

    @staticmethod
    def of(X: Any, weights: Doubles | None) -> "Survey":
        return Survey(column_statistics(X, weights, 1), X.shape[0], X.size)

    @staticmethod
    def merge(parts: list["Survey"]) -> "Survey":
        statistics, rows, values = zip(*parts, strict=True)
        return Survey(merge_statistics(statistics), sum(rows), sum(values))


def fit_logistic_in_blocks(
    design: partial[SplitDesign],
    survey: Survey,
    totals: Doubles,
    objective: Objective,
    limits: Limits,
    start: tuple[Doubles, Doubles] | None,
) -> Fitted:
    """Do as `fit_logistic`. `design` awaits the scaling and the loss."""
    loss, _ = _plan(survey.rows, len(survey.statistics.std), survey.values, len(totals))
    exact = loss.blocks == math.comb(len(totals), 2)  # passes cost more here than sums do
    scaling = objective.scaling(survey.statistics, totals.sum(), False)
    theta = _constant_model(scaling, totals) if start is None else scaling.from_model(*start)
    newton = Newton(
        design(scaling, loss._replace(remember=not exact)), scaling, totals.sum(), exact
    )
    return _fitted(scaling, newton.minimise(theta, limits, math.inf == objective.C))


class OneAgainstRest:
    """A support vector machine for each class, or one for two, under the hinge loss or its square.

    As in LIBLINEAR, a class's factor weighs its rows only in its own machine, if there are several.
    """

    def __init__(
        self, table: Table, factors: Doubles, objective: Objective, squared: bool, limits: Limits
    ) -> None:
        self.loss, _ = _plan(table.n_rows, table.n_features, table.n_values, 2, hinge=True)
        self.statistics = cache(partial(_statistics, table))
        if self.loss.blocks:
            self.statistics()
        else:  # coordinate descent needs none
            require_finite(table.X)
        if table.sparse and not self.loss.blocks:
            table = Table(as_doubles(table.X), table.y, table.weights, table.threads)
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
        table, start = self.table, None
        own, others = self.factors[positive], self.factors[0] if len(self.factors) == 2 else 1
        if own != 1 or others != 1:
            weights = np.where(table.y == positive, own, others)
            weights = weights if table.weights is None else weights * table.weights
            table = Table(table.X, table.y, weights, table.threads)
        if not self.loss.blocks:
            fallback = self.squared or table.n_features < MAX_HESSIAN_SIZE
            fit = self._descend(table, positive, TRIAL_SWEEPS if fallback else math.inf)
            if fit.converged or not fallback or self.limits.must_stop(fit.n_iter, fit.residual):
                return fit
            start = fit[:2]
        if not self.squared:
            return self._follow_central_path(table, positive)
        loss, weight = self.loss._replace(positive=positive), _weight(table)
        scaling = self.objective.scaling(
            self.statistics(), weight, table.sparse and not loss.blocks
        )
        theta = scaling.from_model(*start) if start else np.zeros((len(scaling.scale) + 1, 1))
        theta = _coarse_start(table, scaling, loss, 0, theta, self.limits)
        newton = Newton(design_of(table, scaling, loss), scaling, weight, not loss.remember)
        return _fitted(scaling, newton.minimise(theta, self.limits))

    def _descend(self, table: Table, positive: int, sweeps: float) -> Fitted:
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
        n_iter, tol = 0, self.limits.tol
        while True:
            n_iter, violation = n_iter + 1, descent.sweep(tol)
            if self.limits.must_stop(n_iter, violation) or violation <= tol or n_iter >= sweeps:
                break
        model = descent.coef[None], np.array([descent.intercept])
        return Fitted(*model, n_iter, violation, violation <= tol)

    def _follow_central_path(self, table: Table, positive: int) -> Fitted:
        """Solve the hinge loss, until the objective is within a share tol² of its least."""
        X, codes, width = table.X, table.y, np.full(table.n_rows, 1 / table.n_rows)
        if table.weights is not None:
            width = table.weights / _weight(table)
            if not width.all():
                X, codes, width = X[width > 0], codes[width > 0], width[width > 0]
        scaling = self.objective.scaling(self.statistics(), _weight(table), False)
        signs = np.where(codes == positive, 1.0, -1.0)[None]
        rows, lower = Table(X, None, None, table.threads), np.minimum(signs * width, 0)
        best = Outcome(np.zeros((table.n_features + 1, 1)), 0, math.inf, False)
        for n_iter, point in enumerate(iterates(rows, scaling, signs, lower, width[None], 0), 1):
            residual = math.sqrt(point.gap)
            if residual < best.residual or residual > ROUNDED_GAP:
                best = Outcome(point.theta, n_iter, residual, residual <= self.limits.tol)
            if self.limits.must_stop(n_iter, residual) or best.converged:
                return _fitted(scaling, best)
        return _fitted(scaling, best._replace(converged=best.residual <= ROUNDED_GAP))
