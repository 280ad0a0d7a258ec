"""Intervals beside LightGBM's, which needs --tables; large tables; and warm refits."""

import math
from functools import partial
from statistics import geometric_mean

import numpy as np

import mlfast
from bench.measure import measure
from bench.raw_tables import TEST_ROWS, for_trees, read, table_files
from bench.run import at_most, duration, memory, number

# Bounds on the score over the peer's: of the mean, and of any table's.
MEAN_SCORE, WORST_SCORE = 0.88, 1.03
WORST_FIFTH = 0.86
# The training rows of each set, and the bound on the error over CatBoost's.
LARGE = {"flights": (250_000, 0.88), "covtype": (500_000, 0.25)}
SIZES = 6000, 6001, 100_000, 1_000_000
MOST_GROWTH, WARM_SHARE = 13, 0.25


def main(run):
    results = [
        found
        for file in table_files(run)
        if run.wants(case := f"Intervals, {file.stem}") and (found := _intervals(run, case, file))
    ]
    if results and not run.alone:
        scores, fifths, theirs = np.transpose(results)
        worst = f"{fifths.mean():.1%}" + ("" if fifths.mean() >= WORST_FIFTH else " (**short**)")
        run.row(
            {
                "Intervals": f"{len(results)} tables",
                "Score ratio": at_most(geometric_mean(scores), MEAN_SCORE),
                "The worst": at_most(scores.max(), WORST_SCORE),
                "Worst fifth": worst,
                "Peer's worst fifth": f"{theirs.mean():.1%}",
            }
        )
    for name, (rows, bound) in LARGE.items():
        if run.wants(case := f"{name}, {rows:,} rows", name):
            _large(run, case, name, rows, bound)
    if run.wants("Growth"):
        _growth(run)
    for rows in 1000, 5000, 100_000:
        if run.wants(case := f"Warm refit, {rows:,} rows"):
            _refit(run, case, rows)


def _intervals(run, case, file):
    """Print a table's row. Return the ratio of the scores, and each side's worst fifth."""
    X, y, train, test = read(file, 5000)
    if y.dtype.kind != "f":
        return None

    def ours():
        model = mlfast.KernelRegressor(random_state=0).fit(X[train], y[train])
        return _judge(*model.predict_interval(X[test]).T, y[test])

    score, coverage, fifth = measure(ours, check=tuple, repeat_for=0).value
    cells = {"Case": case, "Coverage": f"{coverage:.1%}", "Worst fifth": f"{fifth:.1%}"}
    result = None
    if lightgbm := run.library("LightGBM"):
        peer = partial(_conformal_quantiles, lightgbm, X, y, train, test)
        theirs = run.peer(peer, check=lambda ends: _judge(*ends, y[test]), repeat_for=0).value
        cells["Score ratio"] = at_most(score / theirs[0], WORST_SCORE)
        result = score / theirs[0], fifth, theirs[2]
    run.row(cells)
    return result


def _judge(low, high, y):
    """Return Winkler's score, the coverage, and that of the worst fifth by the middle."""
    misses = np.maximum(low - y, 0) + np.maximum(y - high, 0)
    fifths = np.array_split((low + high).argsort(kind="stable"), 5)
    worst = min(np.mean(misses[fifth] == 0) for fifth in fifths)
    return np.mean(high - low + 20 * misses), np.mean(misses == 0), worst


def _conformal_quantiles(lightgbm, X, y, train, test):
    """Return 5% and 95% quantile models' bounds, widened on a fifth of the training rows."""
    table, text = for_trees(X)
    table = table.astype(dict.fromkeys(text, "category")).set_axis(range(table.shape[1]), axis=1)
    count = train.stop * 4 // 5
    fit, held = slice(count), slice(count, train.stop)
    low, high = (
        lightgbm.LGBMRegressor(objective="quantile", alpha=level, verbose=-1)
        .fit(table[fit], y[fit])
        .predict(table[: test.stop])
        for level in (0.05, 0.95)
    )
    scores = np.sort(np.maximum(low[held] - y[held], y[held] - high[held]))
    margin = scores[math.ceil(0.9 * (len(scores) + 1)) - 1]
    return low[test] - margin, high[test] + margin


def _large(run, case, name, rows, bound):
    X, y = run.load(name)
    kind, y = ("Classifier", y == 2) if name == "covtype" else ("Regressor", y.astype(float))

    def error(model):
        found = model.predict(X[rows:]).astype(y.dtype)
        if y.dtype == bool:
            return np.mean(found != y[rows:])
        return np.sqrt(np.mean((found - y[rows:]) ** 2))

    def timed(model):
        return measure(partial(model.fit, X[:rows], y[:rows] * 1), check=error, repeat_for=0)

    ours = timed(getattr(mlfast, f"Kernel{kind}")(random_state=0))
    cells = {
        "Case": case,
        "Error": number(ours.value),
        "Time": duration(ours),
        "Peak": memory(ours),
    }
    if catboost := run.library("CatBoost"):
        theirs = timed(
            getattr(catboost, f"CatBoost{kind}")(verbose=False, allow_writing_files=False)
        )
        cells["Error ratio"] = at_most(ours.value / theirs.value, bound)
        cells["Time ratio"] = at_most(ours.seconds / theirs.seconds, 1)
    run.row(cells)


def _waves(rows):
    """Return 20 normal columns, a target that is rough in four of them, and its mean."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + TEST_ROWS, 20))
    mean = np.sin(3 * X[:, 0] * X[:, 1]) + abs(X[:, 2]) * np.sign(X[:, 3])
    return X, mean + rng.normal(0, 0.3, len(X)), mean


def _growth(run):
    X, y, mean = _waves(max(SIZES))
    model, before = mlfast.KernelRegressor(random_state=0), None

    def error(model):
        return np.sqrt(np.mean((model.predict(X[-TEST_ROWS:]) - mean[-TEST_ROWS:]) ** 2))

    for rows in SIZES:
        ours = measure(partial(model.fit, X[:rows], y[:rows]), check=error, repeat_for=0)
        growth = "-" if rows < max(SIZES) else at_most(ours.seconds / before.seconds, MOST_GROWTH)
        cells = {"Growth, 20 columns": f"{rows:,} rows", "Error": number(ours.value)}
        cells |= {"Time": duration(ours), "Over a tenth's": growth, "Peak": memory(ours)}
        run.row(cells | {"X": f"{X[:rows].nbytes / 1e6:.0f} MB"})
        before = ours


def _refit(run, case, rows):
    """The refit has a tenth more rows than the fit before it."""
    X, y, _ = _waves(rows)
    model, earlier = mlfast.KernelRegressor(warm_start=True, random_state=0), rows * 10 // 11
    fit = partial(model.fit, X[:rows], y[:rows])
    cold = measure(fit, repeat_for=0)
    warm = measure(fit, before=partial(model.fit, X[:earlier], y[:earlier]), repeat_for=0)
    share = at_most(warm.seconds / cold.seconds, WARM_SHARE)
    run.row({"Case": case, "Fit": duration(cold), "Refit": duration(warm), "Ratio": share})
