from typing import Any

from mlfast._data.types import Doubles, Indices
from mlfast._solvers.groups.rows import GroupedRows

def write_scores(stack: Any, rows: GroupedRows, groups: Indices, out: Doubles) -> None: ...
