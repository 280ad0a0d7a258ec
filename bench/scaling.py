"""Ten times the rows, the columns, and the classes or targets, for each estimator and function."""

import math
from functools import partial

import numpy as np

import mlfast
from bench import data
from bench.measure import measure
from bench.pairs import PAIRS
from bench.run import at_most, duration, memory, speedup
from bench.workloads import Shape, draw_table

# Caches may make a job ten times as large take this many times as long as its arithmetic says.
ALLOWANCE = 2
# The rows, columns and classes or targets to start from, and the power of each in the job's work.
LINEAR, MOMENTS = ((5000, 20, 4), (1, 1, 1)), ((5000, 20, 100), (1, 2, 1))
# Newton's method may have a Hessian of every pair of columns. An SVC fits every pair of classes.
NEWTON, MACHINE = ((5000, 20, 4), (1, 2, 1)), ((1000, 20, 4), (2, 1, 2))
JOBS = {
    "LinearRegression": MOMENTS,
    "Ridge": MOMENTS,
    "RidgeCV": MOMENTS,
    "LogisticRegression": NEWTON,
    "LinearSVC": NEWTON,
    "SVC": MACHINE,
    "SVR": MACHINE,
    "OneClassSVM": MACHINE,
    "SVCCV": ((400, 20, 4), (2, 1, 2)),
    "KernelRidge": ((500, 20, 20), (3, 1, 1)),
    "KernelRidgeCV": ((200, 20, 20), (3, 1, 1)),
}
LONG_CASES = [
    ("LinearRegression", {}, 500_000, 20),
    ("Ridge", {}, 500_000, 20),
    ("GradientDescentRegressor", {}, 500_000, 20),
    ("KernelRidge", {"landmarks": 2000, "random_state": 0}, 200_000, 10),
]


def main(run):
    for name in PAIRS:
        if run.wants(f"{name}, growth"):
            run.row(_growth(name))
    for name, options, rows, features in LONG_CASES:
        case = f"{name}, {features} features" + ", 2,000 landmarks" * ("landmarks" in options)
        if not run.wants(case):
            continue
        X, y = data.regression(10 * rows, features)
        fit = getattr(mlfast, name)(**options).fit
        small, large = measure(partial(fit, X[:rows], y[:rows])), measure(partial(fit, X, y))
        run.row(
            {
                "Case": case,
                "Rows": f"{rows:,} → {10 * rows:,}",
                "Time": f"{duration(small)} → {duration(large)}",
                "Growth": speedup(small, large),
                "Peak": f"{memory(small)} → {memory(large, 1000)}",
            }
        )


def _growth(name):
    sizes, powers = JOBS.get(name, LINEAR)
    has_outputs = PAIRS[name].target != "one"
    first = _time(name, *sizes)
    cells = {"Case": name, "From": " × ".join(f"{size:,}" for size in sizes[: 2 + has_outputs])}
    cells["Time"] = duration(first)
    for axis, title in enumerate(["Rows", "Columns", "Classes or targets"]):
        larger = [size * (10 if place == axis else 1) for place, size in enumerate(sizes)]
        seconds = _time(name, *larger).seconds if axis < 2 or has_outputs else math.nan
        cells[title] = at_most(seconds / first.seconds, ALLOWANCE * 10 ** powers[axis])
    return cells


def _time(name, rows, columns, outputs):
    pair = PAIRS[name]
    counts = outputs * (pair.target == "classes"), outputs if pair.target == "many" else 1
    shape = Shape(rows, columns, *counts, "array", "float64", "C", 1, "standard", 0, 0.5)
    X, y = draw_table(np.random.default_rng(0), shape)
    model, _ = pair.make(1 / columns, False)
    return measure(partial(model.fit, X, y), repeat_for=0.15)
