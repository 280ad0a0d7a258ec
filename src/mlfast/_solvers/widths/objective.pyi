from typing import final

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.formula import RadialKernel

STEP_BLOCKS: int
EVEN_ROWS: int

@final
class Objective:
    @property
    def value(self) -> float: ...
    @property
    def error(self) -> float: ...
    def __init__(
        self, places: Doubles, targets: Doubles, weights: Doubles, shares: Doubles, most_rows: int
    ) -> None: ...
    def pose(self, count: int, steps: Indices, kernel: RadialKernel) -> None: ...
    def evaluate(
        self, heights: Doubles, mixing: Doubles | None, alpha: float, threads: int
    ) -> None: ...
