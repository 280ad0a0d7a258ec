"""Kernel ridge and kernel logistic regression, against naive NumPy and optimality conditions."""

import itertools
import pickle
import signal
import threading
import time
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn import kernel_ridge, linear_model
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels

from mlfast import KernelLogisticRegression, KernelRidge
from mlfast._data import source
from mlfast._estimator.class_weights import weigh_classes
from mlfast._kernel import low_rank
from mlfast._kernel.formula import FORMULAS, Gaussian
from mlfast._kernel.operator import KernelOperator
from mlfast._kernel.tiles.planning import PRECISION_OF, SINGLE
from mlfast._linalg import dense
from mlfast._optim.control import Control, Stopped
from mlfast._solvers.kernel_models import (
    exact,
    lbfgs,
    preconditioners,
    steps,
    system,
    vecchia,
)

KERNELS = ["rbf", "linear", "poly"]


def data(rows, features=4, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    t = np.sin(X[:, 0]) + X[:, -1] + 0.2 * rng.normal(size=rows)
    return X, t, (t + X[:, 0] ** 2).argsort().argsort() * classes // rows


X, t, y = data(300)
NEW = data(50, seed=1)[0]
WEIGHTS = np.random.default_rng(2).integers(0, 4, len(X)) * 0.7


def gram(model, A, B):
    options = {"gamma": model.gamma_, "degree": model.degree, "coef0": model.coef0}
    return pairwise_kernels(A, B, model.kernel, filter_params=True, **options)


def naive_ridge(model, X, y, weights, new):
    """Predict by least squares on explicit, orthonormal features of the landmarks."""
    values, vectors = np.linalg.eigh(gram(model, model.landmarks_, model.landmarks_))
    kept = values > 1e-14 * values[-1]

    def features(A):
        F = gram(model, A, model.landmarks_) @ (vectors[:, kept] / np.sqrt(values[kept]))
        return np.c_[F, np.full(len(A), float(model.fit_intercept))]

    roots, rank = np.sqrt(weights)[:, None], kept.sum()
    rows = np.r_[roots * features(X), np.sqrt(model.alpha) * np.eye(rank, rank + 1)]
    y = y.reshape(len(y), -1)
    fit = np.linalg.lstsq(rows, np.r_[roots * y, np.zeros((rank, y.shape[1]))])[0]
    return (features(new) @ fit).squeeze()


def logistic_errors(model, X, y, weights):
    """Return w (y - p), with a column for each score, from a naive evaluation of the model."""
    z = gram(model, X, model.landmarks_) @ model.dual_coef_ + model.intercept_
    p = softmax(z if z.shape[1] > 1 else np.c_[np.zeros(len(z)), z], axis=1)
    return (weights[:, None] * ((y[:, None] == model.classes_) - p))[:, -z.shape[1] :]


@pytest.fixture
def iterate(monkeypatch):
    """Make even a small ridge problem take the path of a large one."""
    monkeypatch.setattr(exact, "solves_directly", lambda *_: False)
    monkeypatch.setattr(steps, "direct_cost", lambda *_: np.inf)
    monkeypatch.setattr(system, "OVERHEAD", 0)


@pytest.fixture
def blocks(iterate, monkeypatch):
    """Make it use Vecchia's blocks too, and small ones."""
    monkeypatch.setattr(preconditioners, "BLOCK_ITERATIONS", -1e9)
    monkeypatch.setattr(preconditioners, "BLOCK_ROWS", 16)
    monkeypatch.setattr(vecchia, "SLAB_ROWS", 100)


@pytest.fixture(params=["direct", "iterate", "blocks", "landmarks"])
def route(request):
    """The parameters that send a small problem to each of the ridge solvers."""
    if request.param in ("iterate", "blocks"):
        request.getfixturevalue(request.param)
    return {"landmarks": 1000, "random_state": 0} if request.param == "landmarks" else {}


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-10), (np.float32, 1e-3)])
@pytest.mark.parametrize("rows", [1025, 2047])
@pytest.mark.parametrize(
    ("features", "density"), [(3, 1), (20, 1), (300, 1), (60, 0.1), (900, 0.01)]
)
@pytest.mark.parametrize("name", ["rbf", "poly"])
def test_one_triangle_gives_the_whole_product(isa, rows, features, density, name, dtype, error):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(rows, features)) * (rng.random((rows, features)) < density)
    kernel, weights = FORMULAS[name](1 / features, 2, 1), rng.normal(size=(rows, 2))
    operator = KernelOperator(kernel, points, 1)
    expansion = operator.expansion(weights, 1, PRECISION_OF[np.dtype(dtype)])
    whole = operator.expansion(weights, 1).dot(points, 2)
    assert_allclose(expansion.dot(None, 2), whole, atol=error)
    assert_array_equal(expansion.dot(None, 2), expansion.dot(None, 1))


