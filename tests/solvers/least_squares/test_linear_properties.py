"""The regressions on drawn tables, across the borders of their routes, against 200-digit sums."""

from decimal import Decimal, localcontext
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import KFold

from mlfast import LinearRegression, Ridge, RidgeCV
from mlfast._solvers.least_squares import row_space_errors

exact = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])


@pytest.fixture(autouse=True, scope="module")
def many_digits():
    with localcontext(prec=200):
        yield


def solve(matrix, sides):
    """Gauss-Jordan elimination, for a positive definite matrix."""
    system, size = np.hstack([matrix, sides]), len(matrix)
    for i in range(size):
        system[i] /= system[i, i]
        others = np.arange(size) != i
        system[others, i:] -= np.outer(system[others, i], system[i, i:])
    return system[:, size:]


def exact_fit(X, y, weights, intercept, alpha):
    """Return the slopes and the intercept. With no penalty, the standardised slopes are least."""
    X, y, w = (exact(part[weights > 0]) for part in (X, y, weights))
    x_mean, y_mean = (w @ part / w.sum() * intercept for part in (X, y))
    X, y = X - x_mean, y - y_mean
    variances = w @ X**2
    penalties = np.full(X.shape[1], Decimal(alpha)) if alpha else variances / 10**70
    penalties[variances < 1e-150] = Decimal(1)
    if len(X) > X.shape[1]:
        coef = solve((X.T * w) @ X + np.diag(penalties), (X.T * w) @ y[:, None])[:, 0]
    else:
        coef = solve((X / penalties) @ X.T + np.diag(1 / w), y[:, None])[:, 0] @ X / penalties
    return coef, y_mean - x_mean @ coef


def exact_left_out(X, y, weights, intercept, alpha):
    """Return each row's weighted squared error, from its residual and its leverage."""
    used, squares = weights > 0, np.zeros(len(y))
    X, y, w = (exact(part[used]) for part in (X, y, weights))
    X, y = (part - w @ part / w.sum() * intercept for part in (X, y))
    if len(X) > X.shape[1]:
        solved = solve((X.T * w) @ X + np.diag(np.full(X.shape[1], Decimal(alpha))), X.T * w)
        fitted, leverage = X @ (solved @ y), (X * solved.T).sum(axis=1)
    else:
        gram = X @ X.T
        hat = solve(gram + np.diag(Decimal(alpha) / w), gram).T
        fitted, leverage = hat @ y, hat.diagonal()
    squares[used] = w * ((y - fitted) / (1 - leverage - intercept * w / w.sum())) ** 2
    return squares


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    intercept: bool
    layout: object


