from typing import Any

from mlfast._solvers.groups.passes import GroupPass
from mlfast._solvers.groups.rows import GroupedRows

class LinearPass(GroupPass): ...

FEWEST_HIDDEN_ROWS: int
LEAST_HIDING_SHARE: float

def fit_linear(
    rows: GroupedRows,
    state: dict[str, Any],
    fit_intercept: bool,
    alpha: float,
    most_rows: int,
    may_keep_rows: bool,
    threads: int,
) -> None: ...
