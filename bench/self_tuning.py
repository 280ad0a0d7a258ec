"""Models that tune themselves, beside boosted trees; and the Matérn and Laplacian kernels."""

from functools import partial
from itertools import product
from statistics import geometric_mean

import numpy as np
from sklearn import ensemble
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.metrics import log_loss

import mlfast
from bench import data
from bench.measure import measure
from bench.run import at_most, duration, number, seconds

REGRESSIONS = ("california_housing", "protein_casp", "king_county", "diamonds")
CLASSIFICATIONS = ("magic", "electricity", "eeg_eye_state", "letter")
# The training rows, and how many shuffles to average. A set that is too short gives what it has.
SIZES = {5000: 3, 20_000: 1}
TEST_ROWS = 3000
TREES = {"max_iter": 300, "learning_rate": 0.05, "l2_regularization": 1, "early_stopping": False}
# Bounds on the ratios to the trees: of each error, and of the geometric means.
WORST_ERROR, MEAN_ERROR, MEAN_LOG_LOSS, MEAN_TIME = 1.02, 0.85, 1.05, 3
PROCESS_TARGET = 100


def main(run):
    for rows, shuffles in SIZES.items():
        cases = {name: f"{name}, {rows:,} rows" for name in REGRESSIONS + CLASSIFICATIONS}
        ratios = [
            _against_trees(run, case, name, rows, shuffles)
            for name, case in cases.items()
            if run.wants(case, name)
        ]
        if ratios and not run.alone:
            _summarise(run, rows, ratios)
    if run.wants(case := "Gaussian process, 2,000 rows of california_housing", REGRESSIONS[0]):
        _against_process(run, case)
    for features, dtype in product((8, 64), ("float64", "float32")):
        if run.wants(case := f"kernel_matrix, {features} features, {dtype}"):
            _kernels(run, case, features, dtype)


def _figures(model, X, y):
    """Return the error, and a classifier's log loss or the coverage of any 90% intervals."""
    if hasattr(model, "classes_"):
        return np.mean(model.predict(X) != y), log_loss(y, model.predict_proba(X))
    error = np.sqrt(np.mean((model.predict(X) - y) ** 2)) / y.std()
    if not hasattr(model, "predict_interval"):
        return error, np.nan
    low, high = model.predict_interval(X).T
    return error, np.mean((low <= y) & (y <= high))


def _against_trees(run, case, name, rows, shuffles):
    """Print a set's row, and return the ratios of its error, its time and any log loss."""
    kind = "Regressor" if name in REGRESSIONS else "Classifier"
    ours = getattr(mlfast, f"Kernel{kind}")(random_state=0)
    trees = getattr(ensemble, f"HistGradientBoosting{kind}")(**TREES)
    results = []
    for seed in range(shuffles):
        X, y = run.load(name, rows=rows + TEST_ROWS, seed=seed)
        check = partial(_figures, X=X[-TEST_ROWS:], y=y[-TEST_ROWS:])
        fits = [partial(model.fit, X[:-TEST_ROWS], y[:-TEST_ROWS]) for model in (ours, trees)]
        pair = measure(fits[0], check=check), run.peer(fits[1], check=check)
        results.append([[each.seconds, *np.broadcast_to(each.value, 2)] for each in pair])
    (time, error, other), theirs = np.mean(results, axis=0)
    ratios = error / theirs[1], time / theirs[0], other / theirs[2]
    covered = f"{other:.1%}" + ("" if 0.88 <= other <= 0.92 else " (**outside 88% to 92%**)")
    run.row(
        {
            "Case": case,
            "Error": number(error),
            "Trees' error": number(theirs[1]),
            "Error ratio": at_most(ratios[0], WORST_ERROR),
            "Time": seconds(time),
            "Trees' time": seconds(theirs[0]),
            "Log loss ratio": number(ratios[2], "×"),
            "90% intervals cover": covered if name in REGRESSIONS else "-",
        }
    )
    return ratios


def _summarise(run, rows, ratios):
    cells = {"Geometric mean": f"{len(ratios)} sets, {rows:,} rows"}
    bounds = {"Error ratio": MEAN_ERROR, "Time ratio": MEAN_TIME, "Log loss ratio": MEAN_LOG_LOSS}
    for (name, bound), column in zip(bounds.items(), np.transpose(ratios), strict=True):
        known = column[~np.isnan(column)]
        cells[name] = at_most(geometric_mean(known), bound) if len(known) else "-"
    run.row(cells)


def _against_process(run, case):
    """The process is stopped once it has taken a little longer than the target needs."""
    X, y = run.load(REGRESSIONS[0], rows=2000)
    ours = measure(partial(mlfast.KernelRegressor(random_state=0).fit, X, y))
    kernel = 1.0 * Matern(np.ones(X.shape[1])) + WhiteKernel(0.1)
    process = GaussianProcessRegressor(kernel, normalize_y=True)
    limit = 1.2 * PROCESS_TARGET * ours.seconds
    theirs = run.peer(partial(process.fit, data.standardised(X), y), limit=limit)
    run.row(run.versus(case, ours, "scikit-learn", theirs, PROCESS_TARGET))


def _kernels(run, case, features, dtype):
    X, Y = np.random.default_rng(0).standard_normal((2, 8000, features), dtype)
    matrix = partial(mlfast.kernel_matrix, X, Y, gamma=1 / features)
    gaussian = measure(matrix)
    cells = {"Case": case, "rbf": duration(gaussian)}
    for kernel in ("matern12", "matern32", "matern52", "laplacian"):
        ratio = measure(partial(matrix, kernel=kernel)).seconds / gaussian.seconds
        cells[kernel] = at_most(ratio, 1.5)
    run.row(cells)
