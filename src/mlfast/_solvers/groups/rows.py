"""A table whose rows are in numbered groups, in any order."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._runtime.lazy import Lazy
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.groups.counting import counting_sort

# Enough runs that the threads finish together, each with enough rows to hide Python's part.
RUNS_PER_THREAD, RUN_ROWS = 4, 2048


@dataclass(frozen=True)
class GroupedRows:
    """Row i is in group `codes[i]`, which is below `count`. A group may have no rows."""

    codes: Indices
    count: int
    X: Any
    y: Any = None
    weights: Doubles | None = None

    @Lazy
    def sizes(self) -> Indices:
        return np.bincount(self.codes, minlength=self.count)

    @Lazy
    def starts(self) -> Indices:
        """Where each group begins in `order`, and where the last ends."""
        return np.append(0, np.cumsum(self.sizes))

    @Lazy
    def order(self) -> Indices:
        """The rows by group, and within a group in their own order."""
        return counting_sort(self.codes, self.starts)

    def members(self, group: int) -> Indices:
        return self.order[self.starts[group] : self.starts[group + 1]]

    def in_runs(self, function: Callable[[Indices], None], threads: int) -> None:
        """Call `function` on runs of the groups that have rows, side by side."""
        groups = np.flatnonzero(self.sizes)
        runs = (
            1 if threads == 1 else min(RUNS_PER_THREAD * threads, len(self.order) // RUN_ROWS + 1)
        )
        edges = self.starts[groups].searchsorted(np.arange(1, runs) * len(self.order) // runs)
        parallel_map(function, [run for run in np.split(groups, edges) if len(run)], threads)

    def take(self, rows: Indices) -> Self:
        X, y, weights = (take(part, rows) for part in (self.X, self.y, self.weights))
        return replace(self, codes=self.codes[rows], X=X, y=y, weights=weights)


def take(table: Any, rows: Indices) -> Any:
    """Return some rows of an array, or of a pandas, polars or Arrow frame. None stays None."""
    if isinstance(table, np.ndarray):  # `take` is quicker, but would first copy a strided array
        return table.take(rows, axis=0) if table.flags.c_contiguous else table[rows]
    return table if table is None else table.take(rows) if hasattr(table, "take") else table[rows]
