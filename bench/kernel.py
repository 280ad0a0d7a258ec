"""Gaussian kernel: 8,000 × 8,000, normal data, γ = 1/features."""

from functools import partial
from itertools import product

import numpy as np

import mlfast
from bench import oracles
from bench.measure import measure
from bench.run import duration, error, memory, number, seconds

ROWS = 8000
# Times oneDAL's speed, by number of features.
TARGETS = {
    "K(X)": {8: 1.5, 64: 1.5, 784: 1.5},
    "K(X, Y)": {8: 1.2, 64: 1.2, 784: 1.0},
    "K·v": {8: 3.0, 64: 1.6, 784: None},
}
ERROR_BOUNDS = {"float64": 1e-12, "float32": 1e-5}
CHECKED_ROWS = slice(None, None, 251)


def main(run):
    for dtype in ERROR_BOUNDS:
        machine = None
        for form, features in product(TARGETS, (8, 64, 784)):
            case = f"{form}, {features} features, {dtype}"
            if run.wants(case):
                machine = machine or _machine(dtype)
                _compare(run, case, form, features, dtype, machine)


def _machine(dtype):
    """Return the seconds to touch a fresh output once, and the seconds per flop of BLAS."""
    touch = measure(lambda: np.empty((ROWS, ROWS), dtype).fill(1))
    A, B, out = np.ones((3, 2048, 2048), dtype)
    return touch.seconds, measure(lambda: np.matmul(A, B, out=out)).seconds / (2 * 2048**3)


def _limit(form, features, touch, per_flop):
    arithmetic = per_flop * ROWS**2 * features * (1 if form == "K(X)" else 2)
    return arithmetic if form == "K·v" else max(touch, arithmetic)


def _compare(run, case, form, features, dtype, machine):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((2, ROWS, features), dtype)
    # With weights whose magnitudes sum to 1, the bound on an entry of K bounds K·v too.
    weights = rng.standard_normal(ROWS, dtype)
    weights /= np.abs(weights).sum()
    gamma = 1 / features
    if form == "K(X)":
        Y = X

    def finish(K):
        return K @ weights if form == "K·v" else K

    def check(result):
        truth = finish(oracles.direct_kernel(X[CHECKED_ROWS], Y, gamma))
        return np.abs(result[CHECKED_ROWS] - truth).max()

    def onedal():
        fptype = "double" if dtype == "float64" else "float"
        kernel = daal.kernel_function_rbf(fptype=fptype, sigma=(2 * gamma) ** -0.5)
        return finish(kernel.compute(X, Y).values)

    if form == "K·v":
        call = partial(mlfast.gaussian_kernel_dot, X, Y, weights, gamma=gamma)
    else:
        call = partial(mlfast.gaussian_kernel, X, None if Y is X else Y, gamma=gamma)
    ours = measure(call, check=check)
    daal = run.library("oneDAL")
    pairwise = run.library("scikit-learn", ".metrics.pairwise")
    theirs = run.peer(daal and onedal)
    sklearn = run.peer(lambda: finish(pairwise.rbf_kernel(X, Y, gamma=gamma)), repeat_for=0)
    limit = _limit(form, features, *machine)
    run.row(
        run.versus(case, ours, "oneDAL", theirs, TARGETS[form][features])
        | {
            "scikit-learn": duration(sklearn),
            "Machine's limit": f"{seconds(limit)} ({number(100 * limit / ours.seconds, '%')})",
            "Error": error(ours.value, ERROR_BOUNDS[dtype]),
            "Peak": memory(ours),
        }
    )