@st.composite
def problems(draw):
    """Draw a table whose rounding as float64 leaves about six digits of each answer."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    m, n = draw(st.sampled_from(SHAPES))
    intercept = draw(st.booleans())
    X = rng.normal(size=(m, n)) + draw(st.sampled_from([0, 3, 1e4])) * rng.normal(size=(m, 1))
    X *= rng.random((m, n)) < draw(st.sampled_from([1, 1, 0.5, 0.1]))
    y = X[:, :3].sum(axis=1) / max(X.std(), 1) + rng.normal(size=m)
    scales = np.ones(n)
    for scale in draw(st.lists(st.sampled_from([1e-12, 1e-5, 1e5, 3e10, 1e15]), max_size=3)):
        scales[rng.integers(n, size=draw(st.sampled_from([1, 3])))] = scale
    X *= scales
    if draw(st.booleans()):
        X[:, rng.integers(n)] = 1.7e9 + rng.uniform(0, draw(st.sampled_from([1e3, 3e7])), m)
        y += draw(st.sampled_from([0, 1e7]))
    if draw(st.booleans()):  # repeated rows, with other targets
        X[[1, 4]] = X[[0, 3]] * (1 + draw(st.sampled_from([0, 1e-6])) * rng.normal(size=(2, n)))
    if n > 3 and draw(st.booleans()):
        X[:, -1] = 2 * X[:, -2]
    for sentinel in draw(st.lists(st.sampled_from([-9999, 999999999]), max_size=2)):
        X[rng.integers(m), rng.integers(max(n - 2, 1))] = sentinel
    weights = draw(
        st.sampled_from(
            [np.ones(m), (np.arange(m) + 1.0) % 4, 10 ** rng.uniform(-3, 3, m)],
        )
    )
    return Problem(X, y, weights, intercept, draw(st.sampled_from([np.asarray, sparse.csr_array])))


# Tall; about square; wide, on each side of 64 columns; and of several tiles of rows.
SHAPES = [(30, 1), (40, 6), (14, 12), (13, 12), (12, 12), (9, 30), (12, 64), (12, 65), (20, 90)]
SHAPES += [(300, 5)]
ALPHAS = [1e-6, 1e-3, 0.1, 30, 1e5]


def assert_predicts(model, coef, intercept, X, y):
    """Compare to within a share of y's spread, and the rounding of each prediction's terms."""
    expected = (exact(X) @ coef + intercept).astype(float)
    terms = abs(X) @ abs(coef.astype(float)) + abs(float(intercept))
    tolerance = 1e-6 * (y.std() + abs(expected)) + 1e-13 * terms
    assert (abs(model.predict(X) - expected) / tolerance).max() < 1


@given(problems(), st.sampled_from([0, *ALPHAS]))
def test_a_fit_is_the_exact_one(problem, alpha):
    X, y, weights, intercept, layout = problem
    # Beside a sentinel, a column's other values can be below its rounding, and then add no rank.
    assume(alpha or 999999999 not in X or (X.all() and len(X) > 2 * X.shape[1]))
    model = Ridge(alpha) if alpha else LinearRegression()
    model.set_params(fit_intercept=intercept).fit(layout(X), y, weights)
    assert_predicts(model, *exact_fit(X, y, weights, intercept, alpha), X, y)


def assert_left_out_exactly(X, y, weights, intercept, layout, alphas=ALPHAS):
    model = RidgeCV(alphas, fit_intercept=intercept, store_cv_results=True)
    model.fit(layout(X), y, weights)
    expected = np.array([exact_left_out(X, y, weights, intercept, alpha) for alpha in alphas]).T
    scores = expected.sum(axis=0) / np.count_nonzero(weights)
    assert_allclose(model.cv_results_.sum(axis=0), expected.sum(axis=0), rtol=1e-5)
    assert_allclose([-model.best_score_, scores[alphas.index(model.alpha_)]], scores.min(), 1e-5)
    typical = np.median(expected[weights > 0], axis=0)
    assert_allclose(np.sqrt(model.cv_results_ / typical), np.sqrt(expected / typical), 1e-4, 1e-4)


@given(problems())
def test_leave_one_out_is_exact(problem):
    assert_left_out_exactly(*problem)


@given(problems(), st.permutations(ALPHAS))
def test_the_scores_of_folds_are_exact(problem, alphas):
    X, y, weights, intercept, layout = problem
    train, test = next(KFold(4).split(X))

    def compare(model, rows, targets, sample_weight):
        fit = exact_fit(X[train], y[train], weights[train], intercept, next(pending))
        assert_predicts(model, *fit, X[test], y)
        return 0.0

    pending = iter(alphas[:3])
    search = RidgeCV(alphas[:3], fit_intercept=intercept, cv=[(train, test)], scoring=compare)
    search.fit(layout(X), y, weights)
    assert next(pending, None) is None


@pytest.mark.parametrize("shape", [(9, 3), (5, 8)])
def test_the_oracles_leverages_equal_refitting(shape):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=shape), rng.normal(size=shape[0]), rng.random(shape[0])
    for i, square in enumerate(exact_left_out(X, y, weights, True, 0.3)):
        coef, intercept = exact_fit(X, y, weights * (np.arange(len(y)) != i), True, 0.3)
        error = float(exact(X[i]) @ coef + intercept) - y[i]
        assert square == pytest.approx(weights[i] * error**2, rel=1e-12)


def test_leave_one_out_of_a_wide_table_with_one_huge_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 300))
    y = X[:, :5].sum(axis=1) + rng.normal(size=100)
    X[:, 0] *= 3e10
    model = RidgeCV(np.logspace(-2, 5, 8), store_cv_results=True).fit(X, y)
    expected = exact_left_out(X, y, np.ones(100), True, model.alpha_)
    assert_allclose(model.cv_results_[:, model.alphas == model.alpha_].ravel(), expected, 1e-8)
    assert model.best_score_ == pytest.approx(-expected.mean(), rel=1e-10)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_leave_one_out_with_more_columns_than_are_eliminated(monkeypatch, layout):
    monkeypatch.setattr(row_space_errors, "ELIMINATED_VALUES", 1)
    rng = np.random.default_rng(0)
    X = 100 * rng.normal(size=(15, 400)) * (rng.random((15, 400)) < 0.05)
    X[:3] *= 1e6  # so the other rows have nothing in the largest columns
    X[9] = X[8]
    assert_left_out_exactly(X, rng.normal(size=15), np.ones(15), True, layout)


def test_leave_one_out_of_a_sentinel_in_the_row_that_leads_a_huge_column():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(12, 30)), rng.normal(size=12)
    X[:, 0] *= 1e17
    X[abs(X[:, 0]).argmax(), 1] = 1e14
    assert_left_out_exactly(X, y, np.ones(12), False, np.asarray)


def test_leave_one_out_of_timestamps_without_an_intercept():
    table = 1.7e9 + np.random.default_rng(0).normal(size=(200, 9))
    assert_left_out_exactly(table[:, 1:], table[:, 0], np.ones(200), False, np.asarray)


@pytest.mark.parametrize("shape", [(150, 12), (16, 40)])
@pytest.mark.parametrize("fault", ["rare levels", "a row of sentinels", "a heavy row", "1e30"])
def test_leave_one_out_of_rows_that_decide_their_own_fit(shape, fault):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=shape), rng.normal(size=shape[0]), np.ones(shape[0])
    if fault == "rare levels":
        X[:, :8] = np.eye(8)[np.append(np.arange(5), rng.integers(5, 8, len(X) - 5))]
    elif fault == "a row of sentinels":
        X[0] = 999999999
    elif fault == "a heavy row":
        weights[3] = 1e14
    else:
        X[2, 5] = 1e30
    assert_left_out_exactly(X, y, weights, True, np.asarray)
