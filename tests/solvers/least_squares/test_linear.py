"""The linear estimators, against certified values, exact arithmetic and a naive solver."""

import _thread
import pickle
import re
import threading
import time
import tracemalloc
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import mlfast
from mlfast import GradientDescentRegressor, LinearRegression, Ridge, linear
from mlfast._solvers.least_squares import direct

X0 = np.random.default_rng(0).normal(size=(300, 4))
T0 = np.sin(X0[:, 0]) + X0[:, 1]
NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{i}" for i in range(1, 6)]

unpenalised = pytest.mark.parametrize(
    "model", [LinearRegression(), Ridge(0), GradientDescentRegressor()], ids=repr
)
every_model = pytest.mark.parametrize(
    "model",
    [LinearRegression(), Ridge(3), GradientDescentRegressor(), GradientDescentRegressor(alpha=3)],
    ids=repr,
)


def problem(m, n, targets=(), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 1, size=(m, n)) * rng.uniform(0.2, 5, n)
    return X, X @ rng.normal(size=(n, *targets)) + rng.normal(3, 1, size=(m, *targets))


def naive(model, X, y, weights=None):
    """Return the coefficients and intercept, from lstsq on the standardised, augmented table."""
    alpha, n = getattr(model, "alpha", 0), X.shape[1]
    w = np.ones(len(X)) if weights is None else weights
    Y = y.reshape(len(y), -1)
    x_mean, y_mean = (np.average(part, 0, w) * model.fit_intercept for part in (X, Y))
    A, B = np.sqrt(w)[:, None] * (X - x_mean), np.sqrt(w)[:, None] * (Y - y_mean)
    norms = np.linalg.norm(A, axis=0)
    norms[norms < 1e-10] = np.inf
    A = np.vstack([A, np.sqrt(alpha) * np.eye(n)]) / norms
    coef = np.linalg.lstsq(A, np.vstack([B, np.zeros((n, B.shape[1]))]), 1e-11)[0].T / norms
    return coef.reshape(*y.shape[1:], n), (y_mean - coef @ x_mean).reshape(y.shape[1:])


def assert_solves(model, X, y, weights=None, atol=1e-8):
    coef, intercept = naive(model, X, y, weights)
    assert model.coef_.shape == coef.shape
    assert np.shape(model.intercept_) == intercept.shape
    assert_allclose(model.coef_, coef, rtol=0, atol=atol)
    assert_allclose(model.intercept_, intercept, rtol=0, atol=10 * atol)


def read_nist(path):
    lines = path.read_text().splitlines()
    certified = dict(re.findall(r"^\s+B(\d+)\s+(\S+)", "\n".join(lines[:60]), re.MULTILINE))
    table = np.loadtxt(lines[60:])
    X, degree = table[:, 1:], max(map(int, certified))
    if X.shape[1] == 1:  # powers rounded once, so that every platform gets the same table
        X = np.array([[float(Fraction(x) ** k) for k in range(1, degree + 1)] for x in X[:, 0]])
    return X, table[:, 0], np.array([*map(float, certified.values())]), "0" in certified


def digits(model, certified):
    found = np.append(model.intercept_, model.coef_)[-len(certified) :]
    return -np.log10(max(np.abs(found / certified - 1).max(), 1e-16))


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_digits(isa, data_file, name):
    X, y, certified, intercept = read_nist(data_file(f"nist/{name}.dat"))
    model = LinearRegression(fit_intercept=intercept).fit(X, y)
    assert digits(model, certified) >= (7 if name == "Filip" else 12)
    assert model.rank_ == X.shape[1]

    streamed = clone(model)
    for rows in np.array_split(np.arange(len(y)), 3):
        streamed.partial_fit(X[rows], y[rows])
    assert digits(streamed, certified) >= 5
    descended = GradientDescentRegressor(fit_intercept=intercept).fit(X, y)
    assert_allclose(descended.predict(X), model.predict(X), atol=1e-4 * y.std())


def exact_solution(X, y, weights, alpha):
    A = np.vectorize(Fraction)(np.column_stack([np.ones(len(X)), X, y]))
    system = (A.T * np.vectorize(Fraction)(weights))[:-1] @ A
    for i in range(len(system)):
        system[i, i] += Fraction(alpha) * (i > 0)
    return solve_exactly(system).astype(float)


