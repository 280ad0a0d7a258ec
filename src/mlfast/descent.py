"""Linear regression as the textbook has it: the hypothesis, the cost and batch gradient descent.

`theta[0]` is the intercept, and X has no column of ones. Nothing here scales the features, and
nothing imports SciPy or scikit-learn.
"""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._linalg.hypothesis import hypothesis
from mlfast._runtime.threads import thread_count
from mlfast._solvers.descent.descent_loop import TextbookDescent
from mlfast._solvers.descent.loops import DivergenceError as DivergenceError
from mlfast._solvers.descent.loops import descend, moments_are_cheaper
from mlfast._solvers.descent.quadratic import Cost, MomentCost, RowCost
from mlfast._solvers.moments.covariance import measure, require_finite_table
from mlfast._validation import (
    IN_PLACE,
    check_flag,
    check_integer,
    check_label_order,
    check_matrix_or_sparse,
    check_real,
    check_vector,
    column_labels,
    has_own_labels,
)


class DescentResult(NamedTuple):
    """What `gradient_descent` returns.

    Attributes
    ----------
    theta : ndarray of shape (n_features + 1,)
        The parameters after the last step, intercept first.
    cost_history : ndarray of shape (n_iter + 1,)
        The starting cost, and then the cost after each step.
    theta_path : ndarray of shape (n_iter + 1, n_features + 1) or None
        The parameters that go with each cost, if `keep_path` was set.
    n_iter : int
        The number of steps taken.
    converged : bool
        Whether the gradient fell to `tol`.
    """

    theta: Doubles
    cost_history: Doubles
    theta_path: Doubles | None
    n_iter: int
    converged: bool


def predict(X: Any, theta: Any) -> Doubles:
    """Predict each row's target from θ, by the hypothesis h(x) = θ₀ + θ₁x₁ + … + θₙxₙ.

    Examples
    --------
    >>> import mlfast
    >>> mlfast.predict([[1, 2], [3, 4]], [10, 1, 0.5])
    array([12., 15.])

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features)
        The rows, with no column of ones.
    theta : array-like of shape (n_features + 1,)
        The intercept, and then a slope for each feature.

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    return _hypothesis(X, theta, "X")


def classify(F: Any, theta: Any) -> NDArray[np.int_]:
    """Classify each row as 1 if z = θ₀ + θ₁f₁ + … + θₙfₙ is at least 0, and otherwise as 0.

    Examples
    --------
    >>> import mlfast
    >>> mlfast.classify([[0.9], [0.5], [0.1]], [-0.5, 1])
    array([1, 1, 0])

    Parameters
    ----------
    F : array-like or sparse matrix of shape (n_rows, n_features)
        Any features, such as the similarities to some landmarks.
    theta : array-like of shape (n_features + 1,)
        The intercept, and then a weight for each feature.

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    return (_hypothesis(F, theta, "F") >= 0).astype(int)


def cost(X: Any, y: Any, theta: Any) -> float:
    """Measure how badly θ fits, as half the mean squared error: J(θ) = 1/(2m) Σᵢ (h(xⁱ) − yⁱ)².

    Examples
    --------
    >>> import mlfast
    >>> mlfast.cost([[1], [2]], [1, 3], [0, 1])
    0.25

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features)
        The rows, with no column of ones.
    y : array-like of shape (n_rows,)
        The targets.
    theta : array-like of shape (n_features + 1,)
        The intercept, and then a slope for each feature.

    Returns
    -------
    float
    """
    return _cost_and_gradient(X, y, theta)[0]


def cost_gradient(X: Any, y: Any, theta: Any) -> Doubles:
    """Find how the cost changes with each entry of θ.

    The result is ∇J(θ), whose entry j is 1/m Σᵢ (h(xⁱ) − yⁱ) xⱼⁱ, with x₀ = 1.

    Examples
    --------
    >>> import mlfast
    >>> mlfast.cost_gradient([[1], [2]], [1, 3], [0, 1])
    array([-0.5, -1. ])

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features)
        The rows, with no column of ones.
    y : array-like of shape (n_rows,)
        The targets.
    theta : array-like of shape (n_features + 1,)
        The intercept, and then a slope for each feature.

    Returns
    -------
    ndarray of shape (n_features + 1,)
    """
    return _cost_and_gradient(X, y, theta)[1]


