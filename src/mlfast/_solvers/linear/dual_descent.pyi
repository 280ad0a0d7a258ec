from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices

class DualDescent:
    intercept: float
    beta: Doubles
    coef: Doubles
    def __init__(
        self,
        table: Table,
        rows: Indices,
        target: Doubles,
        lower: Doubles,
        upper: Doubles,
        ridge: Doubles,
        epsilon: float,
        stiffness: float,
        total: float | None,
    ) -> None: ...
    def sweep(self, tol: float) -> float: ...
