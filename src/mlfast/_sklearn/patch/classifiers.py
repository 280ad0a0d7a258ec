"""LinearSVC and logistic regression, in the place of LIBLINEAR and of the path of Cs."""

import math
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import _logistic
from sklearn.svm import _base, _classes
from sklearn.utils.class_weight import compute_class_weight

from mlfast._data.statistics import column_statistics
from mlfast._data.types import Doubles, Matrix, is_sparse
from mlfast._runtime.threads import thread_count
from mlfast._sklearn.patch.hooks import Hook
from mlfast._sklearn.patch.terms import (
    LOOSEST_TOL,
    decline_if,
    decline_if_slower,
    draw_seeds,
    require_full_rank,
    require_solve,
    strict,
    weights_of,
)
from mlfast._sklearn.protocol import CALLBACKS
from mlfast._solvers.glm.scaling import penalised_point
from mlfast._solvers.lasso.working_set import FEW_COEFFICIENTS
from mlfast._validation import IN_PLACE, check_matrix_or_sparse
from mlfast.linear_classifiers import LinearSVC, LogisticRegression

# LIBLINEAR takes less time than mlfast's Python on fewer values, and on sparse rows beyond this C.
FEWEST_SPARSE_VALUES, LARGEST_SPARSE_C = 50_000, 5
# L-BFGS takes the same steps for whole weights as for repeated rows. The step or two more that keep
# their fits as near cost little, on up to so many values.
SMOOTH_TOL, CHEAP_VALUES = 1e-8, 100_000
FEWEST_ROWS = 10
# L-BFGS is as quick with fewer rows than this for each column, on fewer values than this.
SHORT_RATIO, SHORT_VALUES = 3, 1_000_000


def _fit_liblinear(
    X: Matrix,
    y: NDArray[Any],
    C: float,
    fit_intercept: bool,
    intercept_scaling: float,
    class_weight: Any,
    penalty: str,
    dual: bool,
    verbose: int,
    max_iter: int,
    tol: float,
    random_state: Any = None,
    multi_class: str = "ovr",
    loss: str = "logistic_regression",
    epsilon: float = 0.1,
    sample_weight: Any = None,
) -> tuple[Doubles, Doubles | float, NDArray[np.int32]]:
    _base._get_liblinear_solver_type(multi_class, penalty, loss, dual)  # which checks them
    is_logistic = loss == "logistic_regression"
    is_known = is_logistic or ("hinge" in loss and penalty == "l2" and multi_class == "ovr")
    decline_if(not is_known, "mlfast has no such model")
    decline_if(math.isinf(C) or not tol, "C is infinite, or tol is 0")
    require_solve(max_iter, 100 if is_logistic else 1000, verbose)
    decline_if_slower(penalty == "l1" and X.shape[1] > FEW_COEFFICIENTS, "so many columns")
    if is_sparse(X):
        decline_if_slower(X.size < FEWEST_SPARSE_VALUES, "so few stored values")
        decline_if_slower(C > LARGEST_SPARSE_C and not is_logistic, "sparse rows at a large C")
    classes, codes = np.unique(y, return_inverse=True)
    decline_if(len(classes) < 2, "there is one class")
    weights = weights_of(sample_weight, X)
    factors = compute_class_weight(class_weight, classes=classes, y=y, sample_weight=weights)
    _require_every_class(codes, weights, factors)
    if fit_intercept:
        _require_moderate_offsets(X, weights)
    kind: Any = partial(LinearSVC, loss=loss)
    if is_logistic:
        kind = partial(LogisticRegression, solver="liblinear")
    model = kind(
        penalty,
        C=C,
        fit_intercept=fit_intercept,
        intercept_scaling=intercept_scaling,
        class_weight=None if class_weight is None else dict(enumerate(factors)),
        tol=min(tol, LOOSEST_TOL),
        max_iter=max_iter - 1,  # LIBLINEAR warns at the last
    )
    strict(model).fit(X, codes, weights)
    draw_seeds(random_state, 1)
    steps = np.full(len(model.coef_), np.max(model.n_iter_), np.int32)
    return model.coef_, model.intercept_ if fit_intercept else 0.0, steps


def _require_every_class(codes: NDArray[Any], weights: Doubles | None, factors: Doubles) -> None:
    totals = np.bincount(codes, weights, len(factors))
    decline_if(not (totals * factors > 0).all(), "a class has no weight")


