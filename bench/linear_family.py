"""L1 penalties, counts, quantiles and the classifiers' searches, beside the fastest peer."""

import math
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special
from sklearn.base import is_classifier
from sklearn.model_selection import KFold

import mlfast
from bench import data
from bench.measure import measure
from bench.run import at_least, memory, number

MEAN_TARGET, LEAST_TARGET = 5, 1.5
QUANTILE = {"quantile": 0.9, "alpha": 0}


class Case(NamedTuple):
    """`load(run)` returns X and y, or None. `peers(run, rows)` yields names and models."""

    model: object
    load: Callable
    peers: Callable
    sets: tuple[str, ...] = ()


def _public(name, standardise=True):
    return lambda run: run.load(name, standardise=standardise)


def _shared_factor(run):
    rng = np.random.default_rng(0)
    X = data.standardised(rng.normal(size=(1000, 5000)) + rng.normal(size=(1000, 1)))
    return X, X[:, :50] @ rng.normal(size=50) + 2 * rng.normal(size=1000)


def _claims(run):
    """The numbers, and the text of few levels, one-hot."""
    if not (run.tables and (file := run.tables / "motor_claims.parquet").exists()):
        run.notes.add("Skipped for want of motor_claims.parquet, in --tables")
        return None
    frame = pd.read_parquet(file).drop(columns="postcode")
    y = frame.pop("target").to_numpy(float)
    return data.standardised(pd.get_dummies(frame, drop_first=True).to_numpy(float)), y


def _amounts(run):
    X, y = run.load("diamonds", standardise=True)
    return X, y / y.mean()


def _houses(run):
    X, y = run.load("california_housing", standardise=True)
    return X[:10_000], y[:10_000]


def _namesake(name, **options):
    def peers(run, rows):
        if module := run.library("scikit-learn", ".linear_model"):
            yield "scikit-learn", getattr(module, name)(**options)

    return peers


class CelerSearch:
    """`LassoCV(eps=0.01)` on celer's paths. Its own class cannot be made under scikit-learn 1.9."""

    def __init__(self, path):
        self.path = path

    def fit(self, X, y):
        alphas = abs(X.T @ (y - y.mean())).max() / len(y) * np.logspace(0, -2, 100)
        errors = np.zeros(len(alphas))
        for train, test in KFold().split(X):
            coef, intercept = self._follow(X[train], y[train], alphas)
            errors += ((X[test] @ coef + intercept - y[test, None]) ** 2).mean(axis=0)
        self.alpha_ = alphas[errors.argmin()]
        coef, intercept = self._follow(X, y, [self.alpha_])
        self.coef_, self.intercept_ = coef[:, 0], intercept[0]
        return self

    def _follow(self, X, y, alphas):
        centred = np.asfortranarray(X - X.mean(axis=0))
        coef = self.path(centred, y - y.mean(), "lasso", alphas=alphas, tol=1e-4, prune=True)[1]
        return coef, y.mean() - X.mean(axis=0) @ coef


def _wide_lassos(run, rows):
    if celer := run.library("celer"):
        yield "celer", CelerSearch(celer.celer_path)
    yield from _namesake("LassoCV", eps=0.01)(run, rows)


def _sparse_logistics(run, rows):
    if glum := run.library("glum"):
        yield "glum", glum.GeneralizedLinearRegressor(family="binomial", alpha=1 / rows, l1_ratio=1)
    yield from _namesake("LogisticRegression", l1_ratio=1, solver="liblinear")(run, rows)


def _logistic_searches(run, rows):
    options = {"scoring": "neg_log_loss", "use_legacy_attributes": False}
    for solver in ("newton-cholesky", "lbfgs"):
        for _, model in _namesake("LogisticRegressionCV", solver=solver, **options)(run, rows):
            yield solver, model


def _glms(name, alpha):
    def peers(run, rows):
        if glum := run.library("glum"):
            yield "glum", glum.GeneralizedLinearRegressor(family=name.lower(), alpha=alpha)
        for solver in ("newton-cholesky", "lbfgs"):
            for _, model in _namesake(f"{name}Regressor", alpha=alpha, solver=solver)(run, rows):
                yield solver, model

    return peers


def _two_classes(name):
    def load(run):
        X, y = run.load(name)
        return X, (y > 0) * 1.0

    return load


def _beside_namesake(name, table):
    return Case(getattr(mlfast, name)(), _public(table), _namesake(name), (table,))


