"""The linear classifiers, against scikit-learn at a tight tolerance and against optimality."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from mlfast import LinearSVC, LogisticRegression
from mlfast._estimator import linear_model as linear_base
from mlfast._solvers.glm import classifiers, objective
from mlfast._solvers.hinge import coordinate_descent

MODELS = [LogisticRegression(), LinearSVC(), LinearSVC(loss="hinge")]
every_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def problem(m, n, classes=2, seed=0, density=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(0.5, 1, (m, n)) * (rng.random((m, n)) < density)
    scores = X @ rng.normal(size=(n, classes)) / np.sqrt(n * density)
    y = (2 * (scores - scores.mean(axis=0)) + rng.gumbel(size=(m, classes))).argmax(axis=1)
    y[:classes] = range(classes)
    return X, y


def gradient_share(model, X, y, weights=1.0):
    """Return the gradient's largest entry, as a share of the terms that it sums."""
    z = X @ model.coef_.T + model.intercept_
    own = (y[:, None] == model.classes_)[:, -z.shape[1] :]
    if is_svm := isinstance(model, LinearSVC):
        slopes = np.where(own, -2 * np.maximum(1 - z, 0), 2 * np.maximum(1 + z, 0))
    else:
        slopes = (special.expit(z) if z.shape[1] == 1 else special.softmax(z, axis=1)) - own
    slopes = model.C * slopes * np.reshape(weights, (-1, 1))
    A = np.column_stack([X, np.full(len(X), model.fit_intercept)])
    gradient = slopes.T @ A + np.column_stack([model.coef_, model.intercept_ * is_svm])
    return (abs(gradient) / (abs(slopes).sum() * abs(A).max(axis=0) + 1e-300)).max()


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (LogisticRegression(), linear_model.LogisticRegression(solver="newton-cholesky")),
        (LinearSVC(intercept_scaling=3), svm.LinearSVC(intercept_scaling=3, max_iter=10**5)),
        (LinearSVC(loss="hinge"), svm.LinearSVC(loss="hinge", max_iter=10**6, random_state=0)),
    ],
    ids=repr,
)
def test_coefficients_equal_scikit_learns(isa, ours, theirs, fit_intercept, classes):
    X, y = problem(200, 5, classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    shared = {"C": 0.3, "tol": 1e-9, "fit_intercept": fit_intercept, "class_weight": {1: 2.5}}
    theirs = clone(theirs).set_params(**shared).fit(X, y, weights)
    for layout in (np.asarray, sparse.csr_array):
        model = clone(ours).set_params(**shared).fit(layout(X), y, weights)
        assert_allclose(model.coef_, theirs.coef_, atol=2e-6)
        assert_allclose(model.intercept_, theirs.intercept_, atol=2e-6)


@settings(max_examples=40)
@given(
    st.sampled_from(MODELS[:2]),
    st.sampled_from([(9, 1), (40, 90), (300, 7), (1500, 30), (15_000, 3)]),
    st.sampled_from([2, 3, 9]),
    st.sampled_from([1e-3, 1, 1e3]),
    st.booleans(),
    st.integers(0, 99),
)
def test_default_settings_reach_the_optimum_on_raw_columns(model, shape, classes, C, dense, seed):
    (X, y), rng = problem(*shape, classes, seed, density=0.6), np.random.default_rng(seed)
    X *= 10.0 ** rng.integers(-3, 5, shape[1])
    weights = rng.integers(0, 3, len(y)) + (np.arange(len(y)) < classes)
    model = clone(model).set_params(C=C).fit(X if dense else sparse.csr_array(X), y, weights)
    assert gradient_share(model, X, y, weights) < 1e-4


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 9])
@pytest.mark.parametrize("route", ["diagonal", "one block"])
@every_model
def test_every_route_finds_the_same_model(monkeypatch, model, route, classes, layout):
    X, y = problem(150, 40, classes, density=0.2)
    X[:, 3], X[:, 4], weights = 0, X[:, 4] + 6, np.arange(150) % 5 / 2 + (np.arange(150) < 9)
    model = clone(model).set_params(tol=1e-7)
    expected = clone(model).fit(X, y, weights).decision_function(X)
    monkeypatch.setattr(classifiers, "MAX_HESSIAN_SIZE", 50 if route == "one block" else 0)
    assert_allclose(model.fit(layout(X), y, weights).decision_function(X), expected, atol=1e-4)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model", MODELS[1:], ids=repr)
