"""A small fit gives one model: alone or as a group, in any thread, and as a large fit would."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import mlfast
from tests.solvers.routes import general_solvers, small_solvers

rng = np.random.default_rng(0)
X = rng.normal(size=(900, 5)) * [1, 1, 2, 0.5, 1] + [0, 3, 0, 0, 0]
Z = X[:, 0] + np.sin(X[:, 1]) + rng.normal(size=900) / 2
KEYS, WEIGHTS = rng.integers(5, size=900), rng.choice([0.5, 1, 3], 900)

# None has only its defaults, since those must not decide the route. Each has the most by which
# its scores may differ from the general solver's.
STACKED = [
    (mlfast.LinearRegression(fit_intercept=False, tol=0.1), 1e-12),
    (mlfast.Ridge(3, solver="svd", max_iter=7, random_state=0), 1e-12),
    (mlfast.LogisticRegression(max_iter=1000, class_weight="balanced", max_time=100), 1e-4),
    (mlfast.LogisticRegression(C=np.inf, warm_start=True, random_state=1), 1e-4),
    (mlfast.LinearSVC(intercept_scaling=5, class_weight={0: 2}, tol=1e-6), 1e-4),
    (mlfast.LinearSVC(loss="hinge", C=3, class_weight={0: 2}, tol=1e-5), 1e-3),
    (mlfast.KernelRidge(0.1, kernel="laplacian", gamma="scale", max_time=100), 1e-9),
    (mlfast.SVC(class_weight="balanced", shrinking=False, cache_size=10, max_iter=10**6), 5e-3),
    (mlfast.SVR(epsilon=0, sigma=2, shrinking=False), 5e-3),
]
OTHERS = [
    (mlfast.RidgeCV([0.1, 30, 1000]), 1e-12),
    (mlfast.GradientDescentRegressor(alpha=2), 1e-9),
    (mlfast.GradientDescentRegressor(learning_rate=0.3, fit_intercept=False, tol=1e-3), 1e-12),
    (mlfast.KernelRidge(kernel="poly"), 1e-9),
    (mlfast.KernelLogisticRegression(10, kernel="matern32"), 1e-4),
    (mlfast.SVC(kernel="linear", gamma="scale"), 2e-2),
    (mlfast.SVC(kernel="poly", gamma="scale"), 1e-2),
    (mlfast.SVR(kernel="linear"), 1e-2),
    (mlfast.OneClassSVM(nu=0.2, gamma="auto"), 5e-3),
]


def target(model, classes=2):
    return Z.argsort().argsort() * classes // len(Z) if is_classifier(model) else Z


def scores(model):
    if isinstance(model, mlfast.SVC):
        model.decision_function_shape = "ovo"
    return getattr(model, "decision_function", model.predict)(X[:50])


def fit(model, y, rows=slice(200), **parameters):
    return clone(model).set_params(**parameters).fit(X[rows], y[rows], WEIGHTS[rows])


@pytest.mark.parametrize(("model", "bound"), STACKED + OTHERS, ids=repr)
def test_the_general_solver_agrees(model, bound):
    for classes in (2, 4) if is_classifier(model) else (2,):
        with small_solvers():
            small = fit(model, target(model, classes))
        with general_solvers():
            general = fit(model, target(model, classes))
        assert_allclose(scores(small), scores(general), atol=bound)
        assert vars(small).keys() == vars(general).keys()
        assert getattr(small, "gamma_", 1) == pytest.approx(getattr(general, "gamma_", 1), 1e-14)


@pytest.mark.parametrize("model", [model for model, _ in STACKED], ids=repr)
def test_a_group_gets_the_bits_of_a_single_fit(model):
    y = target(model)
    with small_solvers():
        grouped = mlfast.GroupedModel(model, 0).fit(np.column_stack([KEYS, X]), y, WEIGHTS)
        assert not grouped._stages[0]["models"]
        for key in grouped.keys_:
            assert_array_equal(scores(grouped[key]), scores(fit(model, y, key == KEYS)))


@pytest.mark.parametrize("model", [model for model, _ in STACKED + OTHERS], ids=repr)
def test_any_number_of_callers_get_the_same_bits(model):
    y = target(model, 3)

    def run(start, n_jobs=None):
        return scores(fit(model, y, slice(start, start + 20 + 9 * start), n_jobs=n_jobs))

    starts = range(16, 48)
    with small_solvers():
        expected = [run(start, 1) for start in starts]
        for callers in (2, 16):
            with ThreadPoolExecutor(callers) as pool:
                assert_array_equal(list(pool.map(run, starts)), expected)


@pytest.mark.parametrize("model", [mlfast.LogisticRegression(), mlfast.LinearSVC()], ids=repr)
def test_a_tall_table_starts_from_samples_on_any_number_of_threads(model):
    rows = np.random.default_rng(1).integers(900, size=100_000)
    y = target(model)
    with small_solvers():
        one, every = (fit(model, y, rows, n_jobs=n_jobs) for n_jobs in (1, None))
    merged = clone(model).fit(X, y, WEIGHTS * np.bincount(rows, minlength=900))
    assert_array_equal(scores(one), scores(every))
    assert_allclose(scores(one), scores(merged), atol=1e-4)
    assert np.max(one.n_iter_) < np.max(merged.n_iter_)


@pytest.mark.parametrize("model", [mlfast.SVR(), mlfast.KernelRidge()], ids=repr)
def test_an_outlier_does_not_set_gamma(model):
    wild = X[:100].copy()
    wild[7, 2] = 1e6
    with small_solvers():
        found = clone(model).fit(wild, Z[:100]).gamma_
    assert found == pytest.approx(1 / np.delete(wild, 7, 0).var(axis=0).sum())


@pytest.mark.parametrize("model", [model for model, _ in STACKED + OTHERS], ids=repr)
@pytest.mark.parametrize("weight", [0, 1])
def test_nan_is_refused_whatever_its_row_weighs(model, weight):
    holed, weights = X[:60].copy(), np.ones(60)
    holed[41, 3], weights[41] = np.nan, weight
    with pytest.raises(ValueError, match=r"NaN .* X\[41, 3\]"):
        clone(model).fit(holed, target(model)[:60], weights)


def test_a_ridge_search_ranks_alphas_whose_squared_errors_would_vanish():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 5))
    y = X.sum(axis=1) + 0.1 * rng.normal(size=30)
    assert mlfast.RidgeCV([1000, 1, 0.01]).fit(X, y * 1e-200).alpha_ == 0.01