def solve_exactly(system):
    for i in range(len(system)):
        system[i] /= system[i, i]
        others = np.arange(len(system)) != i
        system[others] -= np.outer(system[others, i], system[i])
    return system[:, -1]


@pytest.mark.parametrize("alpha", [0, 1e-9])
@pytest.mark.parametrize("degree", [3, 6, 10])
def test_ill_conditioned_fits_equal_exact_arithmetic(isa, degree, alpha):
    rng = np.random.default_rng(degree)
    X = rng.uniform(1, 3, (131, 1)) ** np.arange(1, degree + 1)
    y, weights = rng.normal(size=131), rng.uniform(0.1, 3, 131)
    model = Ridge(alpha).fit(X, y, weights)
    assert digits(model, exact_solution(X, y, weights, alpha)) >= 13


@every_model
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(1, 1), (3, 8), (128, 7), (255, 31), (30_011, 25), (40, 600)])
def test_against_a_naive_solver(isa, model, shape, intercept):
    X, y = problem(*shape, targets=(2,))
    weights = np.random.default_rng(1).uniform(0, 2, len(X)) * (np.arange(len(X)) % 7 != 3)
    model = clone(model).set_params(fit_intercept=intercept)
    assert_solves(model.fit(X, y, weights), X, y, weights)
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-10)
    assert_solves(model.fit(X, y[:, 0]), X, y[:, 0])


@every_model
@given(st.integers(1, 150), st.integers(1, 12), st.booleans(), st.integers(0, 1000))
def test_dependent_and_constant_columns_get_the_least_norm(model, m, n, intercept, seed):
    rng = np.random.default_rng(seed)
    base = rng.integers(-9, 9, (m, n)).astype(float)
    X = np.column_stack([base, 4 * base[:, 0], base.sum(1), np.full(m, 7.0), np.zeros(m)])
    y = rng.normal(size=m)
    model = clone(model).set_params(fit_intercept=intercept).fit(X, y)
    assert_solves(model, X, y, atol=1e-7)
    if hasattr(model, "rank_"):
        assert model.rank_ == np.linalg.matrix_rank(X - intercept * X[0])


@pytest.mark.parametrize("shape", [(100_000, 5), (20_000, 31), (2000, 140)])
def test_long_rank_deficient_tables(isa, shape):
    X, y = problem(*shape)
    X[:, 0] = X[:, 1] - X[:, 2]
    for model in (LinearRegression().fit(X, y), Ridge(3).partial_fit(X, y)):
        assert_solves(model, X, y)
        assert model.rank_ == shape[1] - 1


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(3), Ridge(1e-9)], ids=repr)
def test_wide_tables_with_repeated_rows_and_unlike_scales(model):
    X, y = problem(30, 700)
    X[:, 0] *= 1e7
    X[:5] = X[5:10]
    model = clone(model).fit(X, y)
    assert model.rank_ == 24
    y[:5] = y[5:10] = (y[:5] + y[5:10]) / 2
    coef, intercept = naive(model, X, y)
    assert_allclose(model.predict(X), X @ coef + intercept, atol=1e-6)
    assert_allclose(model.coef_, coef, atol=1e-6)


@pytest.mark.parametrize("alpha", [10, 1e-9])
@pytest.mark.parametrize("size", [1e7, 1e16, 1e200])
@pytest.mark.parametrize("huge", [1, 3, 12])
def test_wide_ridge_beside_huge_columns_equals_exact_arithmetic(huge, size, alpha):
    X, y = problem(7, 66)
    X[:, :huge] *= size
    X[:, 1], X[0] = 2 * X[:, 2], X[1]
    A, target = np.vectorize(Fraction)(X), np.vectorize(Fraction)(y)
    A -= A.sum(0) / 7
    system = np.column_stack([A @ A.T + Fraction(alpha) * np.eye(7, dtype=int), target])
    coef = (solve_exactly(system) @ A).astype(float)
    spreads = np.ptp(X, axis=0)
    assert_allclose(Ridge(alpha).fit(X, y).coef_ * spreads, coef * spreads, atol=1e-9)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("power", [10, 30, 40, 200])
