from typing import final

from mlfast._solvers.descent.scaled_descent import DescentSettings
from mlfast._solvers.small.fit import SmallFit

@final
class SmallDescent(SmallFit):
    def __init__(self, settings: DescentSettings) -> None: ...
