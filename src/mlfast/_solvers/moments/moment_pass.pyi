from mlfast._data.table import Pass, Table
from mlfast._data.types import Doubles

class MomentPass(Pass): ...

def sum_moments(
    table: Table, rooted: bool, only_targets: bool = False
) -> tuple[float, Doubles, Doubles, Doubles, Doubles, bool, float] | None: ...
