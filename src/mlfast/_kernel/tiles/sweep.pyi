from typing import final

from mlfast._data.types import Doubles, Floats
from mlfast._kernel.tiles.columns import Columns, Weights
from mlfast._kernel.tiles.points import Points
from mlfast._kernel.tiles.strips import Strips

@final
class Sweep(Strips):
    def __init__(
        self, points: Points, columns: Columns, weights: Weights | None, threads: int
    ) -> None: ...
    def store(self, out: Floats) -> None: ...
    def add_product(self, out: Doubles) -> None: ...

def entry_cost(points: Points) -> int: ...
def sum_error(columns: Columns) -> float: ...
