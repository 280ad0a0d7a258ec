from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles

MAX_CONDITION: float

class NormalEquations:
    condition: float
    unexplained: float
    usable: bool
    rank: int
    kept: NDArray[np.bool_]
    def __init__(
        self, moments: tuple[Any, ...], n: int, intercept: bool, alpha: float, threads: int
    ) -> None: ...
    def solve(self, rows: Doubles) -> Doubles: ...
    def accurate_solution(self) -> tuple[Doubles, Doubles] | None: ...
