"""The model of a raw table: an additive term and joint kernel terms, over the table's features."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mlfast._data.features import FeatureMap
from mlfast._data.ramps import Ramps
from mlfast._data.types import Doubles, Indices, Matrix
from mlfast._kernel.formula import RADIAL_KERNELS
from mlfast._model.cells import Cells
from mlfast._model.expansion import KernelExpansion, Scorer
from mlfast._model.feature_state import (
    check_features,
    check_places,
    features_from_state,
    features_state,
)
from mlfast._model.state import State
from mlfast._solvers.widths.embedding import Embedding

# The features of a batch of rows take at most 32 MB.
BATCH_VALUES = 1 << 22

# A linear change of a model's scores, which takes a row for each.
Change: TypeAlias = Callable[[Doubles], Doubles]


class JointTerm(NamedTuple):
    """weight × (θ₀ + Σ θᵢ k(embed(x), embed(lⁱ)) + the sums of any cells), at σ = 1."""

    kernel: str
    embedding: Embedding
    theta: Doubles  # a column for each score
    intercept: Doubles
    weight: float
    cells: Cells | None = None

    def expansion(self, landmarks: Doubles, threads: int = 1) -> KernelExpansion:
        """Return the sum over the landmarks, for embedded rows."""
        kernel = RADIAL_KERNELS[self.kernel].of_unit_width()
        points = self.embedding(landmarks, threads)
        return KernelExpansion(kernel, points, self.theta, self.intercept)

    def scorer(self, landmarks: Doubles, rows: Doubles, threads: int) -> Scorer:
        """Return what gives the term from features. The cells' members are among the `rows`."""
        expansion = self.expansion(landmarks, threads)
        parts = [expansion.scorer(threads)]
        if self.cells is not None:
            parts.append(self.cells.scorer(expansion.kernel, self.embedding(rows, threads)))

        def scores(F: Matrix, threads: int) -> Doubles:
            Z = self.embedding(np.asarray(F), threads)
            return np.asarray(self.weight * sum(part(Z, threads) for part in parts))

        return scores

    def with_scores(self, change: Change) -> JointTerm:
        cells = self.cells and self.cells._replace(theta=_columns(change, self.cells.theta))
        theta = _columns(change, self.theta)
        return self._replace(theta=theta, intercept=change(self.intercept), cells=cells)

    def state(self) -> dict[str, Any]:
        cells = self.cells and self.cells.state()
        return self._asdict() | {"embedding": self.embedding._asdict(), "cells": cells}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> JointTerm:
        cells = state["cells"] and Cells.from_state(state["cells"])
        return cls(**state)._replace(embedding=Embedding(**state["embedding"]), cells=cells)


def _columns(change: Change, columns: Doubles) -> Doubles:
    return np.ascontiguousarray(change(columns.T).T)


class Link(NamedTuple):
    """From a regression's score to its mean, which lies within these bounds.

    The model is that of y less `origin`, which lets a few negative targets have the log link.
    """

    is_log: bool = False
    low: float = -math.inf
    high: float = math.inf
    origin: float = 0.0

    def mean(self, z: Doubles) -> Doubles:
        """Return that of y less the origin."""
        if self.is_log:
            return np.exp(np.minimum(z, math.log(self.high)))
        return np.maximum(z, self.low)


