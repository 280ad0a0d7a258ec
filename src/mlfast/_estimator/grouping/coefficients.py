"""The coefficients of every group's linear model, stacked in the order of the keys."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.rows import as_dense
from mlfast._data.types import Doubles
from mlfast._estimator.grouping.fits import GroupFits
from mlfast._model.linear import LinearFunction
from mlfast._solvers.probabilities import NEVER


def stack_coefficients(
    fits: GroupFits, n_features: int, classes: NDArray[Any] | None
) -> LinearFunction:
    """Return coef and the intercepts with a first axis for the groups, which have all `classes`."""
    own = {
        group: _function_of(model, n_features, classes)
        for group, model in fits.stored["models"].items()
    }
    if state := fits.stored["batch"]:
        coef, intercept = state["coef"].copy(), state["intercept"].copy()
        if classes is not None:
            coef = coef[:, None]
        elif state["vector"]:
            coef, intercept = coef[:, 0], intercept[:, 0]
    else:
        coef = np.zeros((len(own), *own[0].coef.shape))
        intercept = np.zeros(coef.shape[:-1])
    for group, function in own.items():
        coef[group], intercept[group] = function
    return LinearFunction(coef, intercept)


def _function_of(model: Any, n_features: int, classes: NDArray[Any] | None) -> LinearFunction:
    """A class that the group lacks gets no slopes, and the intercept `NEVER`."""
    if classes is None or len(model.classes_) == len(classes):
        return LinearFunction(as_dense(model.coef_), model.intercept_)
    coef, intercept = np.zeros((len(classes), n_features)), np.full(len(classes), NEVER)
    places = classes.searchsorted(model.classes_)
    if len(places) == 1:
        intercept[places] = 0
    else:
        shares: Doubles = np.array([-0.5, 0.5]) if len(places) == 2 else np.ones(1)
        coef[places] = shares[:, None] * model.coef_
        intercept[places] = shares * model.intercept_
    if len(classes) == 2:
        return LinearFunction(coef[1:], np.diff(intercept))
    return LinearFunction(coef, intercept)
