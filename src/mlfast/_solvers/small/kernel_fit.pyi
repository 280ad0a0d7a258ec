from typing import Any

from mlfast._solvers.small.fit import SmallFit

class KernelFit(SmallFit):
    choice: Any