def _require_moderate_offsets(X: Matrix, weights: Doubles | None) -> None:
    """mlfast would penalise another score, beside a column that is nearly all offset."""
    found = column_statistics(
        check_matrix_or_sparse(X, "X", **IN_PLACE), weights, thread_count(None)
    )
    is_moved = penalised_point(10 * (found.anchor + found.offset), found.std).any()
    decline_if(is_moved, "a column's offset dwarfs its spread")


def _follow_path(X: Matrix, y: NDArray[Any], **given: Any) -> tuple[Any, ...]:
    """From 1.10, y holds codes, the weights hold the classes', and there may be alphas for Cs."""
    decline_if(given.get("check_input", True), "the input has yet to be checked")
    decline_if(given["solver"] == "liblinear", "LIBLINEAR has a hook of its own")
    decline_if(hasattr(given.get("estimator"), CALLBACKS), "callbacks follow the solver's steps")
    require_solve(given["max_iter"], 100, given["verbose"])
    decline_if(X.shape[0] < FEWEST_ROWS, "so few rows leave no time to save")
    is_coded, classes = "penalty" not in given, given["classes"]
    codes = y.astype(np.intp) if is_coded else np.searchsorted(classes, y)
    weights = _path_weights(X, y, codes, given)
    _require_every_class(codes, weights, np.ones(len(classes)))
    Cs, grids = _path_grids(X, given, is_coded)
    if math.inf in Cs:
        require_full_rank(X, weights, given["fit_intercept"])
    shares = {"l1": 1.0, "l2": 0.0, None: 0.0}
    ratio = shares.get(given.get("penalty", "elasticnet"), given["l1_ratio"])
    is_short = X.shape[0] < SHORT_RATIO * X.shape[1] and X.shape[1] > FEW_COEFFICIENTS
    decline_if_slower(not ratio and is_short and X.size < SHORT_VALUES, "a small, wide table")
    model = _path_model(X, given, ratio)
    coefs, steps = [], []
    for C in Cs:
        model.C = C
        model.fit(X, codes, weights)
        coefs.append(np.column_stack([model.coef_, *[model.intercept_] * model.fit_intercept]))
        steps.append(np.max(model.n_iter_))
    draw_seeds(given["random_state"], len(Cs) * given["solver"].startswith("sag"))
    path = np.array(coefs, X.dtype)
    return path[:, 0] if len(classes) == 2 else path, *grids, np.array(steps, np.int32)


def _path_weights(X: Matrix, y: NDArray[Any], codes: NDArray[Any], given: dict[str, Any]) -> Any:
    weights, class_weight = weights_of(given["sample_weight"], X), given.get("class_weight")
    if class_weight is None:
        return weights
    classes = given["classes"]
    factors = compute_class_weight(class_weight, classes=classes, y=y, sample_weight=weights)
    return factors[codes] * (1 if weights is None else weights)


def _path_grids(X: Matrix, given: dict[str, Any], is_coded: bool) -> tuple[list[float], list[Any]]:
    """Return the Cs, and what the path reports of them."""
    Cs, alphas = given.get("Cs"), given.get("alphas")
    if Cs is not None:
        Cs = np.logspace(-4, 4, int(Cs)) if isinstance(Cs, Integral) else np.asarray(Cs)
        return Cs.tolist(), [None, Cs.astype(X.dtype)] if is_coded else [Cs]
    alphas = np.logspace(4, -4, int(alphas)) if isinstance(alphas, Integral) else np.asarray(alphas)
    inverses = [1 / alpha if alpha else math.inf for alpha in alphas.tolist()]
    return inverses, [alphas.astype(X.dtype), None]


def _path_model(X: Matrix, given: dict[str, Any], l1_ratio: float) -> LogisticRegression:
    """Return one whose fits start from the last, and at first from any that is given."""
    intercept, n = bool(given["fit_intercept"]), X.shape[1]
    model = LogisticRegression(
        l1_ratio=l1_ratio,
        fit_intercept=intercept,
        tol=min(given["tol"], LOOSEST_TOL if l1_ratio or X.size > CHEAP_VALUES else SMOOTH_TOL),
        max_iter=given["max_iter"],
        warm_start=True,
    )
    if given.get("coef") is not None:
        start = np.atleast_2d(given["coef"])
        decline_if(start.shape[1] != n + intercept, "the start has other columns")
        model.coef_, model.intercept_ = start[:, :n], start[:, -1] * intercept
    return strict(model)


HOOKS = [
    Hook(_classes, "_fit_liblinear", _fit_liblinear),
    Hook(_logistic, "_fit_liblinear", _fit_liblinear),
    Hook(_logistic, "_logistic_regression_path", _follow_path),
]
