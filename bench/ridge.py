"""Kernel ridge and kernel logistic regression: standardised data."""

from functools import partial
from itertools import product
from statistics import median

import numpy as np
from scipy.special import expit
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import mlfast
from bench import data, oracles
from bench.measure import Measurement, measure
from bench.run import at_most, error, memory, number, seconds

CHECKED_ROWS = slice(2000)


def main(run):
    for case, name, compare in [
        ("Exact ridge, 15,000 rows of california_housing", "california_housing", _exact),
        ("Exact ridge, protein_casp", "protein_casp", _past_the_matrix),
        ("Ridge on 1,000 landmarks, skin", "skin", _landmarks),
        ("Exact logistic, magic", "magic", _logistic),
    ]:
        if run.wants(case, name):
            compare(run, case, partial(run.load, name, standardise=True))
    for name in ("california_housing", "protein_casp", "flights"):
        if run.wants(case := f"γ by alpha, 10,000 rows of {name}", name):
            _sweep(run, case, *run.load(name, standardise=True, rows=10_000))


def _sweep(run, case, X, y):
    """No setting may take much longer than the usual one. γ is a multiple of the default."""
    times = {}
    for factor, alpha in product((1 / 16, 1 / 4, 1, 4, 16), (0.001, 0.01, 0.1, 1, 10)):
        model = mlfast.KernelRidge(alpha, gamma=factor / X.shape[1])
        times[factor, alpha] = measure(partial(model.fit, X, y), repeat_for=0).seconds
    usual, slowest = median(times.values()), max(times, key=times.get)
    run.row(
        {
            "Case": case,
            "Median": seconds(usual),
            "Slowest": seconds(times[slowest]),
            "At": "γ × {:g}, alpha {:g}".format(*slowest),
            "Over the median": at_most(times[slowest] / usual, 8),
        }
    )


def _row(run, case, ours, peer, theirs, target, accuracy, megabytes=None):
    run.row(
        run.versus(case, ours, peer, theirs, target)
        | {"Accuracy": accuracy, "Peak": memory(ours, megabytes), "Peer's peak": memory(theirs)}
    )


def _exact(run, case, load):
    X, y = load(rows=15_000)
    y = data.standardised(y)

    def check(model):
        return model.predict(X[CHECKED_ROWS])

    model = mlfast.KernelRidge(alpha=0.1, gamma=0.25, fit_intercept=False)
    ours = measure(partial(model.fit, X, y), check=check)
    peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.25)
    theirs = run.peer(partial(peer.fit, X, y), check=check)
    difference = error(np.abs(ours.value - theirs.value).max(), 1e-4)
    _row(run, case, ours, "scikit-learn", theirs, 8, f"predictions differ by {difference}")


def _past_the_matrix(run, case, load):
    X, y = load()
    y = data.standardised(y)

    def check(model):
        """At the optimum, y - z = alpha θ."""
        theta = model.dual_coef_.ravel()
        z = oracles.kernel_dot(X[CHECKED_ROWS], X, theta, 0.25) + model.intercept_
        return np.abs(y[CHECKED_ROWS] - z - 0.1 * theta[CHECKED_ROWS]).max()

    ours = measure(partial(mlfast.KernelRidge(alpha=0.1, gamma=0.25).fit, X, y), check=check)
    _row(run, case, ours, "-", Measurement(), None, f"residual {ours.value:.1e}", 1500)


def _landmarks(run, case, load):
    X, y = load()
    y = data.standardised(y)

    def check(model):
        return 1 - model.score(X[:20_000], y[:20_000])

    model = mlfast.KernelRidge(alpha=0.1, gamma=1, landmarks=1000, random_state=0)
    ours = measure(partial(model.fit, X, y), check=check)
    peer = make_pipeline(Nystroem(gamma=1, n_components=1000, random_state=0), Ridge(alpha=0.1))
    theirs = run.peer(partial(peer.fit, X, y), check=check)
    accuracy = f"1 − R² {number(ours.value)}, peer {number(theirs.value)}"
    _row(run, case, ours, "Nystroem + Ridge", theirs, 4, accuracy, 500)


def _logistic(run, case, load):
    X, y = load()

    def check(model):
        """At the optimum, y - p = θ / C."""
        theta = model.dual_coef_.ravel()
        z = oracles.kernel_dot(X[CHECKED_ROWS], X, theta, 0.1) + model.intercept_
        return np.abs(y[CHECKED_ROWS] - expit(z) - theta[CHECKED_ROWS] / 10).max()

    model = mlfast.KernelLogisticRegression(C=10, gamma=0.1)
    ours = measure(partial(model.fit, X, y), check=check)
    features = Nystroem(gamma=0.1, n_components=2000, random_state=0)
    peer = make_pipeline(features, LogisticRegression(C=10, max_iter=1000))
    theirs = run.peer(partial(peer.fit, X, y))
    name = "Nystroem(2000) + LogisticRegression"
    _row(run, case, ours, name, theirs, 2, f"residual {ours.value:.1e}")
