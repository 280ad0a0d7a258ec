"""The linear hypothesis h(x) = θ₀ + θ₁x₁ + … + θₙxₙ, for the functions and the estimators alike."""

import numpy as np

from mlfast._data.finite import is_finite, require_finite
from mlfast._data.types import Doubles, Matrix
from mlfast._linalg.few_rows import linear_scores
from mlfast._linalg.multiply import has_few_rows, multiply


def hypothesis(
    X: Matrix,
    slopes: Doubles,
    intercept: Doubles | float,
    name: str = "X",
    n_jobs: int | None = None,
) -> Doubles:
    """Return X @ slopes + intercept in float64. X is read in place, and checked for NaN and inf."""
    if has_few_rows(X, slopes):
        result = linear_scores(X, slopes, intercept)
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            result = multiply(X, slopes, n_jobs, intercept)
    if not is_finite(result):  # no term is skipped, so NaN or inf in X shows there
        require_finite(X, name)
        raise ValueError(f"{name} is so large that the predictions overflow float64.")
    return result
