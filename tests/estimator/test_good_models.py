"""Every estimator gives a good model on the tables that people really have.

Other tests check that a solver reaches its optimum. These check that the optimum is worth having.
"""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score

import mlfast
from tests.catalogue import (
    CLASSIFIERS,
    NAMES,
    SUPERVISED,
    in_domain,
    make,
    needs_positive_targets,
    outputs,
    takes,
)

SEEDS = range(3)
REGRESSORS = [name for name in SUPERVISED if name not in CLASSIFIERS]
PROBABILISTIC = [name for name in CLASSIFIERS if hasattr(make(name), "predict_proba")]
# How many rows each kind of table has, and how to draw some.
TABLES = {
    "flags": (200, lambda rng, m: rng.integers(2, size=(m, 4))),
    "ratings": (200, lambda rng, m: rng.integers(1, 6, (m, 3))),
    "repeats": (
        300,
        lambda rng, m: np.random.default_rng(9).normal(size=(24, 3))[rng.integers(24, size=m)],
    ),
    "few rows": (40, lambda rng, m: rng.normal(size=(m, 3))),
    "rare class": (200, lambda rng, m: rng.normal(size=(m, 3))),
    "sorted": (150, lambda rng, m: rng.normal(size=(m, 3))),
    "sentinels": (200, lambda rng, m: rng.normal(size=(m, 3))),
}
ORDINARY = [kind for kind in TABLES if kind != "sentinels"]

pytestmark = pytest.mark.filterwarnings("ignore:The least populated class")


@cache
def table(kind, seed, classify):
    """Return training rows, targets, test rows and targets. A linear model can do well on them."""
    (rows, draw), rng = TABLES[kind], np.random.default_rng(seed)
    X = draw(rng, rows + 1000).astype(float)
    signal = X[:, 0] + 0.5 * X[:, 1]
    y = (signal - signal.mean()) / signal.std() + 0.3 * rng.normal(size=len(X))
    if classify:
        y = y > np.quantile(y, 0.95 if kind == "rare class" else 0.5)
    order = y[:rows].argsort(kind="stable") if kind == "sorted" else np.arange(rows)
    if kind == "sentinels":
        X[:2, 2] = -9999
    return X[order], y[order], X[rows:], y[rows:]


@cache
def fit(name, kind, seed):
    """Return the catalogue's model, with its default grid if it is a search, and test data."""
    model = getattr(mlfast, name)() if name.endswith("CV") else make(name)
    X, y, X_test, y_test = table(kind, seed, is_classifier(model))
    return model.fit(X, in_domain(model, y)), X_test, in_domain(model, y_test)


# These have a width, or a mix of penalties, that does not follow the units of X.
WITH_UNITS = ("ElasticNetCV", "KernelPCA", "KernelPCA-linear", "KernelDensity")


def convert_penalty(model, of_features, of_target):
    """Give an L1 or a Tweedie model the penalty that means the same in other units."""
    if needs_positive_targets(model):
        model.alpha *= of_features**2 * of_target ** (2 - model._family().power)
    elif takes(model, "quantile"):
        model.alpha *= of_features
    elif hasattr(model, "l1_ratio") and (takes(model, "C") or takes(model, "positive")):
        strength = 1 / model.C if takes(model, "C") else model.alpha
        lasso = strength * model.l1_ratio * of_features * of_target
        whole = lasso + strength * (1 - model.l1_ratio) * of_features**2
        model.set_params(**{"C": 1 / whole} if takes(model, "C") else {"alpha": whole})
        model.l1_ratio = lasso / whole


def mean_score(name, kind):
    return np.mean([model.score(X, y) for model, X, y in (fit(name, kind, s) for s in SEEDS)])


def is_radial(name):
    return getattr(make(name), "kernel", None) == "rbf"


@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("name", SUPERVISED)
def test_the_model_finds_the_signal(name, kind):
    """The best possible R² is 0.92, and the best accuracy about 0.91."""
    floor = 0.8 if name in CLASSIFIERS else 0.55 if kind == "few rows" else 0.75
    if name == "KernelRidge-landmarks":  # 20 of them cost 0.06, give or take 0.015
        floor -= 0.05
    assert mean_score(name, kind) > floor
    if name in CLASSIFIERS:
        fits = [fit(name, kind, seed) for seed in SEEDS]
        assert np.mean([roc_auc_score(y, m.decision_function(X)) for m, X, y in fits]) > 0.88


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("name", ["SVC-probability", "SVCCV", "KernelRidgeCV"])
def test_a_calibrated_or_tuned_model_is_about_as_good_as_the_plain_one(name, kind):
    plain = name.partition("-")[0].removesuffix("CV")
    assert mean_score(name, kind) > mean_score(plain, kind) - (0.05 if kind == "few rows" else 0.02)


@pytest.mark.parametrize("by", ["column", "target"])
def test_the_order_of_the_rows_does_not_mislead_a_search(by):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (400, 1))
    y = np.sin(3 * X[:, 0]) + 0.3 * X[:, 0] + 0.2 * rng.normal(size=400)
    order = (X[:200, 0] if by == "column" else y[:200]).argsort()
    assert mlfast.KernelRidgeCV().fit(X[order], y[order]).score(X[200:], y[200:]) > 0.93


