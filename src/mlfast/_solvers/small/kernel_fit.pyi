from typing import Any

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._solvers.small.fit import SmallFit

class KernelFit(SmallFit):
    choice: Any
    def score_path(self, table: Table, penalties: Doubles, rows: Doubles) -> Doubles | None: ...
