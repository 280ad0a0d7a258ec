"""A made-up raw table, with every kind of column."""

from functools import cache

import numpy as np
import pandas as pd

from mlfast import KernelClassifier, KernelRegressor
from mlfast._validation.raw_columns import read_table
from mlfast._validation.schema import Schema

QUICK = {"learning_steps": 15, "random_state": 0}
TRAIN, TEST = slice(600), slice(600, None)
NOISE = 0.3


def shops(rows=1000):
    """Return the table, and the mean of its target."""
    rng = np.random.default_rng(0)
    town, size = rng.integers(0, 30, rows), rng.normal(size=rows)
    table = pd.DataFrame(
        {
            "size": np.where(rng.random(rows) < 0.05, np.nan, size),
            "town": [f"town {code}" for code in town],
            "kind": pd.Categorical(rng.choice(["kiosk", "store", "market", None], rows)),
            "open": rng.random(rows) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            "floor": rng.choice(["1", "2", "3"], rows),
            "id": [f"{code:x}-shop" for code in rng.permutation(rows)],
        }
    )
    mean = table["size"].fillna(1) * (1 + table.open) + rng.normal(size=30)[town]
    mean += (
        (table.kind == "store") + 2 * (table.day.dt.day_of_week >= 5) + table.floor.astype(int) / 2
    )
    return table, mean.to_numpy()


TABLE, MEAN = shops()
Y = MEAN + np.random.default_rng(1).normal(0, NOISE, len(MEAN))
LABELS = np.array(["low", "middle", "high"])[np.digitize(Y, [1, 3])]


@cache
def regressor():
    return KernelRegressor(**QUICK).fit(TABLE[TRAIN], Y[TRAIN])


@cache
def classifier():
    return KernelClassifier(**QUICK).fit(TABLE[TRAIN], LABELS[TRAIN])


def error(model, table=TABLE):
    """Return the root mean squared distance from the true mean, on rows that no fit has seen."""
    return np.sqrt(np.mean((model.predict(table[TEST]) - MEAN[TEST]) ** 2))


def fit(table, **options):
    return KernelRegressor(**QUICK | options).fit(table[TRAIN], Y[TRAIN])


def codes(table):
    raw = read_table(table)
    return Schema.infer(raw, np.zeros(raw.shape[1], bool))[0].code(raw)
