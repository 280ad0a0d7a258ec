"""Standard errors, constraints and choices of alpha, against certified values and naive refits."""

import re
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import linear_model
from sklearn.model_selection import GroupKFold

import mlfast
from mlfast import LinearRegression, Ridge, RidgeCV
from mlfast._solvers.least_squares import direct, non_negative
from mlfast._solvers.moments import sparse_moments
from tests.solvers.least_squares.test_linear import NIST, problem, read_nist


@pytest.mark.parametrize("copies", [1, 3000])
@pytest.mark.parametrize("name", NIST)
def test_nist_certified_errors(data_file, name, copies):
    path = data_file(f"nist/{name}.dat")
    X, y, _, intercept = read_nist(path)
    text = "\n".join(path.read_text().splitlines()[:60])
    stderr = re.findall(r"^\s+B\d+\s+\S+\s+(\S+)", text, re.MULTILINE)
    rest = re.search(r"Standard Deviation +(\S+)\s+R-Squared +(\S+)", text).groups()
    model = LinearRegression(fit_intercept=intercept)
    weights = None if copies == 1 else np.full(len(y) * copies, 1 / copies)
    model.fit(np.tile(X, (copies, 1)), np.tile(y, copies), weights)
    found = model.summary(frequency_weights=copies > 1)
    certified = np.array([*stderr, *rest], float)
    rounding = 1e-14 * abs(y).max() * (certified[-2] == 0)
    ours = [*found.stderr, found.residual_std, found.r2]
    assert_allclose(ours, certified, rtol=1e-6 if name == "Filip" else 1e-10, atol=rounding)


@pytest.mark.parametrize("noise", [1, 1e-7])
@pytest.mark.parametrize("rows", [30, 20_000])
def test_summary_equals_the_textbook_formulas(tmp_path, rows, noise):
    X, y = problem(rows, 3, (2,))
    weights = np.arange(rows) % 3
    A = np.column_stack([np.ones(rows), X]).repeat(weights, axis=0)
    y = noise * y + X[:, :2]
    coef, squares = np.linalg.lstsq(A, y.repeat(weights, axis=0))[:2]
    dof = len(A) - 4
    stderr = np.sqrt(np.outer(squares / dof, np.linalg.inv(A.T @ A).diagonal()))
    streamed = LinearRegression().partial_fit(X[:9], y[:9], weights[:9])
    mlfast.save(LinearRegression().fit(X, y, weights), tmp_path / "model")
    for model in mlfast.load(tmp_path / "model"), streamed.partial_fit(X[9:], y[9:], weights[9:]):
        found = model.summary(0.8, frequency_weights=True)
        assert (found.names, found.dof) == (["intercept", "x0", "x1", "x2"], dof)
        assert_allclose(found.stderr, stderr, rtol=1e-7)
        assert_allclose(found.p, 2 * stats.t.sf(abs(coef.T) / stderr, dof), atol=1e-5)
        ends = np.moveaxis(stats.t.interval(0.8, dof, coef.T, stderr), 0, -1)
        assert_allclose(found.interval, ends, atol=1e-4 * stderr.min())
    assert "repeats" in str(found)


def weighted_least_squares(A, y, weights):
    """Return the standard errors, the residual deviation, the centred R² and the dof."""
    roots, dof = np.sqrt(weights), np.count_nonzero(weights) - A.shape[1]
    squares = np.linalg.lstsq(A * roots[:, None], y * roots)[1][0]
    stderr = np.sqrt(squares / dof * np.linalg.inv(A.T * weights @ A).diagonal())
    total = weights @ (y - np.average(y, weights=weights)) ** 2
    return [*stderr, np.sqrt(squares / dof), 1 - squares / total, dof]


