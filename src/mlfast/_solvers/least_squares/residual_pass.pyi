from typing import final

from mlfast._data.table import Pass, Table
from mlfast._data.types import Doubles

@final
class ResidualPass(Pass): ...

def sum_residuals(
    table: Table, scale: Doubles, centre: Doubles, theta: Doubles
) -> tuple[Doubles, Doubles]: ...
