"""How far dense rows lie from one point, without a copy of the rows."""

import numpy as np

from cython cimport floating

from mlfast._runtime.pool cimport checkpoint

cdef enum:
    CHECKED_VALUES = 1 << 16  # between two looks for Ctrl-C


def squared_distances(
    const floating[:, :] X not None,
    const double[:] centre not None,
    const double[:] factors not None,
):
    """Return Σⱼ (factorⱼ (xⱼ - centreⱼ))² for each row."""
    cdef Py_ssize_t features = X.shape[1], i, j
    if not features or centre.shape[0] != features or factors.shape[0] != features:
        raise ValueError("There must be columns, and a centre and a factor for each.")
    result = np.empty(X.shape[0])
    cdef double[::1] distances = result
    cdef double deviation, total
    cdef Py_ssize_t checked_rows = CHECKED_VALUES // features + 1, next_check = checked_rows
    with nogil:
        for i in range(X.shape[0]):
            total = 0
            for j in range(features):
                deviation = factors[j] * (X[i, j] - centre[j])
                total += deviation * deviation
            distances[i] = total
            if i == next_check:
                checkpoint()
                next_check += checked_rows
    return result
