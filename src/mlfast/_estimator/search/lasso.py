"""The search of LassoCV and ElasticNetCV: a path of falling penalties on each fold."""

from itertools import product
from numbers import Integral
from typing import Any, Self

import numpy as np

from mlfast._data.rows import take_rows
from mlfast._data.source import Block, Rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices
from mlfast._estimator.base import atomic_fit
from mlfast._estimator.lasso import LassoModel
from mlfast._estimator.search.base import CrossValidated, Search
from mlfast._linalg.multiply import multiply
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._optim.control import Control
from mlfast._runtime.pool import parallel_map
from mlfast._runtime.threads import thread_count
from mlfast._solvers.glm.classifiers import stack_fits
from mlfast._solvers.lasso.on_moments import MomentLasso, mean_squared_errors
from mlfast._solvers.lasso.regression import LassoSolver, TableLasso, on_moments_of, suits_moments
from mlfast._solvers.moments.covariance import Moments, measure, merge, require_finite_table
from mlfast._solvers.moments.sparse_moments import measure_covariance
from mlfast._validation import (
    IN_PLACE,
    check_integer,
    check_real,
    check_sample_weight,
    check_vector,
)

# The grid where no column has any pull, as in scikit-learn.
LEAST_ALPHA = 1e-15
# A path's coefficients are scored this many values at a time.
SCORED_VALUES = 1 << 20


class _Folds:
    """The solvers of a table and of its folds' training rows, and the errors on their test rows."""

    def __init__(
        self, table: Table, search: Search, constraints: tuple[bool, bool], solves: int
    ) -> None:
        self.table, self.search, self.constraints = table, search, constraints
        counted = table.y if table.weights is None else table.y[table.weights > 0]
        self.size = float(abs(counted).max()) or 1.0  # y's own squares may leave float64's range
        self.tests: list[Moments] = []
        self.is_partition = False
        if suits_moments(table, solves):
            tests = [test for _, test in search.folds]
            self.tests = parallel_map(self._measure, tests, table.threads)
            everything = np.concatenate(tests), *map(np.concatenate, search.folds)
            self.is_partition = all(map(self._is_each_row_once, everything))

    def _is_each_row_once(self, rows: Indices) -> bool:
        return len(rows) == self.table.n_rows and bool(np.bincount(rows, None, len(rows)).all())

    def _take(self, rows: Indices) -> Table:
        table = self.table
        weights = None if table.weights is None else table.weights[rows]
        is_run = rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all()
        X = table.X[rows[0] : rows[-1] + 1] if is_run else take_rows(table.X, rows, table.threads)
        return Table(X, table.y[rows], weights, table.threads)

    def _measure(self, rows: Indices) -> Moments:
        return measure_covariance(self._take(rows))

    def solver(self, fold: int | None) -> LassoSolver:
        """Return that of a fold's training rows, or for None, of all the rows."""
        if self.is_partition:  # the other folds' test rows are this one's training rows
            others = [moments for other, moments in enumerate(self.tests) if other != fold]
            return MomentLasso(
                merge(others, self.table.threads),
                lambda: measure(self._training(fold), rooted=True),
                *self.constraints,
            )
        make = on_moments_of if self.tests else TableLasso
        return make(self._training(fold), *self.constraints)

    def _training(self, fold: int | None) -> Table:
        table = self.table
        if fold is None:
            return table
        return Table(table.X, table.y, self.search.training_weights(fold), table.threads)

    def errors(self, fold: int, coef: Doubles, intercept: Doubles) -> Doubles:
        """Return the mean squared error of each row of `coef`, over the square of `size`."""
        if self.tests:
            found = mean_squared_errors(self.tests[fold], coef, intercept, self.size)
            if found is not None:
                return found
        rows, weights = self.search.folds[fold][1], self.table.weights
        test = self._take(rows if weights is None else rows[weights[rows] > 0])
        errors = multiply(test.X, coef.T, test.threads, intercept) - test.y[:, None]
        with np.errstate(over="ignore"):
            return np.asarray(np.average(np.square(errors / self.size), 0, test.weights))