@given(
    st.sampled_from([(1, 1), (8, 1), (30, 1), (400, 1), (60, 0.1), (900, 0.01)]),
    st.floats(-3, 2),
    st.sampled_from([0, 10, 1e3]),
    st.booleans(),
)
def test_a_float32_product_is_within_its_bound(shape, log_gamma, apart, one_sign):
    (features, density), rng = shape, np.random.default_rng(0)
    points = rng.normal(size=(700, features)) * (rng.random((700, features)) < density)
    points[::2, 0] += apart
    gamma, rows = 10**log_gamma / (features * density), points[:40] * 1.001
    weights = np.full((700, 1), 0.7) if one_sign else rng.normal(size=(700, 1))
    expansion = KernelOperator(Gaussian(gamma), points, 1).expansion(weights, 1, SINGLE)
    expected = np.exp(-gamma * cdist(rows, points, "sqeuclidean")) @ weights
    error = abs(expansion.dot(rows, 1) - expected).max()
    assert error <= expansion.error() * abs(weights).sum()


@pytest.mark.parametrize(("rows", "direct"), [(2500, True), (3200, False)])
def test_ridge_matches_scikit_learn_on_both_sides_of_the_change_of_solver(rows, direct):
    X, t, _ = data(rows)
    model = KernelRidge(0.1, gamma=0.5, fit_intercept=False).fit(X, t)
    peer = kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=0.5).fit(X, t)
    assert (model.n_iter_ == 1) == direct
    assert model.converged_
    assert_allclose(model.predict(np.r_[X, NEW]), peer.predict(np.r_[X, NEW]), atol=1e-4)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_ridge_with_weights_and_several_targets(route, kernel, fit_intercept):
    Y = np.c_[t + 5, 1e-9 * y, np.full(len(X), 3.0), 0 * t]
    model = KernelRidge(0.3, kernel=kernel, fit_intercept=fit_intercept, tol=1e-9, **route)
    model.fit(X, Y, WEIGHTS)
    units = [1, 1e-9, 1, 1]
    expected = naive_ridge(model, X, Y, WEIGHTS, NEW)
    assert_allclose(model.predict(NEW) / units, expected / units, atol=1e-6)
    assert model.residual_ <= 1e-9


@given(
    st.integers(1, 120),
    st.integers(1, 5),
    st.floats(-3, 3),
    st.floats(-2, 1),
    st.sampled_from(["all", 1, 15]),
)
def test_ridge_on_any_small_problem(rows, features, log_alpha, log_gamma, landmarks):
    X, t, _ = data(rows, features)
    model = KernelRidge(10**log_alpha, gamma=10**log_gamma, landmarks=landmarks, random_state=0)
    expected = naive_ridge(model.fit(X, t), X, t, np.ones(rows), X)
    assert_allclose(model.predict(X), expected, atol=2e-5)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_ridge_on_a_sketch_of_many_blocks(convert, monkeypatch):
    monkeypatch.setattr(source, "BATCH_ROWS", 3000)
    monkeypatch.setattr(lbfgs, "SKETCH_PASSES", 0.3)
    X, t, _ = data(10_000)
    X[-20:] += 8  # a few rows that alone decide their region
    weights = np.r_[np.zeros(3000), np.ones(7000)]
    landmarks = np.r_[X[:100], X[:5], X[-5:]]
    model = KernelRidge(1e-3, gamma=0.3, landmarks=landmarks, tol=1e-8).fit(convert(X), t, weights)
    assert 1 < model.n_iter_ < 30
    assert_allclose(model.predict(X), naive_ridge(model, X, t, weights, X), atol=1e-5)


