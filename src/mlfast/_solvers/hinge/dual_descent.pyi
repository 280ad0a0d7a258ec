from mlfast._data.table import Table
from mlfast._data.types import Doubles

class DualDescent:
    intercept: float
    beta: Doubles
    coef: Doubles
    def __init__(
        self,
        table: Table,
        target: Doubles,
        lower: Doubles,
        upper: Doubles,
        ridge: Doubles,
        epsilon: float,
        rho: float,
        total: float | None,
        squares: Doubles,
    ) -> None: ...
    def assign(self, beta: Doubles) -> None: ...
    def scores(self) -> Doubles: ...
    def sweep(self, tol: float) -> float: ...
