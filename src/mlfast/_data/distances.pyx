"""How far rows lie from one point, without a copy of the rows."""

import numpy as np

from cython cimport floating
from libc.math cimport fmin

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


def sum_beyond(const double[:] squares not None, const double[:] weights, double limit,
               double total):
    """Return Σ square · weight / total over the squares above the limit. None weighs each as 1."""
    cdef Py_ssize_t i
    cdef double result = 0, square
    if weights is not None and weights.shape[0] != squares.shape[0]:
        raise ValueError("There must be one weight for each row.")
    for i in range(squares.shape[0]):
        square = fmin(squares[i], 1e300)  # a row of weight 0 may be infinitely far
        if square > limit:
            result += square * ((1 if weights is None else weights[i]) / total)
    return result
