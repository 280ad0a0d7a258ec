"""Linear regression estimators: solved directly, or by descent.

All minimise Σ w (y − h(x))² + alpha ‖coef‖², with the intercept unpenalised. Where that has many
solutions, all return the one of least norm in weighted, standardised columns.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._estimator.base import Regressor, atomic_fit, atomic_update
from mlfast._runtime.threads import thread_count
from mlfast._solvers.linear.hypothesis import hypothesis
from mlfast._solvers.linear.least_squares import solve_moments, solve_table
from mlfast._solvers.linear.moments import Moments, measure, require_finite_table
from mlfast._solvers.linear.scaled_descent import (
    USUAL_STEPS,
    DescentOutcome,
    DescentSettings,
    descend_on_moments,
    descend_on_table,
)
from mlfast._solvers.linear.standard_form import LinearSolution
from mlfast._solvers.linear.summary import (
    FEW_COLUMNS,
    KeptRows,
    LinearSummary,
    copy_rows,
    merge_summaries,
    summarise,
)
from mlfast._solvers.linear.wide import solve_wide
from mlfast._storage.state import State
from mlfast._validation import (
    IN_PLACE,
    check_flag,
    check_integer,
    check_matrix_or_sparse,
    check_option,
    check_random_state,
    check_real,
    check_sample_weight,
)

# The moments of this many columns take 0.8 GB, and a pass holds several.
MAX_STREAMED_COLUMNS = 10_000
# A direct solution treats zeros like any value. Past this many multiply-adds, about 0.1 s, sparse
# data is solved by conjugate directions instead.
MAX_SPARSE_WORK = 5e9
SPARSE_TOL, SPARSE_MAX_ITER = 1e-13, 20_000
# A step spends about this many multiply-adds' time on each stored value.
SPARSE_VALUE_WORK = 40
# Up to this size, the steps may cost as much as the direct solution, which then takes over.
MAX_SPARSE_RESCUE = 4000
# scikit-learn's names for its routes to the one optimum.
RIDGE_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class _LinearModel(Regressor):
    """The input, the coefficients and the predictions that the three estimators share."""

    fit_intercept: bool
    n_jobs: int | None
    coef_: Doubles
    intercept_: Doubles | float

    def predict(self, X: Any) -> Doubles:
        """Return `X @ coef_.T + intercept_`, in float64.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        X = self._check_input(X, sparse=True, **IN_PLACE)
        return hypothesis(X, self.coef_.T, self.intercept_, n_jobs=self.n_jobs)

    def _table(self, X: Any, y: Any, weights: Doubles | None) -> Table:
        y = self._check_targets(y, X.shape[0], multi_output=True, **IN_PLACE)
        table = Table(X, y, weights, thread_count(self.n_jobs))
        if weights is not None and not weights.all():  # the solvers never read those rows
            require_finite_table(table)
        return table

    def _summarise(self, X: Any, y: Any, sample_weight: Any) -> LinearSummary | None:
        """Check and summarise one block of rows. Return None if it has no weight."""
        X = check_matrix_or_sparse(X, "X", allow_empty=True, **IN_PLACE)
        weights = check_sample_weight(sample_weight, X.shape[0], allow_all_zero=True)
        if not X.shape[0]:
            return None
        table = self._table(X, y, weights)
        if weights is not None and not weights.any():
            return None
        return LinearSummary(self._measure(table), table.y.ndim == 1)

    def _measure(self, table: Table) -> Moments | KeptRows:
        return measure(table, rooted=False)

    def _merge(self, summaries: Sequence[LinearSummary]) -> LinearSummary:
        content = merge_summaries([part.content for part in summaries], thread_count(self.n_jobs))
        return LinearSummary(content, summaries[0].vector)

    def _adopt(self, solution: LinearSolution, vector: bool) -> None:
        self.coef_ = solution.coef[0] if vector else solution.coef
        self.intercept_ = solution.intercept[0] if vector else solution.intercept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags


