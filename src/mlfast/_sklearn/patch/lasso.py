"""Lasso and ElasticNet, and the folds of their searches."""

import math
from numbers import Number
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.linear_model import _coordinate_descent
from sklearn.utils.validation import validate_data

from mlfast._data.types import Doubles, Indices, Matrix, is_sparse
from mlfast._runtime.blas import blas_call
from mlfast._sklearn.patch.hooks import Hook
from mlfast._sklearn.patch.terms import (
    LOOSEST_TOL,
    decline_if,
    decline_if_slower,
    draw_seeds,
    float_type,
    require_plain_intercept,
    require_solve,
    shape_of,
    strict,
    weights_of,
)
from mlfast._solvers.lasso.regression import COLUMNS_PER_SOLVE
from mlfast.lasso import ElasticNet, ElasticNetCV

# Beyond a few columns, coordinate descent is as quick on so few values, or on unrelated columns.
FEWEST_VALUES, FEWEST_PATH_VALUES = 100_000, 2000
# Columns are related if one direction has this share of the variance of a sample of this shape.
RELATED_SHARE, SAMPLE_SHAPE = 0.15, (200, 32)
PATHS = linear_model.enet_path, linear_model.lasso_path


def _fit(self: Any, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Any:
    decline_if(not check_input, "check_input=False means input of a special form")
    require_plain_intercept(self)
    decline_if(not self.alpha, "alpha is 0")
    decline_if(self.warm_start, "coordinate descent gains more from a warm start")
    options = _options(self.path, vars(self))
    if shape_of(X)[1] > COLUMNS_PER_SOLVE:
        decline_if_slower(not _is_hard_to_sweep(X), "a small table, or on unrelated columns")
    X, y = validate_data(
        self,
        X,
        y,
        accept_sparse=["csr", "csc"],
        accept_large_sparse=False,
        dtype=[np.float64, np.float32],
        multi_output=True,
        y_numeric=True,
    )
    weights = None if isinstance(sample_weight, Number) else weights_of(sample_weight, X)
    model = ElasticNet(
        self.alpha, l1_ratio=self.l1_ratio, fit_intercept=self.fit_intercept, **options
    )
    strict(model).fit(X, y, weights)
    targets = y.size // len(y)
    draw_seeds(self.random_state, targets)
    coef = np.array(model.coef_, X.dtype, order="F").reshape(targets, -1)
    gaps = np.atleast_1d(model.dual_gap_).astype(X.dtype)
    found = coef, gaps, [model.n_iter_] * targets
    self.coef_, self.dual_gap_, self.n_iter_ = (
        (each[0] for each in found) if targets == 1 else found
    )
    self.intercept_ = np.asarray(model.intercept_, X.dtype)[()] if self.fit_intercept else 0.0
    return self


def _score_fold(
    X: Matrix,
    y: Doubles,
    sample_weight: Doubles | None,
    train: Indices,
    test: Indices,
    fit_intercept: bool,
    path: Any,
    path_params: dict[str, Any],
    alphas: Doubles,
    l1_ratio: float,
    **layout: Any,
) -> Doubles:
    """Return the mean squared error on the test rows, for each of the falling alphas."""
    decline_if(y.ndim > 1, "mlfast has no penalty that joins several targets")
    decline_if(not (alphas[-1] and l1_ratio), "a path has no L1 penalty")
    decline_if_slower(is_sparse(X) and X.size < FEWEST_PATH_VALUES, "so few stored values")
    options = _options(path, path_params)
    model = ElasticNetCV(
        l1_ratio=l1_ratio, alphas=alphas, cv=[(train, test)], fit_intercept=fit_intercept, **options
    )
    errors: Doubles = strict(model).fit(X, y, sample_weight).mse_path_[:, 0]
    draw_seeds(path_params["random_state"], len(alphas))
    return errors.astype(float_type(X, y))


def _options(path: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Return those of mlfast's model. Its gap is within tol² of the objective."""
    decline_if(path not in PATHS, "the estimator has a path of its own")
    decline_if(hasattr(given["precompute"], "__array__"), "it is given a Gram matrix")
    require_solve(given["max_iter"], 1000, given.get("verbose"))
    tol = min(math.sqrt(given["tol"]), LOOSEST_TOL)
    return {"positive": given["positive"], "max_iter": given["max_iter"], "tol": tol}


def _is_hard_to_sweep(X: Any) -> bool:
    if is_sparse(X):
        return bool(X.nnz >= FEWEST_VALUES)
    (rows, n), (most_rows, most_columns) = shape_of(X), SAMPLE_SHAPE
    if rows * n < FEWEST_VALUES:
        return False
    places = slice(None, None, rows // most_rows + 1), slice(None, None, n // most_columns + 1)
    table = X if hasattr(X, "shape") else np.asarray(X)
    sample = np.asarray(getattr(table, "iloc", table)[places], float)
    with np.errstate(all="ignore"), blas_call():
        correlations = np.nan_to_num(np.corrcoef(sample, rowvar=False))
        return bool(np.linalg.eigvalsh(correlations)[-1] > RELATED_SHARE * len(correlations))


HOOKS = [
    Hook(linear_model.ElasticNet, "fit", _fit),
    Hook(_coordinate_descent, "_path_residuals", _score_fold),
]
