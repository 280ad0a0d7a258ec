"""Small everyday jobs on one thread, beside scikit-learn: a fit, and a prediction of 20 rows."""

from functools import partial
from statistics import geometric_mean

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bench.measure import measure_in_turns
from bench.pairs import PAIRS
from bench.run import number
from bench.small_fits import FEATURES, small_table

NAMES = "LinearRegression", "Ridge", "Lasso", "LogisticRegression", "SVC", "SVR", "KernelRidge"
TURNS = 3


def main(run):
    for rows in 200, 2000:
        for container in np.asarray, pd.DataFrame:
            job = f"{rows:,} × {FEATURES}, {'frame' if container is pd.DataFrame else 'array'}"
            names = [name for name in NAMES if run.wants(f"{name}, {job}")]
            if ratios := [_compare(run, name, job, rows, container) for name in names]:
                cells = {"Geometric mean": job, "Ratio": number(geometric_mean(ratios), "×")}
                run.row(cells)


def _compare(run, name, job, rows, container):
    pair = PAIRS[name]
    X, y, unseen = small_table(rows)
    y = y > 0 if pair.target == "classes" else y
    table, unseen = container(X), container(unseen)
    calls = [
        lambda model=model: model.fit(table, y).predict(unseen)
        for model in pair.make(1 / FEATURES, False)
    ]
    ours, theirs = measure_in_turns(
        calls, TURNS, before=partial(threadpool_limits, 1), repeat_for=0.1
    )
    cells = run.versus(f"{name}, {job}", ours, "scikit-learn", theirs)
    run.row({key: cells[key] for key in cells if key != "Target"})
    return theirs.seconds / ours.seconds
