"""Turn an estimator's kernel parameters into a formula, choosing γ from the data if need be."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from mlfast._data.spread import dense_moments
from mlfast._data.statistics import column_statistics
from mlfast._data.types import Doubles, Matrix
from mlfast._kernel.formula import Kernel, checked_gamma, explicit_gamma
from mlfast._validation import check_integer, check_option, check_real

AnyKernel = TypeVar("AnyKernel", bound=Kernel)


def resolve_kernel(
    kind: Callable[[float, int, float], AnyKernel],
    X: Matrix,
    weights: Doubles | None = None,
    *,
    gamma: object = None,
    sigma: object = None,
    degree: object = 3,
    coef0: object = 0.0,
) -> AnyKernel:
    """Return the formula for a fit to X. A row counts as often as its weight says.

    With neither `gamma` nor `sigma`, γ = 1 / Σⱼ var(column j). "scale" is 1 / (n var(X)), with the
    variance over all entries, and "auto" is 1 / n.
    """
    power = check_integer(degree, "degree", at_most=2**31 - 1)
    offset = check_real(coef0, "coef0")
    if sigma is not None or not (gamma is None or isinstance(gamma, str)):
        return kind(explicit_gamma(gamma, sigma), power, offset)
    rule = check_option(gamma, "gamma", (None, "scale", "auto"))
    if rule == "auto" or not kind(1.0, power, offset).has_width:
        return kind(1 / X.shape[1], power, offset)
    with np.errstate(all="ignore"):
        moments: Any = dense_moments if isinstance(X, np.ndarray) else _sparse_moments
        means, spread, varies = moments(X, weights)
        if rule == "scale":
            grand = means.sum() / X.shape[1]
            spread += ((means - grand) ** 2).sum() + (X.shape[1] - len(means)) * grand**2
        value = float(np.divide(1, spread)) if spread or varies else 1.0
    return kind(checked_gamma(value, "The spread of X"), power, offset)


def _sparse_moments(X: Any, weights: Doubles | None) -> tuple[Doubles, float, bool]:
    """Do as `dense_moments`. The means of columns that hold only zeros may be left out."""
    if X.shape[1] > X.nnz:  # so that memory follows the entries, and not the features
        stored, columns = np.unique(X.indices, return_inverse=True)
        X = type(X)((X.data, columns, X.indptr), shape=(X.shape[0], len(stored) + 1))
    statistics = column_statistics(X, weights, 1)
    varies = statistics.low < statistics.high
    return statistics.anchor, np.square(statistics.std[varies]).sum(), bool(varies.any())
