from typing import Any, final

from mlfast._data.types import Doubles
from mlfast._solvers.lasso.penalty import ElasticPenalty

@final
class Sweeps:
    work: float
    is_settled: bool
    def __init__(
        self,
        columns: Any,
        curvatures: Doubles,
        means: Doubles,
        gradient: Doubles,
        penalty: ElasticPenalty,
        theta: Doubles,
        slack: float,
    ) -> None: ...
    def descend(self, least_gain: float, most_work: float) -> float: ...
    def rounding(self) -> Doubles: ...
