from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.table import Table
from mlfast._data.types import Indices
from mlfast._solvers.groups.rows import GroupedRows

class SmallFit:
    def most_rows(self, n: int, targets: int) -> int: ...
    def takes(self, table: Table) -> bool: ...
    def fit(self, table: Table) -> dict[str, Any] | None: ...
    def fit_groups(
        self, rows: GroupedRows, groups: Indices, outputs: dict[str, Any]
    ) -> NDArray[np.bool_]: ...
