"""The L1 penalty, against its conditions of optimality and scikit-learn at a tight tolerance."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit

import mlfast
from mlfast._solvers.lasso import working_set

# From the moments, and on working sets of a wide and of a tall table.
SHAPES = [(90, 7), (50, 260), (400, 210)]
KINDS = ["units", "offset", "factor", "twins", "constant", "sparse"]


def draw(seed, shape, kinds=()):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape) + ("factor" in kinds) * 10 * rng.normal(size=(shape[0], 1))
    if "sparse" in kinds:
        X *= rng.random(shape) < 0.1
    y = X[:, :4] @ [2, -2, 0.5, -0.5] + rng.normal(size=shape[0])
    if "twins" in kinds:
        X[:, 4], X[:, 5] = X[:, 0], X[:, 1] + X[:, 2]
    if "constant" in kinds:
        X[:, 6] = 3
    if "units" in kinds:
        X *= 10 ** rng.uniform(-2, 2, shape[1])
    if "offset" in kinds:
        X[:, 1] += 1e5
    return X, y, rng.integers(0, 3, shape[0]).astype(float)


def assert_optimal(model, X, errors, lasso, ridge):
    """`errors` has each row's weight times minus its slope, for each score."""
    coef = np.atleast_2d(model.coef_).T
    centred = X - X.mean(axis=0) * model.fit_intercept
    pull = centred.T @ errors - ridge * coef
    allowed = 1e-6 * (abs(centred).T @ abs(errors) + lasso)
    strength = pull if getattr(model, "positive", False) else abs(pull)
    assert (np.where(coef, abs(pull - lasso * np.sign(coef)), strength - lasso) <= allowed).all()
    if model.fit_intercept:
        assert (abs(errors.sum(axis=0)) <= 1e-6 * abs(errors).sum(axis=0)).all()


@given(
    st.integers(0, 99),
    st.sampled_from(SHAPES),
    st.sets(st.sampled_from(KINDS), max_size=2),
    st.sampled_from([0.01, 0.3, 1e9]),
    st.sampled_from([1, 0.4]),
    st.booleans(),
    st.booleans(),
)
def test_least_squares_is_optimal(seed, shape, kinds, alpha, ratio, intercept, positive):
    X, y, weights = draw(seed, shape, kinds - {"offset"} if not intercept else kinds)
    model = mlfast.ElasticNet(alpha, l1_ratio=ratio, fit_intercept=intercept, positive=positive)
    model.fit(sparse.csr_array(X) if "sparse" in kinds else X, y, weights)
    errors = weights * (y - model.predict(X)) / weights.sum()
    assert_optimal(model, X, errors[:, None], alpha * ratio, alpha * (1 - ratio))
    assert model.converged_
    assert not positive or model.coef_.min() >= 0