class _DirectModel(_LinearModel):
    """A fit keeps `_moments`, or if it measured none, `_rows`. An old model may have neither."""

    copy_X: bool
    tol: float
    positive: bool
    _moments: dict[str, Any] | None
    _rows: dict[str, Any]
    rank_: int | None

    def _objective(self) -> tuple[bool, float]:
        """Check the parameters, and return `fit_intercept` and alpha."""
        check_flag(self.copy_X, "copy_X")
        check_real(self.tol, "tol", at_least=0)
        if check_flag(self.positive, "positive"):
            raise ValueError("positive=True is not supported: coefficients may take either sign.")
        return check_flag(self.fit_intercept, "fit_intercept"), 0.0

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve for the coefficients.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The training rows. A float32 or float64 array is read in place.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        objective = self._objective()
        X = self._check_fit_input(X, sparse=True, **IN_PLACE)
        table = self._table(X, y, check_sample_weight(sample_weight, X.shape[0]))
        return self._keep(*self._solve(table, *objective), table.y.ndim == 1)

    @atomic_update
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to those already seen. Any split into chunks gives the model of the whole.

        The rows are read once, into a QR factor, so the answer is not refined as `fit`'s is. While
        the rows take less room than that factor would, the model keeps a copy of them instead.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            More training rows.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        fitted = self.__sklearn_is_fitted__()
        X = (self._check_input if fitted else self._check_fit_input)(X, sparse=True, **IN_PLACE)
        weights = check_sample_weight(sample_weight, X.shape[0], allow_all_zero=fitted)
        summary = self._summarise(X, y, weights)
        if summary is None:
            return self
        if not fitted:
            return self._fit_summary(summary)
        targets, before = 1 if summary.vector else np.shape(y)[1], np.size(self.intercept_)
        if targets != before:
            raise ValueError(f"y has {targets} target(s), but earlier y had {before}.")
        return self._fit_summary(self._merge([self._kept_summary(), summary]))

    @classmethod
    def _check_state(cls, state: State) -> None:
        targets = state.intercept()
        state.array("coef_", *targets, state.n)
        if not state.is_none("rank_"):
            state.require("rank_", state.count("rank_") <= state.n)
        if not state.is_none("_moments"):
            width = state.n + math.prod(targets)
            state.fields("_moments")
            state.require("_moments", state.number("_moments.weight") > 0)
            state.require("_moments", (state.array("_moments.unit", width) > 0).all())
            state.array("_moments.origin", width)
            state.array("_moments.offset", width)
            state.array("_moments.matrix", width, width)
            state.instance("_moments.rooted", bool)
        elif "_rows" in state.unchecked:
            state.fields("_rows")
            rows = state.array("_rows.X", None, state.n, sparse=True).shape[0]
            state.require("_rows", len(state.array("_rows.y", rows, math.prod(targets))))
            if not state.is_none("_rows.weights"):
                weights = state.array("_rows.weights", rows)
                state.require("_rows", weights.min() >= 0 and weights.any())

    def _measure(self, table: Table) -> Moments | KeptRows:
        self._objective()
        return summarise(table)

    def _fit_summary(self, summary: LinearSummary) -> Self:
        content, threads = summary.content, thread_count(self.n_jobs)
        if isinstance(content, KeptRows):
            solution, content = self._solve(Table(*content, threads), *self._objective())
        else:
            solution = solve_moments(content, self.n_features_in_, *self._objective(), threads)
        return self._keep(solution, content, summary.vector)

    def _keep(self, solution: LinearSolution, content: Moments | KeptRows, vector: bool) -> Self:
        self._adopt(solution, vector)
        self.rank_ = solution.rank
        if isinstance(content, Moments):
            self._moments = content._asdict()
            self.__dict__.pop("_rows", None)
        else:
            self._moments, self._rows = None, content._asdict()
        return self

    def _kept_summary(self) -> LinearSummary:
        if self._moments is not None:
            return LinearSummary(Moments(**self._moments), self.coef_.ndim == 1)
        if "_rows" not in vars(self):
            raise ValueError(
                "partial_fit cannot go on from this model: an earlier mlfast fitted it on wide, or "
                "large and sparse, X and kept nothing of the rows. Fit it again."
            )
        return LinearSummary(KeptRows(**self._rows), self.coef_.ndim == 1)

    def _solve(
        self, table: Table, intercept: bool, alpha: float
    ) -> tuple[LinearSolution, Moments | KeptRows]:
        solution = self._iterate_if_cheaper(table, intercept, alpha) if table.sparse else None
        if solution is None and table.n_features >= max(table.n_rows, FEW_COLUMNS + 1):
            solution = solve_wide(table, intercept, alpha)
        if solution is None:
            return solve_table(table, intercept, alpha)
        return solution, copy_rows(table)

    def _iterate_if_cheaper(
        self, table: Table, intercept: bool, alpha: float
    ) -> LinearSolution | None:
        """Solve a large sparse table by descent. Return None if it should be solved directly."""
        m, n = table.n_rows, table.n_features
        direct_work, rescuable = m * n * min(m, n) / 2, min(m, n) <= MAX_SPARSE_RESCUE
        if direct_work <= MAX_SPARSE_WORK:
            return None
        step_work = SPARSE_VALUE_WORK * (table.X.size + m + n) * table.n_targets
        steps = min(int(direct_work / step_work), SPARSE_MAX_ITER) if rescuable else SPARSE_MAX_ITER
        if steps < USUAL_STEPS and rescuable:
            return None
        outcome = descend_on_table(
            table, DescentSettings(intercept, alpha, SPARSE_TOL, steps, table.threads)
        )
        if rescuable and not outcome.converged:
            return None
        advice = "This sparse X is ill-conditioned: use Ridge with a larger alpha."
        self._progress.conclude(self, outcome.converged, advice)
        return outcome.solution


