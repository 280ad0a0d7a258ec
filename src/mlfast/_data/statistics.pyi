from collections.abc import Sequence
from typing import NamedTuple

from mlfast._data.table import Pass
from mlfast._data.types import Doubles, Matrix

class StatisticsPass(Pass): ...

class ColumnStatistics(NamedTuple):
    weight: Doubles
    low: Doubles
    high: Doubles
    anchor: Doubles
    offset: Doubles
    std: Doubles
    epsilon: Doubles

def column_statistics(X: Matrix, weights: Doubles | None, threads: int) -> ColumnStatistics: ...
def merge_statistics(parts: Sequence[ColumnStatistics]) -> ColumnStatistics: ...
def without_extremes(statistics: ColumnStatistics, noise_epsilons: float) -> ColumnStatistics: ...
