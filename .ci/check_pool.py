"""Drive the thread pool through all its states, for ThreadSanitizer to watch.

Sixteen workers are met spinning and asleep, by one caller and by several, in jobs that finish, nest
and are cancelled by an error or an alarm. Every result must equal the serial one.
"""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np

import mlfast
from mlfast._runtime.pool import parallel_map, with_alarm

CORES = 17
joblib.cpu_count = lambda: CORES

X = np.random.default_rng(0).normal(size=(1500, 8))
tall = np.tile(X, (40, 1))
spread = 3 * np.random.default_rng(1).normal(size=(4200, 2))  # so far apart that tiles are skipped
noisy = np.random.default_rng(2).normal(size=(5600, 3))  # enough for SMO to overlap the products
JOBS = [
    lambda n_jobs: mlfast.gaussian_kernel(X, gamma=0.1, n_jobs=n_jobs),
    lambda n_jobs: mlfast.gaussian_kernel_dot(X, X, X[:, 0], gamma=0.1, n_jobs=n_jobs),
    lambda n_jobs: mlfast.LinearRegression(n_jobs=n_jobs).fit(tall, tall[:, 0] ** 2).coef_,
    lambda n_jobs: mlfast.SVC(n_jobs=n_jobs).fit(X, X[:, 0] * X[:, 1] > 0).dual_coef_,
    lambda n_jobs: mlfast.SVC(n_jobs=n_jobs).fit(X, X[:, :3].argmax(axis=1)).dual_coef_,
    lambda n_jobs: mlfast.SVC(gamma=30, n_jobs=n_jobs).fit(spread, spread[:, 0] > 0).dual_coef_,
    lambda n_jobs: mlfast.SVR(C=30, tol=3, n_jobs=n_jobs).fit(noisy, noisy[::-1, 0]).dual_coef_,
    lambda n_jobs: mlfast.KernelRidge(landmarks=X[:40], n_jobs=n_jobs).fit(X, X[:, 0]).dual_coef_,
]
SERIAL = [job(1) for job in JOBS]


def check(index):
    time.sleep(0.002 * (index % 2))
    assert np.array_equal(JOBS[index % len(JOBS)](None), SERIAL[index % len(JOBS)])


def check_all(_):
    parallel_map(check, range(len(JOBS)), CORES)


def fail_midway(index):
    if index == 0:
        check(3)
        raise ZeroDivisionError
    while True:  # until the failure cancels it, two jobs further in
        check_all(None)


def time_out():
    raise TimeoutError


def exercise(_):
    for index in range(2 * len(JOBS)):
        check(index)
    parallel_map(check_all, range(2), CORES)
    parallel_map(check, range(len(JOBS)), 4, at_once=2)
    for count in range(300):
        assert parallel_map(abs, range(count % 19), CORES) == list(range(count % 19))
    with contextlib.suppress(ZeroDivisionError):
        parallel_map(fail_midway, range(3), CORES)
    with contextlib.suppress(TimeoutError):
        with_alarm(time_out, fail_midway, 1)


def search_and_learn(n_jobs):
    rows, options = (X[:200], X[:200, 0] ** 2), {"random_state": 0, "n_jobs": n_jobs}
    learned = mlfast.KernelRegressor(learning_steps=6, **options).fit(*rows)
    return mlfast.KernelRidgeCV(**options).fit(*rows).best_score_, learned.alpha_


def fit_cells(n_jobs):
    rows = np.random.default_rng(0).normal(size=(6100, 2))
    model = mlfast.KernelRegressor(
        kernel="matern12", learning_steps=3, random_state=0, n_jobs=n_jobs
    )
    return model.fit(rows, np.sin(20 * rows[:, 0] * rows[:, 1])).predict_interval(rows).tobytes()


def fit_small_tables(seed):
    """Run each small solver: alone, on the pool, and on groups."""
    rows = np.random.default_rng(seed % 2).normal(size=(600, 4))
    y, labels = rows[:, 0] * rows[:, 1], rows.argmax(axis=1)
    keyed = np.column_stack([np.arange(6000) % 60, np.tile(rows, (10, 1))])
    results = []
    for kind in (mlfast.Ridge, mlfast.RidgeCV, mlfast.KernelRidge, mlfast.SVR, mlfast.OneClassSVM):
        results.append(kind().fit(rows[:150], y[:150]).predict(rows))
    results.append(mlfast.GradientDescentRegressor().fit(rows, y).coef_)
    hinge = partial(mlfast.LinearSVC, loss="hinge")
    results.append(hinge().fit(keyed, np.tile(y, 10) > 0).coef_[0])
    for kind in (mlfast.LogisticRegression, mlfast.LinearSVC, hinge, mlfast.SVC):
        results.append(kind().fit(rows, labels).decision_function(rows)[:, 0])
        grouped = mlfast.GroupedModel(kind(), 0).fit(keyed, np.tile(y, 10) > 0)
        results.append(grouped.decision_function(keyed)[:600])
    results.append(mlfast.KernelLogisticRegression().fit(rows[:150], labels[:150]).predict(rows))
    results.append(mlfast.LogisticRegression().fit(tall, tall[:, 0] > tall[:, 1] ** 2).coef_[0])
    for kind in (mlfast.Ridge, mlfast.KernelRidge, mlfast.SVR):
        results.append(mlfast.GroupedModel(kind(), 0).fit(keyed, np.tile(y, 10)).predict(keyed))
    return np.concatenate(results)


small_results = [fit_small_tables(0), fit_small_tables(1)]
with ThreadPoolExecutor(4) as callers:
    assert np.array_equal(list(callers.map(fit_small_tables, range(8))), small_results * 4)
assert search_and_learn(None) == search_and_learn(1)
assert fit_cells(None) == fit_cells(1)
exercise(None)
with ThreadPoolExecutor(3) as callers:
    list(callers.map(exercise, range(3)))
print("Every result equals the serial one.")