@pytest.mark.parametrize("scale", [100, 1e-3])
@pytest.mark.parametrize("route", ["fit", "partial_fit", "groups", "dask", "sparse iteration"])
def test_summary_takes_weights_as_relative_precisions(monkeypatch, tmp_path, route, scale):
    (X, y), weights = problem(90, 3), scale * (np.arange(90) % 4) ** 1.5
    X[:, 0] += 1000
    model, keyed = LinearRegression(), np.column_stack([np.zeros(90), X])
    if route == "fit":
        model.fit(X, y, weights)
    elif route == "partial_fit":
        model.fit(X[:9], y[:9], weights[:9]).partial_fit(X[9:], y[9:], weights[9:])
    elif route == "groups":
        groups = mlfast.GroupedModel(model, 0).fit(keyed[:9], y[:9], weights[:9])
        model = groups.partial_fit(keyed[9:], y[9:], weights[9:])[0]
    elif route == "dask":
        blocks = pytest.importorskip("dask.array").from_array(X, (25, 3))
        pytest.importorskip("mlfast.dask").fit(model, blocks, y, weights)
    else:
        monkeypatch.setattr(direct, "MAX_SPARSE_RESCUE", 0)
        monkeypatch.setattr(sparse_moments, "BLOCK_VALUES", 100)
        assert model.fit(sparse.csr_array(X), y, weights).rank_ is None
    mlfast.save(model, tmp_path / "model")
    found = mlfast.load(tmp_path / "model").summary()
    expected = weighted_least_squares(np.column_stack([np.ones(90), X]), y, weights)
    assert_allclose([*found.stderr, found.residual_std, found.r2, found.dof], expected, rtol=1e-7)
    assert "repeats" not in str(found)


@pytest.mark.parametrize("constant", ["ones", "every dummy", "shares", None])
def test_r2_is_centred_if_the_columns_span_a_constant(constant):
    (X, y), weights = problem(90, 2), np.arange(90) % 4.0
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 90)
    columns = {"ones": np.full(90, 0.1), "every dummy": np.eye(3)[np.arange(90) % 3]}
    A = np.column_stack([X, (columns | {"shares": shares, None: 1000 + shares[:, 0]})[constant]])
    model = LinearRegression(fit_intercept=False).fit(A[:, [0, *range(A.shape[1])]], y, weights)
    squares = weights @ (y - A @ np.linalg.solve(A.T * weights @ A, A.T * weights @ y)) ** 2
    centre = np.average(y, weights=weights) if constant else 0
    assert model.summary().r2 == pytest.approx(1 - squares / (weights @ (y - centre) ** 2))


def test_summary_marks_what_the_data_cannot_identify():
    X, y = problem(200, 2)
    levels = np.eye(3)[np.arange(200) % 3]
    found = LinearRegression().fit(np.column_stack([X, levels, np.zeros(200)]), y).summary()
    reduced = LinearRegression().fit(np.column_stack([X, levels[:, 1:]]), y).summary()
    assert_array_equal(found.identified, [0, 1, 1, 0, 0, 0, 0])
    assert_array_equal(np.isnan(found.p), ~found.identified)
    assert_allclose(found.stderr[1:3], reduced.stderr[1:3])
    assert str(found).count("not identified") == 5
    doubled = LinearRegression().fit(X[:, [0, 1, 1]], y).summary()
    assert_array_equal(doubled.identified, [1, 1, 0, 0])
    assert np.isnan(LinearRegression().fit(*problem(20, 80)).summary().stderr).all()


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("shape", "route"),
    [*product([(200, 12), (30, 80)], ["fit", "partial_fit"]), ((200, 12), "descent")],
)
def test_positive_meets_the_optimality_conditions(monkeypatch, shape, fit_intercept, route):
    (X, y), weights, alphas = problem(*shape, (3,)), np.arange(shape[0]) % 4, np.array([2, 0.1, 2])
    if route == "descent":
        monkeypatch.setattr(non_negative, "MAX_ROOT_COLUMNS", 0)
    model = Ridge(alphas, positive=True, fit_intercept=fit_intercept)
    if route == "partial_fit":
        model.partial_fit(X[:9], y[:9], weights[:9]).partial_fit(X[9:], y[9:], weights[9:])
    else:
        model.fit(X, y, weights)
    errors = (model.predict(X) - y).T * weights
    gradient = (errors @ X + alphas[:, None] * model.coef_) / abs(y.T @ X).max()
    assert model.coef_.min() == 0
    assert gradient.min() > -1e-6
    assert abs(gradient[model.coef_ > 0]).max() < 1e-6
    assert_allclose(errors.sum(axis=1) if fit_intercept else model.intercept_, 0, atol=1e-8)


