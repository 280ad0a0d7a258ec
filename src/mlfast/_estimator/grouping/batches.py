"""The models of many groups as stacked arrays, which a small solver fits and one pass applies.

A batch's `state` has "solved", which marks the groups that it holds. It leaves out any group that
is large or numerically hard, and the estimator's own `fit` takes that one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mlfast._data.statistics import ColumnStatistics, merge_statistics
from mlfast._data.types import Doubles, Floats
from mlfast._estimator.base import fitted_copy, unlabelled
from mlfast._estimator.linear_model import SOLVED, DirectModel
from mlfast._estimator.progress import WatchedProgress
from mlfast._model.linear import LinearStack
from mlfast._model.state import State
from mlfast._runtime.pool import parallel_map
from mlfast._runtime.threads import thread_count
from mlfast._sklearn.protocol import CALLBACKS
from mlfast._solvers.groups.rows import GroupedRows
from mlfast._solvers.least_squares.summary import LinearSummary, RowCount
from mlfast._solvers.moments.covariance import Moments
from mlfast._solvers.moments.standard_form import LinearSolution
from mlfast._solvers.small.fit import SmallFit
from mlfast._solvers.small.grouped import fit_each_group
from mlfast._solvers.small.linear import least_squares_solver
from mlfast._solvers.small.statistics import SmallStatistics

Arrays: TypeAlias = dict[str, Any]

# Values in a block of rows, which stays in L2 beside the coefficients gathered for it.
BLOCK_VALUES = 1 << 15
# The columns of `SmallLeastSquares`'s counts.
COUNTS = ("weight", "n_rows", "rank")


class Batch(ABC):
    """`template` is an unfitted estimator."""

    def __init__(self, template: Any, state: Arrays, threads: int) -> None:
        self.template, self.state, self.threads = template, state, threads

    def serves(self, rows: GroupedRows) -> bool:
        """Check the parameters, and tell whether a small solver poses the template's problem."""
        WatchedProgress(self.template)  # a small fit ends before a time limit or a bar could matter
        thread_count(self.template.n_jobs)
        if hasattr(self.template, CALLBACKS) or (solver := self._solver(rows)) is None:
            return False
        targets = 0 if rows.y is None else rows.y[:1].size
        return bool(rows.sizes.min() <= solver.most_rows(rows.X.shape[1], targets))

    @abstractmethod
    def _solver(self, rows: GroupedRows) -> SmallFit | None:
        """Return a new solver."""

    def _solve(self, rows: GroupedRows, outputs: Arrays) -> NDArray[np.bool_]:
        """Add the solver's outputs, and return which groups it has solved."""

        def make_solver() -> SmallFit:
            solver = self._solver(rows)
            assert solver is not None
            return solver

        return fit_each_group(make_solver, rows, outputs, self.threads)

    @abstractmethod
    def fit(self, rows: GroupedRows) -> Arrays:
        """Return the state once these rows have been added."""

    def partial_fit(self, rows: GroupedRows) -> Arrays:
        """Do as `fit`, and keep all that is needed to add more rows."""
        return self.fit(rows)

    @abstractmethod
    def apply(self, rows: GroupedRows) -> tuple[Floats, Any]:
        """Return each row's output, and whether its group's own model must redo it."""

    def output(self, z: Floats, method: str) -> Any:
        """Turn what `apply` returned into a method's result."""
        return z

    def model(self, group: int, n: int) -> Any:
        """Return one group's ordinary estimator, which shares no array with the batch."""
        with fitted_copy(self.template, unlabelled(n)) as model:
            self._fill(model, group)
        return model

    @abstractmethod
    def _fill(self, model: Any, group: int) -> None:
        """Have a `fitted_copy` of the template adopt a group's fit."""

    @staticmethod
    @abstractmethod
    def check(state: State, name: str, groups: int, n: int) -> None:
        """Check the fields of the state, which are called `name.field`."""

    def _linear_scores(self, stack: LinearStack, rows: GroupedRows) -> tuple[Floats, Any]:
        z = self._by_block(rows, np.empty((len(rows.X), stack.coef.shape[1])), stack.scores)
        return z, ~np.isfinite(z).all(axis=1)

    def _by_block(self, rows: GroupedRows, out: Floats, compute: Callable[..., Floats]) -> Floats:
        """Fill `out` with `compute(X, codes)`, on the pool."""
        step = BLOCK_VALUES // (rows.X.shape[1] * out[:1].size or 1) + 256

        def fill(start: int) -> None:
            at = slice(start, start + step)
            with np.errstate(all="ignore"):
                out[at] = compute(rows.X[at], rows.codes[at])

        parallel_map(fill, range(0, len(out), step), self.threads)
        return out


