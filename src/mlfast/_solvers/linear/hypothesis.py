"""The linear hypothesis h(x) = θ₀ + θ₁x₁ + … + θₙxₙ, for the functions and the estimators alike."""

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.types import Doubles, Matrix
from mlfast._runtime.blas import blas_call

# Entries of X brought to contiguous float64 at a time: 8 MB, enough for BLAS to use its threads.
BLOCK_ENTRIES = 1 << 20


def hypothesis(X: Matrix, slopes: Doubles, intercept: Doubles | float, name: str = "X") -> Doubles:
    """Return X @ slopes + intercept in float64. X is read in place, and checked for NaN and inf."""
    result: Doubles
    step = 1 + BLOCK_ENTRIES // X.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(X, np.ndarray):
            result = np.empty((len(X), *slopes.shape[1:]))
            for start in range(0, len(X), step):
                block = np.ascontiguousarray(X[start : start + step], np.float64)
                with blas_call():
                    np.matmul(block, slopes, out=result[start : start + step])
        else:
            result = X @ slopes
        result += intercept
    finite = np.isfinite(result).all()
    if not (finite and slopes.all()):  # BLAS may skip a column whose slope is 0
        require_finite(X, name)
    if not finite:
        raise ValueError(f"{name} is so large that the predictions overflow float64.")
    return result