@pytest.mark.parametrize("alpha", [1e-8, 1])
def test_ridge_shares_out_dependent_columns_of_any_size(method, power, alpha):
    rng = np.random.default_rng(0)
    x, z = rng.integers(-99, 100, (2, 60)) * 1.0
    X, y = np.c_[x * 2.0**power, z, x * 2.0 ** (power - 4), z / 8], x + z + rng.normal(size=60)
    expected = exact_solution(X, y, np.ones(60), alpha)[1:]
    assert_allclose(getattr(Ridge(alpha), method)(X, y).coef_, expected, rtol=1e-6)


@every_model
def test_whole_weights_are_repeats_and_zero_drops_a_row(model):
    X, y = problem(400, 5)
    counts = np.random.default_rng(2).integers(0, 4, 400)
    counts[:150], X[counts == 0] = 0, 1e300
    weighted = clone(model).fit(X, y, counts)
    assert_solves(weighted, X.repeat(counts, 0), y.repeat(counts))
    X[0, 0] = np.nan
    with pytest.raises(ValueError, match="X contains NaN"):
        clone(model).fit(X, y, counts)


@unpenalised
@pytest.mark.parametrize("shape", [(300, 4), (20, 3100)])
@pytest.mark.parametrize(
    ("x_scale", "y_scale", "weight"),
    [(100, 1, 1), (0.1, 1e-3, 1e300), (1e200, 1, 1e-300), (1e-200, 1, 1), (1e200, 1e200, 1)],
)
def test_units_do_not_matter(model, shape, x_scale, y_scale, weight):
    X, y = problem(*shape)
    plain = clone(model).fit(X, y)
    scaled = clone(model).fit(X * x_scale, y * y_scale, np.full(len(y), weight))
    assert_allclose(scaled.coef_ * x_scale / y_scale, plain.coef_, atol=1e-9)
    assert_allclose(scaled.intercept_ / y_scale, plain.intercept_, atol=1e-8)


@unpenalised
def test_hard_columns(model):
    model = clone(model)
    for offset in (1000, 1.7e9):
        assert model.fit(X0 + offset, T0).score(X0 + offset, T0) == pytest.approx(0.958, abs=1e-3)
        assert_allclose(model.coef_, naive(model, X0 + offset - offset, T0)[0], atol=1e-11)

    A = (X0[:, :2] + 1000).astype("f4")
    assert_allclose(model.fit(A, 2 * (A[:, 0] - 1000) + 5).coef_, [2, 0], atol=1e-10)

    flagged = np.column_stack([X0[:, 0] * 1e7, X0[:, 1] > 0])
    assert_allclose(model.fit(flagged, flagged @ [3e-7, 20]).coef_, [3e-7, 20], rtol=1e-10)

    flicker = np.where(np.arange(300) % 2, 1000, np.nextafter(1000, 2000))
    assert model.fit(np.column_stack([X0, flicker]), T0).coef_[-1] == 0

    assert_array_equal(model.fit(X0, np.full(300, 0.1)).predict(X0), 0.1)


def test_rounding_in_a_sum_of_timestamps_is_not_a_feature():
    X = np.column_stack([1.7e9 + X0[:, 0], X0[:, 1], 1.7e9 + X0[:, 0] + X0[:, 1]])
    model = LinearRegression().fit(X, T0)
    assert model.rank_ == 2
    assert np.abs(model.coef_).max() < 1


def test_coefficients_beyond_float64_are_refused():
    with pytest.raises(ValueError, match="too large"):
        LinearRegression().fit(X0 * 1e-200, T0 * 1e200)
    with pytest.raises(ValueError, match="rescale"):
        GradientDescentRegressor().fit(X0 * 1e-320, T0)


@unpenalised
@pytest.mark.parametrize("name", ["california_housing", "diamonds", "king_county"])
def test_raw_public_tables(dataset, model, name):
    data = dataset(name)
    coef, intercept = naive(model, data.X, data.y)
    model = clone(model).fit(data.X, data.y)
    assert_allclose(model.predict(data.X), data.X @ coef + intercept, atol=1e-8 * data.y.std())
    if hasattr(model, "rank_"):
        standard = (data.X - data.X.mean(0)) / data.X.std(0)
        assert model.rank_ == np.linalg.matrix_rank(standard, rtol=1e-10)


