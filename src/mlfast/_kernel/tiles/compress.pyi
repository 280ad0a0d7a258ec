from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

class Compressed(NamedTuple):
    data: NDArray[Any]
    indices: NDArray[np.int32]
    indptr: NDArray[np.int64]
    shape: tuple[int, int]

def compress(X: NDArray[Any], threads: int) -> Compressed: ...
