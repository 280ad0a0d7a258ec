from typing import final

from mlfast._solvers.small.fit import SmallFit

@final
class SmallStatistics(SmallFit): ...