def test_house_price(data_file):
    table = np.loadtxt(data_file("ex1data2.txt"), delimiter=",")
    model = GradientDescentRegressor().fit(table[:, :2], table[:, 2])
    assert model.predict([[1650, 3]]) == pytest.approx(293_081.46, abs=0.01)


@every_model
@pytest.mark.parametrize("shape", [(500, 12), (30, 900)])
def test_sparse_input_gives_the_dense_model(model, shape):
    X, y = problem(*shape, targets=(2,))
    X[np.random.default_rng(3).random(shape) < 0.8] = 0
    weights = np.arange(len(X)) % 3.0
    model = clone(model).fit(sparse.csc_matrix(X), y, weights)
    assert_solves(model, X, y, weights)
    assert_allclose(model.predict(sparse.coo_array(X)), model.predict(X), atol=1e-10)


@pytest.mark.parametrize("alpha", [0, 2])
def test_large_sparse_input_is_solved_without_densifying(alpha):
    rng = np.random.default_rng(0)
    X = sparse.random_array((40_000, 5000), density=1e-3, format="csr", random_state=rng)
    y = rng.normal(size=40_000)
    model = Ridge(alpha).fit(X, y)
    residual = y - model.predict(X)
    assert model.rank_ is None
    assert_allclose(np.append(residual @ X - alpha * model.coef_, residual.sum()), 0, atol=1e-9)


def test_stalled_sparse_iteration_is_rescued_or_warns(monkeypatch):
    monkeypatch.setattr(direct, "LEAST_ITERATED_COST", 0)
    monkeypatch.setattr(direct, "SPARSE_MAX_ITER", 1)
    monkeypatch.setattr(direct, "USUAL_STEPS", 0)
    assert_solves(LinearRegression().fit(sparse.csr_array(X0), T0), X0, T0)
    monkeypatch.setattr(direct, "MAX_SPARSE_RESCUE", 0)
    with pytest.warns(ConvergenceWarning, match="alpha"):
        LinearRegression().fit(sparse.csr_array(X0), T0)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(3, fit_intercept=False)], ids=repr)
@given(st.lists(st.integers(1, 199), max_size=5), st.booleans(), st.sampled_from([1, 1e-200]))
def test_any_split_gives_the_whole_model(model, cuts, begin_with_fit, scale):
    X, y = problem(200, 6, targets=(2,))
    X[:, 1], X[:100, 2] = 2 * X[:, 0], 0
    X[:, 2] *= scale
    weights = np.arange(1, 201) % 3.0
    whole, streamed = clone(model).fit(X, y, weights), clone(model)
    for index, rows in enumerate(np.split(np.arange(200), sorted(cuts))):
        is_first = not index and np.count_nonzero(weights[rows]) > 2
        step = streamed.fit if begin_with_fit and is_first else streamed.partial_fit
        step(X[rows], y[rows], weights[rows])
    assert_allclose(streamed.predict(X), whole.predict(X), atol=1e-9)
    assert_allclose(streamed.coef_, whole.coef_, rtol=1e-8, atol=1e-10)
    assert streamed.rank_ == whole.rank_


@pytest.mark.parametrize("gap", [1, 1e-2, 1e-4])
def test_partial_fit_goes_on_from_a_fit_on_one_hot_columns(gap):
    X, y = problem(4000, 3)
    levels = np.random.default_rng(1).integers(0, 30, (4000, 2))
    X = np.column_stack([X, X[:, 0] + gap * X[:, 1] ** 2, *np.eye(30)[levels.T]])
    model = LinearRegression().fit(X[:3000], y[:3000]).partial_fit(X[3000:], y[3000:])
    assert model.rank_ == 62
    assert_solves(model, X, y)


