"""The types of validated data."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats: TypeAlias = NDArray[Any]  # float64, or float32 where the caller asked to keep it
Doubles: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Matrix: TypeAlias = "Floats | csr_array[Any, tuple[int, int]]"

FLOAT64 = np.dtype(np.float64)
FLOAT32 = np.dtype(np.float32)
EPSILON = float(np.finfo(np.float64).eps)


def is_sparse(X: object) -> bool:
    """Tell whether X is a SciPy sparse matrix or array."""
    return hasattr(type(X), "tocsr")
