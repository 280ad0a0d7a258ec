"""The kernel expansion z = θ₀ + Σ θᵢ k(x, lⁱ), alone or with one for each group of rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from mlfast._data.rows import as_doubles
from mlfast._data.types import Doubles, Indices, Matrix
from mlfast._kernel.formula import FORMULAS, Formula
from mlfast._kernel.sums import KernelSums
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._solvers.groups.rows import GroupedRows
from mlfast._solvers.groups.scores import write_scores

# From validated rows and a number of threads to their scores. Any number of threads may share one.
Scorer: TypeAlias = Callable[[Matrix, int], Doubles]

DEFINITE_KERNELS = {name: kind for name, kind in FORMULAS.items() if kind().is_positive_definite()}


class KernelExpansion(NamedTuple):
    """`theta` has a column for each score, or is the vector of the only target."""

    kernel: Formula
    landmarks: Matrix
    theta: Doubles
    intercept: Doubles | float
    coef: Doubles | None = None  # Σ θᵢ lⁱ for each score, which serves the linear kernel

    @property
    def shape(self) -> tuple[int, ...]:
        return self.theta.shape[1:]

    def for_vector(self) -> KernelExpansion:
        """Return the expansion with one column of θ as that of a y which is a vector."""
        kernel, landmarks, theta, intercept, _ = self
        return KernelExpansion(kernel, landmarks, theta[:, 0], np.asarray(intercept).item())

    def scorer(self, threads: int) -> Scorer:
        if self.coef is not None:
            return LinearFunction(self.coef, self.intercept).scores
        kernel, landmarks, intercept = self.kernel, self.landmarks, self.intercept
        is_vector = not self.shape
        theta = self.theta.reshape(len(self.theta), -1)
        if np.count_nonzero(theta) < theta.size:
            used = np.flatnonzero(theta.any(axis=1))
            landmarks, theta = landmarks[used], theta[used]
        sums = KernelSums(kernel, landmarks, theta, threads)

        def scores(X: Matrix, threads: int) -> Doubles:
            z = sums.dot(X, threads) + intercept
            if not kernel.is_radial and not np.isfinite(z).all():
                raise ValueError(f"The {kernel.name} kernel overflows on X.")
            return z[:, 0] if is_vector else z

        return scores

    @staticmethod
    def check(state: State, shape: tuple[int, ...] | None = None) -> None:
        """Check an expansion whose scores must have this `shape`, if that is given."""
        shape = state.intercept(shape)
        if state.kernel(DEFINITE_KERNELS).is_linear:
            state.array("coef_", *shape, state.n)
        state.array("dual_coef_", state.landmarks(sparse=True), *shape)


class ExpansionStack(NamedTuple):
    """An expansion for each group g, with `gamma[g]`, over `points[bounds[g]:bounds[g + 1]]`.

    `theta` has a row for each score, and `intercept` one for each group.
    """

    kernel: Formula
    gamma: Doubles
    points: Doubles
    bounds: Indices
    theta: Doubles
    intercept: Doubles

    def scores(self, rows: GroupedRows, threads: int) -> Doubles:
        """Return a column for each score."""
        rows = replace(rows, X=as_doubles(rows.X, threads))
        z = np.empty((len(rows.X), len(self.theta)))
        rows.in_runs(lambda groups: write_scores(self, rows, groups, z), threads)
        return z

    def span(self, group: int) -> slice:
        return slice(self.bounds[group], self.bounds[group + 1])

    def member(self, group: int, vector: bool) -> KernelExpansion:
        """Return a copy of one group's expansion."""
        kernel = self.kernel.with_gamma(float(self.gamma[group]))
        points = self.points[self.span(group)].copy()
        theta = self.theta[:, self.span(group)]
        expansion = KernelExpansion(kernel, points, theta.T.copy(), self.intercept[group].copy())
        return expansion.for_vector() if vector else expansion

    @staticmethod
    def check(state: State, name: str, groups: int, n: int, most_points: int) -> tuple[int, int]:
        """Check the arrays called `name.field`, and return the numbers of points and scores."""
        count = len(state.array(f"{name}.points", None, n))
        scores = len(state.array(f"{name}.theta", None, count))
        state.array(f"{name}.intercept", groups, scores)
        state.require(name, (state.array(f"{name}.gamma", groups) > 0).all())
        bounds = state.array(f"{name}.bounds", groups + 1, kinds="i")
        sizes = np.diff(bounds)
        state.require(name, bounds[0] == 0 and bounds[-1] == count)
        state.require(name, ((sizes >= 0) & (sizes <= most_points)).all())
        return count, scores