class TermSum(NamedTuple):
    """z = intercept + the additive term + the joint terms, which share their landmarks.

    The joint terms see each feature within its `ends`, beyond which a kernel would fade away.
    The first of them has the most weight. Rows are given as a matrix of codes.
    """

    features: FeatureMap
    additive: Ramps
    ends: Doubles  # a little below and above each feature's values
    landmarks: Doubles  # as features
    rows: Doubles  # likewise, those of the terms' cells
    terms: list[JointTerm]
    intercept: Doubles
    link: Link = Link()

    @classmethod
    def zero(cls, kernel: str) -> TermSum:
        """Return the model z = 0, whose one feature is the first column."""
        features = FeatureMap.plain(np.zeros(1))
        embedding = Embedding(np.zeros((1, 2)), np.zeros((1, 2)), None)
        term = JointTerm(kernel, embedding, np.zeros((1, 1)), np.zeros(1), 1.0)
        ends, landmarks, rows = np.zeros((2, 1)), np.zeros((1, 1)), np.zeros((0, 1))
        return cls(features, Ramps.none(1), ends, landmarks, rows, [term], np.zeros(1))

    def embed(self, F: Doubles, threads: int) -> Doubles:
        """Return rows of features as the first joint term sees them."""
        return self.terms[0].embedding(F.clip(*self.ends), threads)

    def scorer(self, threads: int) -> Scorer:
        """Return what gives z, with a column for each score."""
        scorers = [term.scorer(self.landmarks, self.rows, threads) for term in self.terms]
        step = BATCH_VALUES // self.landmarks.shape[1] + 1

        def scores(X: Matrix, threads: int) -> Doubles:
            z = np.empty((X.shape[0], len(self.intercept)))
            for start in range(0, len(z), step):
                F = self.features(np.asarray(X[start : start + step]))
                total = self.additive(F) + self.intercept
                np.minimum(np.maximum(F, self.ends[0], out=F), self.ends[1], out=F)
                for scorer in scorers:
                    total += scorer(F, threads)
                z[start : start + step] = total
            return z

        return scores

    def with_scores(self, change: Change, intercept: Doubles) -> TermSum:
        return self._replace(
            additive=self.additive._replace(rises=_columns(change, self.additive.rises)),
            terms=[term.with_scores(change) for term in self.terms],
            intercept=intercept,
        )

    def importances(self, rows: Doubles, threads: int) -> Doubles:
        """Return each column's share of the change in z when it is shuffled among these rows."""
        changes = self.shuffled_changes(rows, np.unique(self.features.sources), threads)
        return changes / changes.sum() if changes.any() else np.full(len(changes), 1 / len(changes))

    def shuffled_changes(self, rows: Doubles, columns: Indices, threads: int) -> Doubles:
        """Return how far z moves when each of some columns is shuffled, as a share of its variance.

        Two shuffles are compared, because at a training row itself z has fitted the noise.
        """
        scorer = self.scorer(threads)
        halves = scorer(rows, threads) / 2
        unit = float(np.ptp(halves)) or 1.0
        probes = np.vstack([rows, rows])
        changes = np.zeros(rows.shape[1])
        for j in columns:
            column = rows[:, j]
            probes[:, j] = np.r_[np.roll(column, 1), np.roll(column, 2)]
            first, second = np.split(scorer(probes, threads) / unit, 2)
            changes[j] = ((first - second) ** 2).sum()
            probes[:, j] = np.r_[column, column]
        variance = 4 * (halves / unit).var(axis=0).sum()
        return np.asarray(changes / (2 * len(rows) * variance or 1))

    def state(self) -> dict[str, Any]:
        """Return all but the landmarks, as plain data."""
        return {
            "features": features_state(self.features),
            "additive": self.additive._asdict(),
            "ends": self.ends,
            "rows": self.rows,
            "terms": [term.state() for term in self.terms],
            "intercept": self.intercept,
            "link": self.link._asdict(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], landmarks: Doubles) -> TermSum:
        return cls(
            features_from_state(state["features"]),
            Ramps(**state["additive"]),
            state["ends"],
            landmarks,
            state["rows"],
            [*map(JointTerm.from_state, state["terms"])],
            state["intercept"],
            Link(**state["link"]),
        )

    @staticmethod
    def check(state: State, name: str, scores: int) -> tuple[list[str], int]:
        """Check `landmarks_` and the `state` called `name`. Return the kernels and the features."""
        state.fields(name)
        width = check_features(state, f"{name}.features")
        count = len(state.array("landmarks_", None, width))
        state.require("landmarks_", count and width)
        check_ramps(state, f"{name}.additive", width, scores)
        state.array(f"{name}.intercept", scores)
        state.fields(f"{name}.link")
        is_log = state.instance(f"{name}.link.is_log", bool)
        low, high = (state.instance(f"{name}.link.{end}", float) for end in ("low", "high"))
        state.require(f"{name}.link", low < high and (high > 0 or not is_log))
        state.number(f"{name}.link.origin")
        least, greatest = state.array(f"{name}.ends", 2, width, finite=False)
        state.require(name, ((least <= greatest) & (least < np.inf) & (greatest > -np.inf)).all())
        kernels = []
        rows = len(state.array(f"{name}.rows", None, width))
        for term in state.instance(f"{name}.terms", list):
            state.unchecked[f"{name}.terms"] = term
            kernels.append(_check_term(state, f"{name}.terms", width, count, rows, scores))
        state.require(f"{name}.terms", kernels)
        return kernels, width


def check_ramps(state: State, name: str, width: int, scores: int) -> None:
    state.fields(name)
    count = len(check_places(state, f"{name}.features", width))
    starts, ends = state.array(f"{name}.starts", count), state.array(f"{name}.ends", count)
    state.require(name, (starts / 2 < ends / 2).all())
    state.array(f"{name}.rises", count, scores)


def _check_term(state: State, name: str, width: int, landmarks: int, rows: int, scores: int) -> str:
    state.fields(name)
    state.fields(f"{name}.embedding")
    kernel: str = state.instance(f"{name}.kernel", str)
    state.require(name, kernel in RADIAL_KERNELS)
    knots = state.array(f"{name}.embedding.knots", width, None)
    state.require(name, knots.shape[1] > 1 and (knots[:, 1:] >= knots[:, :-1]).all())
    state.array(f"{name}.embedding.heights", *knots.shape)
    if not state.is_none(f"{name}.embedding.mixing"):
        state.array(f"{name}.embedding.mixing", width, width)
    state.array(f"{name}.theta", landmarks, scores)
    state.array(f"{name}.intercept", scores)
    state.number(f"{name}.weight")
    if not state.is_none(f"{name}.cells"):
        Cells.check(state, f"{name}.cells", rows, width, scores)
    return kernel
