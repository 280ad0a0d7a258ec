"""Kernels as objects. Every fact about a kernel is here, and no other module tests its name."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from mlfast._data.rows import as_dense, squared_norms
from mlfast._data.types import Doubles, Matrix, is_sparse
from mlfast._validation import check_matrix, check_real

KernelFunction: TypeAlias = Callable[[Any, Any], Any]

# Within this range a squared distance overflows only where the kernel is 0 anyway.
SMALLEST_GAMMA, LARGEST_GAMMA = 1e-300, 1e300


@dataclass(frozen=True)
class Kernel:
    """A similarity k(x, y). Every kernel has these parameters, and ignores those it has no use for.

    Attributes
    ----------
    name : the value of `kernel=` that selects it
    has_width : whether γ changes it
    is_radial : whether it is a function of γ‖x - y‖² that falls from 1 toward 0. It then ignores
        offsets, cannot overflow, and its entries have an absolute error bound
    is_linear : whether it is x·y, so that a model has a slope for each feature
    takes_rows : whether X holds features, rather than the kernel's own entries
    """

    gamma: float = 1.0
    degree: int = 1
    coef0: float = 0.0

    name: ClassVar[str]
    has_width: ClassVar[bool] = False
    is_radial: ClassVar[bool] = False
    is_linear: ClassVar[bool] = False
    takes_rows: ClassVar[bool] = True

    def with_gamma(self, gamma: float) -> Self:
        return replace(self, gamma=gamma)

    def as_state(self) -> dict[str, Any]:
        """Return the plain data that a fitted model stores, and `kernel_from_state` reads."""
        return {"name": self.name, **vars(self)}


class Formula(Kernel):
    """A kernel that the tiles compute: a function in formulas.h of x·y or of ‖x - y‖²."""

    has_width = True

    def native(self) -> tuple[str, float, float, int]:
        """Return the name of that function, and its scale, offset and degree."""
        return self.name, self.gamma, self.coef0, self.degree

    def diagonal(self, X: Matrix) -> Doubles:
        """Return k(x, x) for each row. It may overflow to infinity."""
        raise NotImplementedError

    def magnitude(self, X: Matrix) -> float:
        """Bound the entries among these rows, and the numbers whose rounding enters them."""
        return float(self.diagonal(X).max())

    def is_positive_definite(self) -> bool:
        """Tell whether θᵀMθ is never negative, as ridge and logistic regression need."""
        return True


class RadialKernel(Formula):
    is_radial = True

    def native(self) -> tuple[str, float, float, int]:
        return self.name, self.gamma, 0.0, 1

    def diagonal(self, X: Matrix) -> Doubles:
        return np.ones(X.shape[0])

    def magnitude(self, X: Matrix) -> float:
        return 1.0


class Gaussian(RadialKernel):
    """exp(-γ‖x - y‖²)"""

    name = "rbf"


class Linear(Formula):
    """x·y"""

    name, has_width, is_linear = "linear", False, True

    def native(self) -> tuple[str, float, float, int]:
        return Polynomial.name, 1.0, 0.0, 1

    def diagonal(self, X: Matrix) -> Doubles:
        return squared_norms(X)


class Polynomial(Formula):
    """(γ x·y + coef0)^degree"""

    name = "poly"

    def diagonal(self, X: Matrix) -> Doubles:
        with np.errstate(over="ignore"):
            return (self.gamma * squared_norms(X) + self.coef0) ** self.degree

    def magnitude(self, X: Matrix) -> float:
        with np.errstate(over="ignore"):
            base = self.gamma * squared_norms(X).max() + abs(self.coef0)
            return float(base**self.degree if np.isfinite(base) else math.inf)

    def is_positive_definite(self) -> bool:
        return self.coef0 >= 0


class Sigmoid(Formula):
    """tanh(γ x·y + coef0)"""

    name = "sigmoid"

    def diagonal(self, X: Matrix) -> Doubles:
        with np.errstate(over="ignore"):
            return np.tanh(self.gamma * squared_norms(X) + self.coef0)

    def magnitude(self, X: Matrix) -> float:
        return max(self.gamma * float(squared_norms(X).max()) + abs(self.coef0), 1)

    def is_positive_definite(self) -> bool:
        return False


class Precomputed(Kernel):
    """The user's own entries: X has a column for each training row."""

    name, takes_rows = "precomputed", False


@dataclass(frozen=True, kw_only=True)
class UserFunction(Kernel):
    """A function from two matrices of rows to their kernel matrix."""

    function: KernelFunction

    name = "callable"

    def __call__(self, X: Matrix, Y: Matrix) -> Doubles:
        shape = (X.shape[0], Y.shape[0])
        if not all(shape):
            return np.zeros(shape)
        result = self.function(X, Y)
        K = check_matrix(as_dense(result) if is_sparse(result) else result, "kernel(X, Y)")
        if K.shape != shape:
            raise ValueError(f"kernel(X, Y) must have shape {shape}, but has {K.shape}.")
        return K


FORMULAS = {kind.name: kind for kind in (Gaussian, Linear, Polynomial, Sigmoid)}
NAMED_KERNELS: dict[str, type[Kernel]] = {**FORMULAS, Precomputed.name: Precomputed}


def kernel_from_state(state: dict[str, Any]) -> Any:
    """Undo `Kernel.as_state`."""
    fields = dict(state)
    return NAMED_KERNELS.get(fields.pop("name"), UserFunction)(**fields)


def explicit_gamma(gamma: object, sigma: object) -> float:
    """Return γ from exactly one of `gamma` and `sigma`, by γ = 1 / (2σ²)."""
    if (gamma is None) == (sigma is None):
        given = "neither" if gamma is None else "both"
        raise ValueError(f"Give exactly one of gamma and sigma, not {given}.")
    name, value = ("sigma", sigma) if gamma is None else ("gamma", gamma)
    if (number := check_real(value, name)) <= 0:
        raise ValueError(f"{name} must be positive, not {value!r}.")
    return checked_gamma(0.5 / number / number if gamma is None else number, f"{name}={value!r}")


def checked_gamma(gamma: float, source: str) -> float:
    """Return `gamma`, or refuse it and name its `source` if it is out of range."""
    if not SMALLEST_GAMMA <= gamma <= LARGEST_GAMMA:
        raise ValueError(
            f"{source} puts gamma outside [{SMALLEST_GAMMA}, {LARGEST_GAMMA}]. Rescale the data."
        )
    return gamma
