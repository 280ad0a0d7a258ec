from typing import final

from mlfast._solvers.small.fit import SmallFit

def most_moment_rows(n: int, targets: int, alpha: float) -> int: ...

@final
class SmallLeastSquares(SmallFit):
    def __init__(self, fit_intercept: bool, alpha: float, may_keep_rows: bool = False) -> None: ...