def check_streamed_width(n_features: int) -> None:
    """Refuse a table whose moments are too large to be kept and merged."""
    if n_features > MAX_STREAMED_COLUMNS:
        raise ValueError(
            f"X has {n_features:,} features, but a fit in chunks keeps a square matrix of them and "
            f"takes at most {MAX_STREAMED_COLUMNS:,}. Call fit on all the rows instead."
        )


class LinearRegression(_DirectModel):
    """Ordinary least squares.

    Well-conditioned data is read once. Other data takes a few more passes, and the answer is then
    close to that of exact arithmetic.

    Parameters
    ----------
    fit_intercept : bool, default True
        Whether the model has an intercept.
    copy_X : bool, default True
        Accepted as in scikit-learn. X is never modified.
    tol : float, default 1e-6
        Accepted as in scikit-learn. The answer is always found to full accuracy.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.
    positive : bool, default False
        Only False is supported.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The slopes. If many fit equally well, those of least norm in standardised columns.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0.
    rank_ : int or None
        The rank of X, centred if there is an intercept. None if X was large and sparse, and so was
        solved by iteration.

    Examples
    --------
    >>> import mlfast
    >>> model = mlfast.LinearRegression().fit([[1, 1], [2, 1], [2, 3], [4, 4]], [6, 7, 11, 15])
    >>> model.coef_.round(9), float(model.intercept_.round(9))
    (array([1., 2.]), 3.0)
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive


class Ridge(_DirectModel):
    """Least squares with the penalty alpha ‖coef‖².

    Parameters
    ----------
    alpha : float, default 1.0
        The strength of the penalty, which applies in the units of X.
    fit_intercept : bool, default True
        Whether the model has an intercept, which is not penalised.
    copy_X : bool, default True
        Accepted as in scikit-learn. X is never modified.
    max_iter : int, optional
        Accepted as in scikit-learn, and unused.
    tol : float, default 1e-4
        Accepted as in scikit-learn. The answer is always found to full accuracy.
    solver : str, default "auto"
        Any of scikit-learn's. They share one optimum, and `fit` chooses its own route to it.
    positive : bool, default False
        Only False is supported.
    random_state : int, RandomState or Generator, optional
        Accepted as in scikit-learn. Nothing here is random.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The slopes.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0.
    rank_ : int or None
        The rank of X, as in `LinearRegression`.
    n_iter_ : int
        Always 1. scikit-learn expects it of an estimator that takes `max_iter`.

    Examples
    --------
    >>> import mlfast
    >>> mlfast.Ridge(alpha=2).fit([[-1], [0], [1]], [-4, 0, 4]).coef_.round(9)
    array([2.])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def n_iter_(self) -> int:
        self._require_fitted()
        return 1

    def _objective(self) -> tuple[bool, float]:
        check_option(self.solver, "solver", RIDGE_SOLVERS)
        if self.max_iter is not None:
            check_integer(self.max_iter, "max_iter", at_least=1)
        if self.random_state is not None:
            check_random_state(self.random_state)
        return super()._objective()[0], check_real(self.alpha, "alpha", at_least=0)


