"""The textbook functions, against a naive NumPy loop."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import mlfast


def problem(m, n, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(0.2, 1, size=(m, n))
    return X, X @ rng.normal(size=n) + 2 + noise * rng.normal(size=m)


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def stable_rate(X):
    return 2 * len(X) / np.linalg.norm(with_ones(X), 2) ** 2


def naive(X, y, rate, steps, theta=None):
    A = with_ones(X)
    path = [np.zeros(A.shape[1]) if theta is None else theta]
    for _ in range(steps):
        path.append(path[-1] - rate / len(y) * A.T @ (A @ path[-1] - y))
    return np.array(path), np.array([((A @ theta - y) ** 2).mean() / 2 for theta in path])


@pytest.mark.parametrize("steps", [1, 60])
@pytest.mark.parametrize(
    "shape", [(1, 1), (47, 2), (200, 8), (129, 23), (255, 31), (40_001, 9), (300, 65), (33, 4099)]
)
def test_steps_are_the_textbook_ones(isa, shape, steps):
    X, y = problem(*shape)
    rate = stable_rate(X) / 20
    result = mlfast.gradient_descent(X, y, learning_rate=rate, max_iter=steps, keep_path=True)
    path, costs = naive(X, y, rate, steps)
    assert_allclose(result.theta_path, path, rtol=0, atol=1e-12)
    assert_allclose(result.cost_history, costs, rtol=1e-9)
    assert_array_equal(result.theta, result.theta_path[-1])
    assert (result.n_iter, result.converged) == (steps, False)


@given(st.integers(1, 300), st.integers(1, 40), st.integers(0, 1000))
def test_cost_gradient_and_predictions_follow_their_formulas(m, n, seed):
    X, y = problem(m, n, seed=seed)
    theta = np.random.default_rng(seed + 1).normal(size=n + 1)
    h = with_ones(X) @ theta
    for rows in (X, sparse.coo_array(X), np.asfortranarray(X)):
        assert_allclose(mlfast.predict(rows, theta), h, atol=1e-12)
        assert_array_equal(mlfast.classify(rows, theta), h >= 0)
        assert_allclose(mlfast.cost(rows, y, theta), ((h - y) ** 2).mean() / 2, rtol=1e-11)
        gradient = with_ones(X).T @ (h - y) / m
        assert_allclose(mlfast.cost_gradient(rows, y, theta), gradient, atol=1e-11)


def test_the_boundary_is_positive_and_no_rows_give_no_predictions():
    assert mlfast.classify([[0.5], [0.49]], [-0.5, 1]).tolist() == [1, 0]
    assert mlfast.predict(np.empty((0, 2)), [1, 2, 3]).shape == (0,)


def test_cost_keeps_its_digits_near_a_perfect_fit():
    X, y = problem(500, 4, noise=0)
    result = mlfast.gradient_descent(X, y, learning_rate=0.3, max_iter=3000)
    costs = naive(X, y, 0.3, 3000)[1]
    assert result.cost_history.min() >= 0
    assert_allclose(result.cost_history[costs > 1e-10], costs[costs > 1e-10], rtol=1e-8)
    assert result.cost_history[-1] < 1e-28


def test_tol_and_initial_theta():
    X, y = problem(300, 5)
    result = mlfast.gradient_descent(X, y, learning_rate=0.2, tol=1e-6, max_iter=2**62)
    path, _ = naive(X, y, 0.2, result.n_iter)
    slopes = [np.linalg.norm(mlfast.cost_gradient(X, y, theta)) for theta in path]
    assert result.converged
    assert result.theta_path is None
    assert slopes[-1] <= 1e-6 * slopes[0] < slopes[-2]

    start = np.arange(6.0)
    moved = mlfast.gradient_descent(X, y, learning_rate=0.2, max_iter=9, initial_theta=start)
    assert_allclose(moved.theta, naive(X, y, 0.2, 9, start)[0][-1], atol=1e-12)
    assert_array_equal(start, np.arange(6.0))
    again = mlfast.gradient_descent(X, y, learning_rate=0.2, tol=1e-6, initial_theta=result.theta)
    assert (again.n_iter, again.converged) == (0, True)


@pytest.mark.parametrize("shape", [(200, 6), (40, 3500)])
@pytest.mark.parametrize("excess", [1.02, 1e6, 1e300])
def test_divergence_names_the_largest_stable_rate(shape, excess):
    X, y = problem(*shape)
    limit = stable_rate(X)
    with pytest.raises(mlfast.DivergenceError) as caught:
        mlfast.gradient_descent(X, y, learning_rate=excess * limit)
    error = pickle.loads(pickle.dumps(caught.value))
    named = re.search(r"data is (\S+)\. ", str(error))
    assert [float(named[1]), error.stable_rate] == pytest.approx([limit, limit], rel=1e-3)
    assert mlfast.gradient_descent(X, y, learning_rate=0.99 * limit).n_iter == 1000


def test_divergence_carries_the_run_so_far():
    X, y = problem(200, 6)
    rate = 1.02 * stable_rate(X)
    with pytest.raises(mlfast.DivergenceError) as caught:
        mlfast.gradient_descent(X, y, learning_rate=rate, keep_path=True)
    error = pickle.loads(pickle.dumps(caught.value))
    path, costs = naive(X, y, rate, len(error.cost_history) - 1)
    assert_allclose(error.theta_path, path, atol=1e-10)
    assert_allclose(error.cost_history, costs)
    assert (np.diff(costs) > 0).tolist() == [False] * (len(costs) - 2) + [True]


def test_rounding_is_not_divergence():
    X, _ = problem(100, 2)
    X += 1e9
    theta = np.array([0, 1, -1.0])
    y = X[:, 0] - X[:, 1]
    rate = stable_rate(X) / 2
    result = mlfast.gradient_descent(X, y, learning_rate=rate, initial_theta=theta + 1e-15)
    assert result.n_iter == 1000
    assert_allclose(result.theta, theta, atol=1e-9)


def test_houses_need_scaling(data_file):
    table = np.loadtxt(data_file("ex1data2.txt"), delimiter=",")
    X, y = table[:, :2], table[:, 2]
    with pytest.raises(mlfast.DivergenceError):
        mlfast.gradient_descent(X, y, learning_rate=0.1)
    result = mlfast.gradient_descent((X - X.mean(0)) / X.std(0), y, learning_rate=0.1, tol=1e-9)
    assert result.converged
    house = ([[1650, 3]] - X.mean(0)) / X.std(0)
    assert mlfast.predict(house, result.theta) == pytest.approx(293_081.46, abs=1)


@pytest.mark.parametrize(("shape", "steps"), [((60_000, 11), 50), ((300, 3100), 4)])
def test_threads_and_layout_change_no_bit(shape, steps):
    X, y = problem(*shape)
    X = X.astype(np.float32).astype(float)
    options = {"learning_rate": 1e-3, "max_iter": steps}
    expected = mlfast.gradient_descent(X, y, n_jobs=1, **options).theta
    assert_array_equal(mlfast.gradient_descent(X, y, n_jobs=2, **options).theta, expected)
    for rows in (X.astype(np.float32), np.asfortranarray(X), X[::-1, ::-1].copy()[::-1, ::-1]):
        assert_array_equal(
            mlfast.gradient_descent(rows, y.repeat(2)[::2], **options).theta, expected
        )


@pytest.mark.parametrize("steps", [0, 100])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_missing_values_are_located(value, cause, steps):
    X, y = problem(50, 3)
    bad_X, bad_y = X.copy(), y.copy()
    bad_X[7, 2] = bad_y[9] = value
    with pytest.raises(ValueError, match=rf"X contains {cause}.*X\[7, 2\]"):
        mlfast.gradient_descent(bad_X, y, learning_rate=0.1, max_iter=steps)
    with pytest.raises(ValueError, match=rf"y contains {cause}"):
        mlfast.gradient_descent(X, bad_y, learning_rate=0.1, max_iter=steps)
    with pytest.raises(ValueError, match=f"F contains {cause}"):
        mlfast.classify(bad_X, [1, 1, 1, 0])
    with pytest.raises(ValueError, match=f"X contains {cause}"):
        mlfast.cost(bad_X, y, np.zeros(4))


@pytest.mark.parametrize(
    "bad",
    [
        {"learning_rate": 0},
        {"learning_rate": np.nan},
        {"max_iter": -1},
        {"tol": -1},
        {"initial_theta": [0, 0, 0]},
        {"keep_path": "no"},
        {"n_jobs": 0},
    ],
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        mlfast.gradient_descent(*problem(9, 3), **{"learning_rate": 0.1} | bad)


def test_overflow_is_an_error():
    X, y = problem(20, 2)
    with pytest.raises(ValueError, match="overflows"):
        mlfast.gradient_descent(X, y * 1e200, learning_rate=0.1)
    with pytest.raises(mlfast.DivergenceError):
        mlfast.gradient_descent(X * 1e200, y, learning_rate=0.1)
    with pytest.raises(ValueError, match="overflow"):
        mlfast.predict(X * 1e200, [0, 1e200, 1e200])


def test_the_functions_load_only_numpy():
    script = (
        "import sys, mlfast\n"
        "theta = mlfast.gradient_descent([[0], [1]], [0, 1], learning_rate=0.1).theta\n"
        "mlfast.classify([[0]], theta), mlfast.cost([[0]], [1], theta)\n"
        "assert not {'scipy', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
