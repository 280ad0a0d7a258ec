from typing import Any, final

from mlfast._data.types import Doubles
from mlfast._solvers.kernel_models.solution import SolverSettings
from mlfast._solvers.small.kernel_model import SmallKernelModel

@final
class SmallKernelLogistic(SmallKernelModel):
    def __init__(self, choice: Any, settings: SolverSettings, factors: Doubles) -> None: ...
