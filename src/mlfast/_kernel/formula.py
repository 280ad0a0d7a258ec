"""What a kernel is: its family and parameters, and the rules that turn `sigma` into `gamma`."""

import math
from numbers import Real
from typing import NamedTuple

# Within this range a squared distance overflows only where the kernel is 0 anyway.
_SMALLEST_GAMMA, _LARGEST_GAMMA = 1e-300, 1e300


class Kernel(NamedTuple):
    """A kernel formula.

    "rbf" is exp(-gamma ‖x - y‖²), "linear" is x·y, "poly" is (gamma x·y + coef0)^degree and
    "sigmoid" is tanh(gamma x·y + coef0).
    """

    name: str
    gamma: float = 1.0
    degree: int = 1
    coef0: float = 0.0


def explicit_gamma(gamma: object, sigma: object) -> float:
    """Return γ from exactly one of `gamma` and `sigma`, by γ = 1 / (2σ²)."""
    if (gamma is None) == (sigma is None):
        given = "neither" if gamma is None else "both"
        raise ValueError(f"Give exactly one of gamma and sigma, not {given}.")
    name, value = ("sigma", sigma) if gamma is None else ("gamma", gamma)
    if isinstance(value, bool) or not isinstance(value, float | Real):
        raise TypeError(f"{name} must be a positive number, not {value!r}.")
    number = float(value)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}.")
    return checked_gamma(0.5 / number / number if gamma is None else number, f"{name}={value!r}")


def checked_gamma(gamma: float, source: str) -> float:
    """Return `gamma`, or refuse it and name its `source` if it is out of range."""
    if not _SMALLEST_GAMMA <= gamma <= _LARGEST_GAMMA:
        raise ValueError(
            f"{source} puts gamma outside [{_SMALLEST_GAMMA}, {_LARGEST_GAMMA}]. Rescale the data."
        )
    return gamma
