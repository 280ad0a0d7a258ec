"""Put a fit's terms together, as one model in the units of y."""

import math

import numpy as np

from mlfast._data.ramps import Ramps
from mlfast._data.types import Doubles
from mlfast._estimator.tuning.cell_fits import Layout
from mlfast._estimator.tuning.joint import Fitted
from mlfast._estimator.tuning.recipe import Recipe
from mlfast._estimator.tuning.rows import TuningRows
from mlfast._model.terms import TermSum
from mlfast._solvers.tables.additive import MOST_ROWS
from mlfast._solvers.tables.extrapolation import beyond_margins, tail_margins, trend_of
from mlfast._solvers.tables.likelihood import Amount, Likelihood, Quantity


def assemble(
    data: TuningRows,
    recipe: Recipe,
    fits: list[Fitted],
    layout: Layout | None,
    ramps: Ramps,
    intercept: Doubles,
) -> TermSum:
    """The `ramps` and the `intercept` are the additive term's."""
    fits = _on_shared_landmarks(fits)
    joint = [each.finish(fit.term) for each, fit in zip(recipe.terms, fits, strict=True)]
    weight, F, sample = recipe.additive_weight, data.table.features, data.sample.features
    margins = tail_margins(sample)
    ends = np.stack([F.min(axis=0), F.max(axis=0)]) + margins
    # The trend takes over from the joint terms where they are held.
    trend = trend_of(ramps, sample[:MOST_ROWS], data.encoding.uses)
    share = min(sum(term.weight for term in joint), max(1 - weight, 0))
    trend = trend.times(min(weight, 1)).plus(beyond_margins(trend, sample[0], margins).times(share))
    # Among the training rows the trend is constant, and it is to add nothing there.
    intercept = recipe.intercept + weight * intercept - trend(sample[:1])[0]
    additive = ramps.times(weight).plus(trend)
    if isinstance(data.likelihood, Quantity):
        scale = float(data.likelihood.loss.scale)
        additive = additive.times(scale)
        joint = [term._replace(weight=term.weight * scale) for term in joint]
    rows = layout.rows if layout and any(term.cells for term in joint) else F[:0].copy()
    features, intercept = data.encoding.features, in_units_of_y(data.likelihood, intercept)
    return TermSum(features, additive, ends, fits[0].landmarks, rows, joint, intercept, data.link)


def in_units_of_y(likelihood: Likelihood, z: Doubles) -> Doubles:
    if isinstance(likelihood, Quantity):
        return np.asarray(z * likelihood.loss.scale + likelihood.loss.centre)
    if isinstance(likelihood, Amount):
        return z + math.log(likelihood.loss.scale)
    return z


def _on_shared_landmarks(fits: list[Fitted]) -> list[Fitted]:
    if all(fit.landmarks is fits[0].landmarks for fit in fits):
        return fits
    landmarks = np.vstack([fit.landmarks for fit in fits])
    ends = np.cumsum([len(fit.landmarks) for fit in fits])
    runs = np.split(np.arange(len(landmarks)), ends[:-1])
    return [fit.among(landmarks, run) for fit, run in zip(fits, runs, strict=True)]
