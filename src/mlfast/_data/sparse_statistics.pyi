import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles, Floats

def sparse_statistics(
    values: Floats,
    indices: NDArray[np.intp],
    starts: NDArray[np.intp],
    weights: Doubles,
    count: int,
) -> Doubles | None: ...