@pytest.mark.parametrize("classes", [1, 2, 3, 12])
@pytest.mark.parametrize("unit", [1, 1e-60])
def test_passes_in_float32_end_at_the_float64_optimum(classes, unit, isa, monkeypatch):
    X, t, y = data(3000, classes=classes)
    model = KernelRidge(0.1 * unit) if classes == 1 else KernelLogisticRegression(10 / unit)
    model.set_params(gamma=0.5, landmarks=X[:70], tol=1e-9)
    arguments, used, sums = (
        (X, t if classes == 1 else y, np.full(3000, unit)),
        [],
        lbfgs.gradient_sums,
    )
    expected = model.fit(*arguments).dual_coef_
    monkeypatch.setattr(lbfgs, "SINGLE_ENTRIES", 0)
    monkeypatch.setattr(lbfgs, "SKETCH_PASSES", 0.3)
    monkeypatch.setattr(lbfgs, "gradient_sums", lambda *a: used.append(a[-1].single) or sums(*a))
    assert_allclose(model.fit(*arguments).dual_coef_, expected, atol=1e-5)
    assert any(used)
    assert not used[-1]


@pytest.mark.parametrize(("scale", "shift"), [(1, 1000), (1e200, 0), (1e-200, 0)])
def test_ridge_ignores_the_units_of_the_target(route, scale, shift):
    model = KernelRidge(tol=1e-9, **route)
    expected = model.fit(X, t).predict(NEW)
    assert_allclose(
        (model.fit(X, t * scale + shift).predict(NEW) - shift) / scale, expected, atol=1e-7
    )


@pytest.mark.parametrize("alpha", [0, 1e-12, 1e-8])
@pytest.mark.parametrize("gamma", [0.25, 5])
@pytest.mark.filterwarnings("ignore:.*Raise alpha")
def test_contradictory_duplicates_give_their_mean_or_name_alpha(route, alpha, gamma):
    smooth = np.sin(X[:, 0]) + X[:, 1]
    try:
        model = KernelRidge(alpha, gamma=gamma, **route).fit(np.r_[X, X], np.r_[smooth, smooth + 1])
    except ValueError as error:
        assert "alpha" in str(error)  # noqa: PT017
        assert alpha < 1e-8
    else:
        assert_allclose(model.predict(X), smooth + 0.5, atol=1e-3)


def test_no_penalty_interpolates(route):
    model = KernelRidge(0, gamma=2, fit_intercept=False, **route).fit(X, t)
    assert_allclose(model.predict(X), t, atol=1e-4)


@pytest.mark.parametrize("size", [1e2, 1e5, 1e7, 1e10])
@pytest.mark.filterwarnings("ignore:.*scale the columns")
def test_a_huge_column_hides_no_flag_in_silence(route, size):
    table = np.c_[size * X[:, 0], y]
    try:
        model = KernelRidge(1e-2, kernel="linear", **route).fit(table, X[:, 0] + 20 * y)
    except ValueError as error:
        assert "scale the columns" in str(error)  # noqa: PT017
        assert size > 1e2
    else:
        assert np.diff(model.predict([[0, 0], [0, 1]])) == pytest.approx(20, abs=0.02)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("landmarks", ["all", 40])
def test_the_linear_kernel_on_timestamps_is_the_linear_model(convert, landmarks):
    table = X + np.array([1.7e9, 0, 1e4, -1.7e9])
    centred = table - table[0]
    options = {"kernel": "linear", "landmarks": landmarks, "tol": 1e-9, "random_state": 0}
    ridge = KernelRidge(2, **options).fit(convert(table), t)
    expected = linear_model.Ridge(2).fit(centred, t)
    assert_allclose(ridge.coef_, expected.coef_, atol=1e-8)
    assert_allclose(ridge.predict(convert(table)), expected.predict(centred), atol=1e-6)
    logistic = KernelLogisticRegression(**options).fit(convert(table), t > 0)
    expected = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
    assert_allclose(logistic.coef_, expected.fit(centred, t > 0).coef_, atol=1e-6)


def test_a_sparse_column_is_centred_despite_a_zero():
    table = X + np.array([1e6, 0, 0, 0])
    table[0, 0] = 0
    model = KernelRidge(kernel="linear").fit(sparse.csr_array(table), t)
    assert_allclose(
        model.predict(table), linear_model.Ridge().fit(table, t).predict(table), atol=1e-4
    )


