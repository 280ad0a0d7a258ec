import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles

class Cholesky:
    condition: float
    usable: bool
    rank: int
    kept: NDArray[np.bool_]
    def __init__(
        self, frame: Doubles, covariance: Doubles, n: int, intercept: bool, ridge: float
    ) -> None: ...
    def solve(self, rows: Doubles) -> Doubles: ...
    def accurate_solution(self) -> tuple[Doubles, Doubles] | None: ...
