from typing import final

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.tiles.boxes import Boxes
from mlfast._kernel.tiles.points import Points

class Gram:
    count: int
    single: bool
    error: float
    cutoff: float
    threads: int
    def product(self, rows: Indices, columns: Indices, weights: Doubles) -> Doubles: ...

class ComputedGram(Gram):
    def __init__(self, points: Points, error: float, width: int, threads: int) -> None: ...
    def skip_below(self, cutoff: float, reach: float, boxes: Boxes) -> None: ...

@final
class StoredGram(Gram):
    def __init__(self, matrix: Doubles, error: float) -> None: ...
