from typing import final

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.formula import Formula

@final
class CellPoints:
    def __init__(self, kernel: Formula, Z: Doubles, members: Indices) -> None: ...

@final
class CellFitter:
    def __init__(
        self, cells: CellPoints, targets: Doubles, ridges: Doubles, first_held: int, threads: int
    ) -> None: ...
    @property
    def theta(self) -> Doubles: ...
    @property
    def trial_theta(self) -> Doubles: ...
    def fit(self, first: int, end: int) -> None: ...

def cell_sums(
    cells: CellPoints, theta: Doubles, X: Doubles, rows: Indices, chosen: Indices, threads: int
) -> Doubles: ...
