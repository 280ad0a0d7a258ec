from typing import final

from mlfast._data.types import Doubles
from mlfast._solvers.small.fit import SmallFit

@final
class SmallLeaveOneOut(SmallFit):
    def __init__(self, fit_intercept: bool, alphas: Doubles, keep: bool) -> None: ...
