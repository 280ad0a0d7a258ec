import numpy as np
from numpy.typing import NDArray

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._loss.losses import Loss
from mlfast._solvers.glm.standard_rows import StandardRows

class MarginPass(StandardRows):
    def __init__(
        self,
        table: Table,
        centre: Doubles,
        scale: Doubles,
        loss: Loss,
        blocks: int,
        remember: bool,
    ) -> None: ...
    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float, extra: Doubles | None = ...
    ) -> tuple[float, float, float, Doubles, Doubles | None]: ...
    def keep_curvatures(self) -> None: ...
    def curved_rows(self) -> NDArray[np.bool_]: ...
    def hessian_times(self, direction: Doubles, extra: Doubles | None = ...) -> Doubles: ...
    def hessian_moments(
        self, theta: Doubles, extra: Doubles | None = ...
    ) -> tuple[Doubles, Doubles]: ...
    def dual_point(
        self,
        theta: Doubles,
        step: Doubles,
        extra: Doubles | None = ...,
        extra_moves: Doubles | None = ...,
    ) -> tuple[float, float, Doubles, Doubles, Doubles | None]: ...
