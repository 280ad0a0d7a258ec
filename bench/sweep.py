"""Sweep of rows × features: mlfast's time, and its speed as a multiple of scikit-learn's."""

from functools import partial

from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import mlfast
from bench import data
from bench.measure import measure
from bench.run import duration, speedup

ROWS = (10, 100, 1000, 10_000, 100_000)
FEATURES = (1, 10, 100, 1000, 5000)
# Larger shapes are left out, so that the sweep takes a minute or two.
MAX_ENTRIES = 5e7
MAX_PRODUCTS = 2e11
# The sweep looks for losses: scikit-learn is stopped once it is this many times slower.
CLEAR_WIN = 2


def _kernel(X, y):
    Y = X[:1000].copy()
    gamma = 1 / X.shape[1]
    return [partial(kernel, X, Y, gamma=gamma) for kernel in (mlfast.gaussian_kernel, rbf_kernel)]


def _scaler(X, y):
    return [partial(model().fit_transform, X) for model in (mlfast.FeatureScaler, StandardScaler)]


def _least_squares(X, y):
    return [partial(model().fit, X, y) for model in (mlfast.LinearRegression, LinearRegression)]


def _svc(X, y):
    return [partial(model(gamma=1 / X.shape[1]).fit, X, y) for model in (mlfast.SVC, SVC)]


def _kernel_ridge(X, y):
    models = (partial(mlfast.KernelRidge, fit_intercept=False), KernelRidge)
    return [partial(model(kernel="rbf", gamma=1 / X.shape[1]).fit, X, y) for model in models]


# The two calls, and a rough count of multiplications for m rows and n features.
CASES = {
    "gaussian_kernel against 1,000 rows": (_kernel, lambda m, n: 1000 * m * n),
    "FeatureScaler.fit_transform": (_scaler, lambda m, n: m * n),
    "LinearRegression.fit": (_least_squares, lambda m, n: m * n * min(m, n)),
    "SVC.fit": (_svc, lambda m, n: m * m * n),
    "KernelRidge.fit": (_kernel_ridge, lambda m, n: 10 * m * m * (n + 10)),
}


def main(run):
    for case, (calls, products) in CASES.items():
        if not run.wants(case):
            continue
        for rows in ROWS:
            cells = {case: f"{rows:,} rows"}
            for features in FEATURES:
                fits = rows * features <= MAX_ENTRIES and products(rows, features) <= MAX_PRODUCTS
                cells[f"n = {features:,}"] = _cell(run, calls, rows, features) if fits else "-"
            run.row(cells)


def _cell(run, calls, rows, features):
    our_call, their_call = calls(*data.classification(rows, features, separation=4.0))
    ours = measure(our_call, repeat_for=0.02)
    if run.alone:
        return duration(ours)
    theirs = measure(their_call, repeat_for=0.02, limit=CLEAR_WIN * ours.seconds)
    mark = "**" * (theirs.seconds < ours.seconds)
    return f"{duration(ours)}, {mark}{speedup(ours, theirs)}{mark}"
