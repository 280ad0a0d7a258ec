from mlfast._data.table import Table
from mlfast._data.types import Doubles

def sum_residuals(
    table: Table, scale: Doubles, centre: Doubles, theta: Doubles
) -> tuple[Doubles, Doubles]: ...
