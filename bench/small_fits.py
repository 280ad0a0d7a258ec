"""Small fits in threads, and the time for which fits hold the GIL."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import mlfast
from bench.gil import held_share
from bench.measure import measure, measure_in_turns
from bench.run import at_least, duration, number, seconds

FEATURES, PREDICTED_ROWS = 10, 20
# A batch takes about this long on one thread.
BATCH_SECONDS = 0.05
# The GIL may be held for this long, plus a share of the call.
HELD_SECONDS, HELD_SHARE, SEARCH_SHARE = 50e-6, 0.03, 0.1
# What a second thread must give to a fit that takes a millisecond, and to any without the GIL.
LONG_FIT, LONG_GAIN, FREE_THREADED_GAIN = 1e-3, 1.8, 1.7


def small_table(rows):
    """Return X, a noisy linear y, and a few rows to predict."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, FEATURES))
    y = X @ rng.normal(size=FEATURES) * 0.6 + rng.normal(size=rows)
    return X, y, rng.normal(size=(PREDICTED_ROWS, FEATURES))


class Case(NamedTuple):
    estimator: str
    classes: int = 0
    gain: float | None = None  # from 2 or 8 threads, on 200 rows
    over_released: float | None = None
    options: dict[str, Any] | None = None
    sizes: tuple[int, ...] = (200, 1000, 4000)

    @property
    def name(self):
        options = [f"{key}={value!r}" for key, value in (self.options or {}).items()]
        return ", ".join(
            [self.estimator, *options, *[f"{self.classes} classes"] * (self.classes > 2)]
        )

    def job(self, rows, **options):
        """Return what fits a new estimator to so many rows, and predicts a few others."""
        X, y, unseen = small_table(rows)
        if self.classes:
            y = y.argsort().argsort() * self.classes // rows
        make = partial(getattr(mlfast, self.estimator), **(self.options or {}), **options)
        return lambda _=None: make().fit(X, y).predict(unseen)


TALL = (200, 5000, 100_000)
CASES = [
    Case("Ridge", 0, 0.95, 1.5, sizes=TALL),
    Case("LogisticRegression", 2, 1.2, 5, sizes=TALL),
    Case("LinearSVC", 2, 1.2, 5, sizes=TALL),
    Case("SVC", 2, 1.6, 2.5),
    Case("SVR", 0, 1.6, 2.5),
    Case("OneClassSVM", 0, 1.6, 2.5),
    Case("KernelRidge", 0, 1.6, 3),
    Case("RidgeCV", sizes=TALL),
    Case("GradientDescentRegressor", sizes=TALL),
    Case("LogisticRegression", 4, sizes=TALL),
    Case("LinearSVC", 4, sizes=TALL),
    Case("LinearSVC", 2, options={"loss": "hinge"}, sizes=TALL),
    Case("SVC", 4),
    Case("SVC", 2, options={"kernel": "linear"}),
    Case("KernelLogisticRegression", 2),
    Case("KernelLogisticRegression", 4),
    Case("SVCCV", 2, sizes=(200, 1000)),
    Case("KernelRidgeCV", sizes=(200, 1000)),
    Case("KernelRegressor", options={"random_state": 0}, sizes=(200, 500)),
]


def main(run):
    for size in range(3):
        for case in CASES:
            for rows in case.sizes[size : size + 1]:
                if run.wants(title := f"{case.name}, {rows:,} rows"):
                    run.row({"Fit and prediction": title} | _cells(case, rows))


def _cells(case, rows):
    """A fit of 200 rows has its default `n_jobs`, and a larger one has 1."""
    alone = case.job(rows, n_jobs=1)
    one = measure(alone, repeat_for=0.1)
    job = case.job(rows) if rows == 200 and one.seconds < LONG_FIT else alone
    count = 8 * math.ceil(BATCH_SECONDS / one.seconds / 8)
    turns = 5 if one.seconds < BATCH_SECONDS else 1

    def batch(threads):
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(job, range(count)))

    batches = [partial(batch, threads) for threads in (1, 2, 8)]
    serial, two, eight = measure_in_turns(batches, turns, before=job, repeat_for=0.1)
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    target = case.gain if rows == 200 else None
    if target and not has_gil:
        target = FREE_THREADED_GAIN
    long_target = LONG_GAIN if one.seconds >= LONG_FIT else None
    cells = {
        "One thread": duration(one),
        "2 threads over 1": _gain(serial.seconds / two.seconds, target or long_target),
        "8 over 1": _gain(serial.seconds / eight.seconds, target),
    }
    return cells | _gil_cells(case, alone, one.seconds) if has_gil else cells


def _gain(ratio, target):
    return number(ratio, "×") + (f" ({at_least(ratio, target)})" if target else "")


def _gil_cells(case, job, time):
    share = measure(list, check=lambda _: held_share(job), repeat_for=0).value
    is_search = case.estimator.endswith("CV") or case.estimator == "KernelRegressor"
    allowed = HELD_SECONDS + time * (SEARCH_SHARE if is_search else HELD_SHARE)
    verdict = "met" if share * time <= allowed else "**missed**"
    return {
        "Under the GIL": f"{100 * share:.0f}%, {seconds(share * time)}",
        "Allowed": f"{seconds(allowed)} {verdict}",
    }