class LinearBatch(Batch):
    """`LinearRegression` and `Ridge`: each group's rooted `Moments` and its coefficients."""

    _may_keep_rows = False

    def _solver(self, rows: GroupedRows) -> SmallFit | None:
        return least_squares_solver(self.template._objective(), self._may_keep_rows)

    def partial_fit(self, rows: GroupedRows) -> Arrays:
        self._may_keep_rows = True
        return self.fit(rows)

    def fit(self, rows: GroupedRows) -> Arrays:
        shapes = self._shapes(rows.X.shape[1], rows.y[:1].size)
        if self.state and self.state["coef"].shape[1:] != shapes["coef"]:
            raise ValueError("y must have as many targets as the earlier y had.")
        state: Arrays = {name: np.zeros((rows.count, *shape)) for name, shape in shapes.items()}
        state["solved"] = np.ones(rows.count, bool)
        for name in state if self.state else ():
            state[name][: len(self.state[name])] = self.state[name]
        state["counts"] = np.column_stack([state[name] for name in COUNTS])
        state["solved"] &= self._solve(rows, state) | (rows.sizes == 0)
        state |= zip(COUNTS, state.pop("counts").T.copy(), strict=True)
        unsolved = np.flatnonzero(~state["solved"])
        for name in shapes:
            state[name][unsolved] = 0
        return state | {"vector": self.state.get("vector", rows.y.ndim == 1)}

    def apply(self, rows: GroupedRows) -> tuple[Floats, Any]:
        z, again = self._linear_scores(self._stack(), rows)
        return z[:, 0] if self.state["vector"] else z, again

    def _stack(self) -> LinearStack:
        return LinearStack(self.state["coef"], self.state["intercept"])

    def _fill(self, model: DirectModel, group: int) -> None:
        own = {name: self.state[name][group].copy() for name in self._shapes(0, 0)}
        vector = self.state["vector"]
        if weight := float(own["weight"]):
            frame = np.ones_like(own["origin"]), own["origin"], own["offset"]
            moments = Moments(weight, *frame, own["root"], True, float(own["n_rows"]))
            model._update(LinearSummary(moments, vector))  # for the rank, and for partial_fit
            model._adopt(self._stack().member(group, vector), SOLVED)
        else:  # its moments were erased
            solution = LinearSolution(own["coef"], own["intercept"], int(own["rank"]))
            model._keep(solution, RowCount(int(own["n_rows"])), vector)

    @staticmethod
    def _shapes(n: int, targets: int) -> dict[str, tuple[int, ...]]:
        width = n + targets
        moments = {"weight": (), "origin": (width,), "offset": (width,), "root": (n + 1, width)}
        return moments | {"coef": (targets, n), "intercept": (targets,), "n_rows": (), "rank": ()}

    @staticmethod
    def check(state: State, name: str, groups: int, n: int) -> None:
        targets = np.shape(state.unchecked.get(f"{name}.intercept", [[]]))[-1]
        state.require(name, targets == 1 if state.instance(f"{name}.vector", bool) else targets)
        shapes = LinearBatch._shapes(n, targets)
        n_rows = state.array(f"{name}.n_rows", groups, *shapes.pop("n_rows"), finite=False)
        found = {k: state.array(f"{name}.{k}", groups, *shape) for k, shape in shapes.items()}
        solved = state.array(f"{name}.solved", groups, kinds="b")
        erased = (found["weight"] == 0) & (n_rows > 0)
        state.require(name, ((found["weight"] > 0) | erased)[solved].all())
        state.require(name, not np.isinf(n_rows).any())


class ScalerBatch(Batch):
    """`FeatureScaler`, which treats columns apart, and so takes all groups' side by side."""

    def _solver(self, rows: GroupedRows) -> SmallFit:
        self.template._centres()
        return SmallStatistics()

    def fit(self, rows: GroupedRows) -> Arrays:
        found: Arrays = {}
        solved = self._solve(replace(rows, y=None), found) | (rows.sizes == 0)
        stacked = found["statistics"].swapaxes(0, 1).copy()
        stacked[:, ~solved] = 0
        if self.state:
            earlier = self.state["statistics"]
            solved[: earlier.shape[1]] &= self.state["solved"]
            again = np.flatnonzero(rows.sizes[: earlier.shape[1]])
            parts = [_side_by_side(each[:, again]) for each in (earlier, stacked)]
            stacked[:, : earlier.shape[1]] = earlier
            if len(again):
                stacked[:, again] = np.reshape(merge_statistics(parts), (7, len(again), -1))
        with fitted_copy(self.template, unlabelled(stacked[0].size)) as whole:
            whole._fit_summary(_side_by_side(stacked))
        center, scale = (each.reshape(rows.count, -1) for each in (whole.center_, whole.scale_))
        stacked = np.reshape([*whole._statistics.values()], stacked.shape)
        return {"solved": solved, "statistics": stacked, "center": center, "scale": scale}

    def apply(self, rows: GroupedRows) -> tuple[Floats, Any]:
        center, scale = self.state["center"], self.state["scale"]
        out = self._by_block(
            rows,
            np.empty(rows.X.shape, rows.X.dtype),
            lambda X, codes: (X - center.take(codes, 0)) / scale.take(codes, 0),
        )
        return out, (infinite := np.isinf(out)).any() and infinite.any(axis=1)

    def _fill(self, model: Any, group: int) -> None:
        model._fit_summary(_side_by_side(self.state["statistics"][:, group].copy()))

    @staticmethod
    def check(state: State, name: str, groups: int, n: int) -> None:
        state.array(f"{name}.solved", groups, kinds="b")
        state.array(f"{name}.center", groups, n)
        state.require(name, (state.array(f"{name}.scale", groups, n) > 0).all())
        statistics = state.array(f"{name}.statistics", 7, groups, n, finite=False)
        state.require(name, not np.isnan(statistics).any())


def _side_by_side(statistics: Doubles) -> ColumnStatistics:
    return ColumnStatistics(*statistics.reshape(len(statistics), -1))