@pytest.mark.resources
def test_dense_landmarks_do_not_fill_in_sparse_rows():
    table = sparse.random_array((6000, 3000), density=0.003, format="csr", random_state=0)
    centroids = np.vstack([table[start::2].mean(axis=0) for start in range(2)])
    tracemalloc.start()
    try:
        KernelRidge(kernel="linear", landmarks=centroids).fit(table, np.arange(6000) % 2)
        assert tracemalloc.get_traced_memory()[1] < 50e6  # dense, it is 144 MB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("offset", [0, 100])
def test_a_few_linear_landmarks_keep_their_span(offset):
    landmarks = X[:2] + offset
    model = KernelRidge(3, kernel="linear", landmarks=landmarks, tol=1e-10).fit(X + offset, t)
    basis = np.linalg.qr(landmarks.T).Q
    expected = linear_model.Ridge(3).fit(X @ basis, t)
    assert_allclose(model.coef_, basis @ expected.coef_, atol=1e-8)
    assert_allclose(model.dual_coef_ @ landmarks, model.coef_, atol=1e-10)
    assert_allclose(model.predict(X + offset), expected.predict(X @ basis), atol=1e-8)


@pytest.mark.parametrize("model", [KernelRidge, KernelLogisticRegression])
@pytest.mark.parametrize("landmarks", ["all", 40])
def test_an_offset_in_the_columns_changes_nothing(model, landmarks):
    def scores(shift):
        fitted = model(landmarks=landmarks, random_state=0).fit(X + shift, y)
        return getattr(fitted, "decision_function", fitted.predict)(NEW + shift)

    assert_allclose(scores(1.7e9), scores(0), atol=1e-4)


@pytest.mark.parametrize("model", [KernelRidge, KernelLogisticRegression])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("landmarks", ["all", 5])
def test_rows_that_are_all_zero_give_the_constant_model(model, kernel, landmarks):
    fitted = model(kernel=kernel, landmarks=landmarks).fit(np.zeros((8, 2)), [0, 1, 1, 1] * 2)
    assert getattr(fitted, "predict_proba", fitted.predict)([[0, 0]]).flat[-1] == pytest.approx(
        0.75
    )


def test_a_weak_preconditioner_grows(iterate, monkeypatch):
    monkeypatch.setattr(system, "FACTOR_PRODUCTS", 0.01)
    model = KernelRidge(1e-6, gamma=0.5).fit(X, t)
    assert 5 < model.n_iter_ < 120
    assert_allclose(model.predict(X), naive_ridge(model, X, t, np.ones(len(X)), X), atol=1e-4)


def test_a_hard_system_that_fits_in_memory_turns_to_cholesky(monkeypatch):
    monkeypatch.setattr(system, "FACTOR_PRODUCTS", 0.1)
    monkeypatch.setattr(steps, "cost_at", lambda *_: 1)  # no other preconditioner is better
    X, t, _ = data(3200, 8)
    model = KernelRidge(1e-6, gamma=0.3, fit_intercept=False, max_iter=25).fit(X, t)
    assert 1 < model.n_iter_ < 30
    assert_allclose(model.predict(X) + 1e-6 * model.dual_coef_, t, atol=1e-6)


@pytest.mark.parametrize(("kernel", "gamma"), [("rbf", 4), ("matern12", 0.5)])
@pytest.mark.parametrize("wide", [False, True])
def test_a_narrow_or_rough_kernel_takes_few_iterations(kernel, gamma, wide, monkeypatch):
    monkeypatch.setattr(steps, "direct_cost", lambda *_: np.inf)
    monkeypatch.setattr(exact, "solves_directly", lambda *_: False)
    X, t, _ = data(3000)
    if wide:  # the same distances, in sparse rows with many features
        X = sparse.csr_array(X @ np.linalg.qr(np.random.default_rng(0).normal(size=(40, 4))).Q.T)
    model = KernelRidge(1e-3, kernel=kernel, gamma=gamma).fit(X, t)
    assert model.n_iter_ < 25
    assert_allclose(model.predict(X) + 1e-3 * model.dual_coef_, t, atol=3e-5)


