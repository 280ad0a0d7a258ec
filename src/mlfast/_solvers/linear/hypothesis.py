"""The linear hypothesis h(x) = θ₀ + θ₁x₁ + … + θₙxₙ, for the functions and the estimators alike."""

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.types import Doubles, Floats, Matrix
from mlfast._linalg.dense import product
from mlfast._runtime.blas import blas_call
from mlfast._runtime.pool import parallel_map
from mlfast._runtime.threads import thread_count

# Entries of X in a task: 4 MB of contiguous float64, which take long beside Python's overhead.
BLOCK_ENTRIES = 1 << 19


def hypothesis(
    X: Matrix,
    slopes: Doubles,
    intercept: Doubles | float,
    name: str = "X",
    n_jobs: int | None = None,
) -> Doubles:
    """Return X @ slopes + intercept in float64. X is read in place, and checked for NaN and inf."""
    result: Doubles
    with np.errstate(over="ignore", invalid="ignore"):
        if not isinstance(X, np.ndarray):
            result = X @ slopes
        elif X.size > BLOCK_ENTRIES:
            result = _in_blocks(X, slopes, thread_count(n_jobs))
        else:
            with blas_call():
                result = np.ascontiguousarray(X, np.float64) @ slopes
        result += intercept
    finite = np.isfinite(result).all()
    if not (finite and slopes.all()):  # BLAS may skip a column whose slope is 0
        require_finite(X, name)
    if not finite:
        raise ValueError(f"{name} is so large that the predictions overflow float64.")
    return result


def _in_blocks(X: Floats, slopes: Doubles, threads: int) -> Doubles:
    step, columns = 1 + BLOCK_ENTRIES // X.shape[1], slopes.reshape(len(slopes), -1)
    result = np.empty((len(X), columns.shape[1]))

    def fill(start: int) -> None:
        block = np.ascontiguousarray(X[start : start + step], np.float64)
        result[start : start + step] = product(block, columns, 1)

    parallel_map(fill, range(0, len(X), step), threads)
    return result.reshape(len(X), *slopes.shape[1:])
