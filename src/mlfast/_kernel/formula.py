"""Kernels as objects. Every fact about a kernel is here, and no other module tests its name."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from mlfast._data.rows import as_dense, squared_norms
from mlfast._data.types import Doubles, Matrix, is_sparse
from mlfast._validation import check_matrix, check_option, check_real, check_vector, in_column_order

KernelFunction: TypeAlias = Callable[[Any, Any], Any]
# One γ or, for a radial kernel, one for each feature.
Gamma: TypeAlias = float | Doubles
# `node("Add", x, 1.0)` adds an ONNX operator to a graph, and returns the name of its output.
AddNode: TypeAlias = Callable[..., str]
AnyGamma = TypeVar("AnyGamma", bound=Gamma)
AnyKernel = TypeVar("AnyKernel", bound="Kernel")

# Within this range a squared distance overflows only where the kernel is 0 anyway.
SMALLEST_GAMMA, LARGEST_GAMMA = 1e-300, 1e300


@dataclass(frozen=True)
class Kernel:
    """A similarity k(x, y). Every kernel has these parameters, and ignores those it has no use for.

    Attributes
    ----------
    name : the value of `kernel=` that selects it
    has_width : whether γ changes it
    is_radial : whether it is a function of Σ γ |xⱼ - yⱼ|^power that falls from 1 toward 0. It then
        ignores offsets, cannot overflow, and its entries have an absolute error bound
    power : γ is in the units of X to minus this power, and γ = 1 / (power σ^power)
    is_linear : whether it is x·y, so that a model has a slope for each feature
    takes_rows : whether X holds features, rather than the kernel's own entries
    """

    gamma: Gamma = 1.0
    degree: int = 1
    coef0: float = 0.0

    name: ClassVar[str]
    has_width: ClassVar[bool] = False
    is_radial: ClassVar[bool] = False
    power: ClassVar[int] = 2
    is_linear: ClassVar[bool] = False
    takes_rows: ClassVar[bool] = True

    def with_gamma(self, gamma: Gamma) -> Self:
        return replace(self, gamma=gamma)

    def as_state(self) -> dict[str, Any]:
        """Return the plain data that a fitted model stores, and `kernel_from_state` reads."""
        return {"name": self.name, **vars(self)}


class Formula(Kernel):
    """A kernel that the tiles compute: a function in formulas.h of x·y or of ‖x - y‖²."""

    has_width = True

    def with_gamma(self, gamma: Gamma) -> Self:
        return type(self)(gamma, self.degree, self.coef0)  # in a third of the time of `replace`

    def native(self) -> tuple[str, float, float, int]:
        """Return the name of that function, and its scale, offset and degree."""
        return self.name, float(self.gamma), self.coef0, self.degree

    def export(self, node: AddNode, argument: str) -> str:
        """Write that function as ONNX nodes, of scale x·y + offset or of a radial kernel's s."""
        raise NotImplementedError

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
    """A function k(s) of s = Σ γ |xⱼ - yⱼ|^power. Each subclass states all of these facts.

    Attributes
    ----------
    function, derivative : the names of k and of -dk/ds in formulas.h
    has_corner : whether its slope in ‖x - y‖ is not 0 at the peak, so that it would magnify the
        rounding of a squared distance near 0
    order : the bound on |dk/ds| that the tiles' accuracy rests on. It is exp(-s) for an order of 0,
        and otherwise order · exp(-r / 2) / r with r² = 2 order s, which holds for Matérn's 2ν
        up to 5
    """

    is_radial = True
    function: ClassVar[str]
    derivative: ClassVar[str]
    has_corner: ClassVar[bool]
    order: ClassVar[int]

    def reach(self, cutoff: float) -> float:
        """Return a value of s beyond which the kernel is below a small `cutoff`."""
        raise NotImplementedError

    def native(self) -> tuple[str, float, float, int]:
        return self.function, 1.0 if isinstance(self.gamma, np.ndarray) else self.gamma, 0.0, 1

    @classmethod
    def of_unit_width(cls) -> Self:
        """Return the kernel with σ = 1."""
        return cls(1 / cls.power)

    def scales(self) -> Doubles | None:
        """Return the factor of each feature that leaves γ = 1, or None if there is only one γ."""
        if not isinstance(self.gamma, np.ndarray):
            return None
        return np.asarray(self.gamma ** (1 / self.power), float)

    def feature_scales(self, features: int) -> Doubles:
        """Return those factors, even if they are all the same."""
        return np.full(features, self.gamma ** (1 / self.power))

    def diagonal(self, X: Matrix) -> Doubles:
        return np.ones(X.shape[0])

    def magnitude(self, X: Matrix) -> float:
        return 1.0


class Exponential(RadialKernel):
    """exp(-s)"""

    function = derivative = "exponential"
    order = 0

    def reach(self, cutoff: float) -> float:
        return -math.log(cutoff)

    def export(self, node: AddNode, argument: str) -> str:
        return node("Exp", node("Neg", argument))


class Gaussian(Exponential):
    """exp(-γ‖x - y‖²)"""

    name = "rbf"
    has_corner = False


class Laplacian(Exponential):
    """exp(-γ‖x - y‖₁)"""

    name = "laplacian"
    power = 1
    has_corner = True


