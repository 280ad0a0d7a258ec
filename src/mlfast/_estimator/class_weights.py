"""Weigh a classifier's classes, and give those that have no weight their place in the model.

Bagging and boosting leave rows out by giving them a weight of 0, and expect every member to have
every class. So a class with no weight is *absent*: the solvers never see it, and it then gets
ordinary coefficients under which it loses everywhere. Nothing after the fit treats it specially.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.codes import class_totals
from mlfast._data.types import Doubles, Indices
from mlfast._model.expansion import KernelExpansion
from mlfast._solvers.probabilities import NEVER
from mlfast._validation import check_class_weight


class WeightedClasses(NamedTuple):
    """The classes in y, with what each one weighs."""

    labels: NDArray[Any]
    factors: Doubles  # from `class_weight`, and 0 for an absent class
    totals: Doubles  # the weight of each one's rows, times its factor
    n_present: int

    @property
    def present(self) -> NDArray[np.bool_]:
        return self.factors > 0

    @property
    def all_present(self) -> bool:
        return self.n_present == len(self.labels)

    @property
    def are_equal(self) -> bool:
        """Whether every factor is 1."""
        return bool(self.factors.tolist().count(1) == len(self.factors))

    def present_values(self, values: Doubles) -> Doubles:
        """Return those of the present classes, from a value for each class."""
        return values if self.all_present else values[self.present]

    def renumber(self, codes: Indices) -> Indices:
        """Return each row's index among the present classes. An absent class's rows get any."""
        if self.all_present:
            return codes
        positions: Indices = np.maximum(np.cumsum(self.present) - 1, 0)
        return positions[codes]

    def without_absent(self, codes: Indices, weights: Any) -> Any:
        """Return the rows' own weights, which may be None, with 0 in the absent classes."""
        if self.all_present:
            return weights
        return np.where(self.present[codes], 1.0 if weights is None else weights, 0.0)

    def with_factors(self, codes: Indices, weights: Any) -> Any:
        """Return the rows' weights, which may be None, times the factors of their classes."""
        if self.are_equal:
            return weights
        return self.factors[codes] if weights is None else self.factors[codes] * weights

    def widen(self, values: Doubles, offset: float = 0.0, split: float = 0.5) -> Doubles:
        """Turn the coefficients of the present classes' scores into those of all classes' scores.

        Both have a row for each score. An absent class gets the mean of the others, which cannot
        exceed their best, plus `offset`: NEVER for the intercepts. Under a softmax that mean is 0.
        The one score z of two classes becomes -split·z and split·z. A lone class's score is 0.
        """
        if self.all_present:
            return values
        if self.n_present == 2:
            values = np.concatenate([-split * values, split * values])
        wide = np.empty((len(self.labels), *values.shape[1:]))
        wide[self.present] = values
        wide[~self.present] = values.mean(axis=0) + offset
        return wide if len(wide) > 2 else wide[1:] - wide[:1]

    def widen_expansion(self, expansion: KernelExpansion) -> KernelExpansion:
        return expansion._replace(
            theta=np.ascontiguousarray(self.widen(expansion.theta.T).T),
            intercept=self.widen(np.asarray(expansion.intercept), NEVER),
            coef=None if expansion.coef is None else self.widen(expansion.coef),
        )

    def narrow(self, values: Doubles) -> Doubles:
        """Undo `widen` for a softmax over two or more present classes."""
        if self.all_present:
            return values
        kept: Doubles = values[self.present]
        return kept - kept.mean(axis=0) if len(kept) > 2 else kept[1:] - kept[:1]


def weigh_classes(
    class_weight: Any, labels: NDArray[Any], codes: Indices, weights: Doubles | None
) -> WeightedClasses:
    """Weigh the classes of rows whose labels are `labels[codes]`."""
    factors = check_class_weight(class_weight, labels, codes, weights)
    totals = class_totals(codes, weights, len(labels))
    if class_weight is not None:
        with np.errstate(over="ignore"):
            totals *= factors
            if not math.isfinite(totals.sum()):
                raise ValueError("class_weight times sample_weight is beyond the range of float64.")
    n_present = len(labels) - totals.tolist().count(0)
    if not n_present:
        raise ValueError("sample_weight and class_weight leave no class with any weight.")
    if n_present < len(labels):
        factors[totals == 0] = 0
    return WeightedClasses(labels, factors, totals, n_present)
