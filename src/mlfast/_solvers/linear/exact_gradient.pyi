from mlfast._solvers.linear.table import Pass, Table
from mlfast._validation import Doubles

class ExactGradientPass(Pass): ...

def exact_descent_direction(
    table: Table, scale: Doubles, centre: Doubles, theta: Doubles
) -> Doubles: ...
