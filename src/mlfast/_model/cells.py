"""Kernel expansions over overlapping cells, averaged where they overlap."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.formula import Formula
from mlfast._model.expansion import Scorer
from mlfast._model.state import State
from mlfast._solvers.cells.expansions import CellPoints, cell_sums
from mlfast._solvers.cells.partition import Partition
from mlfast._solvers.cells.routes import Router


class Votes(NamedTuple):
    """The sums of each cell that reaches a row. A row's run begins at its place in `starts`."""

    starts: Indices
    rows: Indices
    shares: Doubles
    sums: Doubles

    def means(self) -> Doubles:
        return np.add.reduceat(self.sums * self.shares[:, None], self.starts)

    def variances(self) -> Doubles:
        return self._replace(sums=np.square(self.sums - self.means()[self.rows])).means()


class Cells(NamedTuple):
    """`theta` has a row for each member of each cell in turn, and a column for each score."""

    partition: Partition
    theta: Doubles

    def scorer(self, kernel: Formula, points: Doubles) -> Scorer:
        """The members are rows of `points`."""
        votes = self.votes(kernel, points)
        return lambda X, threads: votes(np.ascontiguousarray(X, float), threads).means()

    def votes(self, kernel: Formula, points: Doubles) -> Callable[[Doubles, int], Votes]:
        router = Router(self.partition)
        cells = CellPoints(kernel, points, self.partition.members)
        theta = np.ascontiguousarray(self.theta, float)

        def votes(Z: Doubles, threads: int) -> Votes:
            starts, chosen, weights = router.route(Z)
            rows = np.arange(len(Z)).repeat(np.diff(starts, append=len(chosen)))
            shares = weights / np.add.reduceat(weights, starts)[rows]
            return Votes(starts, rows, shares, cell_sums(cells, theta, Z, rows, chosen, threads))

        return votes

    def state(self) -> dict[str, Any]:
        return self.partition._asdict() | {"theta": self.theta}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Cells:
        return cls(Partition._make(state[name] for name in Partition._fields), state["theta"])

    @staticmethod
    def check(state: State, name: str, points: int, features: int, scores: int) -> None:
        state.fields(name)
        members = state.array(f"{name}.members", None, None, kinds="i")
        state.require(name, members.size and 0 <= members.min() <= members.max() < points)
        count = len(members)
        state.array(f"{name}.axes", count - 1, features)
        state.array(f"{name}.thresholds", count - 1)
        state.require(name, state.array(f"{name}.reaches", count).min() > 0)
        state.array(f"{name}.theta", members.size, scores)