def gradient_descent(
    X: Any,
    y: Any,
    *,
    learning_rate: float,
    max_iter: int = 1000,
    tol: float = 0.0,
    initial_theta: Any = None,
    keep_path: bool = False,
    n_jobs: int | None = None,
) -> DescentResult:
    """Fit a linear regression by the textbook's batch gradient descent, θ ← θ − α ∇J(θ).

    Scale the columns first with `FeatureScaler`, or the descent will be slow or diverge. If you
    want only the fitted model, `LinearRegression` needs neither scaling nor a learning rate.

    Examples
    --------
    >>> import mlfast
    >>> result = mlfast.gradient_descent([[-1], [0], [1]], [1, 3, 5], learning_rate=0.5, tol=1e-9)
    >>> result.theta.round(6), result.converged
    (array([3., 2.]), True)

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features)
        The rows, with no column of ones. They are not scaled.
    y : array-like of shape (n_rows,)
        The targets.
    learning_rate : float
        α, which must be positive.
    max_iter : int, default 1000
        The most steps to take.
    tol : float, default 0.0
        Stop once ‖∇J(θ)‖ ≤ tol ‖∇J(0)‖. With 0, every step is taken.
    initial_theta : array-like of shape (n_features + 1,), optional
        Where to start, instead of at zeros.
    keep_path : bool, default False
        Whether to record θ after every step.
    n_jobs : int, optional
        How many threads to use; by default, every core. The result does not depend on it.

    Returns
    -------
    DescentResult
        With `theta`, `cost_history`, `theta_path`, `n_iter` and `converged`.

    Raises
    ------
    DivergenceError
        If the cost rises. The error holds `stable_rate`, and the `cost_history` so far.

    Notes
    -----
    When it is cheaper, the rows are read once, for their moments. The steps are the same, and
    each then costs n² operations instead of m n.
    """
    rate = check_real(learning_rate, "learning_rate", above=0)
    max_iter = check_integer(max_iter, "max_iter")
    tol = check_real(tol, "tol", at_least=0)
    keep_path = check_flag(keep_path, "keep_path")
    table = _table(X, y, n_jobs)
    if initial_theta is not None:
        initial_theta = _check_theta(initial_theta, "initial_theta", X, table.n_features)
    loop = TextbookDescent(_cheapest_cost(table, max_iter), initial_theta, tol, rate)
    if not loop.finite:
        _refuse_overflow(table)
    (history,), paths = descend([loop], max_iter, keep_path=keep_path)
    path = paths[0] if keep_path else None
    return DescentResult(loop.theta, history, path, len(history) - 1, loop.residual <= tol)


def _hypothesis(X: Any, theta: Any, name: str) -> Doubles:
    rows = check_matrix_or_sparse(X, name, allow_empty=True, **IN_PLACE)
    theta = _check_theta(theta, "theta", X, rows.shape[1])
    return hypothesis(rows, theta[1:], theta[0], name)


def _cost_and_gradient(X: Any, y: Any, theta: Any) -> tuple[float, Doubles]:
    table = _table(X, y, None)
    theta = _check_theta(theta, "theta", X, table.n_features)
    value, gradient = _cheapest_cost(table, 0).at(theta)
    if not (math.isfinite(value) and np.isfinite(gradient).all()):
        _refuse_overflow(table)
    return value, gradient


def _table(X: Any, y: Any, n_jobs: int | None) -> Table:
    X = check_matrix_or_sparse(X, "X", **IN_PLACE)
    return Table(X, check_vector(y, "y", X.shape[0], **IN_PLACE), None, thread_count(n_jobs))


def _cheapest_cost(table: Table, steps: int) -> Cost:
    zeros = np.zeros(table.n_features + 1)
    rows = RowCost(table, zeros, zeros + 1, zeros[1:], True)
    if steps and moments_are_cheaper(table, steps):
        moments = measure(table, rooted=False)
        if set(moments.unit.tolist()) == {1}:  # otherwise the true moments may be out of range
            mean = moments.origin + moments.offset
            return MomentCost(moments.with_target(0), mean, zeros[1:], True, rows, table.threads)
    return rows


def _check_theta(theta: Any, name: str, X: Any, n_features: int) -> Doubles:
    vector = check_vector(theta, name)
    if len(vector) != n_features + 1:
        raise ValueError(
            f"{name} has length {len(vector)}, but {n_features + 1} is needed: the intercept, and "
            f"then one value for each of {n_features} features."
        )
    if has_own_labels(theta):  # the first is the intercept's
        check_label_order(list(theta.index)[1:], name, column_labels(X))
    return vector


def _refuse_overflow(table: Table) -> NoReturn:
    require_finite_table(table)
    raise ValueError("The cost or its gradient overflows float64: rescale X, y or theta.")
