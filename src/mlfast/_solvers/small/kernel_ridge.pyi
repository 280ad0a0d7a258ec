from typing import Any, final

from mlfast._solvers.kernel_models.solution import SolverSettings
from mlfast._solvers.small.kernel_model import SmallKernelModel

@final
class SmallKernelRidge(SmallKernelModel):
    def __init__(self, choice: Any, settings: SolverSettings) -> None: ...