def test_a_wide_table_with_a_raw_column_converges(monkeypatch, model, layout):
    X, y = problem(120, 150, density=0.1)
    X[:, 0], weights = 1e4 * (np.arange(120) % 7 + y), np.arange(120) % 4
    expected = clone(model).set_params(tol=1e-7).fit(X, y, weights).decision_function(X)
    monkeypatch.setattr(classifiers, "MAX_HESSIAN_SIZE", 0)
    model = clone(model).fit(layout(X), y, weights)
    assert model.n_iter_ > coordinate_descent.IDLE_SWEEPS  # coordinate descent alone cannot
    assert_allclose(model.decision_function(X), expected, atol=1e-3)


@pytest.mark.parametrize("model", MODELS[:2], ids=repr)
def test_a_difference_of_timestamps_is_found(model):
    X, y = problem(400, 2)
    start = 1.7e9 + 1e8 * X[:, 0]
    raw, plain = np.c_[start, start + X[:, 1]], np.c_[start, X[:, 1]]
    model = clone(model).set_params(C=1e6, intercept_scaling=1e3)
    expected = clone(model).fit(plain, y).decision_function(plain)
    assert_allclose(model.fit(raw, y).decision_function(raw), expected, atol=1e-3)


def test_classes_that_repeat_with_the_days_of_the_week():
    X, y = problem(15_000, 3)[0], np.arange(15_000) % 7  # every seventh row is of one class
    assert gradient_share(LogisticRegression().fit(X, y), X, y) < 1e-6


@every_model
@pytest.mark.parametrize(("shape", "classes"), [((16_000, 6), 7), ((500, 4000), 9)])
def test_any_number_of_threads_gives_the_same_bits(monkeypatch, model, shape, classes):
    wide = shape[0] < shape[1]
    X, y = problem(*shape, 2 if model is MODELS[2] else classes, density=0.02 if wide else 1)
    results = []
    for threads in (1, 7):
        monkeypatch.setattr(linear_base, "thread_count", lambda _, count=threads: count)
        results.append(clone(model).fit(sparse.csr_array(X) if wide else X, y).coef_)
    assert_array_equal(*results)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_offsets_and_units_change_no_prediction(layout):
    X, y = problem(300, 4, 3)
    expected = LogisticRegression().fit(X, y).predict_proba(X)
    shifted = layout(X + 1.7e9)
    assert_allclose(
        LogisticRegression().fit(shifted, y).predict_proba(shifted), expected, atol=1e-5
    )
    expected = LogisticRegression(C=np.inf).fit(X, y).predict_proba(X)
    for unit in (1e-200, 1e200):
        model = LogisticRegression(None).fit(layout(X * unit), y)
        assert_allclose(model.predict_proba(X * unit), expected, atol=1e-9)


@pytest.mark.parametrize("model", MODELS[1:], ids=repr)
def test_a_penalised_intercept_does_not_silence_a_timestamp(model):
    X, y = problem(300, 4)
    expected = clone(model).fit(X - X.mean(axis=0), y).decision_function(X - X.mean(axis=0))
    model = clone(model).fit(X + 1.7e9, y)
    assert_allclose(model.decision_function(X + 1.7e9), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["wholly", "one class", "one flag"])
def test_separable_classes_without_a_penalty_end_with_a_warning(kind):
    X, y = problem(400, 3)
    if kind == "one flag":
        X[:, 0] = (np.arange(400) < 20) * y
    else:
        y = np.where(X[:, 0] > 1, 2, y * (kind == "one class"))
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = LogisticRegression(C=np.inf).fit(X, y)
    assert not model.converged_
    assert model.n_iter_[0] < 50
    assert (model.predict(X) == y)[X[:, 0] >= 1].all()
    assert LogisticRegression(C=1e8).fit(X, y).converged_


def test_dependent_columns_without_a_penalty():
    X, y = problem(500, 3, 3)
    levels = np.eye(4)[np.arange(500) % 4]
    full, reduced = (np.column_stack([X, levels[:, first:], np.ones(500)]) for first in (0, 1))
    model, expected = (LogisticRegression(None).fit(each, y) for each in (full, reduced))
    assert_allclose(model.predict_proba(full), expected.predict_proba(reduced), atol=1e-8)
    assert abs(model.coef_).max() < 10


