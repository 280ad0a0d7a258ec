from mlfast._data.table import Pass, Table
from mlfast._data.types import Doubles

class Evaluation: ...
class GradientPass(Pass): ...

class Cost:
    size: int
    def at(self, theta: Doubles) -> tuple[float, Doubles]: ...
    def hessian_times(self, vector: Doubles) -> Doubles: ...

class RowCost(Cost):
    def __init__(
        self, table: Table, centre: Doubles, scale: Doubles, penalty: Doubles, intercept: bool
    ) -> None: ...

class MomentCost(Cost):
    rows: Cost | None
    def __init__(
        self,
        covariance: Doubles,
        mean: Doubles,
        penalty: Doubles,
        intercept: bool,
        rows: Cost | None,
        threads: int,
    ) -> None: ...
