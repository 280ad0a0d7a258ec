from collections.abc import Callable
from typing import final

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles
from mlfast._kernel.gram import Gram
from mlfast._solvers.svm.rounds import Rounds

def extent(target: Doubles, lower: Doubles, upper: Doubles) -> tuple[float, float]: ...

@final
class Decomposition(Rounds):
    def __init__(
        self,
        rows: NDArray[np.intp],
        target: Doubles,
        lower: Doubles,
        upper: Doubles,
        coefs: Doubles,
        epsilon: float,
        width: int,
        fresh: int,
        shrinking: bool,
        budget: int,
        watch: Callable[[int, float], bool] | None,
    ) -> None: ...
    def run(
        self, single: Gram | None, exact: Gram, tolerance: float, residuals: Doubles, known: bool
    ) -> tuple[float, float]: ...
