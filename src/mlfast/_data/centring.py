"""Take a linear kernel about a central row, so that an offset in the columns costs no digits.

A model with a free intercept is the same about any point.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from mlfast._data.types import FLOAT64, Doubles, Matrix

SAMPLE_ROWS = 255


def stored_majority(X: Matrix) -> NDArray[np.intp]:
    """Return each column's stored entries less its implicit zeros.

    Only where that is positive can an offset exceed the spread, and centring keep X sparse.
    """
    if isinstance(X, np.ndarray):
        return np.full(X.shape[1], len(X))
    return 2 * np.bincount(X.indices, minlength=X.shape[1]) - X.shape[0]


def central_row(X: Any) -> Doubles:
    """Return the median of a sample of the rows. A column that is mostly not stored gets 0."""
    sample = X[:: X.shape[0] // SAMPLE_ROWS + 1]
    if isinstance(X, np.ndarray):
        return np.asarray(np.median(sample, axis=0), FLOAT64)
    centre = np.zeros(X.shape[1])
    full = np.flatnonzero(stored_majority(X) > 0)
    centre[full] = np.median(sample[:, full].toarray(), axis=0)
    return centre


def about(X: Matrix, centre: Doubles) -> Matrix:
    """Return X - centre. A sparse X stays sparse."""
    if isinstance(X, np.ndarray):
        return np.asarray(np.subtract(X, centre, order="C"))
    shift = csr_array(centre[None])[np.zeros(X.shape[0], np.intp)]
    centred: Matrix = csr_array(X) - shift
    return centred