@pytest.mark.parametrize("name", [name for name in SUPERVISED if is_radial(name)])
def test_sentinel_values_in_a_few_rows_do_not_spoil_the_rest(name):
    assert (
        mean_score(name, "sentinels")
        > mean_score(name, "rare class" if name in REGRESSORS else "sorted") - 0.05
    )


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("name", PROBABILISTIC)
def test_probabilities_beat_the_base_rate_and_agree_with_the_labels(name, kind):
    for seed in SEEDS:
        model, X, y = fit(name, kind, seed)
        p = model.predict_proba(X)
        assert_allclose(p.sum(axis=1), 1)
        assert_array_equal(model.classes_[p.argmax(axis=1)], model.predict(X))
        assert log_loss(y, p) < 0.8 * log_loss(y, np.full(len(y), y.mean()))


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_balanced_class_weights_find_a_rare_class(name):
    X, y, X_test, y_test = table("rare class", 0, True)
    model = make(name, class_weight="balanced").fit(X, y)
    assert balanced_accuracy_score(y_test, model.predict(X_test)) > 0.75


@pytest.mark.parametrize("unit", [1e-12, 1e-4, 1e12])
@pytest.mark.parametrize("name", [name for name in REGRESSORS if name != "ElasticNetCV"])
def test_the_units_of_the_target_change_only_the_units(name, unit):
    plain, X_test, _ = fit(name, "few rows", 0)
    X, y, *_ = table("few rows", 0, False)
    model, y = clone(plain), in_domain(plain, y)
    convert_penalty(model, 1, unit)
    if takes(model, "epsilon"):  # these two are in the units of y
        model.set_params(C=model.C * unit, epsilon=model.epsilon * unit)
    assert_allclose(model.fit(X, y * unit).predict(X_test) / unit, plain.predict(X_test), atol=5e-3)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("name", [name for name in NAMES if name not in WITH_UNITS])
def test_the_units_of_the_features_change_nothing(name, unit):
    plain, X_test, _ = fit(name, "ratings", 0)
    X, y, *_ = table("ratings", 0, is_classifier(plain))
    model, y = clone(plain), in_domain(plain, y)
    convert_penalty(model, unit, 1)
    if name == "GroupedModel":
        model.set_params(estimator__alpha=unit**2)
    if name in ("RidgeCV", "RidgeClassifierCV"):
        model.set_params(alphas=np.multiply(model.alphas, unit**2))
    elif name == "LogisticRegressionCV":
        model.set_params(Cs=plain.Cs_ / unit**2)
    elif name.startswith(("Ridge", "LinearSVC")) or name.endswith("linear"):
        # The penalty is on slopes, which have units.
        model.set_params(**{"C": unit**-2} if takes(model, "C") else {"alpha": unit**2})
    if name == "LinearSVC":
        model.set_params(intercept_scaling=unit)
    # Nearly equal rows tie for a landmark, and rounding then chooses among them.
    if getattr(model, "landmarks", "all") != "all" and name != "LandmarkFeatures":
        X = X + np.random.default_rng(0).normal(size=X.shape) / 100
        plain = type(plain)(**plain.get_params()).fit(X, y)
    ours, theirs = outputs(model.fit(X * unit, y), X_test * unit), outputs(plain, X_test)
    if name in CLASSIFIERS:  # a label on the boundary may go either way
        ours, theirs = ours[:, 1:], theirs[:, 1:]
    # A calibration's folds are drawn anew for new values.
    assert_allclose(ours, theirs, atol=0.02, rtol=0.1 * name.endswith("probability"))


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("nu", [0.01, 0.2])
def test_nu_bounds_the_outliers_and_the_support(kind, nu):
    X = table(kind, 0, False)[0]
    model = make("OneClassSVM", nu=nu).fit(X)
    assert np.mean(model.predict(X) < 0) <= nu <= len(model.support_) / len(X)
    assert (model.predict(X[2:] + 100) < 0).all()


@pytest.mark.parametrize("kind", TABLES)
def test_transformers_keep_their_promises(kind):
    X = table(kind, 0, False)[0]
    scaled = make("FeatureScaler").fit_transform(X)
    assert_allclose(scaled, (X - X.mean(axis=0)) / X.std(axis=0), atol=1e-12)
    assert_allclose(abs(make("FeatureScaler-uncentred").fit_transform(X)).max(axis=0), 1)
    features = make("LandmarkFeatures").fit(X)
    K = mlfast.gaussian_kernel(X, features.landmarks_, gamma=features.gamma_)
    assert_allclose(features.transform(X), K, atol=1e-12)
    assert 0.1 < K.mean() < 0.7
    whitened = make("LandmarkFeatures-whitened").fit(X)
    Z = whitened.transform(whitened.landmarks_)
    assert_allclose(
        Z @ Z.T, mlfast.gaussian_kernel(whitened.landmarks_, gamma=whitened.gamma_), atol=1e-8
    )
