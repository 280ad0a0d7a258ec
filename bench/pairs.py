"""Each estimator and function beside the call to scikit-learn that does the same job."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn import decomposition, kernel_ridge, linear_model, neighbors, preprocessing, svm
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import pairwise
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import mlfast

# A peer may take as many iterations as it needs, until the benchmark's time limit.
ENDLESS = 10**7
# A function compares the rows with this many of them, and an approximation has these landmarks.
OTHER_ROWS, LANDMARKS = 1000, 100


class Pair(NamedTuple):
    """`make(gamma, is_sparse)` returns both models, ours first.

    `work(m, n, k)` is about the peer's nanoseconds, for m rows of n stored values and k classes or
    targets. `cache` is the megabytes that the manual lets our fit take for a cache.
    """

    target: str
    make: Callable
    work: Callable
    method: str | None = "predict"
    cache: float = 0
    takes_sparse: bool = True


class Function:
    """A function of two tables, whose call counts as a fit."""

    def __init__(self, function, **options):
        self.function = partial(function, **options)

    def fit(self, X, y):
        return self.function(X, X[:OTHER_ROWS])


def _linear_machines(gamma, is_sparse):
    return mlfast.LinearSVC(), svm.LinearSVC(max_iter=ENDLESS)


def _linear(name, peer=None, **shared):
    """`peer` has the options that only scikit-learn's takes."""
    ours, theirs = getattr(mlfast, name), getattr(linear_model, name)
    return lambda gamma, is_sparse: (ours(**shared), theirs(**shared, **peer or {}))


def _machines(name):
    return lambda gamma, is_sparse: [getattr(each, name)(gamma=gamma) for each in (mlfast, svm)]


def _descents(gamma, is_sparse):
    scaler = preprocessing.StandardScaler(with_mean=not is_sparse)
    return mlfast.GradientDescentRegressor(), make_pipeline(scaler, linear_model.SGDRegressor())


def _kernel_ridges(gamma, is_sparse):
    return mlfast.KernelRidge(gamma=gamma), kernel_ridge.KernelRidge(kernel="rbf", gamma=gamma)


def _svc_searches(gamma, is_sparse):
    Cs, gammas = [0.1, 1, 10], [gamma / 4, gamma, 4 * gamma]
    return mlfast.SVCCV(Cs, gammas), GridSearchCV(svm.SVC(), {"C": Cs, "gamma": gammas})


def _ridge_searches(gamma, is_sparse):
    alphas, gammas = [0.01, 0.1, 1], [gamma / 4, gamma, 4 * gamma]
    peer = GridSearchCV(kernel_ridge.KernelRidge(kernel="rbf"), {"alpha": alphas, "gamma": gammas})
    return mlfast.KernelRidgeCV(alphas, gammas), peer


def _landmarks(gamma, is_sparse):
    ours = mlfast.LandmarkFeatures(LANDMARKS, gamma=gamma, whiten=True)
    return ours, Nystroem(gamma=gamma, n_components=LANDMARKS)


def _densities(gamma, is_sparse):
    return [each.KernelDensity(bandwidth=(32 * gamma) ** -0.5) for each in (mlfast, neighbors)]


def _components(gamma, is_sparse):
    return [each.KernelPCA(10, kernel="rbf", gamma=gamma) for each in (mlfast, decomposition)]


def _standard_scalers(gamma, is_sparse):
    ours = mlfast.FeatureScaler(center=None if is_sparse else "mean")
    return ours, preprocessing.StandardScaler(with_mean=not is_sparse)


def _range_scalers(gamma, is_sparse):
    if is_sparse:
        return mlfast.FeatureScaler(center=None, scale="max"), preprocessing.MaxAbsScaler()
    return mlfast.FeatureScaler(center="min", scale="range"), preprocessing.MinMaxScaler()


def _functions(ours, theirs):
    return lambda gamma, is_sparse: (Function(ours, gamma=gamma), Function(theirs, gamma=gamma))


def _our_sums(X, Y, gamma):
    return mlfast.gaussian_kernel_dot(X, Y, np.ones(Y.shape[0]), gamma=gamma)


def _their_sums(X, Y, gamma):
    return pairwise.rbf_kernel(X, Y, gamma=gamma) @ np.ones(Y.shape[0])


def _factoring(m, n, k):
    return m * n * (min(m, n) + k) / 20


def _iterating(m, n, k):
    return 30 * m * (n + 10) * (k if k > 2 else 1)


def _on_paths(m, n, k):
    return 20 * _iterating(m, n, k) + 5e4 * n * min(m, n)