def test_partial_fit_refuses_what_it_cannot_merge():
    model = LinearRegression().partial_fit(X0, T0)
    with pytest.raises(ValueError, match="2 target"):
        model.partial_fit(X0, X0[:, :2])
    assert_solves(model, X0, T0)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(3, fit_intercept=False)], ids=repr)
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("targets", [(), (2,)])
def test_partial_fit_goes_on_from_a_wide_table_until_it_is_tall(tmp_path, model, layout, targets):
    X, y = problem(150, 70, targets)
    weights = np.append(np.ones(20), np.arange(130) % 3)
    first = X[:20].copy()
    model = clone(model).partial_fit(layout(first) if layout is not np.array else first, y[:20])
    first[:] = 0
    for start, end in pairwise([20, 22, 50, 100, 150]):
        mlfast.save(model, tmp_path / "model")
        model = mlfast.load(tmp_path / "model")
        model.partial_fit(X[start:end], y[start:end], weights[start:end])
        assert_solves(model, X[:end], y[:end], weights[:end])
    assert "_rows" not in vars(model)


def test_chunks_of_a_huge_sparse_table_cost_only_their_values():
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 50_000), density=2e-4, format="csr", random_state=rng)
    y = rng.normal(size=3000)
    model = Ridge().partial_fit(X[:2000], y[:2000]).partial_fit(X[2000:], y[2000:])
    residual = y - model.predict(X)
    assert_allclose(np.append(residual @ X - model.coef_, residual.sum()), 0, atol=1e-9)
    assert len(pickle.dumps(model)) < 2e6


@pytest.mark.parametrize("kind", [LinearRegression, Ridge])
def test_every_parameter_of_scikit_learn_is_taken(kind):
    theirs = getattr(linear_model, kind.__name__)().get_params()
    assert kind().get_params().items() >= theirs.items()
    routes = {"copy_X": False, "tol": 0.1, "solver": "saga", "max_iter": 1, "random_state": 0}
    model = kind(**{name: routes.get(name, value) for name, value in theirs.items()})
    assert_solves(model.fit(X0, T0), X0, T0)
    for name in routes.keys() & theirs.keys():
        with pytest.raises(ValueError, match=name):
            kind(**{name: "other"}).fit(X0, T0)


@pytest.mark.parametrize("model", [LinearRegression(), GradientDescentRegressor(alpha=3)], ids=repr)
@pytest.mark.parametrize("shape", [(6000, 150), (900, 403), (150, 4000)])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_any_number_of_threads_gives_the_same_bits(monkeypatch, model, shape, layout):
    X, y = problem(*shape)
    X[X < 0], weights, results = 0, np.arange(len(X)) % 7.0, []
    for threads in (1, 7, 64):
        monkeypatch.setattr(linear, "thread_count", lambda _, count=threads: count)
        monkeypatch.setattr("mlfast._estimator.linear_model.thread_count", linear.thread_count)
        results.append(clone(model).fit(layout(X), y, weights))
        assert_array_equal(results[-1].coef_, results[0].coef_)
    assert_allclose(results[0].predict(X), X @ results[0].coef_ + results[0].intercept_, atol=1e-10)


@every_model
@pytest.mark.parametrize("noise", [1, 1e-3, 0])
def test_threads_and_layout_change_no_bit(model, noise):
    X, y = problem(50_000, 10)
    X[:, 1] = X[:, 0] + noise * X[:, 1]
    X = X.astype("f4").astype("f8")
    expected = clone(model).set_params(n_jobs=1).fit(X, y)
    for rows in (X, X.astype("f4"), np.asfortranarray(X), X[::-1, ::-1].copy()[::-1, ::-1]):
        fitted = clone(model).set_params(n_jobs=2).fit(rows, y.repeat(2)[::2])
        assert_array_equal(fitted.coef_, expected.coef_)
        assert fitted.intercept_ == expected.intercept_


