"""Check the parameters that are single values: numbers, flags, options and seeds."""

from __future__ import annotations

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

Option = TypeVar("Option")


class ParameterTypeError(ValueError, TypeError):
    """A parameter of the wrong type. Code written for scikit-learn catches either base."""


def check_real(
    value: Any,
    name: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
) -> float:
    """Return a parameter as a finite float within the given bounds."""
    kind = type(value)  # the abstract class is slow to ask
    if kind is not float and kind is not int and (kind is bool or not isinstance(value, Real)):
        raise ParameterTypeError(f"{name} must be a number, not {value!r}.")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {number}.")
    if above is not None and number <= above:
        raise ValueError(f"{name} must be greater than {above}, not {value}.")
    if at_least is not None and number < at_least:
        raise ValueError(f"{name} must be at least {at_least}, not {value}.")
    if at_most is not None and number > at_most:
        raise ValueError(f"{name} must be at most {at_most}, not {value}.")
    return number


def check_share(value: Any, name: str) -> float:
    """Return a parameter that lies strictly between 0 and 1."""
    if not 0 < (share := check_real(value, name)) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value}.")
    return share


def check_integer(value: Any, name: str, *, at_least: int = 0, at_most: int = 2**63 - 1) -> int:
    """Return a parameter as an int within the given bounds, which by default fit 64 bits."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise ParameterTypeError(f"{name} must be an integer, not {value!r}.")
    number = int(value)
    if number < at_least:
        raise ValueError(f"{name} must be at least {at_least}, not {number}.")
    if number > at_most:
        raise ValueError(f"{name} must be at most {at_most}, not {number}.")
    return number


def check_flag(value: Any, name: str) -> bool:
    """Return a parameter as a bool. Text is refused, because "False" would count as true."""
    if value is True or value is False:
        return value
    if not isinstance(value, np.bool_):
        raise ParameterTypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_option(value: Any, name: str, options: Collection[Option]) -> Option:
    """Return a parameter that is one of some strings, or None if that is among them."""
    if (value is None or isinstance(value, str)) and value in options:
        option: Option = value  # type: ignore[assignment]
        return option
    raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def check_seed(random_state: Any) -> None:
    """Check a `random_state` that will not be used, in far less time than seeding takes."""
    if random_state is None:
        return
    if not isinstance(random_state, (np.random.RandomState, np.random.Generator)):
        check_integer(random_state, "random_state")


def check_random_state(random_state: Any) -> np.random.Generator:
    """Return a generator for None, a seed, a RandomState or a Generator; never the global one."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31 - 1, size=4))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_integer(random_state, "random_state"))
