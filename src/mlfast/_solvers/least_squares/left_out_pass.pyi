from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from mlfast._data.table import Pass, Table
from mlfast._data.types import Doubles, Indices

@final
class LeftOutPass(Pass): ...

def sum_left_out(
    table: Table,
    system: Any,
    band: Indices,
    least_rest: float,
    doubtful: NDArray[np.bool_],
    kept: Doubles | None,
) -> tuple[Doubles, bool]: ...