def test_an_alpha_for_each_target():
    X, y = problem(50, 4, (3,))
    expected = linear_model.Ridge(np.array([30, 0, 2.0])).fit(X, y)
    assert_allclose(Ridge([30, 0, 2]).fit(X, y).coef_, expected.coef_)
    for alpha in ([1, 2], [1, -1, 1]):
        with pytest.raises(ValueError, match="alpha"):
            Ridge(alpha).fit(X, y)


@pytest.mark.parametrize("shape", [(25, 4), (12, 70)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_leave_one_out_equals_refitting(shape, fit_intercept, layout):
    (X, y), weights, alphas = problem(*shape, (2,)), np.arange(shape[0]) % 4, [1e-3, 1, 1e4]
    X[:, 0] += 1e7 * fit_intercept
    X[:, 1] *= 1e8 if shape[0] > shape[1] else 1
    model = RidgeCV(alphas, fit_intercept=fit_intercept, store_cv_results=True)
    expected = np.zeros((len(X), 2, 3))
    for i, j in np.ndindex(len(X), 3):
        others = weights * (np.arange(len(X)) != i)
        refit = Ridge(alphas[j], fit_intercept=fit_intercept).fit(X, y, others)
        expected[i, :, j] = weights[i] * (refit.predict(X[[i]]) - y[i]) ** 2
    assert_allclose(model.fit(layout(X), y, weights).cv_results_, expected, rtol=1e-5, atol=1e-7)
    assert model.alpha_ == alphas[expected.sum(axis=(0, 1)).argmin()]


@pytest.mark.parametrize(("shape", "count"), [((400, 60), 3), ((250, 500), 2), ((250, 500), 40)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_leave_one_out_of_thin_rows_for_few_alphas_and_many(shape, count, fit_intercept):
    rng, alphas = np.random.default_rng(0), np.geomspace(0.01, 100, count)
    X = sparse.random_array(shape, density=0.04, format="csr", dtype=np.float32, random_state=rng)
    y, weights = rng.normal(3, 1, (shape[0], 2)), rng.integers(4, size=shape[0])
    model = RidgeCV(alphas, fit_intercept=fit_intercept, store_cv_results=True).fit(X, y, weights)
    A = np.c_[X.toarray().astype(float), np.ones((shape[0], int(fit_intercept)))]
    for j in 0, -1:
        penalty = np.diag(alphas[j] * (np.arange(A.shape[1]) < shape[1]))
        hat = A @ np.linalg.solve(A.T * weights @ A + penalty, A.T * weights)
        errors = (y - hat @ y) / (1 - hat.diagonal()[:, None])
        assert_allclose(model.cv_results_[..., j], weights[:, None] * errors**2, 1e-6, 1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha_per_target": True},
        {"scoring": "neg_mean_absolute_error", "store_cv_results": True},
        {"scoring": "r2", "alpha_per_target": True},
        {"cv": 4},
        {"cv": GroupKFold(3), "scoring": "neg_mean_squared_error"},
    ],
    ids=str,
)
def test_ridge_cv_equals_scikit_learns(options):
    (X, y), alphas = problem(60, 9, (2,)), np.logspace(-2, 4, 9)
    y[:, 1] += np.random.default_rng(0).normal(0, 30, 60)
    weights, groups = np.arange(60) % 3 + 1.0, np.arange(60) % 7
    given = {"groups": groups} if isinstance(options.get("cv"), GroupKFold) else {}
    ours = RidgeCV(alphas, **options).fit(X, y, weights, **given)
    folds = {"cv": list(options["cv"].split(X, y, groups))} if given else {}
    theirs = linear_model.RidgeCV(alphas, **options | folds).fit(X, y, weights)
    for name in vars(theirs).keys() & {"alpha_", "best_score_", "coef_", "cv_results_"}:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8)


def test_a_wide_sparse_ridge_with_even_columns_takes_few_steps(monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 15_000), density=0.006, format="csr", random_state=rng)
    y, weights = rng.normal(size=3000), np.arange(3000) % 3.0
    monkeypatch.setattr(direct, "SPARSE_MAX_ITER", 100)  # standardised columns need more
    monkeypatch.setattr(direct, "solve_wide", None)
    model = Ridge().fit(X, y, weights)
    errors = weights * (y - model.predict(X))
    assert_allclose(errors @ X, model.coef_, atol=1e-10)
    assert abs(errors.sum()) < 1e-9
