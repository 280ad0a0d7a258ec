"""Turn an estimator's kernel parameters into a formula, choosing γ from the data if need be."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, NamedTuple

import numpy as np

from mlfast._data.outliers import block_statistics, without_outliers
from mlfast._data.source import Block, Rows
from mlfast._data.statistics import merge_statistics
from mlfast._data.types import EPSILON, Doubles
from mlfast._estimator.landmark_parameter import check_landmark_labels
from mlfast._kernel.formula import (
    AnyKernel,
    Formula,
    Gamma,
    checked_gamma,
    explicit_gamma,
    kernel_named,
)
from mlfast._model.expansion import DEFINITE_KERNELS
from mlfast._validation import check_integer, check_option, check_real, in_column_order

# The parameters that may have a value for each feature, and so may have labels.
WIDTHS = ("gamma", "sigma")
# The values of `gamma` that stand for a number which depends on the rows.
GAMMA_RULES = (None, "scale", "auto")
FLOATS = (float, np.floating)


class KernelChoice(NamedTuple, Generic[AnyKernel]):
    """A kernel, or one at γ = 1 that `needs_rows` for its own. "scale" `is_pooled`."""

    kernel: AnyKernel
    needs_rows: bool = False
    is_pooled: bool = False

    def on(self, rows: Rows) -> AnyKernel:
        """Return the kernel for a fit to these rows. A row counts as often as its weight says."""
        if not self.needs_rows:
            return self.kernel
        assert isinstance(self.kernel, Formula)
        with np.errstate(all="ignore"):
            gamma = _gamma_from_rows(self.kernel, rows, self.is_pooled)
        return self.kernel.with_gamma(checked_gamma(gamma, "The spread of X"))

    def gamma_of(self, X: Doubles, weights: Doubles) -> Gamma:
        return self.on(Rows.unlabelled(X, weights, threads=1)).gamma

    def given(self, gamma: float) -> AnyKernel:
        """Return the kernel for rows whose γ this is."""
        return self.kernel.with_gamma(gamma) if self.needs_rows else self.kernel


def choose_kernel(
    kind: Callable[[Gamma, int, float], AnyKernel],
    n_features: int,
    *,
    gamma: object = None,
    sigma: object = None,
    degree: object = 3,
    coef0: object = 0.0,
    columns: list[Any] | None = None,
) -> KernelChoice[AnyKernel]:
    """Check the parameters of a kernel.

    With neither `gamma` nor `sigma`, γ = 1 / Σⱼ var(column j), leaving out far outliers.
    "scale" is 1 / (n var(X)), with the variance over all entries, and "auto" is 1 / n. The
    Laplacian, whose distance is not squared, has standard deviations in place of the variances.
    A width for each feature that has labels is matched with X's, which are `columns`.
    """
    if isinstance(degree, FLOATS) and float(degree).is_integer():
        degree = int(degree)
    power = check_integer(degree, "degree", at_most=2**31 - 1)
    offset = check_real(coef0, "coef0")
    unit = kind(1.0, power, offset)
    if sigma is not None or not (gamma is None or isinstance(gamma, str)):
        width = explicit_gamma(unit, gamma, sigma, n_features, columns)
        return KernelChoice(kind(width, power, offset))
    rule = check_option(gamma, "gamma", GAMMA_RULES)
    if rule == "auto" or not unit.has_width:
        return KernelChoice(kind(1 / n_features, power, offset))
    return KernelChoice(unit, True, rule == "scale")


def choose_definite_kernel(model: Any, n_features: int, **width: Any) -> KernelChoice[Formula]:
    """Do as `choose_kernel`, for a model that needs θᵀKθ never to be negative."""
    kind = kernel_named(model.kernel, DEFINITE_KERNELS)
    choice = choose_kernel(kind, n_features, degree=model.degree, coef0=model.coef0, **width)
    if not choice.kernel.is_positive_definite():
        raise ValueError(f"coef0 must be at least 0 for this kernel, not {model.coef0}.")
    return choice


def check_no_kernel_params(model: Any) -> None:
    if model.kernel_params not in (None, {}):
        raise ValueError(
            f"kernel_params must be None or empty, not {model.kernel_params!r}: it is for a "
            f"callable kernel, which {type(model).__name__} does not take. Set gamma, degree and "
            "coef0."
        )


def match_columns(model: Any, columns: list[Any] | None) -> None:
    """Match a model's labelled parameters with `columns`, for a fit that will not see those."""
    parameters = model.get_params(deep=False)
    for name in WIDTHS:
        if name in parameters:
            setattr(model, name, in_column_order(parameters[name], name, columns))
    check_landmark_labels(parameters.get("landmarks"), columns)


def _gamma_from_rows(unit: Formula, rows: Rows, pooled: bool) -> float:
    """Return the default γ, or that of "scale" if `pooled`. `unit` is the kernel at γ = 1."""
    features = rows.n_features
    if (block := rows.in_memory()) is not None:
        rows = Rows(_without_empty_columns(block))
    whole = rows.reduce(block_statistics, merge_statistics)
    statistics = whole if pooled else without_outliers(whole, rows)
    std = statistics.std
    spread = _total(std * std)
    if statistics is not whole and unit.diagonal(whole.std[None] / spread**0.5)[0] > 1 / EPSILON:
        raise ValueError(
            f"A few rows of X lie so far from the rest that, under the {unit.name} kernel, the "
            "rest would be lost in rounding. Remove or clip those rows, or use the rbf kernel."
        )
    if pooled:
        means = statistics.anchor + statistics.offset
        grand = means.sum() / features
        spread += ((means - grand) ** 2).sum() + (features - len(means)) * grand**2
    if unit.power == 1:
        spread = (features * spread) ** 0.5 if pooled else _total(std)
    return float(1 / spread) if spread or (statistics.low < statistics.high).any() else 1.0


def _total(values: Doubles) -> np.float64:
    """Add up in order, so that the zeros of constant columns change no bit."""
    return np.float64(sum(values.tolist()))


def _without_empty_columns(block: Block) -> Block:
    """Narrow a very sparse X, so that memory follows its entries and not its width."""
    X: Any = block.X
    if isinstance(X, np.ndarray) or X.shape[1] <= X.nnz:
        return block
    stored, columns = np.unique(X.indices, return_inverse=True)
    narrow = type(X)((X.data, columns, X.indptr), shape=(X.shape[0], len(stored) + 1))
    return block._replace(X=narrow)
