"""LinearRegression, and ridge regression and classification with their searches."""

import math
from typing import Any

import numpy as np
from scipy import linalg
from sklearn import linear_model
from sklearn.linear_model import _ridge
from sklearn.utils.validation import validate_data

from mlfast._data.types import FLOAT32, FLOAT64, Doubles, Matrix, is_sparse
from mlfast._runtime.blas import blas_call
from mlfast._runtime.threads import thread_count
from mlfast._sklearn.patch.hooks import Hook
from mlfast._sklearn.patch.terms import (
    decline_if,
    decline_if_slower,
    float_type,
    require_few_targets,
    require_full_rank,
    require_plain_intercept,
    require_positive,
    shape_of,
    strict,
    weights_of,
)
from mlfast._solvers.moments.covariance import Moments
from mlfast.linear import LinearRegression, Ridge
from mlfast.linear_search import RidgeCV

# With fewer rows for each column, the singular values are most of the work.
TALL_RATIO = 4
# Within this factor of the cutoff, rounding decides whether a singular value counts.
CUTOFF_MARGIN = 10
# Between these rows for each column, many have a leverage near 1, and mlfast takes care over them.
NEARLY_SQUARE = 0.3, 2.5
# Beyond so many, both libraries spend a search in one dense decomposition.
MOST_SPARSE_COLUMNS = 200


def _fit_least_squares(self: Any, X: Any, y: Any, sample_weight: Any = None) -> Any:
    require_plain_intercept(self)
    decline_if(is_sparse(X), "on sparse rows, the answer depends on where LSQR stops")
    rows, n = shape_of(X)
    decline_if(rows <= n + 1, "a wide table has more than one best fit")
    decline_if_slower(rows < TALL_RATIO * n, "a nearly square table")
    X, y = validate_data(self, X, y, y_numeric=True, multi_output=True)
    weights, dtype = weights_of(sample_weight, X), float_type(X)
    model = LinearRegression(fit_intercept=self.fit_intercept, positive=self.positive)
    moments = strict(model).fit(X, y, weights)._kept()
    decline_if(not isinstance(moments, Moments), "nearly all the weight is on one row")
    assert isinstance(moments, Moments)
    coef, intercept = model.coef_, model.intercept_
    if self.positive:
        decline_if(model.rank_ != n, "dependent columns have more than one best fit")
        dtype = dtype if self.fit_intercept else FLOAT64  # which SciPy's nnls gives
    else:
        mean = (moments.origin + moments.offset) * moments.unit * self.fit_intercept
        solution, rank, singular = _truncated(moments, self.fit_intercept, self.tol, dtype)
        if rank < n:
            coef = solution.T.reshape(coef.shape)
            intercept = mean[n:].reshape(np.shape(intercept)) - coef @ mean[:n]
        self.rank_, self.singular_ = rank, singular.astype(dtype)
    _keep(self, coef, intercept, dtype)
    return self


def _truncated(
    moments: Moments, intercept: bool, tol: float, dtype: np.dtype[Any]
) -> tuple[Doubles, int, Doubles]:
    """Do as SciPy's `lstsq` does on the centred rows, from their triangular factor."""
    n, root = moments.n_features, moments.root(thread_count(None))
    if not intercept:
        root = np.vstack([root, moments.origin + moments.offset])
    with np.errstate(over="ignore"), blas_call():
        root = root * moments.unit * math.sqrt(moments.weight)
        solution, _, rank, singular = linalg.lstsq(root[:, :n], root[:, n:], tol)
        cutoff = tol * singular[0]
        noise = singular[0] * (1e-6 if dtype == FLOAT32 else 1e-13)
        is_unsure = (singular < CUTOFF_MARGIN * max(cutoff, noise)) & (
            np.maximum(singular, noise) > cutoff / CUTOFF_MARGIN
        )
        decline_if(is_unsure.any() or not singular[0], "rounding decides the rank")
    return solution, rank, singular


def _fit_ridge(self: Any, X: Matrix, y: Any, sample_weight: Any = None) -> Any:
    """X and y have been checked. A classifier's y has a column of ±1 for each class."""
    require_plain_intercept(self)
    solver = _ridge.resolve_solver_for_numpy(self.positive, False, is_sparse(X))
    is_direct = self.solver in ("cholesky", "svd") and not (is_sparse(X) or self.positive)
    decline_if(self.solver not in ("auto", solver) and not is_direct, "it names another solver")
    decline_if(self.max_iter is not None, "max_iter counts the solver's own steps")
    require_few_targets(y, X.shape[0])
    weights, alpha, dtype = weights_of(sample_weight, X), np.ravel(self.alpha), float_type(X)
    if not alpha.all():
        require_full_rank(X, weights, self.fit_intercept)
    penalty = alpha[0] if len(alpha) == 1 else alpha
    model = Ridge(penalty, fit_intercept=self.fit_intercept, positive=self.positive)
    strict(model).fit(X, y, weights)
    self.n_iter_, self.solver_ = None, solver if self.solver == "auto" else self.solver
    _keep(self, _flattened(model.coef_), model.intercept_, dtype)
    return self


def _leave_one_out(
    self: Any, X: Any, y: Any, sample_weight: Any = None, score_params: Any = None
) -> Any:
    decline_if(self.scoring is not None, "it has a scorer")
    decline_if(self.gcv_mode == "svd" and is_sparse(X), "sparse rows have no svd mode")
    rows, n = shape_of(X)
    decline_if_slower(NEARLY_SQUARE[0] * n < rows < NEARLY_SQUARE[1] * n, "a nearly square table")
    decline_if_slower(is_sparse(X) and n > MOST_SPARSE_COLUMNS, "so many sparse columns")
    require_few_targets(y, rows)
    given = getattr(X, "dtype", FLOAT64)
    dtype = given if given.kind == "f" else FLOAT64
    formats = ["csr", "csc", "coo"]
    X, y = validate_data(self, X, y, accept_sparse=formats, multi_output=True, y_numeric=True)
    weights = weights_of(sample_weight, X)
    require_positive(weights)
    decline_if(rows < 3, "there are too few rows to leave one out")
    decline_if(self.alpha_per_target and y.shape[1:] == (1,), "one target has a list of alphas")
    model = RidgeCV(
        self.alphas,
        fit_intercept=self.fit_intercept,
        store_cv_results=self.store_cv_results,
        alpha_per_target=self.alpha_per_target and y.size > rows,
    )
    strict(model).fit(X, y, weights)
    self.alpha_, self.best_score_ = model.alpha_, np.asarray(model.best_score_)[()]
    if self.store_cv_results:
        self.cv_results_ = model.cv_results_.astype(dtype)
    _keep(self, _flattened(model.coef_), model.intercept_, dtype)
    return self


def _flattened(coef: Doubles) -> Doubles:
    return coef[0] if coef.shape[:-1] == (1,) else coef


def _keep(self: Any, coef: Doubles, intercept: Doubles | float, dtype: np.dtype[Any]) -> None:
    self.coef_ = coef.astype(dtype, order="F")
    self.intercept_ = np.asarray(intercept, dtype)[()] if self.fit_intercept else 0.0


HOOKS = [
    Hook(linear_model.LinearRegression, "fit", _fit_least_squares),
    Hook(_ridge._BaseRidge, "fit", _fit_ridge),
    Hook(_ridge._RidgeGCV, "fit", _leave_one_out),
]
