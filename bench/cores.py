"""Cores: two measured, and 2, 16 and 64 modelled."""

from functools import partial

from threadpoolctl import threadpool_limits

import mlfast
from bench import data, large_svm, svm
from bench.measure import measure, measure_in_turns
from bench.replay import model, pretend
from bench.run import at_least, duration, number

NOTE = (
    "Modelled figures replay the task times of one thread. They ignore memory bandwidth and the "
    "GIL, and count BLAS calls as serial. BLAS has one thread throughout this section. A call that "
    "takes under 0.3 s on one thread has no modelled target."
)
SHORTEST_SECONDS = 0.3
# The least speed-up, by the number of cores.
PAIR, FIT, WIDE = {2: 1.85, 16: 10}, {16: 10}, {16: 10, 64: 30}
SVM_TARGETS = dict.fromkeys(["magic", "ijcnn1", "electricity", "a9a"], PAIR)
SVM_TARGETS |= dict.fromkeys(["letter", "mnist_10k", "california_housing"], FIT)
LANDMARKS = {"landmarks": 1000, "random_state": 0}
# An estimator, a public set, the rows to take of it, and the targets.
FITS = [
    (mlfast.OneClassSVM(nu=0.2), "electricity", 45_000, FIT),
    (mlfast.SVCCV(), "magic", 2500, WIDE),
    (mlfast.KernelRidge(), "california_housing", 12_000, FIT),
    (mlfast.KernelRidge(**LANDMARKS), "flights", 100_000, FIT),
    (mlfast.KernelRidgeCV(), "california_housing", 2000, WIDE),
    (mlfast.KernelLogisticRegression(), "magic", 10_000, FIT),
    (mlfast.KernelLogisticRegression(**LANDMARKS), "electricity", 45_000, FIT),
    (mlfast.KernelRegressor(random_state=0), "california_housing", 5000, FIT),
    (mlfast.LogisticRegression(), "covtype", 100_000, FIT),
    (mlfast.LinearSVC(), "covtype", 100_000, FIT),
]
# Each case runs many times, mostly on one thread, so the large SVMs take part of their rows.
LARGE_ROWS = {"covtype": 80_000, "flights": 80_000, "mnist": 15_000}


def main(run):
    _public_fits(run)
    _synthetic_calls(run)


def _public_fits(run):
    for case in svm.CASES:
        if case.name in SVM_TARGETS and run.wants(
            title := f"{case.estimator}, {case.name}", case.name
        ):
            fit = partial(case.model(mlfast).fit, *svm.load(run, case))
            _row(run, title, fit, SVM_TARGETS[case.name])
    for case in large_svm.CASES:
        rows = LARGE_ROWS[case.name]
        title = f"SVC, {rows:,} rows of {case.name}, γ {case.gamma}"
        if case.rows > rows and run.wants(title, case.name):
            X, y = (each[:rows] for each in case.load(run))
            _row(run, title, partial(mlfast.SVC(C=case.C, gamma=case.gamma).fit, X, y), WIDE)
    for estimator, name, rows, targets in FITS:
        kind = type(estimator).__name__ + " on landmarks" * (
            getattr(estimator, "landmarks", None) == LANDMARKS["landmarks"]
        )
        if run.wants(title := f"{kind}, {rows:,} rows of {name}", name):
            X, y = run.load(name, rows=rows)
            X = data.standardised(X[:, X.std(axis=0) > 0])
            _row(run, title, partial(estimator.fit, X, y == 2 if name == "covtype" else y), targets)


def _synthetic_calls(run):
    def kernel_dot(X, y):
        return mlfast.gaussian_kernel_dot(X, X, y, gamma=0.05)

    calls = [
        ("LinearRegression", mlfast.LinearRegression().fit, 200_000, 200, FIT),
        ("Ridge", mlfast.Ridge().fit, 10_000, 1500, FIT),
        ("RidgeCV", mlfast.RidgeCV().fit, 200_000, 100, WIDE),
        ("FeatureScaler", mlfast.FeatureScaler().fit_transform, 2_000_000, 20, FIT),
        ("gaussian_kernel", lambda X, _: mlfast.gaussian_kernel(X, gamma=0.005), 9000, 200, WIDE),
        ("gaussian_kernel_dot", kernel_dot, 30_000, 20, WIDE),
    ]
    for name, call, rows, features, targets in calls:
        if run.wants(title := f"{name}, {rows:,} × {features:,}"):
            _row(run, title, partial(call, *data.regression(rows, features)), targets)


def _row(run, title, call, targets):
    def on(cores):
        with pretend(cores):
            call()

    def modelled(cores):
        seconds, work = measure(list, check=lambda _: model(call, cores), repeat_for=0).value
        return min(one.seconds, work) / seconds  # work that a finer cut adds is no gain

    def judged(speedup, cores):
        has_target = cores in targets and (cores == 2 or one.seconds > SHORTEST_SECONDS)
        verdict = f" ({at_least(speedup, targets[cores])})" if has_target else ""
        return number(speedup, "×") + verdict

    one_blas_thread = partial(threadpool_limits, 1, user_api="blas")
    one, two = measure_in_turns([partial(on, 1), partial(on, 2)], 5, before=one_blas_thread)
    run.notes.add(NOTE)
    run.row(
        {
            "Case": title,
            "One thread": duration(one),
            "2, measured": judged(one.seconds / two.seconds, 2),
            "2, modelled": number(modelled(2), "×"),
            "16, modelled": judged(modelled(16), 16),
            "64, modelled": judged(modelled(64), 64),
        }
    )
