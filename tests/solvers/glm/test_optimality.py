"""A linear model that says it has converged has the least objective, on every route."""

import warnings
from contextlib import nullcontext
from itertools import combinations

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import mlfast
from mlfast._solvers.glm.sparse_design import SparseDesign, SparseRows
from tests.solvers.glm.linear_oracle import Hinge, Problem, Softmax

MODELS = {
    "logistic": lambda C: mlfast.LogisticRegression(C=C),
    "kernel logistic": lambda C: mlfast.KernelLogisticRegression(C, kernel="linear"),
    "squared hinge": lambda C: mlfast.LinearSVC(C=C),
    "hinge": lambda C: mlfast.LinearSVC(C=C, loss="hinge"),
    "SVC": lambda C: mlfast.SVC(C=C, kernel="linear"),
    "SVR": lambda C: mlfast.SVR(C=C, kernel="linear"),
    "one class": lambda C: mlfast.OneClassSVM(nu=0.3, kernel="linear"),
}
# Tiny, tall, square, tall enough for other starts and routes, and too wide for a Hessian.
SHAPES = [(7, 9), (200, 4), (60, 45), (2100, 3), (15_000, 2), (210, 800), (40, 3100)]
KINDS = ["units", "one large", "offset", "sentinel", "sentinels", "far row", "factor", "twins"]


def draw_table(seed, shape, kinds, classes, density):
    """Return raw columns, and labels and a quantity that depend on the plain ones behind them."""
    (m, n), rng = shape, np.random.default_rng(seed)
    X = rng.normal(0.3, 1, shape) * (rng.random(shape) < max(density, 3 / n))
    X[:, :2] = rng.normal(size=(m, 2))
    slopes = rng.normal(size=(n, classes)) / np.sqrt(n)
    slopes[:2] *= 2 * np.sqrt(n)
    scores = X @ slopes + rng.gumbel(size=(m, classes))
    y = scores.argmax(axis=1)
    y[:classes] = range(classes)
    sentinel = rng.choice([-1, 1]) * (10.0 ** rng.integers(4, 13) - 1)
    if "factor" in kinds and density == 1:
        X += 10.0 ** rng.integers(1, 6) * rng.normal(size=(m, 1))
    if "twins" in kinds:
        X[:, 1] = 10.0 ** rng.integers(2, 7) * X[:, 1]
        X[:, 0] += X[:, 1]
    if "units" in kinds:
        X *= 10.0 ** rng.integers(-3, 4, n if n < 100 else 1)
    if "one large" in kinds:
        X[:, rng.integers(n)] *= 10.0 ** rng.integers(3, 9)
    if "offset" in kinds:
        X[:, 0] += 10.0 ** rng.integers(1, 7) * X[:, 0].std()
    if "sentinel" in kinds:
        X[rng.integers(m), rng.integers(2)] = sentinel
    if "sentinels" in kinds:
        missing = (rng.random(m) < rng.choice([0.02, 0.2, 0.7])) & (y <= rng.integers(classes))
        X[missing, rng.integers(2)] = sentinel
    if "far row" in kinds:
        X[rng.integers(m), :5] = 999_999
    return X, y, scores[:, 0]


def problems_of(model, X, y, weights):
    """Yield each problem that the model has solved, with its coefficients and intercepts."""
    coef = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    if isinstance(model, mlfast.OneClassSVM):
        hinge = Hinge(np.zeros(len(X)), np.zeros(len(X)), weights)
        yield Problem(X, hinge, total=model.nu * weights.sum()), coef, model.intercept_
        return
    bounds = model.C * weights
    if isinstance(model, mlfast.SVR):
        yield Problem(X, Hinge(y, -bounds, bounds, model.epsilon)), coef, model.intercept_
    elif isinstance(model, mlfast.SVC):
        for k, (i, j) in enumerate(combinations(model.classes_, 2)):
            rows = (y == i) | (y == j)
            signs = np.where(y[rows] == (i if len(coef) > 1 else j), 1.0, -1.0)
            ends = signs * bounds[rows]
            hinge = Hinge(signs, ends.clip(None, 0), ends.clip(0))
            yield Problem(X[rows], hinge), coef[k], model.intercept_[k]
    elif isinstance(model, mlfast.LinearSVC):
        mean = np.average(X, axis=0, weights=weights)
        std = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
        point = np.where((abs(mean) > 2000 * std) & (std > 1e-15 * abs(mean)), mean, 0)
        for k, label in enumerate(model.classes_[-len(coef) :]):
            signs, squared = np.where(y == label, 1.0, -1.0), model.loss != "hinge"
            ends, ridge = signs * (np.inf if squared else bounds), 0.5 / bounds if squared else None
            hinge = Hinge(signs, ends.clip(None, 0), ends.clip(0), ridge=ridge)
            yield Problem(X, hinge, True, 1.0, point), coef[k], model.intercept_[k]
    else:
        yield Problem(X, Softmax(y[:, None] == model.classes_, bounds)), coef, model.intercept_