@given(
    st.integers(0, 99),
    st.sampled_from(SHAPES),
    st.sets(st.sampled_from(KINDS), max_size=2),
    st.sampled_from([1e-9, 0.1, 3]),
    st.sampled_from([1, 0.4]),
    st.sampled_from([2, 3]),
)
def test_logistic_regression_is_optimal(seed, shape, kinds, C, ratio, classes):
    X, y, weights = draw(seed, shape, kinds)
    y = y.argsort().argsort() * classes // len(y)
    model = mlfast.LogisticRegression(C=C, l1_ratio=ratio, tol=1e-7)
    model.fit(sparse.csr_array(X) if "sparse" in kinds else X, y, weights)
    errors = weights[:, None] * (np.eye(classes)[y] - model.predict_proba(X))
    assert_optimal(model, X, errors[:, classes == 2 :], ratio / C, (1 - ratio) / C)
    assert model.converged_


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
def test_coefficients_and_zeros_are_scikit_learns(name, shape):
    X, y, weights = draw(0, shape)
    Y = np.c_[y, 1e3 - 2 * y]
    model = getattr(mlfast, name)(0.1).fit(X, Y, weights)
    peer = getattr(linear_model, name)(0.1, tol=1e-13, max_iter=10**5).fit(X, Y, weights)
    assert_allclose(model.coef_, peer.coef_, atol=1e-7)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-7)
    assert_array_equal(model.coef_ == 0, peer.coef_ == 0)
    assert (model.dual_gap_ < 1e-8).all()
    assert_array_equal(model.set_params(n_jobs=1).fit(X, Y, weights).coef_, model.coef_)


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize("cv", [3, ShuffleSplit(2, test_size=0.3, random_state=0)])
def test_a_search_has_scikit_learns_path(shape, cv):
    X, y, weights = draw(1, shape)
    options = {"l1_ratio": [0.5, 1], "alphas": 6, "eps": 0.03, "cv": cv}
    model = mlfast.ElasticNetCV(**options).fit(X, y, weights)
    peer = linear_model.ElasticNetCV(**options, tol=1e-12, max_iter=10**5).fit(X, y, weights)
    for name in ("alphas_", "mse_path_", "alpha_", "l1_ratio_", "coef_"):
        assert_allclose(getattr(model, name), getattr(peer, name), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_no_l1_share_is_ridge_and_a_warm_start_changes_nothing(shape):
    X, y, _ = draw(2, shape)
    ridge = mlfast.Ridge(0.1 * len(y)).fit(X, y)
    assert_allclose(mlfast.ElasticNet(0.1, l1_ratio=0).fit(X, y).coef_, ridge.coef_, atol=1e-10)
    warm = mlfast.Lasso(1.0, warm_start=True).fit(X, y).set_params(alpha=0.1).fit(X, y)
    assert_allclose(warm.coef_, mlfast.Lasso(0.1).fit(X, y).coef_, atol=1e-8)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # scikit-learn 1.10 deprecates C
def test_liblinear_penalises_the_intercept():
    X, y, _ = draw(3, SHAPES[0])
    options = {"l1_ratio": 1, "C": 0.2, "solver": "liblinear", "intercept_scaling": 2, "tol": 1e-8}
    model = mlfast.LogisticRegression(**options).fit(X + 1, y > 2)
    peer = linear_model.LogisticRegression(**options).fit(X + 1, y > 2)
    assert_allclose(np.c_[model.coef_, model.intercept_], np.c_[peer.coef_, peer.intercept_], 1e-4)


def test_one_sentinel_value_does_not_hide_a_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    y = 3 * X[:, 0] + X[:, 1] + rng.logistic(size=5000) > 0
    expected = mlfast.LogisticRegression(l1_ratio=1).fit(X, y).coef_
    X[y.argmax(), 0] = 999999999
    assert_allclose(mlfast.LogisticRegression(l1_ratio=1).fit(X, y).coef_, expected, atol=0.02)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-9}])
@pytest.mark.parametrize("model", [mlfast.Lasso(0.01), mlfast.LassoCV(alphas=3)])
def test_a_limit_warns_and_leaves_a_usable_model(model, limit):
    X, y, _ = draw(0, (100, 400))
    model = type(model)(**model.get_params() | limit)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        assert model.fit(X, y).score(X, y) > -1e-9
    assert not model.converged_


def test_too_many_coefficients_are_refused(monkeypatch):
    monkeypatch.setattr(working_set, "MOST_COEFFICIENTS", 100)
    X, y, _ = draw(0, (150, 260))
    with pytest.raises(ValueError, match="over 100 coefficients"):
        mlfast.Lasso(1e-4).fit(X, y)


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("ratio", [1, 0.2])
def test_sparse_counts_need_no_hessian(monkeypatch, classes, ratio):
    monkeypatch.setattr(working_set, "MOST_COEFFICIENTS", 20)
    rng = np.random.default_rng(0)
    X = rng.poisson(5 / np.arange(1, 801), (300, 800)).astype(float)
    X[:, 9] += 1e4
    scores = (X - X.mean(axis=0)) @ rng.normal(size=(800, classes or 1))
    if classes:
        y = scores.argmax(axis=1)
        model = mlfast.LogisticRegression(C=3, l1_ratio=ratio).fit(sparse.csr_array(X), y)
        errors = 3 * (np.eye(classes)[y] - model.predict_proba(X))[:, classes == 2 :]
    else:
        model = mlfast.ElasticNet(0.01, l1_ratio=ratio).fit(sparse.csr_array(X), scores[:, 0])
        errors = 100 * (scores - model.predict(X)[:, None]) / len(X)
    assert_optimal(model, X, errors, ratio, 1 - ratio)
    assert np.count_nonzero(model.coef_) > 50


@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
def test_rows_with_slopes_but_no_curvature_do_not_end_a_fit(held):
    rng = np.random.default_rng(2)
    X, y = rng.poisson(0.05, (100, 300)) * 1.0, rng.integers(2, size=100)
    weights = 10 ** rng.uniform(-4, 4, 100)
    model = mlfast.LogisticRegression(l1_ratio=1, C=1e3).fit(held(X), y, weights)
    losses = np.logaddexp(0, (1 - 2 * y) * model.decision_function(X))
    assert 1e3 * weights @ losses + abs(model.coef_).sum() == pytest.approx(316.5988)


