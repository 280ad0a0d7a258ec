"""The values that a search tries, and the order in which it tries them if time may run out."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from mlfast._data.types import Doubles
from mlfast._estimator.kernel_parameters import GAMMA_RULES
from mlfast._kernel.formula import checked_gamma
from mlfast._validation import check_integer, check_option, check_real, check_vector, entry_labels

# The default grid of γ spans this factor on each side of the default γ: widths from ¼ to 4 times.
GAMMA_SPAN = 16


def check_grid(values: Any, name: str, low: float, high: float) -> list[float]:
    """Return the positive `values`. A count gives that many, evenly in log from `low` to `high`."""
    if isinstance(values, Integral):
        count = check_integer(values, name, at_least=1, at_most=10_000)
        shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        return [float(f"{value:.12g}") for value in low * (high / low) ** shares]
    return _listed_numbers(values, name)


def check_ratios(values: Any, name: str) -> list[float]:
    """Return one or more shares of the L1 penalty."""
    ratios = check_vector(np.atleast_1d(values), name)
    if not len(ratios) or not 0 <= ratios.min() <= ratios.max() <= 1:
        raise ValueError(f"{name} must be one or more numbers from 0 to 1, not {values!r}.")
    return [float(ratio) for ratio in ratios]


def _listed_numbers(values: Any, name: str) -> list[float]:
    if any(isinstance(label, str) for label in entry_labels(values) or ()):
        raise ValueError(
            f"{name} has named entries, but it is a list of values to try, and each of them serves "
            "every column. Pass a list or an array."
        )
    grid = check_vector(values, name)
    if not len(grid) or grid.min() <= 0:
        raise ValueError(f"{name} must be a count or a list of positive numbers, not {values!r}.")
    return [float(value) for value in grid]


class GammaGrid:
    """A search's values of γ. Each is a number, or a rule such as "scale" that the rows decide.

    `kernel_with(weights, gamma=...)` gives the kernel of a fit to X under those weights. A count
    spreads that many values around the default γ. A kernel with no width takes only the first.

    Attributes
    ----------
    entries : list
        The numbers and the rules, as the results name them.
    kernels : list of Kernel
        The kernel of each, for a fit to all the rows.
    """

    def __init__(self, gammas: Any, kernel_with: Callable[..., Any], weights: Any) -> None:
        self._kernel_with = kernel_with
        self.entries: list[Any]
        if isinstance(gammas, Integral):
            kernel = kernel_with(weights, gamma=None)
            centre = float(kernel.gamma)
            self.entries = check_grid(gammas, "gammas", centre / GAMMA_SPAN, centre * GAMMA_SPAN)
        else:
            kernel = kernel_with(weights, gamma="auto")  # which does not need X to have a spread
            self.entries = _listed_gammas(gammas)
        self.kernels = [
            kernel_with(weights, gamma=entry)
            if entry in GAMMA_RULES
            else kernel.with_gamma(checked_gamma(entry, "gammas"))
            for entry in self.entries
        ]
        if not kernel.has_width:
            del self.entries[1:], self.kernels[1:]

    @property
    def values(self) -> list[float]:
        return [float(kernel.gamma) for kernel in self.kernels]

    def is_rule(self, index: int) -> bool:
        return self.entries[index] in GAMMA_RULES

    def in_fold(self, index: int, weights: Doubles | None) -> Any:
        """Return an entry's kernel for the training rows that have these weights."""
        if self.is_rule(index):
            return self._kernel_with(weights, gamma=self.entries[index])
        return self.kernels[index]

    def named(self, entry: Any) -> Any:
        """Return an entry's kernel for all the rows."""
        return self.kernels[self.entries.index(entry)]


def _listed_gammas(gammas: Any) -> list[Any]:
    """Return a list's rules as they are, and its numbers as floats."""
    is_list = isinstance(gammas, list | tuple) or np.ndim(gammas) == 1
    if not (is_list and any(entry is None or isinstance(entry, str) for entry in gammas)):
        return _listed_numbers(gammas, "gammas")
    return [
        check_option(entry, "A rule in gammas", GAMMA_RULES)
        if entry is None or isinstance(entry, str)
        else check_real(entry, "A number in gammas", above=0)
        for entry in gammas
    ]


def centre_outward(grid: list[float]) -> list[int]:
    """Return a grid's indices, from its median value outward. Of two, the smaller goes first."""
    ascending = np.argsort(grid, kind="stable")
    distances = abs(np.arange(len(grid)) - (len(grid) - 1) / 2)
    return [int(index) for index in ascending[distances.argsort(kind="stable")]]
