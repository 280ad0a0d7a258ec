"""No stored linear model holds a training row or a target, and what then goes on from a fit."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_classifier

import mlfast
from mlfast import FeatureScaler, GroupedModel, LinearRegression, Ridge

MODELS = [
    LinearRegression(),
    Ridge(),
    Ridge(fit_intercept=False, positive=True),
    mlfast.RidgeCV(scoring="r2", store_cv_results=True),
    mlfast.GradientDescentRegressor(),
    mlfast.LogisticRegression(),
    mlfast.LinearSVC(),
    FeatureScaler(),
]


def table(m, n):
    """Return rows, targets and weights. The values use every bit, so none turns up by chance."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(m, n))
    return X, X[:, 0] + rng.normal(size=m), rng.uniform(1, 2, m) * (np.arange(m) % 7 != 6)


def values_in(content, values):
    """Return the values whose bytes are anywhere in `content`."""
    words = [np.frombuffer(content, "u8", (len(content) - i) // 8, i) for i in range(8)]
    return values[np.isin(values.view("u8"), np.concatenate(words))].tolist()


def stored_values(model, values, folder):
    mlfast.save(model, folder / "stored")
    return values_in((folder / "stored").read_bytes() + pickle.dumps(model), values)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("route", ["tall", "wide", "groups", "wide groups"])
def test_no_value_of_a_row_is_stored(model, route, tmp_path):
    X, y, weights = table(60, 80 if "wide" in route else 3)
    given = X
    if "groups" in route:
        model, given = GroupedModel(model, 0, fallback="all"), np.c_[np.arange(60) % 3, X]
    model = clone(model).fit(given, y > 0 if is_classifier(model) else y, weights)
    assert not stored_values(model, np.append(X, y), tmp_path)


@pytest.mark.parametrize("model", [MODELS[i] for i in (0, 1, 4, 5, 7)], ids=repr)
@pytest.mark.parametrize("n", [3, 80])
def test_no_value_is_stored_through_dask(model, n, tmp_path):
    X, y, weights = table(60, n)
    blocks = pytest.importorskip("dask.array").from_array(X, ((1, 30, 29), n))
    fit = pytest.importorskip("mlfast.dask").fit
    model = fit(clone(model), blocks, y > 0 if is_classifier(model) else y, weights)
    assert not stored_values(model, np.append(X, y), tmp_path)


@pytest.mark.parametrize("route", ["fit", "partial_fit", "groups"])
def test_the_moments_are_about_the_mean_and_lose_nothing_to_an_offset(route):
    X, y, _ = table(300, 3)
    X += 1.7e9
    keys = np.zeros((300, int(route == "groups")))
    model = GroupedModel(Ridge(), 0) if route == "groups" else Ridge()
    first = model.partial_fit if route == "partial_fit" else model.fit
    for rows, step in (slice(100), first), (slice(100, None), model.partial_fit):
        step(np.c_[keys, X][rows], y[rows])
        ridge = model[0] if route == "groups" else model
        origin, offset = ridge._moments["origin"], ridge._moments["offset"]
        assert (abs(offset) <= 2 * np.spacing(abs(origin)) + 1e-15).all()  # so it hides no row
    assert_allclose(ridge.coef_, Ridge().fit(X - 1.7e9, y).coef_, rtol=0, atol=1e-13)


@pytest.mark.parametrize("n", [600, 3000])
def test_a_large_sparse_fit_keeps_its_moments_only_if_they_are_small(n, tmp_path):
    rng = np.random.default_rng(0)
    X = sparse.random_array((40_000, n), density=3 / n, format="csr", random_state=rng)
    y = rng.normal(size=40_000)
    model = Ridge().fit(X[:-500], y[:-500])
    assert model.rank_ == (600 if n == 600 else None)
    assert not stored_values(model, np.append(X.data[:3000], y[:1000]), tmp_path)
    if n == 600:
        model.partial_fit(X[-500:], y[-500:])
        assert_allclose(model.coef_, Ridge().fit(X, y).coef_, atol=1e-11)
    else:
        with pytest.raises(ValueError, match="partial_fit from the start"):
            model.partial_fit(X[-500:], y[-500:])


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(("rows", "n"), [([0], 3), ([0] * 5, 3), ([0, 1], 3), (range(9), 80)])
def test_only_partial_fit_keeps_rows_that_their_moments_would_show(rows, n, grouped, tmp_path):
    X, y, _ = table(20, n)
    rows, keyed = list(rows), np.c_[np.zeros((20, int(grouped))), X]
    model = GroupedModel(LinearRegression(), 0) if grouped else LinearRegression()
    model.fit(keyed[rows], y[rows])
    assert not stored_values(model, np.append(X, X[rows].mean(axis=0)), tmp_path)
    model = mlfast.load(tmp_path / "stored")
    assert_allclose(model.predict(keyed[rows]), y[rows])
    assert (model[0] if grouped else model).rank_ == len(set(rows)) - 1
    with pytest.raises(ValueError, match="partial_fit from the start"):
        model.partial_fit(keyed[10:], y[10:])
    model = clone(model).partial_fit(keyed[rows], y[rows]).partial_fit(keyed[10:], y[10:])
    rows += range(10, 20)
    assert_allclose(model.predict(keyed), LinearRegression().fit(X[rows], y[rows]).predict(X))


@pytest.mark.parametrize("route", ["dense", "sparse", "groups", "dask"])
@pytest.mark.parametrize("cause", ["equal rows", "one heavy row"])
def test_a_mean_that_is_a_row_is_not_stored(cause, route, tmp_path):
    X, y, weights = table(6, 3)
    if cause == "equal rows":
        X[:] = X[2]
    else:
        weights[2] = 1e20
    model, given = Ridge(), sparse.csr_array(X) if route == "sparse" else X
    if route == "groups":
        model, given = GroupedModel(model, 0), np.c_[np.zeros(6), X]
    if route == "dask":
        blocks = pytest.importorskip("dask.array").from_array(X, (2, 3))
        pytest.importorskip("mlfast.dask").fit(model, blocks, y, weights)
    else:
        model.fit(given, y, weights)
    assert not stored_values(model, np.append(X, y), tmp_path)
    assert_allclose(model.predict(given)[2], np.average(y, weights=weights))
    with pytest.raises(ValueError, match="partial_fit from the start"):
        model.partial_fit(given, y)


def test_a_lone_row_does_not_keep_other_groups_from_growing():
    X, y, _ = table(30, 2)
    keyed = np.c_[np.arange(30) == 0, X]
    model = GroupedModel(Ridge(), 0).fit(keyed[:9], y[:9]).partial_fit(keyed[9:], y[9:])
    assert_allclose(model.predict(keyed), clone(model).fit(keyed, y).predict(keyed))


def test_partial_fit_keeps_no_row_of_weight_0(tmp_path):
    X, y, weights = table(20, 80)
    model = Ridge().partial_fit(X, y, weights)
    assert not stored_values(model, np.append(X[weights == 0], y[weights == 0]), tmp_path)


def test_a_summary_without_moments_says_what_it_can():
    X, y, _ = table(20, 80)
    found = LinearRegression().fit(X, y).summary()
    assert (found.dof, found.r2, found.identified.any()) == (0, 1, False)
    X[1] = X[0]
    with pytest.raises(ValueError, match="partial_fit"):
        LinearRegression().fit(X, y).summary()
    assert LinearRegression().partial_fit(X, y).summary().dof == 1


def test_a_scaler_cannot_turn_to_extremes_that_it_did_not_keep():
    X = table(20, 3)[0]
    with pytest.raises(ValueError, match="extremes"):
        FeatureScaler().fit(X).set_params(scale="range").partial_fit(X)