CASES = {
    "LassoCV, king_county": _beside_namesake("LassoCV", "king_county"),
    "LassoCV, flights": _beside_namesake("LassoCV", "flights"),
    "LassoCV, 1,000 × 5,000": Case(mlfast.LassoCV(eps=0.01), _shared_factor, _wide_lassos),
    "ElasticNetCV, protein_casp": _beside_namesake("ElasticNetCV", "protein_casp"),
    "L1 logistic, a9a": Case(
        mlfast.LogisticRegression(l1_ratio=1), _two_classes("a9a"), _sparse_logistics, ("a9a",)
    ),
    "LogisticRegressionCV, ijcnn1": Case(
        mlfast.LogisticRegressionCV(), _public("ijcnn1"), _logistic_searches, ("ijcnn1",)
    ),
    "Poisson, motor_claims": Case(
        mlfast.PoissonRegressor(alpha=1e-4), _claims, _glms("Poisson", 1e-4)
    ),
    "Gamma, diamonds": Case(
        mlfast.GammaRegressor(alpha=1e-4), _amounts, _glms("Gamma", 1e-4), ("diamonds",)
    ),
    "The 0.9 quantile, california_housing": Case(
        mlfast.QuantileRegressor(**QUANTILE),
        _houses,
        _namesake("QuantileRegressor", **QUANTILE),
        ("california_housing",),
    ),
    "RidgeClassifier, letter": _beside_namesake("RidgeClassifier", "letter"),
    "RidgeClassifierCV, letter": _beside_namesake("RidgeClassifierCV", "letter"),
}


def main(run):
    ratios = [ratio for item in CASES.items() if (ratio := _compare(run, *item)) > 0]
    if len(ratios) == len(CASES):
        ratio = geometric_mean(ratios)
        cells = {"Geometric mean": number(ratio, "×"), "Target": at_least(ratio, MEAN_TARGET)}
        run.row({"Cases": "All"} | cells)


def gradient_share(X, y, ours, model):
    """Return the largest entry of the least subgradient, over the largest with no slopes.

    `ours` names the objective, and a search is judged at the penalty that it chose.
    """
    name, coef = type(ours).__name__, np.atleast_2d(model.coef_).T
    if name == "QuantileRegressor":
        return _quantile_gradient_share(X, y, model)
    strength = getattr(model, "alpha_", getattr(ours, "alpha", None))
    if name.startswith("Logistic"):
        y, strength = y > 0, 1 / (getattr(model, "C_", None) or ours.C) / len(y)
    elif is_classifier(ours):
        y, strength = np.where(y[:, None] == model.classes_, 1, -1), strength / len(y)
    y, z = y.reshape(len(y), -1) * 1.0, X @ coef + model.intercept_
    inverse = {"Log": special.expit, "Poi": np.exp, "Gam": np.exp}.get(name[:3], np.asarray)

    def slopes(means):
        return X.T @ ((means - y) / (means if name.startswith("Gamma") else 1)) / len(y)

    lasso = strength * (1.0 if name == "LassoCV" else getattr(ours, "l1_ratio", 0.0))
    gradient = slopes(inverse(z)) + (strength - lasso) * coef
    excess = np.where(coef, abs(gradient + lasso * np.sign(coef)), abs(gradient) - lasso)
    return max(excess.max(), 0) / abs(slopes(y.mean(axis=0))).max()


def _quantile_gradient_share(X, y, model):
    """A row on the fit may have any slope between those of the two sides."""
    errors, q, rows = y - model.predict(X), model.quantile, np.c_[X, np.ones(len(y))]
    is_met = abs(errors) < 1e-8 * y.std()
    rest = rows[~is_met].T @ (q - (errors[~is_met] < 0))
    least = optimize.lsq_linear(rows[is_met].T, -rest, (q - 1, q), "bvls").fun
    return abs(least).max() / abs(X.T @ (q - (y < np.quantile(y, q)))).max()


def _compare(run, title, case):
    """Print mlfast beside the fastest peer, and return the ratio of their times."""
    if not run.wants(title, *case.sets) or (table := case.load(run)) is None:
        return math.nan
    X, y = table
    check = partial(gradient_share, X, y, case.model)
    ours = measure(partial(case.model.fit, X, y), check=check)
    name, best = run.fastest(case.peers(run, len(y)), X, y, ours, check)
    cells = {
        "Gradient": f"{ours.value:.1e}",
        "Its gradient": "-" if math.isnan(best.value) else f"{best.value:.1e}",
        "Peak": memory(ours),
    }
    run.row(run.versus(title, ours, name, best, LEAST_TARGET) | cells)
    return best.seconds / ours.seconds
