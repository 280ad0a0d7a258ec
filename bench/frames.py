"""Frames of mixed types, beside the same values in an array."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn.linear_model import Ridge

import mlfast
from bench.measure import Measurement, measure
from bench.run import at_most, duration

MIXED = ("float64", "float64", "float64", "int64", "float32", "bool")
CONTAINERS = {
    "pandas": pd.DataFrame,
    "nullable pandas": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "polars": pl.DataFrame,
    "Arrow": pa.table,
}


def main(run):
    for container in CONTAINERS:
        _beside_array(run, container, mlfast.Ridge, "predict", 1)
        _beside_array(run, container, mlfast.SVC, "predict", 1)
        _beside_array(run, container, mlfast.FeatureScaler, "transform", 1)
        _beside_array(run, container, mlfast.Ridge, "fit", 200)
    one_flag = ["float64"] * 499 + ["bool"]
    for n_rows in (1, 1000):
        _beside_peer(run, "polars", n_rows, one_flag)
    for container in ("pandas", "polars"):
        _beside_peer(run, container, 24_000, np.resize(MIXED, 22))


def _columns(n_rows, types):
    values = np.random.default_rng(0).uniform(0, 9, (len(types), n_rows))
    return {
        f"x{j}": values[j] > 4 if kind == "bool" else values[j].astype(kind)
        for j, kind in enumerate(types)
    }


def _array(columns):
    return np.column_stack([*columns.values()])


def _measure(estimator, method, container, n_rows, types):
    """Time a method. Only the measured process builds the frame: polars' threads cannot fork."""
    calls = []

    def prepare():
        y = np.arange(200) % 2
        model = estimator().fit(container(_columns(len(y), types)), y)
        X = container(_columns(n_rows, types))
        arguments = (X, y) if method == "fit" else (X,)
        calls.append(partial(getattr(model, method), *arguments))

    return measure(lambda: calls[0](), before=prepare)


def _beside_array(run, container, estimator, method, n_rows):
    case = f"{estimator.__name__}.{method}, {container}, {n_rows} × 10"
    if run.wants(case):
        types = np.resize(MIXED, 10)
        frame = _measure(estimator, method, CONTAINERS[container], n_rows, types)
        array = _measure(estimator, method, _array, n_rows, types)
        run.row(
            {
                "Case": case,
                "Frame": duration(frame),
                "Array": duration(array),
                "Ratio": at_most(frame.seconds / array.seconds, 3),
            }
        )


def _beside_peer(run, container, n_rows, types):
    case = f"Ridge.predict, {container}, {n_rows:,} × {len(types)}"
    if run.wants(case):
        job = ("predict", CONTAINERS[container], n_rows, types)
        theirs = Measurement() if run.alone else _measure(Ridge, *job)
        run.row(run.versus(case, _measure(mlfast.Ridge, *job), "scikit-learn", theirs, 1))
