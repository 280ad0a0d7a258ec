from mlfast._data.table import Pass, Table
from mlfast._data.types import Doubles

class MarginPass(Pass):
    def __init__(
        self,
        table: Table,
        centre: Doubles,
        scale: Doubles,
        scores: int = ...,
        blocks: int = ...,
        hinge: bool = ...,
        positive: int = ...,
        remember: bool = ...,
    ) -> None: ...
    def evaluate(
        self,
        theta: Doubles,
        hessian: bool = ...,
        threshold: float = ...,
        extra: Doubles | None = ...,
    ) -> tuple[float, float, float, Doubles, Doubles | None]: ...
    def keep_curvatures(self) -> None: ...
    def hessian_times(self, direction: Doubles, extra: Doubles | None = ...) -> Doubles: ...
    def multiply(self, theta: Doubles) -> Doubles: ...
    def combine(
        self, factors: Doubles, curvatures: Doubles | None = ...
    ) -> tuple[Doubles, Doubles | None]: ...
