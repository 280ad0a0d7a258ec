from typing import final

from mlfast._data.types import Doubles
from mlfast._kernel.tiles.points import Points

class Gram:
    count: int
    single: bool
    error: float

class ComputedGram(Gram):
    def __init__(self, points: Points, error: float, width: int, threads: int) -> None: ...

@final
class StoredGram(Gram):
    def __init__(self, matrix: Doubles, error: float) -> None: ...
