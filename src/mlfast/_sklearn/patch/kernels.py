"""The kernel matrices, and the estimators that would store one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import decomposition, kernel_ridge, neighbors
from sklearn.metrics import pairwise
from sklearn.preprocessing import KernelCenterer
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from mlfast._data.types import FLOAT64, Doubles, Floats, Matrix, is_sparse
from mlfast._kernel.formula import (
    ALIASES,
    FORMULAS,
    Formula,
    Gaussian,
    Laplacian,
    RadialKernel,
    checked_gamma,
)
from mlfast._kernel.operator import BATCH_VALUES, KernelOperator, allocate_matrix, combine_rows
from mlfast._model.density import DENSITY_KERNELS, density_of
from mlfast._model.expansion import KernelExpansion
from mlfast._optim.control import Control
from mlfast._runtime.threads import thread_count
from mlfast._sklearn.patch.hooks import Hook
from mlfast._sklearn.patch.terms import (
    decline_if,
    decline_if_slower,
    float_type,
    require_few_targets,
    require_inherited,
    require_positive,
    shape_of,
    strict,
    weights_of,
)
from mlfast._solvers.spectral.components import LEAST_TOL, MOST_STEPS, principal_components
from mlfast._validation import check_matrix, check_matrix_or_sparse
from mlfast.kernel_models import KernelRidge

# scikit-learn solves kernel ridge directly, and so asks for about this residual.
RIDGE_TOL, LINEAR_TOL = 1e-9, 1e-8
# The rows from which mlfast finds components sooner: of narrow rows where scikit-learn decomposes
# the whole matrix, and in any case.
FEWEST_NARROW_ROWS, NARROW_ROW, FEWEST_ROWS = 1000, 32, 4000
# A tree is as quick for so few pairs or rows. With a tolerance, it is quicker beyond the last.
FEWEST_PAIRS, FEWEST_QUERIES, MOST_ROUGH_POINTS = 5000, 4, 50_000


def _kernel_function(kind: type[RadialKernel]) -> Callable[..., Floats]:
    def serve(X: Any, Y: Any = None, gamma: Any = None) -> Floats:
        decline_if(np.ndim(gamma), "gamma is an array")
        count, n = shape_of(X if Y is None else Y)
        decline_if_slower(count < n and not is_sparse(X) and kind is Gaussian, "so few long rows")
        X, Y = pairwise.check_pairwise_arrays(X, Y)
        kernel = kind(checked_gamma(1 / X.shape[1] if gamma is None else float(gamma), "gamma"))
        threads, dtype = thread_count(None), _entry_type(kernel, X, Y)
        operator = KernelOperator(kernel, check_matrix_or_sparse(Y, "Y"), threads)
        rows = operator.Y if X is Y else check_matrix_or_sparse(X, "X")
        if dtype == FLOAT64:
            return operator.matrix(None if X is Y else rows, threads)
        # scikit-learn too computes float32 entries in float64.
        out = allocate_matrix((X.shape[0], Y.shape[0]), dtype)
        step = BATCH_VALUES // Y.shape[0] + 1
        for start in range(0, len(out), step):
            out[start : start + step] = operator.matrix(rows[start : start + step], threads)
        return out

    return serve


def _entry_type(kernel: Formula, *sides: Matrix) -> np.dtype[Any]:
    return FLOAT64 if isinstance(kernel, Laplacian) else float_type(*sides)


def _formula(self: Any, base: type, gamma: float | None, n: int) -> Formula:
    """Return an estimator's kernel, if mlfast's definite kernel of that name is the same."""
    require_inherited(self, base, ["_get_kernel"])
    name = ALIASES.get(self.kernel, self.kernel) if isinstance(self.kernel, str) else None
    decline_if(name not in ("linear", "poly", "rbf", "laplacian"), "mlfast lacks this kernel")
    is_plain = name != "poly" or (float(self.degree).is_integer() and self.coef0 >= 0)
    decline_if(not is_plain, "this polynomial is not a definite kernel")
    width = 1 / n if gamma is None or name == "linear" else checked_gamma(float(gamma), "gamma")
    return FORMULAS[str(name)](width, int(self.degree), float(self.coef0))


def _sums(kernel: Formula, X: Matrix, points: Matrix, theta: Floats, intercept: Any) -> Doubles:
    threads, points = thread_count(None), check_matrix_or_sparse(points, "X_fit_")
    weights = check_matrix(theta.reshape(len(theta), -1), "the coefficients")
    decline_if(points.shape != (len(weights), X.shape[1]), "the fitted attributes do not match")
    coef = combine_rows(points, weights, threads).T if kernel.is_linear else None
    scorer = KernelExpansion(kernel, points, weights, intercept, coef).scorer(threads)
    return scorer(check_matrix_or_sparse(X, "X"), threads).reshape(X.shape[0], *theta.shape[1:])


def _fit_ridge(self: Any, X: Any, y: Any, sample_weight: Any = None) -> Any:
    kernel = _formula(self, kernel_ridge.KernelRidge, self.gamma, shape_of(X)[1] or 1)
    decline_if(np.ndim(self.alpha) or not self.alpha, "alpha is 0, or is given for each target")
    require_few_targets(y, shape_of(X)[0])
    decline_if(isinstance(sample_weight, float), "the weight is one number")
    X, y = validate_data(
        self, X, y, accept_sparse=("csr", "csc"), multi_output=True, y_numeric=True
    )
    weights = weights_of(sample_weight, X)
    require_positive(weights)
    shared = {name: getattr(kernel, name) for name in ("gamma", "degree", "coef0")}
    model = KernelRidge(
        self.alpha, kernel=kernel.name, fit_intercept=False, tol=RIDGE_TOL, **shared
    )
    strict(model).fit(X, y, weights)
    if kernel.is_linear:  # it was solved for the slopes, which the dual coefficients may not give
        errors = _sums(kernel, X, X, model.dual_coef_, 0.0) - model.predict(X)
        decline_if(abs(errors).max() > LINEAR_TOL * np.abs(y).max(), "the columns have an offset")
    dtype = np.result_type(_entry_type(kernel, X), y)
    if weights is not None:  # scikit-learn keeps them in float32 only if they came so
        dtype = np.promote_types(dtype, float_type(np.asarray(sample_weight)))
    self.dual_coef_, self.X_fit_ = model.dual_coef_.astype(dtype), X
    return self


def _predict_ridge(self: Any, X: Any) -> Floats:
    check_is_fitted(self)
    kernel = _formula(self, kernel_ridge.KernelRidge, self.gamma, self.X_fit_.shape[1])
    X = validate_data(self, X, accept_sparse=("csr", "csc"), reset=False)
    dtype = np.result_type(_entry_type(kernel, X, self.X_fit_), self.dual_coef_)
    return _sums(kernel, X, self.X_fit_, self.dual_coef_, 0.0).astype(dtype, copy=False)


def _fit_components(self: Any, X: Any, y: Any = None) -> Any:
    rows, n = shape_of(X)
    require_inherited(self, decomposition.KernelPCA, ["_fit_transform_in_place"])
    kernel = _formula(self, decomposition.KernelPCA, self.gamma, n or 1)
    decline_if(self.max_iter is not None, "max_iter counts ARPACK's own steps")
    decline_if_slower(self.n_components is None, "all the components")
    count, solver = min(self.n_components or rows, rows), self.eigen_solver
    if solver == "auto":
        solver = "arpack" if rows > 200 and count < 10 else "dense"
    decline_if(solver == "arpack" and count == rows, "ARPACK finds fewer components")
    fewest = FEWEST_NARROW_ROWS if solver != "arpack" and n <= NARROW_ROW else FEWEST_ROWS
    decline_if_slower(rows < max(fewest, 30 * count), "so few rows")
    X = validate_data(self, X, accept_sparse="csr", copy=self.copy_X)
    control = Control(tol=LEAST_TOL, max_iter=MOST_STEPS, threads=thread_count(None))
    found = principal_components(
        kernel, check_matrix_or_sparse(X, "X"), np.ones(rows), count, control
    )
    decline_if(not (found.converged and found.values.all()), "a component is lost in rounding")
    dtype, rng = float_type(X), check_random_state(self.random_state)
    if solver == "arpack":
        rng.uniform(size=rows)  # as scikit-learn draws
    elif solver == "randomized":
        rng.normal(size=(rows, count + 10))
    self.gamma_ = 1 / n if self.gamma is None else self.gamma
    self._centerer = centerer = KernelCenterer().set_output(transform="default")
    centerer.n_features_in_, centerer.K_fit_rows_ = rows, found.means.astype(dtype)
    centerer.K_fit_all_ = dtype.type(found.means.mean())
    self.eigenvalues_, self.eigenvectors_ = found.values.astype(dtype), found.vectors.astype(dtype)
    if self.fit_inverse_transform:
        self._fit_inverse_transform(self.eigenvectors_ * np.sqrt(self.eigenvalues_), X)
    self.X_fit_ = X
    return self


def _project(self: Any, X: Any) -> Floats:
    check_is_fitted(self)
    kernel = _formula(self, decomposition.KernelPCA, self.gamma_, self.X_fit_.shape[1])
    values, centerer = self.eigenvalues_.astype(float), self._centerer
    decline_if(not len(values), "there is no component")
    X = validate_data(self, X, accept_sparse="csr", reset=False)
    theta = self.eigenvectors_ / np.sqrt(np.where(values > 0, values, np.inf))
    intercept = np.einsum("i,ik->k", centerer.K_fit_all_ - centerer.K_fit_rows_, theta)
    places = _sums(kernel, X, self.X_fit_, theta - theta.mean(axis=0), intercept)
    return places.astype(float_type(X, self.X_fit_, self.eigenvectors_), copy=False)


def _score_samples(self: Any, X: Any) -> Doubles:
    check_is_fitted(self)
    parts = (type(each).__name__ for each in self.tree_.__getstate__())  # its metric is among them
    is_known = self.kernel in DENSITY_KERNELS and "EuclideanDistance64" in parts
    decline_if(not is_known, "mlfast lacks this kernel or this metric")
    points, weights, rows = np.asarray(self.tree_.data), self.tree_.sample_weight, shape_of(X)[0]
    decline_if_slower(rows < FEWEST_QUERIES or rows * len(points) < FEWEST_PAIRS, "so few rows")
    is_rough = self.atol or self.rtol
    decline_if_slower(is_rough and len(points) > MOST_ROUGH_POINTS, "so many rows to a tolerance")
    shares = None if weights is None else np.asarray(weights)
    density = density_of(self.kernel, self.bandwidth_, points, shares)
    threads = thread_count(None)
    scorer = density.scorer(threads)
    X = validate_data(self, X, order="C", dtype=np.float64, reset=False)
    return scorer(check_matrix(X, "X"), threads)


HOOKS = [
    Hook(pairwise, "rbf_kernel", _kernel_function(Gaussian)),
    Hook(pairwise, "laplacian_kernel", _kernel_function(Laplacian)),
    Hook(kernel_ridge.KernelRidge, "fit", _fit_ridge),
    Hook(kernel_ridge.KernelRidge, "predict", _predict_ridge),
    Hook(decomposition.KernelPCA, "fit", _fit_components),
    Hook(decomposition.KernelPCA, "transform", _project),
    Hook(neighbors.KernelDensity, "score_samples", _score_samples),
]
