from typing import final

from mlfast._data.types import Doubles, Indices
from mlfast._kernel.tiles.points import Layout, Points

@final
class Columns:
    points: Points
    capacity: int
    count: int
    def __init__(self, points: Points, capacity: int) -> None: ...
    @staticmethod
    def of(points: Points, members: Indices | None, threads: int) -> Columns: ...

@final
class Weights:
    count: int
    targets: int
    def __init__(self, layout: Layout, capacity: int, targets: int) -> None: ...
    @staticmethod
    def of_rows(layout: Layout, rows: Doubles) -> Weights: ...
