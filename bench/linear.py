"""Linear models: normal data."""

from functools import partial

import numpy as np
from scipy import sparse

import mlfast
from bench import data
from bench.measure import measure
from bench.oracles import relative_error
from bench.run import duration, error, memory, speedup


def main(run):
    _descent(run, 2_000_000, 20, steps=1000, target=400, loop_steps=50)
    _descent(run, 200, 8, steps=1000, target=50, loop_steps=1000)
    _descent(run, 5000, 20_000, steps=20, target=1.5, loop_steps=20)
    _least_squares(run, 2_000_000, 20, target=1.5)
    _least_squares(run, 200_000, 200, target=1.2)
    _scaler(run, 2_000_000, 20, target=3)
    for spread in ("Zipf", "even"):
        _sparse_ridge(run, 200_000, 2000, 20, spread)
        _sparse_ridge(run, 20_000, 100_000, 100, spread)


def _row(run, case, ours, peer, theirs, target, sklearn="-"):
    run.row(
        run.versus(case, ours, peer, theirs, target)
        | {"scikit-learn": sklearn, "Error": error(ours.value, 1e-9), "Peak": memory(ours)}
    )


def _numpy_loop(X, y, rate, steps):
    theta = np.zeros(X.shape[1] + 1)
    for _ in range(steps):
        residual = X @ theta[1:] + (theta[0] - y)
        theta[0] -= rate / len(y) * residual.sum()
        theta[1:] -= rate / len(y) * (residual @ X)
    return theta


def _descent(run, rows, features, steps, target, loop_steps):
    """Every step of the loop costs the same, so it runs `loop_steps` and its time is scaled."""
    case = f"{steps:,} descent steps, {rows:,} × {features:,}"
    if not run.wants(case):
        return
    X, y = data.regression(rows, features)
    descend = partial(mlfast.gradient_descent, X, y, learning_rate=0.01)
    loop = partial(_numpy_loop, X, y, 0.01, loop_steps)
    ours = measure(
        partial(descend, max_iter=steps),
        check=lambda _: relative_error(descend(max_iter=loop_steps).theta, loop()),
    )
    theirs = run.peer(loop).times(steps / loop_steps)
    peer = "NumPy loop" + f", from {loop_steps} steps" * (loop_steps < steps)
    _row(run, case, ours, peer, theirs, target)


def _least_squares(run, rows, features, target):
    case = f"LinearRegression, {rows:,} × {features}"
    if not run.wants(case):
        return
    X, y = data.regression(rows, features)

    def check(model):
        centred = X - X.mean(axis=0)
        return relative_error(model.coef_, np.linalg.solve(centred.T @ centred, y @ centred))

    def peer(name):
        module = run.library(name, ".linear_model")
        return run.peer(module and partial(module.LinearRegression().fit, X, y))

    ours = measure(partial(mlfast.LinearRegression().fit, X, y), check=check)
    _row(run, case, ours, "intelex", peer("intelex"), target, duration(peer("scikit-learn")))


def _sparse_ridge(run, rows, features, per_row, spread):
    """The error is the gradient at the answer, as a share of the gradient at 0."""
    case = f"Sparse Ridge, {rows:,} × {features:,}, {per_row} values a row, {spread}"
    if not run.wants(case):
        return
    rng = np.random.default_rng(0)
    draws = rng.random(rows * per_row)
    # Under Zipf's law a feature's frequency falls with its rank, as a word's does.
    columns = (features**draws - 1 if spread == "Zipf" else features * draws).astype(np.int32)
    places = np.arange(rows, dtype=np.int32).repeat(per_row), columns
    X = sparse.csr_array((rng.random(len(columns)), places), shape=(rows, features))
    y = X @ rng.standard_normal(features) + rng.standard_normal(rows)

    def check(model):
        gradient = (y - model.predict(X)) @ X - model.coef_
        return np.linalg.norm(gradient) / np.linalg.norm((y - y.mean()) @ X)

    ours = measure(partial(mlfast.Ridge().fit, X, y), check=check)
    module = run.library("scikit-learn", ".linear_model")
    row = {"Case": case, "mlfast": duration(ours), "Error": error(ours.value, 1e-9)}
    for name, options in (("scikit-learn", {}), ("At tol=1e-13", {"tol": 1e-13})):
        theirs = run.peer(module and partial(module.Ridge(**options).fit, X, y), check=check)
        row[name] = f"{duration(theirs)}, {speedup(ours, theirs)}, error {theirs.value:.1e}"
    run.row(row)


def _scaler(run, rows, features, target):
    case = f"FeatureScaler.fit_transform, {rows:,} × {features}"
    if not run.wants(case):
        return
    X, _ = data.regression(rows, features)
    ours = measure(
        partial(mlfast.FeatureScaler().fit_transform, X),
        check=lambda scaled: relative_error(scaled, data.standardised(X)),
    )
    module = run.library("scikit-learn", ".preprocessing")
    theirs = run.peer(module and partial(module.StandardScaler().fit_transform, X))
    _row(run, case, ours, "scikit-learn", theirs, target, duration(theirs))
