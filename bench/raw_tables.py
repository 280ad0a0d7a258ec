"""Raw tables with text, dates and gaps, beside CatBoost. It needs --tables."""

import timeit
from functools import partial
from statistics import geometric_mean

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import mlfast
from bench.measure import measure
from bench.run import at_most, duration, number, seconds

TEST_ROWS = 10_000
# By training rows, the bounds on the ratios to CatBoost: of the mean error, any error and the time.
TARGETS = {5000: (0.95, 1.05, 0.5), 20_000: (0.89, 1.0, 0.5)}
ONE_ROW_SECONDS = 0.5e-3


def main(run):
    for rows, targets in TARGETS.items():
        ratios = {}
        for place, file in enumerate(table_files(run)):
            case = f"{file.stem}, {rows:,} rows"
            if run.wants(case) and (found := _compare(run, case, file, rows)):
                ratios[place] = found
        if ratios and not run.alone:
            _summarise(run, f"{len(ratios)} tables, {rows:,} rows", [*ratios.values()], targets)
            # Every third table had no part in the choice of the models' constants.
            if apart := [found for place, found in ratios.items() if place % 3 == 2]:
                _summarise(run, f"{len(apart)} of them, kept out of tuning", apart, targets)


def table_files(run):
    return sorted(run.tables.glob("*.parquet")) if run.tables else []


def read(file, rows):
    """Return the shuffled table, its target, and the slices to train and to test on."""
    X = pd.read_parquet(file)
    X = X.iloc[np.random.default_rng(0).permutation(len(X))]
    count = min(rows, 2 * len(X) // 3)
    return X, X.pop("target").to_numpy(), slice(count), slice(count, count + TEST_ROWS)


def _compare(run, case, file, rows):
    """Print a table's row, and return the ratios of its error and its time."""
    X, y, train, test = read(file, rows)
    if min(TARGETS) < rows > train.stop:
        return None
    kind = "Regressor" if y.dtype.kind == "f" else "Classifier"

    def check(model):
        one_row = partial(model.predict, X[test][:1])
        return _error(model, X[test], y[test]), min(timeit.repeat(one_row, number=5)) / 5

    model = getattr(mlfast, f"Kernel{kind}")(random_state=0)
    ours = measure(partial(model.fit, X[train], y[train]), check=check, repeat_for=0)
    error, one_row = ours.value
    cells = {"Case": case, "Error": number(error), "Time": duration(ours)}
    cells["One row"] = seconds(one_row) + ("" if one_row <= ONE_ROW_SECONDS else " (**over**)")
    ratios = None
    if catboost := run.library("CatBoost"):
        table, text = for_trees(X)
        options = {"cat_features": text, "verbose": False, "allow_writing_files": False}
        peer = partial(getattr(catboost, f"CatBoost{kind}")(**options).fit, table[train], y[train])
        theirs = run.peer(peer, check=partial(_error, X=table[test], y=y[test]), repeat_for=0)
        ratios = error / theirs.value, ours.seconds / theirs.seconds
        run.ratios.append(
            {"case": case, "peer": "CatBoost", "ratio": 1 / ratios[1], "error": ratios[0]}
        )
        cells["Error ratio"] = at_most(ratios[0], TARGETS[rows][1])
        cells["Time ratio"] = number(ratios[1], "×")
    run.row(cells)
    return ratios


def _error(model, X, y):
    if y.dtype.kind == "f":
        return np.sqrt(np.mean((model.predict(X) - y) ** 2))
    return log_loss(y, model.predict_proba(X), labels=model.classes_)


def for_trees(X):
    """Return the table with each date as three numbers, and the names of its text columns."""
    table = X.select_dtypes(exclude="datetime").copy()
    for name, dates in X.select_dtypes("datetime").items():
        table[f"{name} day"] = (dates - np.datetime64("1970")).dt.days
        table[f"{name} weekday"] = dates.dt.day_of_week
        table[f"{name} day of year"] = dates.dt.day_of_year
    text = [name for name, column in table.items() if column.dtype.kind == "O"]
    table[text] = table[text].astype(object).fillna("nan")
    return table, text


def _summarise(run, title, ratios, targets):
    errors, times = np.transpose(ratios)
    run.row(
        {
            "Geometric mean": title,
            "Error ratio": at_most(geometric_mean(errors), targets[0]),
            "The worst": at_most(errors.max(), targets[1]),
            "Time ratio": at_most(geometric_mean(times), targets[2]),
        }
    )