def _simplex(m, n, k):
    return m * (m + 100 * n) * (n + 10)


def _smo(m, n, k):
    return m * m * (n + 30)


def _kernel_system(m, n, k):
    return m * m * (m / 300 + (n + k) / 30 + 20)


def _entries(m, n, k):
    return m * OTHER_ROWS * (n / 30 + 20)


_LAPLACIAN = partial(mlfast.kernel_matrix, kernel="laplacian")
_PATIENT = {"max_iter": ENDLESS}
_SCORED = _PATIENT | {"scoring": "neg_log_loss", "use_legacy_attributes": False}
PAIRS = {
    "LinearRegression": Pair("many", _linear("LinearRegression"), _factoring),
    "Ridge": Pair("many", _linear("Ridge"), _factoring),
    "RidgeCV": Pair("many", _linear("RidgeCV"), lambda *s: 3 * _factoring(*s)),
    "GradientDescentRegressor": Pair("one", _descents, _iterating),
    "LogisticRegression": Pair("classes", _linear("LogisticRegression", _PATIENT), _iterating),
    "LinearSVC": Pair("classes", _linear_machines, _iterating),
    "Lasso": Pair("one", _linear("Lasso", _PATIENT, alpha=0.01), _iterating),
    "ElasticNet": Pair("one", _linear("ElasticNet", _PATIENT, alpha=0.01), _iterating),
    "LassoCV": Pair("one", _linear("LassoCV", _PATIENT), _on_paths),
    "ElasticNetCV": Pair("one", _linear("ElasticNetCV", _PATIENT), _on_paths),
    "L1 logistic": Pair(
        "classes",
        _linear("LogisticRegression", _PATIENT | {"solver": "saga"}, l1_ratio=1),
        lambda *s: 10 * _iterating(*s),
    ),
    "LogisticRegressionCV": Pair(
        "classes", _linear("LogisticRegressionCV", _SCORED), lambda *s: 50 * _iterating(*s)
    ),
    "RidgeClassifier": Pair("classes", _linear("RidgeClassifier"), _factoring),
    "RidgeClassifierCV": Pair(
        "classes", _linear("RidgeClassifierCV"), lambda *s: 3 * _factoring(*s)
    ),
    "PoissonRegressor": Pair("positive", _linear("PoissonRegressor", _PATIENT), _iterating),
    "GammaRegressor": Pair("positive", _linear("GammaRegressor", _PATIENT), _iterating),
    "TweedieRegressor": Pair(
        "positive", _linear("TweedieRegressor", _PATIENT, power=1.5), _iterating
    ),
    "QuantileRegressor": Pair("one", _linear("QuantileRegressor", alpha=0.01), _simplex),
    "SVC": Pair("classes", _machines("SVC"), _smo, cache=200),
    "SVR": Pair("one", _machines("SVR"), _smo, cache=200),
    "OneClassSVM": Pair("one", _machines("OneClassSVM"), _smo, cache=200),
    "KernelRidge": Pair("many", _kernel_ridges, _kernel_system),
    "SVCCV": Pair("classes", _svc_searches, lambda *s: 30 * _smo(*s), cache=200),
    "KernelRidgeCV": Pair("many", _ridge_searches, lambda *s: 30 * _kernel_system(*s)),
    "LandmarkFeatures": Pair("one", _landmarks, lambda *s: _entries(*s) / 5, "transform"),
    "KernelDensity": Pair(
        "one", _densities, lambda *s: 2 * _smo(*s), "score_samples", takes_sparse=False
    ),
    "KernelPCA": Pair("one", _components, lambda *s: 5 * _kernel_system(*s), "transform"),
    "FeatureScaler": Pair("one", _standard_scalers, lambda m, n, k: m * n, "transform"),
    "FeatureScaler by range": Pair("one", _range_scalers, lambda m, n, k: m * n, "transform"),
    "gaussian_kernel": Pair(
        "one", _functions(mlfast.gaussian_kernel, pairwise.rbf_kernel), _entries, None
    ),
    "gaussian_kernel_dot": Pair("one", _functions(_our_sums, _their_sums), _entries, None),
    "kernel_matrix, Laplacian": Pair(
        "one",
        _functions(_LAPLACIAN, pairwise.laplacian_kernel),
        lambda m, n, k: _entries(m, 20 * n, k),
        None,
    ),
}
# The patch has no part in scikit-learn's side of these.
UNPATCHED = ("GradientDescentRegressor", "FeatureScaler", "FeatureScaler by range")
