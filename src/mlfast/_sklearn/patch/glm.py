"""Poisson, gamma, Tweedie and quantile regression."""

import math
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn._loss import loss as losses
from sklearn.linear_model._glm.glm import _GeneralizedLinearRegressor
from sklearn.utils.validation import validate_data

from mlfast._data.rows import as_dense
from mlfast._data.types import Doubles, is_sparse
from mlfast._runtime.blas import blas_call
from mlfast._sklearn.patch.hooks import Declined, Hook
from mlfast._sklearn.patch.terms import (
    LOOSEST_TOL,
    decline_if,
    decline_if_slower,
    float_type,
    require_full_rank,
    require_solve,
    require_vector,
    shape_of,
    strict,
    weights_of,
)
from mlfast._solvers.lasso.working_set import FEW_COEFFICIENTS
from mlfast.glm import TweedieRegressor
from mlfast.quantile import QuantileRegressor

# A row lies on a quantile's fit if its error is under this share of the usual one.
ON_FIT = 1e-7
SEVERAL_FITS = "there is more than one best fit"


def _fit_glm(self: Any, X: Any, y: Any, sample_weight: Any = None) -> Any:
    has_ratio = hasattr(self, "l1_ratio")  # from 1.10, which also records its solver
    decline_if(has_ratio and self.l1_ratio, "mlfast has no L1 penalty for this loss")
    decline_if(not isinstance(self.solver, str), "the solver is the user's own")
    require_solve(self.max_iter, 100, self.verbose)
    require_vector(y)
    loss = self._get_loss()
    model = TweedieRegressor(
        power=_power_of(loss),
        alpha=self.alpha,
        fit_intercept=self.fit_intercept,
        max_iter=self.max_iter,
        tol=min(self.tol, LOOSEST_TOL),
    )
    if self.warm_start and hasattr(self, "coef_"):
        model.warm_start, model.coef_, model.intercept_ = True, self.coef_, self.intercept_
    types = [np.float64, np.float32]
    X, y = validate_data(self, X, y, accept_sparse=["csr", "csc"], dtype=types, y_numeric=True)
    weights = weights_of(sample_weight, X)
    if not self.alpha:
        require_full_rank(X, weights, self.fit_intercept)
    strict(model).fit(X, y, weights)
    self._base_loss, self.n_iter_, self.coef_ = loss, model.n_iter_, model.coef_.astype(X.dtype)
    none = np.zeros((), X.dtype) if has_ratio else 0.0
    self.intercept_ = X.dtype.type(model.intercept_) if self.fit_intercept else none
    if has_ratio:
        self.solver_ = "lbfgs" if self.solver == "auto" else self.solver
    return self


def _power_of(loss: Any) -> float:
    powers = {losses.HalfSquaredError: 0, losses.HalfPoissonLoss: 1, losses.HalfGammaLoss: 2}
    if type(loss) in powers:
        return powers[type(loss)]
    if type(loss) is losses.HalfTweedieLoss and 1 <= loss.closs.power <= 2:
        return float(loss.closs.power)
    if type(loss) is losses.HalfTweedieLossIdentity and not loss.closs.power:
        return 0
    raise Declined("this loss and link may have several optima")


def _fit_quantile(self: Any, X: Any, y: Any, sample_weight: Any = None) -> Any:
    decline_if(not self.solver.startswith("highs") or self.solver_options, "it sets up the solver")
    require_vector(y)
    rows, n = shape_of(X)
    decline_if_slower(n >= FEW_COEFFICIENTS and (is_sparse(X) or rows < n), "so many columns")
    X, y = validate_data(self, X, y, accept_sparse=["csr", "csc", "coo"], y_numeric=True)
    weights = weights_of(sample_weight, X)
    float_type(X)  # HiGHS refuses float16
    shared = {name: getattr(self, name) for name in ("quantile", "alpha", "fit_intercept")}
    model = strict(QuantileRegressor(**shared)).fit(X, y, weights)
    self.coef_, intercept = _corner(model, X, y, weights)
    self.intercept_, self.n_iter_ = intercept if self.fit_intercept else 0.0, model.n_iter_
    return self


def _corner(
    model: QuantileRegressor, X: Any, y: Doubles, weights: Doubles | None
) -> tuple[Doubles, np.float64]:
    """Return the model through the rows on the fit. Of several best fits, mlfast's is no corner."""
    errors = y - model.predict(X)
    is_met = (abs(errors) <= ON_FIT * np.median(abs(errors))) & (weights is None or weights > 0)
    rows = as_dense(X.tocsr()[is_met] if is_sparse(X) else X[is_met]).astype(float)
    used = np.flatnonzero((model.coef_ != 0) | (not model.alpha))
    decline_if(len(rows) < len(used) + model.fit_intercept, SEVERAL_FITS)
    centre = rows[0, used] if model.fit_intercept else np.zeros(len(used))
    shift = errors[is_met][0] if model.fit_intercept else 0.0
    rows = rows[:, used] - centre
    sizes = np.maximum(abs(rows).max(axis=0, initial=0), 1e-300)
    with blas_call():
        step, _, rank, _ = np.linalg.lstsq(rows / sizes, errors[is_met] - shift)
    decline_if(rank < len(used), SEVERAL_FITS)
    if model.fit_intercept and not len(used):  # the next target up may be as good
        below = np.average(errors <= shift, weights=weights)
        decline_if(math.isclose(below, model.quantile), SEVERAL_FITS)
    coef = model.coef_.copy()
    coef[used] += step / sizes
    return coef, np.float64(model.intercept_ + shift - (centre * step / sizes).sum())


HOOKS = [
    Hook(_GeneralizedLinearRegressor, "fit", _fit_glm),
    Hook(linear_model.QuantileRegressor, "fit", _fit_quantile),
]
