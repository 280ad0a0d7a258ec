"""Linear regression estimators: solved directly, or by descent.

All minimise Σ w (y − h(x))² + alpha ‖coef‖², with the intercept unpenalised. Where that has many
solutions, all return the one of least norm in weighted, standardised columns.
"""

from functools import partial
from typing import Any, Literal, Self

import numpy as np

from mlfast._data.source import Rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._estimator.base import atomic_fit
from mlfast._estimator.linear_model import (
    NOTHING_KEPT,
    DirectModel,
    LinearModel,
    check_streamed_width,
    table_of,
)
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._runtime.threads import thread_count
from mlfast._solvers.descent.scaled_descent import (
    DescentOutcome,
    DescentSettings,
    descend_on_moments,
    descend_on_table,
)
from mlfast._solvers.least_squares.inference import RegressionSummary, describe, describe_exact_fit
from mlfast._solvers.least_squares.summary import KeptRows
from mlfast._solvers.moments.covariance import Moments, measure
from mlfast._solvers.moments.standard_form import LinearSolution
from mlfast._solvers.small.linear import descend_small
from mlfast._validation import (
    check_flag,
    check_integer,
    check_option,
    check_real,
    check_sample_weight,
    check_seed,
    check_share,
    check_vector,
    has_own_labels,
)

# scikit-learn's names for its routes to the one optimum.
RIDGE_SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class LinearRegression(DirectModel):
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
        Whether to keep every coefficient at or above 0.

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

    def summary(
        self, coverage: float = 0.95, *, frequency_weights: bool = False
    ) -> RegressionSummary:
        """Return the coefficients with their standard errors, tests and confidence intervals.

        They assume independent errors, whose variances are inversely proportional to the sample
        weights. X is not read again, so this also works after `partial_fit`, Dask and `load`.

        Parameters
        ----------
        coverage : float, default 0.95
            How often such an interval holds the true coefficient.
        frequency_weights : bool, default False
            Whether a weight counts as that many repeats of its row. By default it is a relative
            precision, so multiplying all the weights by one number changes no error or test.

        Returns
        -------
        RegressionSummary
            A record that prints as a table. It has `names`, `coef`, `stderr`, `t`, `p`, `interval`
            and `identified`, with the intercept first, and `residual_std`, `r2` and `dof`.
        """
        self._require_fitted()
        check_share(coverage, "coverage")
        if self.positive:
            raise ValueError("summary needs positive=False: its formulas ignore the constraint.")
        repeats = check_flag(frequency_weights, "frequency_weights")
        n, threads = self.n_features_in_, thread_count(self.n_jobs)
        names = self._column_labels or [f"x{j}" for j in range(n)]
        intercept = self.intercept_ if self.fit_intercept or np.any(self.intercept_) else None
        kept = self._kept()
        if isinstance(kept, KeptRows):
            check_streamed_width(n, "summary")
            kept = measure(Table(*kept, threads), rooted=False)
        if kept is not None:
            return describe(kept, names, self.coef_, intercept, coverage, repeats, threads)
        if self.rank_ is not None and not repeats:
            n_independent = self.rank_ + (intercept is not None)
            if vars(self).get("_row_count") == n_independent:
                return describe_exact_fit(names, self.coef_, intercept, self.rank_, coverage)
        raise ValueError(
            f"summary needs the rows' moments, which this model lacks. {NOTHING_KEPT} Use "
            "partial_fit in place of fit."
        )


class Ridge(DirectModel):
    """Least squares with the penalty alpha ‖coef‖².

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default 1.0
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
        Whether to keep every coefficient at or above 0.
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
        alpha: Any = 1.0,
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

    def _alpha(self) -> float | Doubles:
        check_option(self.solver, "solver", RIDGE_SOLVERS)
        if self.max_iter is not None:
            check_integer(self.max_iter, "max_iter", at_least=1)
        check_seed(self.random_state)
        if not hasattr(self.alpha, "__len__") or isinstance(self.alpha, str):
            return check_real(self.alpha, "alpha", at_least=0)
        if has_own_labels(self.alpha):
            raise ValueError("alpha has labels. Pass an array in the order of y's columns.")
        alphas = check_vector(np.atleast_1d(self.alpha), "alpha")
        check_real(alphas.min(initial=0), "alpha", at_least=0)
        return float(alphas[0]) if len(alphas) == 1 else alphas


class GradientDescentRegressor(LinearModel):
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
        Whether a fit starts from `coef_` and `intercept_`: the previous fit's, or your own.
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
        X = self._check_resumable_input(X)
        weights = check_sample_weight(sample_weight, X.shape[0])
        return self._fit_rows(Rows(self._block(X, y, weights)))

    @classmethod
    def _check_state(cls, state: State) -> None:
        LinearFunction.check(state)
        state.array("cost_history_", state.count("n_iter_") + 1, finite=False)
        state.instance("converged_", bool)

    def _fit_rows(self, rows: Rows) -> Self:
        if (block := rows.in_memory()) is not None:  # each step may read the rows again
            table = table_of(block)
            settings = self._settings(table.n_targets)
            outcome = descend_small(table, settings) or descend_on_table(table, settings)
            return self._keep_outcome(outcome, block.y.ndim == 1)
        moments, vector, _ = self._summary(rows, partial(measure, rooted=False))
        assert isinstance(moments, Moments)
        settings = self._settings(moments.n_targets)
        return self._keep_outcome(descend_on_moments(moments, rows.n_features, settings), vector)

    def _settings(self, n_targets: int) -> DescentSettings:
        rate = start = None
        if isinstance(self.learning_rate, str):
            check_option(self.learning_rate, "learning_rate", ["auto"])
        else:
            rate = check_real(self.learning_rate, "learning_rate", above=0)
        if self._resumes():
            start = LinearSolution(*self._warm_start(n_targets, "targets"), None)
        return DescentSettings(
            intercept=check_flag(self.fit_intercept, "fit_intercept"),
            alpha=check_real(self.alpha, "alpha", at_least=0),
            tol=check_real(self.tol, "tol", at_least=0),
            max_iter=check_integer(self.max_iter, "max_iter", at_least=1),
            threads=thread_count(self.n_jobs),
            rate=rate,
            start=start,
            watcher=self._progress.watcher,
        )

    def _keep_outcome(self, outcome: DescentOutcome, vector: bool) -> Self:
        self._keep_solution(outcome.solution, vector)
        self.cost_history_ = outcome.cost_history
        self.n_iter_ = len(outcome.cost_history) - 1
        other = (
            "LinearRegression or Ridge" if self.learning_rate == "auto" else 'learning_rate="auto"'
        )
        self._conclude(outcome.converged, f"Raise max_iter, or use {other}.")
        return self
