"""The distribution of a new target around a regression's mean.

The quantile of level τ is T⁻¹(T(mean) + scale · q(τ, mean)). T is the root for an amount, and
otherwise changes nothing. The scale follows the row, and q comes from held-out errors.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from mlfast._data.ramps import Ramps
from mlfast._data.types import Doubles, Indices
from mlfast._kernel.formula import RADIAL_KERNELS
from mlfast._model.feature_state import check_places
from mlfast._model.state import State
from mlfast._model.terms import JointTerm, check_ramps
from mlfast._solvers.intervals.conformal import ScoreTable, drift, fit_scores
from mlfast._solvers.intervals.extent import Gaps, Limits
from mlfast._solvers.intervals.process import Process
from mlfast._solvers.tables.copies import originals


class Predicted(NamedTuple):
    """Some rows. `doubts` are the deviations of their means over what unknown cells may hold."""

    features: Doubles
    means: Doubles
    scales: Doubles
    doubts: Doubles


class Anchors(NamedTuple):
    """Training rows, as features, for a Gaussian process under the model's leading kernel.

    Its spread is a factor of the scale. It counts only above `least_spread`, because among a sample
    of a larger table the smaller spreads are chance.
    """

    rows: Doubles
    weights: Doubles
    alpha: float
    least_spread: float

    def process(self, term: JointTerm, threads: int) -> Process:
        kernel = RADIAL_KERNELS[term.kernel].of_unit_width()
        Z = term.embedding(self.rows, threads)
        return Process(kernel, Z, self.weights, self.alpha, threads)


class ErrorModel(NamedTuple):
    is_root: bool
    anchors: Anchors
    noise: Ramps  # the logarithm of the scale's other factor, over the features and the mean
    table: ScoreTable
    limits: Limits
    gaps: Gaps
    closed: Indices  # the columns in which no held-out row had an unknown cell

    def predicted(self, F: Doubles, means: Doubles, spreads: Doubles, doubts: Doubles) -> Predicted:
        factors = np.exp(self.noise(np.column_stack([F, means]))[:, 0])
        return Predicted(F, means, np.maximum(spreads, self.anchors.least_spread) * factors, doubts)

    @np.errstate(over="ignore")
    def quantiles(self, rows: Predicted, levels: Doubles) -> Doubles:
        _, means, scales, _ = rows
        _, near, far = self._deviations(rows)
        found = np.empty((len(means), len(levels)))
        for place, level in enumerate(levels.tolist()):
            changes = scales * self.table.quantile(means, level)
            if self.is_root:
                values = np.square(np.maximum(np.sqrt(means) + changes, 0))
            else:
                values = means + changes
            if len(self.table.scores):
                values = self.limits.within_extremes(values + near * ndtri(level), means, level)
                values = self.limits.possible(values + far * ndtri(level), level)
                values[level < self.table.pile(means, 0)] = self.limits.least(level)
                values[1 - level < self.table.pile(means, 1)] = self.limits.bounds[1]
            found[:, place] = values
        return found

    @np.errstate(over="ignore")
    def deviations(self, rows: Predicted) -> Doubles:
        usual, near, far = self._deviations(rows)
        return usual + near + far

    def _deviations(self, rows: Predicted) -> tuple[Doubles, Doubles, Doubles]:
        """Return the usual deviation, and what odd rows add within the extremes and beyond them."""
        usual = _widths(self.is_root, rows) * self.table.deviation(rows.means)
        near, far = self.gaps.deviations(rows.features)
        doubted = np.flatnonzero((rows.doubts > 0) & (usual < np.inf))
        near[doubted] += np.hypot(usual[doubted], rows.doubts[doubted]) - usual[doubted]
        return usual, near, far

    @np.errstate(over="ignore")
    def calibrated(
        self, rows: Predicted, y: Doubles, weights: Doubles, ends: Doubles
    ) -> ErrorModel:
        """Return the model whose scores are those of these rows.

        If most lie beyond the `ends` of a feature, they are the future, and later rows will drift.
        """
        F, means, scales, doubts = rows
        limits = self.limits.admitting(y)
        table = score_table(self.is_root, rows, y, weights, originals(F, y), limits)
        beyond = np.maximum((ends[0] > F).mean(axis=0), (ends[1] < F).mean(axis=0))
        if beyond.max() > 1 / 2:
            scores = residuals(self.is_root, y, means) / scales
            table = table.widened(drift(scores, F[:, beyond.argmax()]))
        # Where unknown cells are usual, the scores have them already.
        closed = self.closed[:0] if np.mean(doubts > 0) > 1 / 2 else self.closed
        return self._replace(table=table, limits=limits, gaps=self.gaps.admitting(F), closed=closed)

    def state(self) -> dict[str, Any]:
        parts = {name: getattr(self, name)._asdict() for name in self._fields[1:-1]}
        return parts | {"is_root": self.is_root, "closed": self.closed}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> ErrorModel:
        return cls(
            state["is_root"],
            Anchors(**state["anchors"]),
            Ramps(**state["noise"]),
            ScoreTable(**state["table"]),
            Limits(**state["limits"]),
            Gaps(**state["gaps"]),
            state["closed"],
        )

    @staticmethod
    def check(state: State, name: str, features: int) -> None:
        state.fields(name)
        state.instance(f"{name}.is_root", bool)
        _check_anchors(state, f"{name}.anchors", features)
        check_ramps(state, f"{name}.noise", features + 1, 1)
        _check_table(state, f"{name}.table")
        _check_limits(state, f"{name}.limits")
        _check_gaps(state, f"{name}.gaps", features)
        check_places(state, f"{name}.closed", state.n)


def residuals(is_root: bool, y: Doubles, means: Doubles) -> Doubles:
    return np.sqrt(np.maximum(y, 0)) - np.sqrt(means) if is_root else y - means


def score_table(
    is_root: bool, rows: Predicted, y: Doubles, weights: Doubles, groups: Indices, limits: Limits
) -> ScoreTable:
    scores = residuals(is_root, y, rows.means) / rows.scales
    widths = _widths(is_root, rows)
    ratios = (y - rows.means) / widths
    return fit_scores(scores, ratios, rows.means, widths, weights, groups, limits.at_bounds(y))


def _widths(is_root: bool, rows: Predicted) -> Doubles:
    """Return the scales in the units of y, up to a constant."""
    return rows.scales * np.sqrt(np.maximum(rows.means, 1e-300)) if is_root else rows.scales


def _check_anchors(state: State, name: str, features: int) -> None:
    state.fields(name)
    count = len(state.array(f"{name}.rows", None, features))
    state.require(name, count and state.array(f"{name}.weights", count).min() > 0)
    state.require(name, state.number(f"{name}.alpha") > 0)
    state.number(f"{name}.least_spread")


def _check_table(state: State, name: str) -> None:
    state.fields(name)
    centres = state.array(f"{name}.centres", None)
    scores = state.array(f"{name}.scores", None, finite=False)
    levels = state.array(f"{name}.levels", len(centres), len(scores))
    state.require(name, len(centres) and ((levels >= 0) & (levels <= 1)).all())
    state.require(name, all((each[1:] >= each[:-1]).all() for each in (centres, scores, levels.T)))
    state.require(name, state.array(f"{name}.deviations", len(centres), finite=False).min() >= 0)
    state.array(f"{name}.piles", len(centres), 2)
    state.number(f"{name}.least_tail")


def _check_limits(state: State, name: str) -> None:
    state.fields(name)
    for pair in "bounds", "extremes":
        low, high = state.array(f"{name}.{pair}", 2, finite=False)
        state.require(name, low <= high)
    state.number(f"{name}.least_tail")
    state.instance(f"{name}.is_whole", bool)
    state.number(f"{name}.refunds")


def _check_gaps(state: State, name: str, features: int) -> None:
    state.fields(name)
    count = len(check_places(state, f"{name}.features", features))
    starts, ends = (state.array(f"{name}.{end}", count, finite=False) for end in ("starts", "ends"))
    state.require(name, (starts < ends).all() and (state.array(f"{name}.units", count) > 0).all())
    state.number(f"{name}.spread")
