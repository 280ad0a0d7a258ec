"""Turn an estimator's kernel parameters into a formula, choosing γ from the data if need be."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlfast._kernel.formula import Kernel, checked_gamma, explicit_gamma
from mlfast._kernel.spread import dense_moments
from mlfast._validation import Doubles, Matrix, check_integer, check_option, check_real


def resolve_kernel(
    name: str,
    X: Matrix,
    weights: Doubles | None = None,
    *,
    gamma: object = None,
    sigma: object = None,
    degree: object = 3,
    coef0: object = 0.0,
) -> Kernel:
    """Return the formula for a fit to X. A row counts as often as its weight says.

    With neither `gamma` nor `sigma`, γ = 1 / Σⱼ var(column j). "scale" is 1 / (n var(X)), with the
    variance over all entries, and "auto" is 1 / n.
    """
    power = check_integer(degree, "degree", at_most=2**31 - 1)
    offset = check_real(coef0, "coef0")
    if sigma is not None or not (gamma is None or isinstance(gamma, str)):
        return Kernel(name, explicit_gamma(gamma, sigma), power, offset)
    rule = check_option(gamma, "gamma", (None, "scale", "auto"))
    if rule == "auto" or name not in ("rbf", "poly", "sigmoid"):
        return Kernel(name, 1 / X.shape[1], power, offset)
    with np.errstate(all="ignore"):
        moments: Any = dense_moments if isinstance(X, np.ndarray) else _sparse_moments
        means, spread, varies = moments(X, weights)
        if rule == "scale":
            grand = means.sum() / X.shape[1]
            spread += ((means - grand) ** 2).sum() + (X.shape[1] - len(means)) * grand**2
        value = float(np.divide(1, spread)) if spread or varies else 1.0
    return Kernel(name, checked_gamma(value, "The spread of X"), power, offset)


def _sparse_moments(X: Any, weights: Doubles | None) -> tuple[Doubles, float, bool]:
    """Do as `dense_moments`. The means of columns that hold only zeros may be left out."""
    shares = np.full(X.shape[0], 1 / X.shape[0]) if weights is None else weights / weights.sum()
    if not shares.all():
        X, shares = X[shares > 0], shares[shares > 0]
    columns = X.indices if X.shape[1] <= X.nnz else np.unique(X.indices, return_inverse=True)[1]
    share = np.repeat(shares, np.diff(X.indptr))
    full = np.bincount(columns) == X.shape[0]
    # A column with no zeros may have an offset, so one of its own values is its origin.
    origin = np.zeros(len(full))
    origin[columns] = X.data
    origin[~full] = 0
    deviations = X.data - origin[columns]
    means = np.bincount(columns, share * deviations)
    spread = (share * deviations * deviations).sum() - (means**2).sum()
    return origin + means, spread, bool(deviations.any())