def test_a_class_of_one_row_converges():
    rng = np.random.default_rng(25)
    X = rng.poisson(10 / np.arange(1, 301) / 3, (250, 300)) * 1.0
    y = (X[:, :20] @ rng.normal(size=20) + rng.normal(size=250) > 0) * 1
    y[:3] = 0, 1, 2
    assert mlfast.LogisticRegression(l1_ratio=1).fit(sparse.csr_array(X), y).converged_


def test_a_penalty_that_rounding_hides_is_not_called_converged():
    rng = np.random.default_rng(7)
    X = rng.poisson(0.1, (30, 300)) * 10.0 ** rng.integers(-3, 5, 300)
    with pytest.warns(ConvergenceWarning, match="Raise alpha"):
        assert mlfast.Lasso(1e-5).fit(X, 1e6 * rng.normal(size=30)).dual_gap_ > 0.03


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_a_logistic_search_scores_as_a_grid_search_does(scoring):
    X, y, _ = draw(4, SHAPES[0])
    y, Cs, ratios = np.digitize(y, [-1, 1]), [3.0, 0.1], [0.0, 1.0]
    model = mlfast.LogisticRegressionCV(Cs=Cs, l1_ratios=ratios, cv=3, scoring=scoring).fit(X, y)
    grid = {"C": Cs, "l1_ratio": ratios}
    peer = GridSearchCV(mlfast.LogisticRegression(), grid, cv=3, scoring=scoring or "neg_log_loss")
    means = peer.fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(model.scores_.mean(axis=0).T.ravel(), means, atol=1e-4)
    assert_allclose(model.coef_, peer.best_estimator_.coef_, atol=1e-4)


@pytest.mark.parametrize("columns", [5, 200])
@pytest.mark.parametrize("unit", [1e-170, 1e160])
def test_a_search_takes_targets_whose_squares_are_out_of_range(unit, columns):
    X = np.random.default_rng(0).normal(size=(60, columns))
    y, search = X[:, 0] + np.sin(9 * X[:, 1]) / 3, mlfast.LassoCV(alphas=5, eps=0.05)
    assert_allclose(search.fit(X, y * unit).coef_ / unit, search.fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        mlfast.LogisticRegression(penalty="l2", l1_ratio=1),
        mlfast.LogisticRegression(penalty="l1", l1_ratio=0.5),
        mlfast.LogisticRegressionCV(penalty="l2", l1_ratios=[0, 1]),
        mlfast.LogisticRegressionCV(penalty="l1", l1_ratios=[0.5]),
        mlfast.LogisticRegressionCV(l1_ratios="l1"),
        mlfast.LogisticRegression(penalty="elasticnet", l1_ratio=None),
        mlfast.LogisticRegressionCV(penalty="elasticnet", l1_ratios=None),
    ],
    ids=repr,
)
def test_a_penalty_that_says_two_things_is_refused(model):
    X, y, _ = draw(0, (90, 7))
    with pytest.raises((TypeError, ValueError), match="l1_ratio"):
        model.fit(X, y > 0)


def test_a_group_too_small_to_search_keeps_its_l1_penalty():
    X = np.column_stack([np.zeros(4), np.arange(4)])
    model = mlfast.GroupedModel(mlfast.LogisticRegressionCV(l1_ratios=[1], cv=5), 0).fit(
        X, [0, 0, 1, 1]
    )
    assert model[0].l1_ratio == 1


@pytest.mark.parametrize("shape", [(90, 7), (50, 260)])
def test_a_search_ignores_a_huge_target_of_no_weight(shape):
    X, y, weights = draw(0, shape)
    plain = mlfast.LassoCV(alphas=5, eps=0.05).fit(X, y, weights)
    wild = mlfast.LassoCV(alphas=5, eps=0.05).fit(X, np.where(weights, y, 1e170), weights)
    assert_allclose(wild.mse_path_, plain.mse_path_, rtol=1e-6)


def test_a_logistic_searchs_scorer_knows_a_class_that_a_fold_lacks():
    X, y = draw(0, (60, 7))[0], np.r_[2, 2, 2, np.arange(57) % 2]
    named, default = (
        mlfast.LogisticRegressionCV(
            Cs=[0.1, 1], cv=KFold(3, shuffle=True, random_state=3), scoring=each
        )
        for each in ("neg_log_loss", None)
    )
    assert any(2 not in y[test] for _, test in named.cv.split(X))
    assert_allclose(named.fit(X, y).scores_, default.fit(X, y).scores_)
