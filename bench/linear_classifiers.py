"""Linear classifiers and RidgeCV: public sets, to a gradient of 1e-6 of the one at zero."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

import mlfast
from bench import data
from bench.measure import measure
from bench.oracles import relative_error
from bench.run import at_least, at_most, duration, error, memory, number

GRADIENT = 1e-6
# The geometric mean of the ratios, and the least of them.
TARGETS = {"LogisticRegression": (5, 2), "LinearSVC": (3, 1.2)}


class Case(NamedTuple):
    name: str
    logistic_C: float = 1.0

    def load(self, run):
        if self.name == "news20":
            return data.news20(run.directory)
        X, y = run.load(self.name, standardise=self.name == "letter")
        if self.name == "covtype":
            return (X - X.min(axis=0)) / np.ptp(X, axis=0), y == 2
        return X, y


CASES = [*map(Case, ["a9a", "ijcnn1", "cod_rna_scaled", "covtype", "letter"]), Case("news20", 10)]
MODELS = [
    mlfast.LogisticRegression(),
    mlfast.LinearSVC(),
    mlfast.LinearSVC(loss="hinge"),
    mlfast.SVC(kernel="linear"),
]


def main(run):
    for estimator, (mean, _) in TARGETS.items():
        ratios = [ratio for case in CASES if (ratio := _compare(run, estimator, case)) > 0]
        if len(ratios) == len(CASES):
            ratio = math.prod(ratios) ** (1 / len(ratios))
            cells = {"Geometric mean": number(ratio, "×"), "Target": at_least(ratio, mean)}
            run.row({"Cases": f"{estimator}, all sets"} | cells)
    _ridge_cv(run)
    for model in MODELS:
        _tenfold(run, model)


def gradient_share(X, y, model):
    """Return the norm of the objective's gradient at the model, over its norm at zero."""
    is_svm = hasattr(model, "loss")
    own = (y[:, None] == model.classes_)[:, -len(model.coef_) :]

    def norm(coef, intercept):
        z = X @ coef.T + intercept
        if is_svm:
            slopes = np.where(own, -2 * np.maximum(1 - z, 0), 2 * np.maximum(1 + z, 0))
        else:
            slopes = (special.expit(z) if len(coef) == 1 else special.softmax(z, axis=1)) - own
        of_intercept = model.C * slopes.sum(axis=0) + is_svm * intercept
        return math.hypot(np.linalg.norm(model.C * (slopes.T @ X) + coef), *of_intercept)

    return norm(model.coef_, model.intercept_) / norm(0 * model.coef_, 0 * model.intercept_)


def _peers(run, estimator, case):
    """Yield each peer's name and model. Those that cannot reach the gradient keep a looser tol."""
    if estimator == "LinearSVC":
        if svm := run.library("scikit-learn", ".svm"):
            yield "scikit-learn", svm.LinearSVC(tol=1e-4 if case.name == "news20" else GRADIENT)
        return
    if linear := run.library("scikit-learn", ".linear_model"):
        kind = partial(linear.LogisticRegression, C=case.logistic_C)
        solver = "newton-cg" if case.name == "news20" else "newton-cholesky"
        yield solver, kind(solver=solver, tol=GRADIENT / 10)
        yield "lbfgs", kind(tol=GRADIENT / 10, max_iter=10_000)
    if case.name != "news20" and (linear := run.library("intelex", ".linear_model")):
        yield "intelex", linear.LogisticRegression(tol=GRADIENT / 10, max_iter=10_000)


def _compare(run, estimator, case):
    """Print mlfast beside the fastest peer, and return the ratio of their times."""
    title = f"{estimator}, {case.name}"
    if not run.wants(title, *data.NEWS20 if case.name == "news20" else [case.name]):
        return math.nan
    X, y = case.load(run)
    model = getattr(mlfast, estimator)(C=1.0 if estimator == "LinearSVC" else case.logistic_C)
    check = partial(gradient_share, X, y)
    ours = measure(partial(model.fit, X, y), check=check)
    name, best = run.fastest(_peers(run, estimator, case), X, y, ours, check)
    run.row(
        run.versus(title, ours, name, best, TARGETS[estimator][1])
        | {
            "Gradient": error(ours.value, GRADIENT),
            "Its gradient": "-" if math.isnan(best.value) else f"{best.value:.1e}",
            "Peak": memory(ours),
        }
    )
    return best.seconds / ours.seconds


def _ridge_cv(run):
    title = "RidgeCV, 20 alphas by leave-one-out, flights"
    if not run.wants(title, "flights"):
        return
    (X, y), alphas = run.load("flights", standardise=True), np.logspace(-3, 6, 20)
    module = run.library("scikit-learn", ".linear_model")

    def check(model):
        return np.append(model.coef_, [model.alpha_, model.best_score_])

    ours = measure(partial(mlfast.RidgeCV(alphas).fit, X, y), check=check)
    theirs = run.peer(module and partial(module.RidgeCV(alphas).fit, X, y), check=check)
    difference = relative_error(ours.value, theirs.value) if module else math.nan
    cells = {"Difference": error(difference, 1e-9), "Peak": memory(ours)}
    run.row(run.versus(title, ours, "scikit-learn", theirs, 10) | cells)


def _tenfold(run, model, rows=30_000, features=20):
    title = f"Ten times the rows, {model}"
    if not run.wants(title):
        return
    X, y = data.classification(10 * rows, features)
    few, many = (measure(partial(model.fit, X[:m], y[:m])) for m in (rows, 10 * rows))
    run.row(
        {
            "Case": title,
            f"{rows:,} × {features}": duration(few),
            f"{10 * rows:,} × {features}": duration(many),
            "Ratio": at_most(many.seconds / few.seconds, 15),
            "Peak": memory(many),
            "X": number(X.nbytes / 1e6, " MB"),
        }
    )