def excess(model, X, y, weights=None):
    """Return the most by which an objective exceeds the oracle's, as a share of its size."""
    shares = []
    weights = np.ones(len(X)) if weights is None else weights
    used = weights > 0
    for problem, coef, intercept in problems_of(model, X[used], y[used], weights[used]):
        with threadpool_limits(1, "blas"):  # its threads only slow so many small products
            least = problem.least(np.size(intercept))
        size = abs(least) + (problem.total > 0) * weights.sum()
        shares.append((problem.objective(coef, intercept) - least) / (size or 1))
    return max(shares)


def allowed(model):
    return 2e-3 if hasattr(model, "support_") else 1e-6


def fit_drawn(name, seed, shape, kinds, classes, C, density, weighted):
    X, y, quantity = draw_table(seed, shape, kinds, classes, density)
    y = quantity if name == "SVR" else y
    weights = np.arange(len(y)) % 4 / 2 + (np.arange(len(y)) < classes) if weighted else None
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = MODELS[name](C).fit(X if density == 1 else sparse.csr_array(X), y, weights)
    return model, X, y, weights


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from(SHAPES),
    kinds=st.sets(st.sampled_from(KINDS), max_size=2),
    classes=st.sampled_from([2, 3]),
    C=st.sampled_from([0.01, 1, 100]),
    density=st.sampled_from([1, 0.02]),
    weighted=st.booleans(),
)
def test_a_converged_fit_has_the_least_objective(name, **drawn):
    if min(drawn["shape"]) > 100:  # the oracle takes seconds for each class
        drawn["classes"] = 2
    model, X, y, weights = fit_drawn(name, **drawn)
    assume(model.converged_)  # some draws exhaust float64
    assert excess(model, X, y, weights) < allowed(model)


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_table_converges(name):
    for seed, kind in enumerate(KINDS):
        for shape in SHAPES[seed % 2 :: 2]:
            model = fit_drawn(name, seed, shape, {kind}, 2 + seed % 3 // 2, 1, 1, False)[0]
            assert model.converged_, (kind, shape)


def with_sentinel(value, side=1):
    """Return a table whose first column is its best, but for one row on this side of the plane."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    y = 3 * X[:, 0] + X[:, 1] + rng.logistic(size=5000) > 0
    X[(y == (side > 0)).argmax(), 0] = value
    return X, y


@pytest.mark.parametrize("value", [999_999, 999_999_999, 1e12, 1e20, 3.4e38])
@pytest.mark.parametrize("name", list(MODELS)[:5])
def test_a_sentinel_does_not_silence_its_column(name, value):
    X, y = with_sentinel(value)
    model, clean = (MODELS[name](1).fit(rows, y) for rows in (X, X.clip(None, 10)))
    assert model.converged_
    assert_allclose(model.coef_, clean.coef_, atol=1e-3)
    assert model.score(X, y) == pytest.approx(0.853, abs=0.002)


def test_a_sentinel_under_the_linear_kernel_on_landmarks():
    X, y = with_sentinel(1e12)
    model = mlfast.KernelLogisticRegression(kernel="linear", landmarks=X[-20:]).fit(X, y)
    assert excess(model, X, y) < 1e-9
    assert_allclose(model.dual_coef_.T @ model.landmarks_, model.coef_)


@pytest.mark.parametrize("name", list(MODELS)[:6])
def test_a_sentinel_on_the_wrong_side_still_gives_the_least_objective(name):
    X, y = with_sentinel(999_999_999, side=-1)
    X, y = X[:500], y[:500] * 1.0
    model = MODELS[name](1).fit(X, y)
    assert model.converged_
    assert excess(model, X, y) < allowed(model)


@pytest.mark.parametrize("value", [1e30, 3.4e38])
def test_a_giant_sentinel_on_the_wrong_side_takes_only_its_own_column(value):
    X, y = with_sentinel(value, side=-1)
    model = mlfast.LogisticRegression().fit(X, y)
    others = X[:, 0] < value
    expected = mlfast.LogisticRegression().fit(X[others, 1:], y[others])
    assert model.converged_
    assert_allclose(model.coef_[0], [0, *expected.coef_[0]], atol=1e-6)
    assert model.score(X[~others], y[~others]) == 1


@pytest.mark.parametrize("steps", [1, 3, 10])
def test_a_hinge_fit_that_is_stopped_beside_a_sentinel_is_usable(steps):
    X, y = with_sentinel(1e9, side=-1)
    with pytest.warns(ConvergenceWarning):
        model = mlfast.LinearSVC(loss="hinge", max_iter=steps).fit(X[:500], y[:500])
    best = mlfast.LinearSVC(loss="hinge").fit(X[:500], y[:500])
    assert model.score(X, y) > best.score(X, y) - 0.02 > 0.55


@pytest.mark.parametrize("density", [1, 0.3])
def test_a_squared_hinge_whose_hessian_is_updated(density):
    X, y, _ = draw_table(0, (4000, 100), {"units"}, 2, density)
    weights = 1.0 + np.arange(len(y)) % 3
    model = mlfast.LinearSVC().fit(X if density == 1 else sparse.csr_array(X), y, weights)
    assert model.n_iter_ < 15
    assert excess(model, X, y, weights) < 1e-10


@pytest.mark.parametrize("value", [999_999_999, 1e12])
@pytest.mark.parametrize("name", ["logistic", "squared hinge"])
def test_a_sentinel_in_a_group(name, value):
    X, y = with_sentinel(value)
    keys = np.arange(len(y)) // 1000
    grouped = mlfast.GroupedModel(MODELS[name](1), 3).fit(np.c_[X, keys], y)
    assert excess(grouped[0], X[:1000], y[:1000]) < 1e-8


def test_sentinels_in_several_columns_of_several_classes():
    rng = np.random.default_rng(6)
    X = rng.normal(size=(60, 4))
    y = np.digitize(X.sum(axis=1) + rng.normal(size=60), [-1, 0, 2])
    for j in range(3):
        X[rng.random(60) < 0.1, j] = 99_999_999
    assert excess(mlfast.LogisticRegression().fit(X, y), X, y) < 1e-6


@pytest.mark.parametrize("name", ["logistic", "squared hinge", "hinge"])
def test_a_table_that_exhausts_float64_gets_the_name_of_its_column(name):
    """The optimum has two coefficients of about 1 whose sum is about 1e-38."""
    X, y = load_iris(return_X_y=True, as_frame=True)
    X.iloc[::7, 2:] = -3.4e38
    with pytest.warns(ConvergenceWarning, match="Column 'petal .* missing data"):
        MODELS[name](1).fit(X, y == 1)


def test_one_class_with_the_largest_float32_in_a_cell():
    X = np.random.default_rng(0).normal(size=(60, 4))
    X[0, 1] = -3.4e38
    model = mlfast.OneClassSVM(kernel="linear", nu=0.2).fit(X)
    assert_allclose(np.append(model.coef_, model.intercept_), 0, atol=1e-6)  # X surrounds 0


@pytest.mark.parametrize("kind", ["one heavy", "spread", "one light"])
def test_uneven_weights_take_the_hinge_few_steps(kind):
    X, y, _ = draw_table(0, (5000, 6), set(), 2, 1)
    weights = np.exp(3 * np.random.default_rng(0).normal(size=5000) * (kind == "spread"))
    weights[2] = 1e6 if kind == "one heavy" else 1e-320
    model = MODELS["hinge"](1).fit(X, y, weights)
    assert model.n_iter_ < 50
    assert excess(model, X, y, weights.clip(1e-100)) < 1e-6


@pytest.mark.parametrize("scaling", [1e-4, 1e-7, 1e-10, 1e-25])
@pytest.mark.parametrize("name", ["logistic", "squared hinge", "hinge"])
def test_a_tiny_intercept_scaling_leaves_no_intercept(name, scaling):
    X, y, _ = draw_table(0, (200, 4), set(), 2, 1)
    options = {"solver": "liblinear"} if name == "logistic" else {}
    model = MODELS[name](1).set_params(intercept_scaling=scaling, **options).fit(X + 1, y)
    expected = MODELS[name](1).set_params(fit_intercept=False).fit(X + 1, y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-3)


def test_a_warm_start_that_is_stopped_keeps_its_model():
    X, y, _ = draw_table(0, (20_000, 10), set(), 2, 1)
    model = mlfast.LogisticRegression(warm_start=True).fit(X, y)
    best = model.coef_.copy()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert_allclose(model.set_params(max_time=0).fit(X, y).coef_, best, atol=1e-5)


@pytest.mark.parametrize("sentinel", [False, True])
@pytest.mark.parametrize("rare_level", [False, True])
def test_dependent_dummies_without_a_penalty(rare_level, sentinel):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        levels, x = rng.integers(4, size=1000), rng.normal(size=1000)
        y = x + rng.logistic(size=1000) > 0
        levels[np.flatnonzero(y)[:3]] = 4 if rare_level else 3
        x[5] = 999_999 if sentinel else x[5]
        X = np.c_[x, np.eye(levels.max() + 1)[levels]]
        with pytest.warns(ConvergenceWarning, match="separable") if rare_level else nullcontext():
            model = mlfast.LogisticRegression(C=np.inf).fit(X, y)
        assert abs(model.coef_).max() < 100


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["logistic", "squared hinge", "hinge", "SVC", "SVR"])
@pytest.mark.parametrize("size", [1e14, 1e15])
def test_a_difference_in_the_last_digit_of_two_columns_is_used(name, size):
    rng = np.random.default_rng(0)
    start, delay = rng.uniform(0, size, 1000).round(), rng.integers(10, size=1000)
    z = delay - 4.5 + rng.logistic(size=1000)
    y = z if name == "SVR" else z > 0
    raw, plain = (
        MODELS[name](1).fit(X, y).score(X, y) for X in (np.c_[start, start + delay], delay[:, None])
    )
    assert raw > plain - 0.02


@pytest.mark.parametrize("name", ["logistic", "squared hinge"])
@pytest.mark.parametrize("span", [3e10, 3e11])
def test_two_timestamps_that_are_milliseconds_apart(name, span):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        start, delay = 1.7e12 + rng.integers(span, size=3000), rng.integers(100, size=3000)
        y = (delay - 50) / 10 + rng.logistic(size=3000) > 0
        raw, plain = (MODELS[name](1).fit(np.c_[start, end], y) for end in (start + delay, delay))
        assert raw.coef_[0, 1] == pytest.approx(plain.coef_[0, 1], rel=1e-2)


@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_a_sentinel_in_most_rows_does_not_become_the_centre(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    y = 1.0 * (X[:, 0] - X[:, 1] + rng.logistic(size=500) / 3 > 0)
    X[:290, :2] = 1e13
    with pytest.warns(ConvergenceWarning, match="extreme values"):
        model = MODELS[name](1).fit(X, y)
    assert np.mean((model.predict(X[290:]) > 0.5) == y[290:]) > 0.8


def test_one_class_with_a_far_row_on_its_margin():
    X = np.random.default_rng(0).normal(size=(300, 4)) + 2
    X[0, :3] = -1e14
    model = mlfast.OneClassSVM(kernel="linear", nu=0.2).fit(X)
    assert np.mean(model.predict(X) < 0) == pytest.approx(0.2, abs=0.01)


def test_a_sentinel_is_not_taken_for_separation():
    X, y = with_sentinel(1e12)
    model, clean = (mlfast.LogisticRegression(C=np.inf).fit(a, y) for a in (X, X.clip(None, 20)))
    assert_allclose(model.coef_, clean.coef_, rtol=1e-6)


@pytest.mark.parametrize("name", ["logistic", "squared hinge", "hinge"])
def test_a_difference_of_timestamps_is_found_among_many_flags(name):
    rng = np.random.default_rng(0)
    start, delay = 1.7e9 + rng.uniform(0, 3e7, 5000), rng.exponential(60, 5000)
    flags = sparse.csr_array((np.ones(5000), (np.arange(5000), rng.integers(1000, size=5000))))
    y = (delay - 60) / 20 + rng.logistic(size=5000) > 0
    raw, plain = (
        sparse.hstack([flags, np.c_[start, end]], "csr") for end in (start + delay, delay)
    )
    model, expected = (MODELS[name](1).fit(X, y) for X in (raw, plain))
    assert model.coef_[0, -1] == pytest.approx(expected.coef_[0, -1], rel=1e-2)
    assert model.score(raw, y) == pytest.approx(expected.score(plain, y), abs=2e-3)


@pytest.mark.parametrize("name", MODELS)
def test_a_wide_table_with_a_large_common_factor(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1200))
    y = (X[:, :50].sum(axis=1) > 0) * 1.0
    X += 1e5 * rng.normal(size=(100, 1))
    model = MODELS[name](1).fit(X, y)
    assert excess(model, X, y) < allowed(model)


def test_a_hard_margin_on_a_table_too_wide_for_any_hessian():
    model, X, y, _ = fit_drawn("squared hinge", 454, (40, 3100), {"factor"}, 5, 100, 1, False)
    assert model.converged_
    assert excess(model, X, y) < allowed(model)


@pytest.mark.parametrize("name", ["SVC", "SVR", "one class"])
@pytest.mark.parametrize(("shape", "unit"), [((3000, 5), 1e6), ((120, 80), 1e4)])
def test_one_large_column_under_the_linear_kernel(name, shape, unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    y = (X[:, :5].sum(axis=1) + rng.normal(size=len(X)) > 0) * 1.0
    X[:, 0] *= unit
    model = MODELS[name](1).fit(X, y)
    assert excess(model, X, y) < allowed(model)


@pytest.mark.parametrize("seed", range(4))
def test_three_classes_that_are_separated_far_beyond_rounding(seed):
    X, y = np.random.default_rng(seed).normal(size=(6, 8)) * 1e8, np.arange(6) % 3
    assert excess(mlfast.LogisticRegression(C=100).fit(X, y), X, y) < 1e-6


@pytest.mark.parametrize("duration", [3e3, 5e3, 1e4])
def test_a_short_duration_between_timestamps_is_not_taken_for_separation(duration):
    rng = np.random.default_rng(0)
    start, delay = 1.7e12 + rng.integers(3e10, size=500), rng.exponential(duration, 500).round()
    y = delay / duration - 1 + rng.logistic(size=500) > 0
    raw, plain = (
        mlfast.LogisticRegression(C=np.inf).fit(np.c_[start, end], y)
        for end in (start + delay, delay)
    )
    assert raw.n_iter_[0] < 15
    assert raw.coef_[0, 1] == pytest.approx(plain.coef_[0, 1], rel=1e-4)


@pytest.mark.parametrize("name", ["SVC", "SVR"])
@pytest.mark.parametrize("unit", [1e3, 1e9])
def test_a_duration_beside_its_two_timestamps_changes_no_prediction(name, unit):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, delay = rng.normal(size=(300, 2)), rng.exponential(size=300)
        z = x[:, 0] + delay - 1 + rng.logistic(size=300)
        y = z if name == "SVR" else z > 0
        x[rng.random(300) < 0.5] = 99_999_999
        start = (unit * (1.7e9 + rng.uniform(0, 86_400, 300))).round()
        end = start + (unit * 600 * delay).round()
        raw, plain = (
            MODELS[name](1).fit(X, y).score(X, y)
            for X in (np.c_[x, start, end, end - start], np.c_[x, start, end - start])
        )
        assert raw == pytest.approx(plain, abs=0.01)


@pytest.mark.parametrize("nu", [0.05, 0.5])
def test_one_class_on_timestamps_flags_the_most_weight_that_nu_allows(nu):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = np.c_[rng.normal(40, 12, 200), 1.7e9 + rng.uniform(0, 86_400, 200)]
        weights = rng.lognormal(size=200)
        model = mlfast.OneClassSVM(kernel="linear", nu=nu).fit(X, sample_weight=weights)
        order = X[:, 1].argsort()
        expected = weights[order].cumsum() <= nu * weights.sum()
        flagged = model.predict(X[order]) < 0
        assert (flagged <= expected).all()
        assert weights[order][expected & ~flagged].sum() < 0.01 * weights.sum()


@pytest.mark.parametrize(("shape", "most_steps"), [((700, 250), 20), ((150, 3100), 300)])
def test_nearly_separable_raw_columns_take_the_squared_hinge_few_steps(shape, most_steps):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    y = (X @ rng.normal(size=shape[1]) > np.sqrt(shape[1])).astype(int)
    X = (X + rng.normal(0, 2, shape[1])) * 10 ** rng.uniform(-1, 2, shape[1])
    weights = np.arange(shape[0]) % 4.0
    model = mlfast.LinearSVC().fit(X, y, weights)
    assert model.converged_
    assert model.n_iter_ < most_steps
    assert excess(model, X, y, weights) <= allowed(model)


@pytest.mark.parametrize("name", ["logistic", "squared hinge"])
@pytest.mark.parametrize("kinds", [[], ["offset"]])
def test_thin_rows_get_a_hessian_from_their_stored_values(name, kinds, monkeypatch):
    X, y, _ = draw_table(0, (3000, 220), kinds, 2, 0.01)
    X[:, 2:] *= np.geomspace(0.1, 100, 218)
    weights, calls, block = np.arange(len(X)) % 3.0, [], SparseRows.block
    monkeypatch.setattr(SparseRows, "block", lambda *given: calls.append(1) or block(*given))
    model = MODELS[name](1.0).fit(sparse.csr_array(X), y, weights)
    assert calls
    assert excess(model, X, y, weights) < allowed(model)
    assert model.n_iter_ < 20


@pytest.mark.parametrize("name", ["logistic", "squared hinge"])
def test_many_classes_of_wide_rows_reach_the_optimum_on_any_threads(name):
    rng = np.random.default_rng(0)
    y, weights = np.arange(2100) % 7, np.linspace(0.5, 2, 2100)
    X = (0.5 * rng.normal(size=(7, 53))[y] + rng.normal(size=(2100, 53))).astype(np.float32)
    first, second = (MODELS[name](1.0).set_params(n_jobs=n).fit(X, y, weights) for n in (1, 3))
    assert (first.coef_ == second.coef_).all()
    assert excess(first, X.astype(float), y, weights) < allowed(first)


@pytest.mark.parametrize(("columns", "classes"), [(320, 10), (1100, 10)])
def test_many_classes_of_raw_counts_take_few_products(columns, classes, monkeypatch):
    rng, rows = np.random.default_rng(0), 3000
    places = np.repeat(np.arange(rows), 4), (rng.random(4 * rows) ** 2 * columns).astype(int)
    X = sparse.csr_array((np.ceil(rng.lognormal(2, 2, 4 * rows)), places), shape=(rows, columns))
    y = (X.sign() @ rng.normal(size=(columns, classes)) + rng.gumbel(size=(rows, classes))).argmax(
        1
    )
    calls, times = [], SparseDesign.hessian_times
    monkeypatch.setattr(
        SparseDesign, "hessian_times", lambda *args: calls.append(1) or times(*args)
    )
    model = mlfast.LogisticRegression(tol=1e-7).fit(X, y)
    assert model.converged_
    assert 0 < len(calls) < 4000
    errors = np.eye(classes)[y] - model.predict_proba(X)
    assert_allclose(model.coef_.T, X.T @ errors, atol=1e-4)
    assert_allclose(errors.sum(axis=0), 0, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "C", "kind"),
    [(name, C, "plain") for name in ("logistic", "squared hinge") for C in (1.0, 300.0)]
    + [("squared hinge", 1.0, kind) for kind in ("noisy", "raw", "float32", "zero weights")],
)
def test_many_classes_of_long_rows_reach_the_optimum_by_their_shortcuts(name, C, kind):
    rng, classes = np.random.default_rng(0), 12
    y, weights = np.arange(2400) % classes, np.linspace(0.5, 2, 2400)
    centres = rng.normal(size=(classes, 260)) * (0.05 if kind == "noisy" else 0.45)
    X = (centres[y] + rng.normal(size=(2400, 260)) + 0.5) * (np.arange(260) + 3.0) ** -0.5
    X = {"raw": X * np.geomspace(1, 1e3, 260), "float32": X.astype("f4")}.get(kind, X)
    weights[::5] *= kind != "zero weights"
    first = MODELS[name](C).set_params(n_jobs=1).fit(X, y, weights)
    second = MODELS[name](C).set_params(n_jobs=3).fit(np.asfortranarray(X, float), y, weights)
    assert first.converged_
    assert_allclose(first.coef_, second.coef_, rtol=0, atol=0)
    z, codes = first.decision_function(X), np.eye(classes)[y]
    if name == "logistic":
        slopes = codes - first.predict_proba(X)
    else:
        slopes = 2 * (2 * codes - 1) * np.maximum(1 - (2 * codes - 1) * z, 0)
    terms = C * weights[:, None] * slopes
    assert (abs(first.coef_.T - X.T @ terms) < 1e-3 * abs(X).T @ abs(terms)).all()
