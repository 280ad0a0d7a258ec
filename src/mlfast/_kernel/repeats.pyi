import numpy as np
from numpy.typing import NDArray

from mlfast._kernel.compress import Compressed
from mlfast._validation import Doubles, Matrix

def group_repeats(
    X: Matrix | Compressed, labels: Doubles, rows: NDArray[np.intp], threads: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]: ...