class GradientDescentRegressor(_LinearModel):
    """Least squares, or ridge regression, by batch gradient descent.

    It standardises the columns inside, and reports the model in the units of X and y.

    Parameters
    ----------
    learning_rate : "auto" or float, default "auto"
        "auto" steps along conjugate directions, which needs no tuning. A number takes textbook
        steps on the standardised columns, from zeros.
    alpha : float, default 0.0
        The strength of the penalty alpha ‖coef‖², as in `Ridge`.
    fit_intercept : bool, default True
        Whether the model has an intercept. Without one, the columns are scaled but not centred.
    max_iter : int, default 10_000
        The most steps to take.
    tol : float, default 1e-12
        Stop when the gradient is this share of the gradient at the best constant model.
    warm_start : bool, default False
        Whether a fit starts from the previous fit's coefficients.
    max_time : float, optional
        The most seconds to spend.
    verbose : bool, default False
        Whether to show a progress bar.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The slopes.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0.
    cost_history_ : ndarray of shape (n_iter_ + 1,)
        The cost at the start and after each step, in the units of y. It is the objective divided by
        twice the total weight, summed over the targets.
    n_iter_ : int
        The number of steps taken.
    converged_ : bool
        Whether the gradient fell to `tol`, or to its own rounding.

    Examples
    --------
    >>> import mlfast
    >>> houses, prices = [[1000, 2], [1500, 2], [2000, 4], [3000, 5]], [170, 220, 290, 400]
    >>> model = mlfast.GradientDescentRegressor().fit(houses, prices)
    >>> model.predict([[1650, 3]]).round(6)
    array([245.])
    """

    def __init__(
        self,
        learning_rate: Literal["auto"] | float = "auto",
        *,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        max_iter: int = 10_000,
        tol: float = 1e-12,
        warm_start: bool = False,
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.learning_rate = learning_rate
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.max_time = max_time
        self.verbose = verbose
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Descend to the coefficients.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The training rows. A float32 or float64 array is read in place.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        self

        Raises
        ------
        DivergenceError
            If a numeric `learning_rate` makes the cost rise.
        """
        check = self._check_input if self._resumes() else self._check_fit_input
        X = check(X, sparse=True, **IN_PLACE)
        table = self._table(X, y, check_sample_weight(sample_weight, X.shape[0]))
        outcome = descend_on_table(table, self._settings(table.n_targets))
        return self._finish(outcome, table.y.ndim == 1)

    @classmethod
    def _check_state(cls, state: State) -> None:
        state.array("coef_", *state.intercept(), state.n)
        state.array("cost_history_", state.count("n_iter_") + 1, finite=False)
        state.instance("converged_", bool)

    def _fit_summary(self, summary: LinearSummary) -> Self:
        moments, n = summary.content, self.n_features_in_
        assert isinstance(moments, Moments)
        settings = self._settings(len(moments.matrix) - n)
        return self._finish(descend_on_moments(moments, n, settings), summary.vector)

    def _resumes(self) -> bool:
        return check_flag(self.warm_start, "warm_start") and "coef_" in vars(self)

    def _settings(self, n_targets: int) -> DescentSettings:
        rate = start = None
        if isinstance(self.learning_rate, str):
            check_option(self.learning_rate, "learning_rate", ["auto"])
        else:
            rate = check_real(self.learning_rate, "learning_rate", above=0)
        if self._resumes():
            start = LinearSolution(np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_), None)
            if start.coef.shape != (n_targets, self.n_features_in_):
                raise ValueError("warm_start needs as many features and targets as the last fit.")
        return DescentSettings(
            check_flag(self.fit_intercept, "fit_intercept"),
            check_real(self.alpha, "alpha", at_least=0),
            check_real(self.tol, "tol", at_least=0),
            check_integer(self.max_iter, "max_iter", at_least=1),
            thread_count(self.n_jobs),
            rate,
            start,
            self._progress.watch,
        )

    def _finish(self, outcome: DescentOutcome, vector: bool) -> Self:
        self._adopt(outcome.solution, vector)
        self.cost_history_ = outcome.cost_history
        self.n_iter_ = len(outcome.cost_history) - 1
        other = (
            "LinearRegression or Ridge" if self.learning_rate == "auto" else 'learning_rate="auto"'
        )
        self._conclude(outcome.converged, f"Raise max_iter, or use {other}.")
        return self