def test_many_classes_take_about_as_many_products_as_two():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 6))
    y = (X @ rng.normal(size=(6, 20)) + rng.normal(size=(2000, 20))).argmax(axis=1)
    few, many = (KernelLogisticRegression(10).fit(X, labels) for labels in (y % 2, y))
    assert many.n_iter_ < 2 * few.n_iter_
    assert_allclose(many.dual_coef_ / 10, logistic_errors(many, X, y, np.ones(len(y))), atol=2e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_steps_with_blocks(blocks, classes):
    y = data(len(X), classes=classes)[2]
    model = KernelLogisticRegression(100, gamma=2, tol=1e-9).fit(X, y, WEIGHTS)
    errors = logistic_errors(model, X, y, WEIGHTS)
    assert_allclose(model.dual_coef_ / 100, errors[WEIGHTS > 0], atol=1e-7)


@pytest.mark.parametrize("estimator", [KernelRidge, KernelLogisticRegression])
@pytest.mark.parametrize("landmarks", ["all", 150])
@pytest.mark.parametrize("products", [0, 2, 8])
def test_a_fit_stopped_in_any_phase_is_usable(estimator, landmarks, products, monkeypatch):
    """The time runs out at the start of a dense product or solve, which every phase has."""
    X, t, y = data(3000)
    calls = itertools.count()

    def timed(function, *arguments, **options):
        if next(calls) == products:
            monkeypatch.setattr(Control, "has_stopped", lambda _: True)
            raise Stopped
        return function(*arguments, **options)

    for module, name in [
        (low_rank, "product"),
        (preconditioners, "product"),
        (lbfgs, "substitute"),
    ]:
        monkeypatch.setattr(module, name, partial(timed, getattr(dense, name)))
    target = t if estimator is KernelRidge else y
    model = estimator(landmarks=landmarks, tol=1e-14, max_time=1e6, random_state=0)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, target)
    assert model.score(X, target) > 0.85


@pytest.mark.resources
@pytest.mark.parametrize(
    "model", [KernelRidge(), KernelLogisticRegression(), KernelRidge(landmarks=4000)]
)
def test_every_phase_looks_at_the_clock(model):
    X, t, y = data(80_000, 8)
    target, start = t if isinstance(model, KernelRidge) else y, time.perf_counter()
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=0.3).fit(X, target)
    assert time.perf_counter() - start < 3  # one product alone takes longer on two cores
    assert model.score(X[:2000], target[:2000]) > 0.8


@pytest.mark.parametrize("landmarks", ["all", 40])
@pytest.mark.parametrize("classes", [2, 5])
def test_separable_classes_under_a_weak_penalty(landmarks, classes):
    y = X[:, 0].argsort().argsort() * classes // len(X)
    model = KernelLogisticRegression(1e6, gamma=0.05, landmarks=landmarks, random_state=0)
    assert model.fit(X, y).converged_
    assert model.n_iter_ < 200
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"max_time": 0}])
def test_an_unfinished_ridge_fit_warns_and_is_usable(iterate, limit):
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = KernelRidge(0.1, gamma=1, **limit).fit(X, t)
    assert not model.converged_
    assert model.tol < model.residual_ < 1
    assert model.score(X, t) > 0.5


