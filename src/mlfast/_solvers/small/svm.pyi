from typing import Any, final

from mlfast._data.types import Doubles
from mlfast._solvers.small.kernel_fit import KernelFit
from mlfast._solvers.svm.problem import DualSettings

class SmallMachine(KernelFit): ...

@final
class SmallSVC(SmallMachine):
    def __init__(self, choice: Any, settings: DualSettings, C: float, factors: Doubles) -> None: ...

@final
class SmallSVR(SmallMachine):
    def __init__(self, choice: Any, settings: DualSettings, C: float, epsilon: float) -> None: ...

@final
class SmallOneClass(SmallMachine):
    def __init__(self, choice: Any, settings: DualSettings, nu: float) -> None: ...
