from typing import final

from mlfast._data.types import Doubles
from mlfast._kernel.tiles.points import Points

@final
class Columns:
    points: Points
    capacity: int
    count: int
    targets: int
    def __init__(self, points: Points, capacity: int, targets: int) -> None: ...
    @staticmethod
    def of_all(points: Points, weights: Doubles | None, threads: int) -> Columns: ...
