"""The linear hypothesis h(x) = θ₀ + θ₁x₁ + … + θₙxₙ, for the functions and the estimators alike."""

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.types import Doubles, Matrix
from mlfast._linalg.multiply import multiply


def hypothesis(
    X: Matrix,
    slopes: Doubles,
    intercept: Doubles | float,
    name: str = "X",
    n_jobs: int | None = None,
) -> Doubles:
    """Return X @ slopes + intercept in float64. X is read in place, and checked for NaN and inf."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = multiply(X, slopes, n_jobs)
        result += intercept
    finite = np.isfinite(result).all()
    if not (finite and slopes.all()):  # BLAS may skip a column whose slope is 0
        require_finite(X, name)
    if not finite:
        raise ValueError(f"{name} is so large that the predictions overflow float64.")
    return result