class Matern(RadialKernel):
    """exp(-r) times a polynomial in r = √(2 order s), with these coefficients from the highest."""

    coefficients: ClassVar[tuple[float, ...]]

    def reach(self, cutoff: float) -> float:
        # The polynomial is at most (1 + r)^degree, and r is below twice the exponent.
        exponent = -math.log(cutoff)
        r = exponent + (len(self.coefficients) - 1) * math.log1p(2 * exponent)
        return r * r / (2 * self.order)

    def export(self, node: AddNode, argument: str) -> str:
        r = node("Sqrt", node("Mul", node("Abs", argument), 2.0 * self.order))
        polynomial: str | float = self.coefficients[0]
        for coefficient in self.coefficients[1:]:
            polynomial = node("Add", node("Mul", r, polynomial), coefficient)
        return node("Mul", node("Exp", node("Neg", r)), polynomial)


class Matern12(Matern):
    """exp(-r), where r = ‖x - y‖ / σ"""

    name = function = "matern12"
    derivative = "matern12_derivative"
    has_corner = True
    order = 1
    coefficients = (1.0,)


class Matern32(Matern):
    """(1 + r) exp(-r), where r = √3 ‖x - y‖ / σ"""

    name = function = "matern32"
    derivative = "matern32_derivative"
    has_corner = False
    order = 3
    coefficients = (1.0, 1.0)


class Matern52(Matern):
    """(1 + r + r² / 3) exp(-r), where r = √5 ‖x - y‖ / σ"""

    name = function = "matern52"
    derivative = "matern52_derivative"
    has_corner = False
    order = 5
    coefficients = (1 / 3, 1.0, 1.0)


class Linear(Formula):
    """x·y"""

    name = "linear"
    has_width = False
    is_linear = True

    def native(self) -> tuple[str, float, float, int]:
        return Polynomial.name, 1.0, 0.0, 1

    def export(self, node: AddNode, argument: str) -> str:
        return argument

    def diagonal(self, X: Matrix) -> Doubles:
        return squared_norms(X)


class Polynomial(Formula):
    """(γ x·y + coef0)^degree"""

    name = "poly"

    def export(self, node: AddNode, argument: str) -> str:
        return node("Pow", argument, float(self.degree))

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

    def export(self, node: AddNode, argument: str) -> str:
        return node("Tanh", argument)

    def diagonal(self, X: Matrix) -> Doubles:
        with np.errstate(over="ignore"):
            return np.tanh(self.gamma * squared_norms(X) + self.coef0)

    def magnitude(self, X: Matrix) -> float:
        return max(float(self.gamma * squared_norms(X).max()) + abs(self.coef0), 1)

    def is_positive_definite(self) -> bool:
        return False


class Precomputed(Kernel):
    """The user's own entries: X has a column for each training row."""

    name = "precomputed"
    takes_rows = False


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


RADIAL_KERNELS = {kind.name: kind for kind in (Gaussian, Laplacian, Matern12, Matern32, Matern52)}
FORMULAS: dict[str, type[Formula]] = {
    **RADIAL_KERNELS,
    **{kind.name: kind for kind in (Linear, Polynomial, Sigmoid)},
}
NAMED_KERNELS: dict[str, type[Kernel]] = {**FORMULAS, Precomputed.name: Precomputed}
# Other names for a kernel: scikit-learn's KernelRidge takes both of these spellings.
ALIASES = {"polynomial": Polynomial.name}


def kernel_named(name: object, kinds: Mapping[str, type[AnyKernel]]) -> type[AnyKernel]:
    """Return the one of `kinds` that the parameter `kernel` names."""
    if isinstance(name, str) and ALIASES.get(name) in kinds:
        name = ALIASES[name]
    return kinds[check_option(name, "kernel", kinds)]


def kernel_from_state(state: dict[str, Any]) -> Any:
    """Undo `Kernel.as_state`."""
    fields = dict(state)
    return NAMED_KERNELS.get(fields.pop("name"), UserFunction)(**fields)


def explicit_gamma(
    kernel: Kernel, gamma: object, sigma: object, features: int, columns: list[Any] | None
) -> Gamma:
    """Return the γ for this kind of kernel from exactly one of `gamma` and `sigma`.

    `columns` are the labels of the features, if they have any.
    """
    if (gamma is None) == (sigma is None):
        given = "neither" if gamma is None else "both"
        raise ValueError(f"Give exactly one of gamma and sigma, not {given}.")
    name, value = ("sigma", sigma) if gamma is None else ("gamma", gamma)
    width: Gamma
    if isinstance(value, str) or not hasattr(value, "__len__"):
        width, source = check_real(value, name), f"{name}={value!r}"
    elif not kernel.is_radial:
        raise ValueError(f"{name} must be one number for the {kernel.name} kernel.")
    else:
        width, source = check_vector(in_column_order(value, name, columns), name).copy(), name
        if len(width) != features:
            raise ValueError(f"{name} has {len(width)} values, but X has {features} features.")
    if (least := extremes(width)[0]) <= 0:
        raise ValueError(f"{name} must be positive, not {least!r}.")
    if gamma is None:
        with np.errstate(over="ignore"):
            width = 1 / width if kernel.power == 1 else 0.5 / width / width
    return checked_gamma(width, source)


def checked_gamma(gamma: AnyGamma, source: str) -> AnyGamma:
    """Return `gamma`, or refuse it and name its `source` if it is out of range."""
    low, high = extremes(gamma)
    if not SMALLEST_GAMMA <= low <= high <= LARGEST_GAMMA:
        raise ValueError(
            f"{source} puts gamma outside [{SMALLEST_GAMMA}, {LARGEST_GAMMA}]. Rescale the data."
        )
    return gamma


def extremes(gamma: Gamma) -> tuple[float, float]:
    if isinstance(gamma, np.ndarray):
        return float(gamma.min()), float(gamma.max())
    return gamma, gamma
