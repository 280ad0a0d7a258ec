from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles, Indices

MAX_GROWTH: float
MAX_CONDITION: float

class Regression(NamedTuple):
    slopes: Doubles
    doubtful: NDArray[np.bool_]
    figures: Doubles

class NormalEquations:
    intercept: bool
    condition: float
    unexplained: float
    usable: bool
    rank: int
    kept: NDArray[np.bool_]
    def __init__(
        self, moments: tuple[Any, ...], n: int, intercept: bool, alpha: float, threads: int
    ) -> None: ...
    def solve(self, rows: Doubles) -> Doubles: ...
    def regress(self) -> Regression: ...
    def doubts_a_step(
        self, regression: Regression, targets: Indices, residuals: Doubles
    ) -> NDArray[np.bool_]: ...
