"""The batches of kernel models, for a radial kernel with one width."""

from abc import abstractmethod
from typing import Any

import numpy as np

from mlfast._data.types import Floats
from mlfast._estimator.grouping.batches import Arrays, Batch
from mlfast._estimator.kernel_model import RidgeModel
from mlfast._estimator.kernel_parameters import KernelChoice
from mlfast._estimator.records import Report
from mlfast._estimator.svm import SupportVectorMachine
from mlfast._model.expansion import ExpansionStack
from mlfast._model.pairwise import PairwiseMachine
from mlfast._model.state import State
from mlfast._solvers.groups.rows import GroupedRows
from mlfast._solvers.small.fit import SmallFit
from mlfast._solvers.svm.machine import SupportVectors

# No small solver gives a group more landmarks than this.
MOST_POINTS = 1024


class KernelBatch(Batch):
    """The state holds the arrays of an `ExpansionStack`, and a "figure" for each group."""

    def serves(self, rows: GroupedRows) -> bool:
        if not super().serves(rows):
            return False
        kernel = self._choice(rows.X.shape[1]).kernel
        return bool(kernel.is_radial and np.ndim(kernel.gamma) == 0)

    def _choice(self, n_features: int) -> KernelChoice[Any]:
        choice: KernelChoice[Any] = self.template._own_kernel(n_features, None)
        return choice

    def fit(self, rows: GroupedRows) -> Arrays:
        found: Arrays = {}
        solved = self._solve(rows, found)
        theta, figure, kept = self._read(found)
        codes = rows.codes.take(rows.order)
        kept = np.flatnonzero(solved.take(codes) & kept)
        choice, points = self._choice(rows.X.shape[1]), found["points"]
        return {
            "solved": solved,
            "vector": rows.y.ndim == 1,
            "gamma": np.where(solved & choice.needs_rows, found["gamma"], choice.kernel.gamma),
            "sizes": rows.sizes,
            "bounds": kept.searchsorted(rows.starts),
            "places": kept - rows.starts.take(codes.take(kept)),
            "points": points if len(kept) == len(points) else points.take(kept, 0),
            "theta": np.ascontiguousarray(theta.take(kept, 0).T),
            "intercept": np.where(solved[:, None], found["intercept"], 0),
            "figure": np.where(solved, figure, 0),
        }

    @abstractmethod
    def _read(self, found: Arrays) -> tuple[Any, Any, Any]:
        """Return θ by row, each group's figure, and which rows are landmarks."""

    def apply(self, rows: GroupedRows) -> tuple[Floats, Any]:
        z = self._stack().scores(rows, self.threads)
        with np.errstate(all="ignore"):
            again = ~np.isfinite(np.einsum("it->i", z) + np.einsum("ij->i", rows.X))
        return z[:, 0] if self.state["vector"] else z, again

    def _stack(self) -> ExpansionStack:
        kernel = self._choice(self.state["points"].shape[1]).kernel
        return ExpansionStack(kernel, *(self.state[name] for name in ExpansionStack._fields[1:]))

    @staticmethod
    def check(state: State, name: str, groups: int, n: int) -> None:
        count, targets = ExpansionStack.check(state, name, groups, n, MOST_POINTS)
        state.require(name, targets == 1 if state.instance(f"{name}.vector", bool) else targets)
        state.array(f"{name}.solved", groups, kinds="b")
        state.array(f"{name}.sizes", groups, kinds="i")
        state.array(f"{name}.places", count, kinds="i")
        state.array(f"{name}.figure", groups, kinds="if")


class KernelRidgeBatch(KernelBatch):
    """Exact `KernelRidge`. A group's figure is its residual."""

    def _solver(self, rows: GroupedRows) -> SmallFit | None:
        solver: SmallFit | None = self.template._small_solver(rows.X.shape[1], None)
        return solver

    def _read(self, found: Arrays) -> tuple[Any, Any, Any]:
        return found["theta"], found["report"][:, 1], True

    def _fill(self, model: RidgeModel, group: int) -> None:
        record = self._stack().member(group, self.state["vector"])
        model._adopt(record, Report(residual=float(self.state["figure"][group])))


class SupportVectorBatch(KernelBatch):
    """A group's figure is its count of steps."""

    def _read(self, found: Arrays) -> tuple[Any, Any, Any]:
        return found["dual"], found["steps"][:, 0].astype(np.int64), found["dual"][:, 0] != 0

    def _machine(self, group: int) -> PairwiseMachine:
        stack = self._stack()
        kernel, points, theta, intercept, _ = stack.member(group, vector=False)
        support = self.state["places"][stack.span(group)]
        counts = np.array([len(support)])
        arrays = SupportVectors(support, points, counts, theta.T, np.asarray(intercept), None)
        return PairwiseMachine(kernel, arrays, int(self.state["sizes"][group]))


class SVRBatch(SupportVectorBatch):
    """`SVR`."""

    def _solver(self, rows: GroupedRows) -> SmallFit | None:
        choice, settings = self._choice(rows.X.shape[1]), self.template._settings()
        solver: SmallFit | None = self.template._small_solver(choice, settings)
        return solver

    def _fill(self, model: SupportVectorMachine, group: int) -> None:
        model._adopt(self._machine(group), Report(int(self.state["figure"][group])))
