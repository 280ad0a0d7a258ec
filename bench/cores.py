"""F. Cores: two measured, and 2, 16 and 64 modelled."""

from functools import partial

from threadpoolctl import threadpool_limits

import mlfast
from bench import data, large_svm, svm
from bench.measure import measure
from bench.replay import model, pretend
from bench.run import at_least, duration, number

NOTE = (
    "Modelled figures replay the task times of one thread. They ignore memory bandwidth and the "
    "GIL, and count BLAS calls as serial. BLAS has one thread throughout section F."
)
SVC_SETS = {
    case.name: {"C": case.C, "gamma": case.gamma}
    for case in svm.CASES
    if case.name in ("magic", "ijcnn1", "electricity", "a9a")
}
# The least speed-up, by the number of cores.
SVC_TARGETS, FIT_TARGETS, WIDE_TARGETS = {2: 1.85, 16: 10}, {16: 10}, {16: 10, 64: 30}


def main(run):
    def fit(estimator, name, targets=FIT_TARGETS, rows=None, note=""):
        case = f"{type(estimator).__name__}, {name}{note}"
        if run.wants(case, name):
            X, y = run.load(name, standardise=name not in ("a9a", "ijcnn1"), rows=rows)
            _row(run, case, partial(estimator.fit, X, y), targets)

    for name, options in SVC_SETS.items():
        fit(mlfast.SVC(**options), name, SVC_TARGETS)
    fit(mlfast.SVC(C=10), "letter")
    fit(mlfast.SVR(), "california_housing")
    fit(mlfast.KernelRidge(), "california_housing")
    fit(mlfast.KernelRidge(landmarks=2000, random_state=0), "protein_casp", note=", landmarks")
    fit(mlfast.KernelLogisticRegression(), "magic")
    fit(mlfast.SVCCV(), "magic", WIDE_TARGETS, 5000, ", 5,000 rows")
    fit(mlfast.KernelRidgeCV(), "california_housing", WIDE_TARGETS, 3000, ", 3,000 rows")

    for large in large_svm.CASES:
        if large is not large_svm.COVTYPE and run.wants(case := f"SVC, {large.title}", large.name):
            X, y = (each[: large.rows] for each in large.load(run))
            estimator = mlfast.SVC(C=large.C, gamma=large.gamma)
            _row(run, case, partial(estimator.fit, X, y), WIDE_TARGETS)

    if run.wants(case := "LinearRegression, 200,000 × 200"):
        fit_line = partial(mlfast.LinearRegression().fit, *data.regression(200_000, 200))
        _row(run, case, fit_line, FIT_TARGETS)
    X, y = data.regression(30_000, 20)
    if run.wants(case := "gaussian_kernel, 8,000 × 20"):
        _row(run, case, partial(mlfast.gaussian_kernel, X[:8000], gamma=0.05), WIDE_TARGETS)
    if run.wants(case := "gaussian_kernel_dot, 30,000 × 20"):
        _row(run, case, partial(mlfast.gaussian_kernel_dot, X, X, y, gamma=0.05), WIDE_TARGETS)


def _row(run, case, call, targets):
    def on(cores):
        with pretend(cores):
            call()

    def modelled(cores):
        return measure(lambda: None, check=lambda _: model(call, cores), repeat_for=0).value

    def judged(speedup, cores):
        return number(speedup, "×") + (
            f" ({at_least(speedup, targets[cores])})" if cores in targets else ""
        )

    one_blas_thread = partial(threadpool_limits, 1, user_api="blas")
    one, two = (measure(partial(on, n), before=one_blas_thread, repeat_for=1) for n in (1, 2))
    models = {cores: modelled(cores) for cores in (2, 16, 64)}
    run.notes.add(NOTE)
    run.row(
        {
            "Case": case,
            "One thread": duration(one),
            "2, measured": judged(one.seconds / two.seconds, 2),
            "2, modelled": number(models[2].speedup, "×"),
            "16, modelled": judged(models[16].speedup, 16),
            "64, modelled": judged(models[64].speedup, 64),
        }
    )
