"""Fit a quantity whose variance grows as a power of its mean, through the log of that mean."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mlfast._data.source import Block, Rows
from mlfast._data.types import Doubles
from mlfast._loss.losses import Tweedie
from mlfast._optim.control import Control
from mlfast._solvers.glm.classifiers import Fitted, Objective, finite_survey
from mlfast._solvers.glm.scaling import Survey
from mlfast._solvers.glm.smooth import ConstantModel, fit_smooth

# The log of a mean that rounds to 0.
LOG_OF_ZERO = -746.0
# A total weight beyond this, or below its inverse, is divided out.
EXTREME_WEIGHT = 1e100


class TweedieFamily(NamedTuple):
    power: float
    is_log: bool  # whether the score is the log of the mean, or the mean itself

    @property
    def name(self) -> str:
        return {1.0: "Poisson", 2.0: "gamma"}.get(self.power, f"Tweedie (power={self.power:g})")

    def check(self, y: Doubles, place: str = "") -> None:
        """Refuse a target outside the loss's domain."""
        if self.power < 1:
            return
        is_outside = y < 0 if self.power < 2 else y <= 0
        if is_outside.any():
            row, need = is_outside.argmax(), "at least 0" if self.power < 2 else "positive"
            raise ValueError(
                f"y is {y[row]:g} in row {row}{place}, but the {self.name} loss needs it {need}."
            )

    def terms(self, scores: Doubles, y: Doubles) -> tuple[Doubles, Doubles]:
        """Return each row's expected curvature, and its squared Pearson residual."""
        if not self.is_log:
            return np.ones(len(y)), np.square(y - scores)
        curvatures = np.exp((2 - self.power) * scores)
        return curvatures, curvatures * np.square(np.where(y, y * np.exp(-scores), 0) - 1)


def fit_tweedie(
    rows: Rows,
    family: TweedieFamily,
    alpha: float,
    intercept: bool,
    control: Control,
    start: tuple[Doubles, Doubles] | None,
) -> Fitted:
    """Minimise half the mean deviance, plus ½ alpha ‖coef‖²."""
    is_whole = rows.in_memory() is not None
    weight, total = rows.reduce(_tally, _add, family, is_whole).tolist()
    if not total and intercept:  # the mean falls for ever
        rows.reduce(finite_survey, Survey.merge)
        return Fitted(np.zeros((1, rows.n_features)), np.array([LOG_OF_ZERO]), 0, 0.0, False, True)
    if not math.isfinite(total):
        raise ValueError("The weighted sum of y is beyond the range of float64: rescale y.")
    unit = total / weight or 1.0
    if not 1 / EXTREME_WEIGHT < weight < EXTREME_WEIGHT:  # C would leave float64's range
        rows, weight = rows.map(partial(_as_shares, weight)), 1.0
    exponent = (2 - family.power) * math.log(unit) - math.log(weight) - math.log(alpha or 1)
    C = math.exp(min(max(exponent, -700), 700)) if alpha else math.inf
    constant = ConstantModel(weight, np.array([math.log(unit)]))
    loss = Tweedie(family.power, unit)
    return fit_smooth(rows, loss, constant, Objective(C, intercept), control, start)


def _as_shares(weight: float, block: Block) -> Block:
    return block._replace(weights=block.all_weights() / weight)


def _tally(block: Block, family: TweedieFamily, is_whole: bool) -> Doubles:
    """Check the targets. Return the weight, and the weighted sum of the positive ones."""
    family.check(block.y, "" if is_whole else f" of block {block.number}")
    weights = block.all_weights()
    with np.errstate(over="ignore"):
        return np.array([weights.sum(), (weights * block.y.clip(0)).sum()])


def _add(parts: list[Doubles]) -> Doubles:
    return np.asarray(np.sum(parts, axis=0))