@pytest.mark.parametrize("model", [KernelRidge, KernelLogisticRegression])
def test_an_unreachable_tolerance_ends_with_a_warning(route, model):
    with pytest.warns(ConvergenceWarning, match="raise tol"):
        fitted = model(tol=0, **route).fit(X, y)
    assert fitted.residual_ < 1e-9


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("landmarks", ["all", 25])
def test_logistic_optimality(kernel, classes, fit_intercept, landmarks):
    y = data(len(X), classes=classes)[2]
    model = KernelLogisticRegression(
        5, kernel=kernel, class_weight={1: 3}, fit_intercept=fit_intercept, tol=1e-9
    )
    model.set_params(landmarks=landmarks, random_state=0).fit(X, y, WEIGHTS)
    errors = logistic_errors(model, X, y, WEIGHTS * np.where(y == 1, 3, 1))
    if landmarks == "all":
        assert_allclose(model.dual_coef_ / 5, errors[WEIGHTS > 0], atol=1e-6)
    points = model.landmarks_
    pull = gram(model, points, points) @ model.dual_coef_ / 5
    assert_allclose(gram(model, points, X) @ errors, pull, atol=1e-4)
    assert_allclose(errors.sum(axis=0) if fit_intercept else model.intercept_, 0, atol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("C", [0.1, 1000])
@pytest.mark.parametrize("apart", [0, 1e4])
def test_steps_in_float32_end_at_the_float64_optimum(classes, C, apart, monkeypatch):
    products, dot = [], system.KernelSystem.times

    def recorded(system, theta, single=False):
        products.append(single)
        return dot(system, theta, single)

    monkeypatch.setattr(system.KernelSystem, "times", recorded)
    X, _, y = data(system.SINGLE_ROWS, classes=classes)
    X[::2] += apart
    model = KernelLogisticRegression(C, gamma=0.3, tol=1e-9).fit(X, y)
    assert any(products)
    assert not products[-1]
    z = np.exp(-0.3 * cdist(X, X, "sqeuclidean")) @ model.dual_coef_ + model.intercept_
    p = softmax(z if classes > 2 else np.c_[np.zeros(len(z)), z], axis=1)
    errors = (y[:, None] == model.classes_) - p
    assert_allclose(model.dual_coef_ / C, errors[:, -z.shape[1] :], atol=1e-7)


def test_classes_may_share_a_hessian(monkeypatch):
    y = data(len(X), classes=5)[2]
    model = KernelLogisticRegression(10, landmarks=X[:20], tol=1e-9)
    expected = model.fit(X, y).decision_function(NEW)
    monkeypatch.setattr(lbfgs, "HESSIAN_VALUES", 2 * 21**2)
    assert_allclose(model.fit(X, y).decision_function(NEW), expected, atol=1e-6)


@given(st.integers(6, 150), st.integers(2, 5), st.floats(-4, 7), st.floats(-3, 2))
def test_logistic_on_any_small_problem(rows, classes, log_c, log_gamma):
    X, _, y = data(rows, 2, classes)
    model = KernelLogisticRegression(10**log_c, gamma=10**log_gamma).fit(X, y)
    errors = logistic_errors(model, X, y, np.ones(rows))
    assert_allclose(model.dual_coef_ / model.C, errors, atol=2e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("landmarks", ["all", 10])
def test_the_linear_kernel_is_logistic_regression(classes, landmarks):
    y = data(len(X), classes=classes)[2]
    options = {"class_weight": "balanced", "tol": 1e-10}
    model = KernelLogisticRegression(
        C=2, kernel="linear", landmarks=landmarks, random_state=0, **options
    ).fit(X, y, WEIGHTS)
    # scikit-learn 1.10 deprecates C, and twice the weights are the same thing.
    peer = linear_model.LogisticRegression(solver="newton-cholesky", **options)
    peer.fit(X, y, 2 * WEIGHTS)
    for method in ("decision_function", "predict_proba"):
        ours, theirs = (getattr(m, method)(NEW) for m in (model, peer))
        assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("scale", [0, 1e-20, 1, 1e4])
def test_the_outputs_of_a_classifier_agree(classes, scale):
    y = data(len(X), classes=classes)[2]
    model = KernelLogisticRegression(kernel="linear", fit_intercept=False).fit(X, y)
    z, logs = model.decision_function(NEW * scale), model.predict_log_proba(NEW * scale)
    p, labels = model.predict_proba(NEW * scale), model.predict(NEW * scale)
    assert np.isfinite(logs).all()
    assert_allclose(p.sum(axis=1), 1)
    assert_allclose(np.exp(logs), p)
    assert_array_equal(labels, z >= 0 if classes == 2 else z.argmax(axis=1))
    assert_array_equal(labels, p.argmax(axis=1))
    assert_array_equal(labels, logs.argmax(axis=1))


@pytest.mark.parametrize(
    ("parameters", "rows", "cause"),
    [
        ({"kernel": "sigmoid"}, X, "kernel"),
        ({"kernel": "poly", "coef0": -1}, X, "coef0"),
        ({"kernel": "poly", "degree": 500}, X, "degree"),
        ({"kernel": "linear", "landmarks": 5}, X * 1e200, "Rescale X"),
        ({"alpha": -1}, X, "alpha"),
        ({"gamma": 1, "sigma": 1}, X, "sigma"),
    ],
)
def test_bad_parameters_are_named(parameters, rows, cause):
    with pytest.raises(ValueError, match=cause):
        KernelRidge(**parameters).fit(rows, t)


@pytest.mark.parametrize("model", [KernelRidge, KernelLogisticRegression])
@pytest.mark.parametrize("landmarks", ["all", 350])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_same_bits_for_any_number_of_threads(model, landmarks, classes):
    X, _, y = data(3500, classes=classes)
    one, two = (model(landmarks=landmarks, random_state=0, n_jobs=n).fit(X, y) for n in (1, 2))
    assert_array_equal(one.dual_coef_, two.dual_coef_)
    assert_array_equal(one.intercept_, two.intercept_)


@pytest.mark.parametrize("model", [KernelRidge, KernelLogisticRegression])
def test_a_landmark_fit_needs_only_sums_over_blocks(model):
    class Elsewhere:
        n_features = X.shape[1]

        def reduce(self, summarise, args, merge, finish):
            summarise, args = pickle.loads(pickle.dumps((summarise, args)))
            parts = np.split(np.arange(len(X)), [7, 200])
            return merge([summarise(source.Block(X[p], y[p], WEIGHTS[p], 1), *args) for p in parts])

    whole, split = model(landmarks=X[:30], tol=1e-10), model(landmarks=X[:30], tol=1e-10)
    whole.fit(X, y, WEIGHTS)
    split._record_columns(X.shape[1], None)
    if model is KernelRidge:
        split._fit_rows(source.Rows(Elsewhere()))
    else:
        split._fit_rows(source.Rows(Elsewhere()), weigh_classes(None, np.arange(2), y, WEIGHTS))
    assert_allclose(split.dual_coef_, whole.dual_coef_, atol=1e-6)


@pytest.mark.resources
def test_memory_on_landmarks_does_not_grow_with_the_rows():
    def peak(rows):
        X, t, _ = data(rows)
        X = np.asfortranarray(X, np.float32)
        tracemalloc.start()
        KernelRidge(gamma=0.25, landmarks=X[:50]).fit(X, t)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(400_000) < 1.2 * peak(70_000)


@pytest.mark.resources
@pytest.mark.parametrize(
    "model", [KernelRidge(), KernelLogisticRegression(), KernelRidge(landmarks=3000)]
)
def test_ctrl_c_ends_a_fit(model):
    X, _, y = data(40_000, 20)
    pressed = []

    def press():
        pressed.append(time.perf_counter())
        signal.raise_signal(signal.SIGINT)

    threading.Timer(0.3, press).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert time.perf_counter() - pressed[0] < 1
    assert not hasattr(model, "dual_coef_")


@pytest.mark.parametrize("seed", range(4))
def test_nearly_separable_classes_on_landmarks_under_a_weak_penalty(seed):
    X, y = load_iris(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    model = KernelLogisticRegression(1e8, kernel="poly", landmarks=20, random_state=seed)
    assert model.fit(X, y).converged_
    assert model.score(X, y) > 0.98


def test_a_logistic_fit_that_rounding_ruins_is_not_called_converged():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(150, 3))
    y = X.sum(axis=1) + rng.normal(size=150) > 0
    model = KernelLogisticRegression(kernel="poly")
    assert model.fit(X, y).score(X, y) > 0.8
    with pytest.raises(ValueError, match="too near singular"):
        model.fit(X + np.array([1000, 0, 0]), y)


def test_many_targets_are_solved_in_blocks():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 5)), rng.normal(size=(400, 500))
    weights, given = 1.0 + np.arange(400) % 3, y.copy()
    model = KernelRidge(gamma=0.2, fit_intercept=False).fit(X, y, weights)
    K = np.exp(-0.2 * np.square(X[:, None] - X).sum(axis=2))
    theta = np.linalg.solve(K + np.diag(model.alpha / weights), given)
    assert_allclose(model.dual_coef_, theta, atol=1e-9)
    assert_allclose(model.predict(X), K @ theta, atol=1e-9)
    assert_array_equal(y, given)
