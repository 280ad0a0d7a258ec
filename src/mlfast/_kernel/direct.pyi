from typing import final

from mlfast._data.types import Doubles, Floats
from mlfast._kernel.formula import Formula

LARGEST_GAMMA: float

def has_ordinary_gamma(kernel: Formula) -> bool: ...

@final
class DirectSums:
    most_rows: int
    def __init__(self, kernel: Formula, Y: Floats, weights: Doubles) -> None: ...
    def dot(self, X: Doubles) -> Doubles | None: ...
