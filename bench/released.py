"""Time mlfast beside its last release, which runs from an environment of its own.

    python -m venv .venv-released
    .venv-released/bin/pip install "git+file://$PWD@f239036"
    python -m bench.released .venv-released/bin/python --data DIR

Each version has a worker process that builds the same cases. They take turns, and each keeps its
best time. A case may take at most 10% longer than in the release.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mlfast
from bench import data, large_svm, linear_classifiers, small_fits, svm
from bench.measure import LONG_SECONDS, Measurement, measure
from bench.run import Run, memory

NO_SLOWER = 1 / 1.1
PREDICTED_ROWS = 10_000
LANDMARKS = {"gamma": 0.25, "landmarks": 2000, "random_state": 0}


class Case(NamedTuple):
    build: Callable  # from the run to a call, or to a call and what must come before it
    sets: tuple[str, ...] = ()
    target: float = NO_SLOWER


def _kernel(form, features, dtype, rows=6000):
    def build(run):
        X = np.random.default_rng(0).standard_normal((rows, features)).astype(dtype)
        if form == "K·v":
            return partial(mlfast.gaussian_kernel_dot, X, X.copy(), X[:, 0], gamma=1 / features)
        Y = None if form == "K(X)" else X.copy()
        return partial(mlfast.gaussian_kernel, X, Y, gamma=1 / features)

    return Case(build)


def _synthetic(call, rows, features, make=data.regression):
    return Case(lambda run: partial(call, *make(rows, features)))


def _svm(case):
    return Case(lambda run: partial(case.model(mlfast).fit, *svm.load(run, case)), (case.name,))


def _prediction(rows):
    def build(run):
        (X, y), model = svm.load(run, svm.MAGIC), svm.MAGIC.model(mlfast)
        return partial(model.predict, X[rows]), partial(model.fit, X[:10_000], y[:10_000])

    return Case(build, ("magic",))


def _fit(model, name, rows=None, labels=None):
    def build(run):
        X, y = run.load(name, standardise=True, rows=rows)
        if labels:
            y = labels(y)
        return partial(model.fit, X, data.standardised(y) if y.dtype.kind == "f" else y)

    return Case(build, (name,))


def _mnist_on_landmarks(run):
    X, y = large_svm.MNIST.load(run)
    model = mlfast.KernelRidge(0.01, gamma=0.02, landmarks=5000, random_state=0)
    return partial(model.fit, X[:60_000], np.eye(10)[y[:60_000]])


def _groups(model):
    def build(run):
        X, y = run.load("flights", standardise=True)
        with np.load(data.path(run.directory, "flights")) as arrays:
            planes = arrays["plane"][np.random.default_rng(0).permutation(len(y))]
        fit = mlfast.GroupedModel(model, 0).fit
        return partial(fit, np.column_stack([planes, X]), data.standardised(y))

    return Case(build, ("flights",))


def _large_svm(case, predicts=False):
    def build(run):
        X, y = case.load(run)
        model = mlfast.SVC(C=case.C, gamma=case.gamma)
        fit = partial(model.fit, X[: case.rows], y[: case.rows])
        return (partial(model.predict, X[case.rows :]), fit) if predicts else fit

    return Case(build, (case.name,))


def _linear_classifier(model, case):
    sets = data.NEWS20 if case.name == "news20" else (case.name,)
    return Case(lambda run: partial(model.fit, *case.load(run)), sets)


def _embedded(model, rows, features, classes, target, predicts=False):
    def build(run):
        X, y = data.embeddings(rows + PREDICTED_ROWS, features, classes)
        y = np.eye(classes)[y] if isinstance(model, mlfast.KernelRidge) else y
        fit = partial(model.fit, X[:rows], y[:rows])
        return (partial(model.predict, X[rows:]), fit) if predicts else fit

    return Case(build, target=target)


def _images(model):
    def build(run):
        X, y = large_svm.MNIST.load(run)
        return partial(model.fit, X[:8000], y[:8000])

    return Case(build, ("mnist",), 3)


def _descent(steps):
    return partial(mlfast.gradient_descent, learning_rate=0.01, max_iter=steps)


SMALL_FITS = {
    f"Small fit and prediction: {case.name}": case for case in small_fits.CASES if case.gain
}
CASES = {
    **{
        name: Case(lambda run, case=case: case.job(200), target=case.over_released)
        for name, case in SMALL_FITS.items()
    },
    **{
        f"{form}, {features} features, {dtype}": _kernel(form, features, dtype)
        for dtype in ("float64", "float32")
        for form in ("K(X)", "K(X, Y)", "K·v")
        for features in (8, 64, 784)
    },
    "1,000 descent steps, 2,000,000 × 20": _synthetic(_descent(1000), 2_000_000, 20),
    "1,000 descent steps, 200 × 8": _synthetic(_descent(1000), 200, 8),
    "20 descent steps, 5,000 × 20,000": _synthetic(_descent(20), 5000, 20_000),
    **{
        f"LinearRegression, {m:,} × {n}": _synthetic(mlfast.LinearRegression().fit, m, n)
        for m, n in [(200, 8), (2_000_000, 20), (200_000, 200)]
    },
    "RidgeCV, flights": _fit(mlfast.RidgeCV(np.logspace(-3, 6, 20)), "flights"),
    **{
        f"{type(model).__name__}, {case.name}": _linear_classifier(model, case)
        for case in linear_classifiers.CASES
        for model in (mlfast.LogisticRegression(C=case.logistic_C), mlfast.LinearSVC())
    },
    **{
        f"{model}, {m:,} × 20": _synthetic(model.fit, m, 20, data.classification)
        for model in linear_classifiers.MODELS
        for m in (30_000, 300_000)
    },
    "FeatureScaler, 2,000,000 × 20": _synthetic(
        mlfast.FeatureScaler().fit_transform, 2_000_000, 20
    ),
    **{
        f"SVC, {m:,} × 10": _synthetic(mlfast.SVC().fit, m, 10, data.classification)
        for m in (100, 300, 2000)
    },
    **{f"{case.estimator}, {case.name}": _svm(case) for case in svm.CASES},
    **{
        f"Large SVC, {case.title}": _large_svm(case)
        for case in large_svm.CASES
        if case is not large_svm.MNIST
    },
    "Large SVC.predict, the rest of covtype": _large_svm(large_svm.COVTYPE, predicts=True),
    "SVC.predict, one row of magic": _prediction(slice(1)),
    "SVC.predict, all of magic": _prediction(slice(None)),
    "SVCCV, svmguide1": _fit(mlfast.SVCCV(), "svmguide1"),
    "SVC(probability=True), magic": _fit(mlfast.SVC(probability=True), "magic", 10_000),
    "Linear SVC, news20": Case(
        lambda run: partial(mlfast.SVC(kernel="linear").fit, *data.news20(run.directory)),
        data.NEWS20,
    ),
    "Groups: FeatureScaler, flights by plane": _groups(mlfast.FeatureScaler()),
    "Groups: Ridge, flights by plane": _groups(mlfast.Ridge()),
    "Groups: KernelRidge, flights by plane": _groups(mlfast.KernelRidge()),
    "Groups: SVR, flights by plane": _groups(mlfast.SVR()),
    "KernelRegressor, 5,000 rows of california_housing": _fit(
        mlfast.KernelRegressor(random_state=0), "california_housing", 5000
    ),
    "KernelClassifier, 5,000 rows of magic": _fit(
        mlfast.KernelClassifier(random_state=0), "magic", 5000
    ),
    "KernelRidge, 300 × 8": _synthetic(mlfast.KernelRidge().fit, 300, 8),
    "KernelRidge, 2,000 × 8": _synthetic(mlfast.KernelRidge().fit, 2000, 8),
    "KernelLogisticRegression, 500 × 8": _synthetic(
        mlfast.KernelLogisticRegression().fit, 500, 8, data.classification
    ),
    "Exact ridge, 15,000 rows of california_housing": _fit(
        mlfast.KernelRidge(0.1, gamma=0.25), "california_housing", 15_000
    ),
    "Ridge on 1,000 landmarks, skin": _fit(
        mlfast.KernelRidge(0.1, gamma=1, landmarks=1000, random_state=0), "skin"
    ),
    "Kernel models: KernelRidgeCV, 8,000 rows of california_housing": _fit(
        mlfast.KernelRidgeCV(), "california_housing", 8000
    ),
    "Kernel models: exact ridge, protein_casp": _fit(
        mlfast.KernelRidge(0.1, gamma=2), "protein_casp"
    ),
    "Kernel models: exact logistic, magic": _fit(mlfast.KernelLogisticRegression(C=10), "magic"),
    "Kernel models: ridge on 2,000 landmarks, flights": _fit(
        mlfast.KernelRidge(0.01, **LANDMARKS), "flights", 250_000
    ),
    "Kernel models: logistic on 2,000 landmarks, flights": _fit(
        mlfast.KernelLogisticRegression(C=10, **LANDMARKS), "flights", 250_000, lambda y: y > 0
    ),
    "Wide rows: SVC, mnist": _large_svm(large_svm.MNIST)._replace(target=2),
    "Wide rows: SVC.predict, mnist": _large_svm(large_svm.MNIST, True)._replace(target=2),
    **{
        f"Wide rows: SVC{'.predict' * predicts}, 30,000 × {n:,}": _embedded(
            mlfast.SVC(), 30_000, n, 10, 2, predicts
        )
        for n in (384, 1536)
        for predicts in (False, True)
    },
    "Wide rows: ridge on 5,000 landmarks, mnist": Case(_mnist_on_landmarks, ("mnist",), 3),
    "Wide rows: KernelRidge, 5,000 × 768": _embedded(mlfast.KernelRidge(), 5000, 768, 10, 2.5),
    "Wide rows: KernelRidge.predict, 5,000 × 768": _embedded(
        mlfast.KernelRidge(), 5000, 768, 10, 2, True
    ),
    "Wide rows: exact kernel logistic, letter": _fit(
        mlfast.KernelLogisticRegression(C=10), "letter"
    )._replace(target=2),
    **{
        f"Wide rows: {kind.__name__}, {name}": case
        for kind in (mlfast.LogisticRegression, mlfast.LinearSVC)
        for name, case in [
            ("20,000 × 384", _embedded(kind(), 20_000, 384, 50, 3)),
            ("8,000 images", _images(kind())),
        ]
    },
}


def serve(run):
    """Measure each case whose name comes on standard input."""
    built = {}
    for name in map(str.strip, sys.stdin):
        if name not in built:
            built = {name: CASES[name].build(run)}
        call, before = built[name] if isinstance(built[name], tuple) else (built[name], None)
        result = measure(call, before=before, repeat_for=0.15)
        print(result.seconds, result.megabytes, flush=True)


def compare(run, python, turns):
    command = ["-m", "bench.released", "-", *(["--data", run.directory] if run.directory else [])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with (
        subprocess.Popen([sys.executable, *command], **pipes) as current,
        subprocess.Popen([python, *command], **pipes) as released,
    ):
        for name, case in CASES.items():
            if not run.wants(name, *case.sets):
                continue
            results = []
            while len(results) < turns and all(each[1].seconds < LONG_SECONDS for each in results):
                results.append([_ask(worker, name) for worker in (current, released)])
            ours, theirs = (
                min(c, key=lambda each: each.seconds) for c in zip(*results, strict=True)
            )
            peaks = {"Peak": memory(ours), "Its peak": memory(theirs)}
            run.row(run.versus(name, ours, "released", theirs, case.target) | peaks)
    print("", *(f"- {note}" for note in sorted(run.notes)), sep="\n")


def _ask(worker, name):
    print(name, file=worker.stdin, flush=True)
    return Measurement(*map(float, worker.stdout.readline().split()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", help="the interpreter that has the release installed")
    parser.add_argument("--data", type=Path, metavar="DIR", help="folder of the public data sets")
    parser.add_argument("-k", action="append", default=[], metavar="TEXT", help="as in bench")
    parser.add_argument("--turns", type=int, default=3, help="for a case that takes under 2 s")
    arguments = parser.parse_args()
    run = Run(arguments.data, arguments.k)
    if arguments.python == "-":
        serve(run)
    else:
        compare(run, arguments.python, arguments.turns)
