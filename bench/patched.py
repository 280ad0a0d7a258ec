"""scikit-learn's own names: unchanged programs under the patch, densities and components."""

from functools import partial

import numpy as np
from sklearn.decomposition import KernelPCA
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import mlfast
from bench.measure import measure
from bench.run import duration, memory

SEARCH_TARGET, DENSITY_TARGET, COMPONENTS_TARGET, MOST_MEGABYTES = 8, 50, 8, 1000
HOUSES = "california_housing"


def main(run):
    if run.wants(title := "GridSearchCV over StandardScaler and SVC, 5,000 rows", "magic"):
        X, y = run.load("magic")
        grid = {"svc__C": [1, 10, 100], "svc__gamma": [0.01, 0.1, 1]}
        search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid)
        _patched(run, title, lambda: search.fit(X[:5000], y[:5000]).best_score_, SEARCH_TARGET)
    if run.wants(title := "imbalanced-learn's SVMSMOTE, ijcnn1", "ijcnn1") and (
        samplers := run.library("imbalanced-learn", ".over_sampling")
    ):
        X, y = run.load("ijcnn1", standardise=True)
        sampler = samplers.SVMSMOTE(random_state=0)
        _patched(run, title, lambda: len(sampler.fit_resample(X[:20_000], y[:20_000])[1]))
    if run.wants(title := "KernelDensity, 5,000 queries", HOUSES):
        X, _ = run.load(HOUSES, standardise=True)
        calls = [partial(_density, kind, X) for kind in (mlfast.KernelDensity, KernelDensity)]
        _own_and_patched(run, title, *calls, DENSITY_TARGET)
    if run.wants(title := "KernelPCA, 20 components of 10,000 rows", HOUSES):
        X = run.load(HOUSES, standardise=True)[0][:10_000]
        calls = [partial(_components, kind, X) for kind in (mlfast.KernelPCA, KernelPCA)]
        _own_and_patched(run, title, *calls, COMPONENTS_TARGET)
    if run.wants(title := "KernelPCA, 20 components of 100,000 rows", HOUSES):
        X, rng = run.load(HOUSES, standardise=True)[0], np.random.default_rng(0)
        X = rng.choice(X, 100_000) + rng.normal(0, 0.1, (100_000, X.shape[1]))
        ours = measure(partial(_components, mlfast.KernelPCA, X))
        run.row({"Case": title, "mlfast": duration(ours), "Peak": memory(ours, MOST_MEGABYTES)})


def _density(kind, X):
    return kind(bandwidth=0.3).fit(X).score(X[:5000]) / 5000


def _components(kind, X):
    return kind(20, kernel="rbf", eigen_solver="randomized", random_state=0).fit(X).eigenvalues_[-1]


def _patched(run, title, call, target=None):
    ours = measure(call, check=float, before=mlfast.patch_sklearn)
    theirs = run.peer(call, check=float)
    _report(run, f"{title}, patched", ours, theirs, target)
    return theirs


def _own_and_patched(run, title, own, call, target):
    theirs = _patched(run, title, call, target)
    _report(run, f"{title}, mlfast's own", measure(own, check=float), theirs, target)


def _report(run, title, ours, theirs, target):
    cells = {"Result": f"{ours.value:.6g}", "Its result": f"{theirs.value:.6g}"}
    cells |= {"Peak": memory(ours), "Its peak": memory(theirs)}
    run.row(run.versus(title, ours, "scikit-learn", theirs, target) | cells)
