from mlfast._data.table import Pass, Table
from mlfast._data.types import Doubles

class ExactGradientPass(Pass): ...

def exact_descent_direction(
    table: Table, scale: Doubles, centre: Doubles, theta: Doubles
) -> Doubles: ...
