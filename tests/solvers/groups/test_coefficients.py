"""GroupedModel's stacked coefficients give its own scores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.pipeline import make_pipeline

import mlfast

rng = np.random.default_rng(0)
KEYS = rng.integers(6, size=400)
X = rng.normal(size=(400, 3))
X[KEYS == 4, 0] *= 1e60  # which leaves that group to an ordinary fit
TABLE = np.column_stack([KEYS, X])
Z = X[:, 1] * KEYS + rng.normal(size=400)


@pytest.mark.parametrize("y", [Z, np.column_stack([Z, -Z + X[:, 2]])], ids=["vector", "matrix"])
@pytest.mark.parametrize(
    "estimator",
    [mlfast.Ridge(), mlfast.RidgeCV(), mlfast.GradientDescentRegressor()],
    ids=repr,
)
def test_a_regression_stacks_its_members(estimator, y):
    model = mlfast.GroupedModel(estimator, 0).fit(TABLE, y)
    assert_array_equal(model.coef_, [model[key].coef_ for key in model.keys_])
    assert_array_equal(model.intercept_, [model[key].intercept_ for key in model.keys_])
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0] = 0


@pytest.mark.parametrize("classes", [2, 4])
def test_a_classifier_has_a_place_for_every_class(classes):
    y = np.digitize(Z, [0] if classes == 2 else [-1, 0, 1])
    y[KEYS == 0], y[KEYS == 1] = 0, 1
    y[KEYS == 2] = y[KEYS == 2].clip(1, 2)
    y[KEYS == 3] = y[KEYS == 3].clip(0, 2)
    model = mlfast.GroupedModel(mlfast.LogisticRegression(), 0).fit(TABLE, y)
    z = np.einsum("ikj,ij->ik", model.coef_[KEYS], X) + model.intercept_[KEYS]
    z = np.column_stack([np.zeros(400), z]) if classes == 2 else z
    assert_allclose(softmax(z, axis=1), model.predict_proba(TABLE), atol=1e-12)


def test_they_follow_partial_fit():
    model = mlfast.GroupedModel(mlfast.LinearRegression(), 0).partial_fit(TABLE[:200], Z[:200])
    assert model.coef_.shape == (6, 3)
    model.partial_fit([[-1, 0, 0, 0], [-1, 1, 0, 0]], [5, 7])
    assert_allclose([*model.coef_[-1], model.intercept_[-1]], [2, 0, 0, 5], atol=1e-12)


@pytest.mark.parametrize(
    "estimator", [mlfast.KernelRidge(), make_pipeline(mlfast.FeatureScaler(), mlfast.Ridge())]
)
def test_other_estimators_have_none(estimator):
    model = mlfast.GroupedModel(estimator, 0)
    assert not hasattr(model, "coef_")
    with pytest.raises(AttributeError, match="linear"):
        _ = model.fit(TABLE[KEYS < 4], Z[KEYS < 4]).intercept_
