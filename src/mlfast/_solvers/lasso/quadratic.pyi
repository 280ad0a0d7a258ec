from typing import final

from mlfast._data.types import Doubles

@final
class Descent: ...

def minimise_quadratic(
    matrix: Doubles,
    linear: Doubles,
    lasso: Doubles,
    ridge: Doubles,
    positive: bool,
    slack: float,
    theta: Doubles,
) -> tuple[Doubles, Doubles]: ...
