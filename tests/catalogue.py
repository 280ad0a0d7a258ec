"""One small model of each kind, and data for it, for the tests that apply to every estimator."""

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

import mlfast

# Multiples of 1/8 are exact in every floating type, so a change of type changes no value.
X = np.round(np.random.default_rng(0).normal(size=(120, 4)) * 8) / 8
LABELS = np.digitize((X[:, :2] ** 2).sum(1), [0.8, 2.2])
TARGETS = np.round((np.sin(X[:, 0]) + X[:, 1]) * 8) / 8
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X)).astype(float)

METHODS = ("transform", "predict", "decision_function", "predict_proba", "score_samples")
VARIANTS = {
    "FeatureScaler": {},
    "FeatureScaler-uncentred": {"center": None, "scale": "max"},
    "LinearRegression": {},
    "Ridge": {},
    "Ridge-positive": {"positive": True},
    "RidgeCV": {},
    "LogisticRegression": {},
    "LogisticRegression-l1": {"l1_ratio": 1.0},
    "LogisticRegressionCV": {"Cs": [0.1, 10.0], "cv": 2},
    "Lasso": {"alpha": 0.02},
    "ElasticNet": {"alpha": 0.02},
    "LassoCV": {"alphas": 5, "cv": 2},
    "ElasticNetCV": {"l1_ratio": [0.5, 1.0], "alphas": 3, "cv": 2},
    "PoissonRegressor": {"alpha": 0.001},
    "GammaRegressor": {"alpha": 0.001},
    "TweedieRegressor": {"power": 1.3, "alpha": 0.001},
    "QuantileRegressor": {"alpha": 0.003},
    "RidgeClassifier": {},
    "RidgeClassifierCV": {},
    "LinearSVC": {},
    "GradientDescentRegressor": {},
    "LandmarkFeatures": {},
    "LandmarkFeatures-whitened": {"landmarks": 8, "whiten": True},
    "KernelPCA": {"n_components": 3, "kernel": "rbf"},
    "KernelPCA-linear": {"n_components": 2, "fit_inverse_transform": True},
    "KernelDensity": {},
    "SVC": {},
    "SVC-linear": {"kernel": "linear"},
    "SVC-probability": {"probability": True},
    "SVR": {},
    "SVR-poly": {"kernel": "poly", "degree": 2, "coef0": 1.0},
    "OneClassSVM": {},
    "KernelRidge": {},
    "KernelRidge-landmarks": {"landmarks": 20},
    "KernelRidge-linear": {"kernel": "linear"},
    "KernelLogisticRegression": {},
    "KernelLogisticRegression-landmarks": {"landmarks": 20},
    "KernelRegressor": {"kernel": "matern32", "learning_steps": 6},
    "KernelClassifier": {"kernel": "matern32", "learning_steps": 6},
    "SVCCV": {"Cs": [1.0, 10.0], "gammas": [0.05, 0.5], "cv": 2},
    "KernelRidgeCV": {"alphas": [0.01, 1.0], "gammas": [0.05, 0.5], "cv": 2},
    # With no key column every row is in one group. tests/solvers/groups/test_grouped.py has many.
    "GroupedModel": {"estimator": mlfast.Ridge(), "by": []},
}
NAMES = list(VARIANTS)


def make(name, **parameters):
    """Return the named model, unfitted and seeded, with those of the parameters that it takes."""
    model = getattr(mlfast, name.partition("-")[0])(**VARIANTS[name])
    parameters = {"random_state": 0} | parameters
    return clone(model.set_params(**{k: v for k, v in parameters.items() if takes(model, k)}))


def takes(model, parameter):
    return parameter in model.get_params()


def names_taking(parameter):
    return [name for name in NAMES if takes(make(name), parameter)]


def takes_raw_tables(name):
    return name in ("KernelRegressor", "KernelClassifier")


def draws_rows(name):
    """Tell whether the model picks landmarks or folds, which depend on the rows' positions."""
    return takes_raw_tables(name) or name.endswith(("CV", "landmarks", "whitened", "probability"))


def needs_positive_targets(model):
    return get_tags(model).target_tags.positive_only


def in_domain(model, y):
    """Return these targets or, if the model needs positive ones, a rising function of them."""
    return np.exp(np.clip(y / 4, -5, 5)) if needs_positive_targets(model) else y


def target_for(model):
    if is_regressor(model):
        return TARGETS + 4 * needs_positive_targets(model)
    return LABELS if is_classifier(model) else None


def fitted(name, X=X, **parameters):
    model = make(name, **parameters)
    return model.fit(X, target_for(model))


def main_method(model):
    return next(each for each in ("predict", "transform", "score_samples") if hasattr(model, each))


def outputs(model, X=X):
    """Return everything that the model says about X, as one array."""
    results = [getattr(model, method)(X) for method in METHODS if hasattr(model, method)]
    return np.column_stack([r.toarray() if sparse.issparse(r) else r for r in results])


SUPERVISED = [name for name in NAMES if target_for(make(name)) is not None]
CLASSIFIERS = [name for name in NAMES if is_classifier(make(name))]
WEIGHTED = [name for name in NAMES if has_fit_parameter(make(name), "sample_weight")]
SPARSE = [name for name in NAMES if get_tags(make(name)).input_tags.sparse]
