"""Run a small solver on every group of a table, on the pool."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._solvers.groups.rows import GroupedRows
from mlfast._solvers.small.fit import SmallFit


def fit_each_group(
    make_solver: Callable[[], SmallFit], rows: GroupedRows, outputs: dict[str, Any], threads: int
) -> NDArray[np.bool_]:
    """Add the solver's outputs, or carry on from those given. Return which groups it has solved.

    What the outputs hold for any other group that has rows means nothing.
    """
    solved = np.zeros(rows.count, bool)

    def fit(groups: NDArray[np.intp]) -> None:
        solved[groups] = make_solver().fit_groups(rows, groups, outputs)

    fit(np.empty(0, np.intp))  # which adds the outputs
    rows.in_runs(fit, threads)
    return solved