class LassoSearch(CrossValidated[LinearFunction], LassoModel):
    """Base of LassoCV and ElasticNetCV."""

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score each penalty, and fit all the rows with the best.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The training rows.
        y : array-like of shape (n_rows,)
            The targets.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row counts, in the fits and in the errors.
        groups : array-like of shape (n_rows,), optional
            For a `cv` that keeps groups of rows together.

        Returns
        -------
        self
        """
        rows = self._check_fit_input(X, sparse=True, **IN_PLACE)
        weights = check_sample_weight(sample_weight, rows.shape[0])
        block = Block(
            rows, self._check_targets(y, rows.shape[0]), weights, thread_count(self.n_jobs)
        )
        table, ratios, given = block.table(), self._l1_ratios(), self._given_alphas()
        require_finite_table(table)
        search = Search(self, X, rows, block.y, weights, groups)
        folds = _Folds(
            table, search, self._constraints(), self.alphas if given is None else len(given)
        )
        grids = self._grids(folds, ratios) if given is None else np.tile(given, (len(ratios), 1))
        control = self._control().but(watcher=search.watcher).unreported()

        def follow(path: tuple[int, int]) -> tuple[Doubles, bool]:
            ratio, fold = path
            return _follow_path(folds, fold, grids[ratio], ratios[ratio], control)

        paths = list(product(range(len(ratios)), range(len(search.folds))))
        found, converged = zip(*parallel_map(follow, paths, control.threads), strict=True)
        errors = np.reshape(found, (len(ratios), len(search.folds), -1)).transpose(0, 2, 1)
        means = errors.mean(axis=2)
        middle = grids.shape[1] // 2  # if there was no time to score any
        best = middle if np.isnan(means).all() else int(np.nanargmin(means))
        self.alpha_, ratio = float(grids.flat[best]), ratios[best // grids.shape[1]]
        self._keep_ratio(ratio)
        self._n_folds = len(search.folds)
        with np.errstate(over="ignore"):
            errors = errors * folds.size * folds.size
        self.mse_path_ = np.ascontiguousarray(errors[0] if len(ratios) == 1 else errors)
        self.alphas_ = grids[0] if len(ratios) == 1 or given is not None else grids
        advice = None if all(converged) else "A fold did not: raise max_iter, tol or eps."
        self._fit_net(Rows(block), self.alpha_, ratio, advice=search.advice or advice)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    @classmethod
    def _check_state(cls, state: State) -> None:
        super()._check_state(state)
        state.number("alpha_")
        alphas, errors = (state.instance(name, np.ndarray) for name in ("alphas_", "mse_path_"))
        state.require("alphas_", alphas.ndim in (1, 2) and alphas.dtype.kind == "f")
        state.require("mse_path_", errors.ndim in (2, 3) and errors.dtype.kind == "f")
        state.require("mse_path_", errors.shape[-2:] == (alphas.shape[-1], state.count("_n_folds")))

    def _l1_ratios(self) -> list[float]:
        return [1.0]

    def _keep_ratio(self, l1_ratio: float) -> None:
        """Record the best one, if there was a choice."""

    def _given_alphas(self) -> Doubles | None:
        """Return them in falling order, or None for a count."""
        check_real(self.eps, "eps", above=0)
        if isinstance(self.alphas, Integral):
            check_integer(self.alphas, "alphas", at_least=1, at_most=100_000)
            return None
        alphas = check_vector([] if self.alphas is None else np.atleast_1d(self.alphas), "alphas")
        if not len(alphas) or alphas.min() < 0:
            raise ValueError(f"alphas must be a count, or numbers of at least 0: {self.alphas!r}.")
        return np.sort(alphas)[::-1].copy()

    def _grids(self, folds: _Folds, ratios: list[float]) -> Doubles:
        """Return a row of alphas for each ratio, from the least that leaves every slope at 0."""
        if not min(ratios):
            raise ValueError("An l1_ratio of 0 has no largest alpha: give alphas, or use RidgeCV.")
        largest = folds.solver(None).largest_lasso()
        shares = np.geomspace(1, self.eps, self.alphas)
        return np.outer(np.divide(largest or LEAST_ALPHA, ratios), shares if largest else shares**0)


def _follow_path(
    folds: _Folds, fold: int, alphas: Doubles, l1_ratio: float, control: Control
) -> tuple[Doubles, bool]:
    """Return each alpha's error, or NaN if there was no time, and whether all have converged."""
    errors, converged = np.full(len(alphas), np.nan), True
    if control.has_stopped():
        return errors, converged
    solver, step = folds.solver(fold), SCORED_VALUES // folds.table.n_features + 1
    for start in range(0, len(alphas), step):
        fits = []
        for alpha in alphas[start : start + step].tolist():
            fit = solver.solve(alpha * l1_ratio, alpha * (1 - l1_ratio), control)
            if control.has_stopped():
                break
            fits.append(fit)
        if fits:
            path = stack_fits(fits)
            found = folds.errors(fold, path.coef, path.intercept)
            errors[start : start + len(fits)] = found
            converged &= path.converged
        if control.has_stopped():
            break
    return errors, converged
