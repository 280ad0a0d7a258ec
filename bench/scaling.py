"""Ten times the rows: time should grow tenfold, and working memory not at all."""

from functools import partial

import mlfast
from bench import data
from bench.measure import measure
from bench.run import duration, memory, speedup

CASES = [
    ("LinearRegression", {}, 500_000, 20),
    ("Ridge", {}, 500_000, 20),
    ("GradientDescentRegressor", {}, 500_000, 20),
    ("KernelRidge", {"landmarks": 2000, "random_state": 0}, 200_000, 10),
]


def main(run):
    for name, options, rows, features in CASES:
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