@every_model
def test_dense_rows_are_not_copied(model):
    X, y = problem(20_000, 100)
    tracemalloc.start()
    clone(model).set_params(tol=0.1, n_jobs=2).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_warm_start_resumes():
    X, y = problem(300, 4, 3)
    model = LogisticRegression(warm_start=True).fit(X + 5, y)
    assert model.n_iter_[0] > 3
    assert model.fit(X + 5, y).n_iter_[0] == 1
    assert gradient_share(model.fit(X * 1e4, y), X * 1e4, y) < 1e-6  # from far away


@pytest.mark.filterwarnings("ignore:The solver 'liblinear' was deprecated")
def test_scikit_learns_parameters_are_taken_or_refused_by_name():
    X, y = problem(100, 3)
    for kind, theirs in [(LogisticRegression, linear_model), (LinearSVC, svm)]:
        assert kind(**getattr(theirs, kind.__name__)().get_params()).fit(X, y).converged_
    with pytest.raises(ValueError, match="penalty"):
        LinearSVC(penalty="l1").fit(X, y)
    with pytest.raises(ValueError, match="l1_ratio"):
        LogisticRegression(l1_ratio=1.5).fit(X, y)
    options = {"solver": "liblinear", "tol": 1e-10}
    theirs = linear_model.LogisticRegression(**options).fit(X, y)
    assert_allclose(LogisticRegression(**options).fit(X, y).intercept_, theirs.intercept_, 1e-5)


def test_alpha_is_the_inverse_of_c():
    X, y = problem(100, 3)
    for alpha, C in [(4, 0.25), (0, np.inf)]:
        by_alpha, by_c = LogisticRegression(alpha=alpha), LogisticRegression(C=C)
        assert (by_alpha.fit(X, y).coef_ == by_c.fit(X, y).coef_).all()
    with pytest.raises(ValueError, match="not both"):
        LogisticRegression(alpha=2, C=3).fit(X, y)


@pytest.mark.parametrize("affordable", [True, False])
def test_dask_gives_the_model_in_memory(monkeypatch, affordable):
    da, dask = pytest.importorskip("dask.array"), pytest.importorskip("mlfast.dask")
    (X, y), weights = problem(300, 3, 3), np.arange(300.0) % 4 * (np.arange(300) > 99)
    model, y = LogisticRegression(class_weight="balanced"), np.array(["a", "b", "c"])[y]
    expected = clone(model).fit(X + 1e6, y, weights)
    monkeypatch.setattr(classifiers, "hessian_is_affordable", lambda *_: affordable)
    dask.fit(model, da.from_array(X + 1e6, (100, 3)), y, weights)
    assert_array_equal(model.classes_, expected.classes_)
    assert_allclose(model.predict_proba(X + 1e6), expected.predict_proba(X + 1e6), atol=1e-5)


@pytest.mark.parametrize("is_raw", [False, True])
def test_a_costly_hessian_is_formed_only_where_it_saves_work(monkeypatch, is_raw):
    X, y = problem(2000, 400)
    if is_raw:
        X = X + 30 * X[:, :5] @ np.random.default_rng(1).normal(size=(5, 400))
    factors, factorise = [], objective.factorise
    monkeypatch.setattr(objective, "factorise", lambda *a: factors.append(0) or factorise(*a))
    model = LogisticRegression(C=1 if is_raw else 0.003).fit(X, y)
    assert gradient_share(model, X, y) < 1e-6
    assert 0 < len(factors) < model.n_iter_ if is_raw else not factors


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_stopped_fit_to_wide_raw_columns_is_usable(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3100)) + 0.7 * rng.normal(size=(300, 1))
    y = (X @ rng.normal(size=3100) > 0).astype(int)
    X = (X + rng.uniform(0, 30, 3100)) * 10 ** rng.uniform(-3, 4, 3100)
    with pytest.warns(ConvergenceWarning):
        assert LinearSVC(loss=loss, max_iter=10).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("model", [LogisticRegression(), LinearSVC()], ids=repr)
@pytest.mark.parametrize("shape", [(20_000, 90), (1500, 400)])
def test_thin_sparse_rows_reach_the_optimum_with_few_hessians(model, shape):
    X, y = problem(*shape, classes=3, density=0.02)
    X *= np.geomspace(0.01, 1000, shape[1])
    weights = np.arange(shape[0]) % 3
    assert gradient_share(model.fit(sparse.csr_array(X), y, weights), X, y, weights) < 1e-5