@pytest.mark.resources
@unpenalised
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_mapped_file_is_read_in_place(tmp_path, model, order):
    X, y = problem(600_000, 8)
    X[:, 1] = X[:, 0]
    np.save(tmp_path / "table.npy", np.column_stack([X, y]).astype("f4", order=order))
    table, model = np.load(tmp_path / "table.npy", mmap_mode="r"), clone(model)
    tracemalloc.start()
    model.fit(table[:, :-1], table[:, -1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000
    assert model.score(X, y) > 0.8


@pytest.mark.parametrize("shape", [(300, 4), (20, 3100)])
def test_a_numeric_rate_takes_textbook_steps_on_standardised_columns(shape):
    X, y = problem(*shape)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = GradientDescentRegressor(0.001, max_iter=40).fit(X, y)
    Z = (X - X.mean(0)) / X.std(0)
    expected = mlfast.gradient_descent(Z, y, learning_rate=0.001, max_iter=40)
    assert_allclose(model.cost_history_, expected.cost_history, rtol=1e-9)
    assert_allclose(model.predict(X), mlfast.predict(Z, expected.theta), atol=1e-10)
    assert (model.n_iter_, model.converged_) == (40, False)
    with pytest.raises(mlfast.DivergenceError, match="largest stable rate"):
        GradientDescentRegressor(2.5).fit(X, y)


@pytest.mark.parametrize("rate", ["auto", 0.5])
def test_cost_history_and_warm_start(rate):
    X, y = problem(200, 6, targets=(3,))
    y += 1e6
    model = GradientDescentRegressor(rate, alpha=5, warm_start=True).fit(X, y)
    assert_solves(model, X, y)
    objective = ((model.predict(X) - y) ** 2).sum() + 5 * (model.coef_**2).sum()
    assert model.cost_history_[-1] == pytest.approx(objective / 400, rel=1e-8)
    assert (np.diff(model.cost_history_) <= 1e-9).all()
    model.set_params(tol=1e-8).fit(X, y)
    assert model.n_iter_ == 0
    assert_solves(model.set_params(tol=1e-12).fit(X[:99], y[:99]), X[:99], y[:99])
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(X, y[:, 0])


@pytest.mark.parametrize("gap", [1e-4, 1e-7, 1e-9])
def test_descent_finds_the_signal_between_nearly_equal_columns(gap):
    X = np.column_stack([X0[:, 0], X0[:, 0] + gap * X0[:, 1], X0[:, 2]])
    model = GradientDescentRegressor().fit(X, T0)
    assert_allclose(model.predict(X), LinearRegression().fit(X, T0).predict(X), atol=1e-5)


def test_descent_with_no_tolerance_stays_out_of_the_null_space():
    X = np.column_stack([X0, X0 @ np.random.default_rng(1).normal(size=(4, 30))])
    assert_solves(GradientDescentRegressor(tol=0).fit(X, T0), X, T0, atol=1e-12)


def test_max_time_leaves_a_usable_model():
    model = GradientDescentRegressor(1e-9, max_iter=10**12, max_time=0.02)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.fit(X0, T0)
    assert model.cost_history_[-1] < model.cost_history_[0]


@pytest.mark.resources
def test_ctrl_c_stops_a_long_pass_and_a_long_descent():
    X = np.broadcast_to(np.arange(500.0), (10**8, 500))
    slow_fits = [
        lambda: LinearRegression().fit(X, X[:, 0]),
        lambda: GradientDescentRegressor(1e-12, max_iter=10**9).fit(*problem(400, 300)),
    ]
    for fit in slow_fits:
        threading.Timer(0.1, _thread.interrupt_main).start()
        started = time.perf_counter()
        with pytest.raises(KeyboardInterrupt):
            fit()
        assert time.perf_counter() - started < 3


@pytest.mark.parametrize("size", [1e16, 1e160])
@pytest.mark.parametrize(("rate", "columns"), [("auto", 2), ("auto", 80), (0.1, 2)])
def test_a_start_that_is_lost_in_its_own_rounding_is_dropped(size, rate, columns):
    X = np.random.default_rng(0).normal(size=(30, columns))
    model = GradientDescentRegressor(rate, warm_start=True)
    model.coef_ = np.full(columns, size)
    assert model.fit(X, X[:, 0]).converged_
    assert_allclose(model.predict(X), X[:, 0], atol=1e-4)


def test_the_history_keeps_its_digits_after_a_far_start():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1))
    y = X[:, 0] + rng.normal(size=100)
    least = mlfast.GradientDescentRegressor().fit(X, y).cost_history_[-1]
    model = mlfast.GradientDescentRegressor(warm_start=True).fit(X, y * 1e9).fit(X, y)
    assert_allclose(model.cost_history_[1:], least, rtol=1e-8)
