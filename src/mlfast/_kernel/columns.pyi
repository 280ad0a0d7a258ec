from typing import final

from mlfast._kernel.points import Points
from mlfast._validation import Doubles

@final
class Columns:
    points: Points
    capacity: int
    count: int
    targets: int
    def __init__(self, points: Points, capacity: int, targets: int) -> None: ...
    @staticmethod
    def of_all(points: Points, weights: Doubles | None, threads: int) -> Columns: ...
