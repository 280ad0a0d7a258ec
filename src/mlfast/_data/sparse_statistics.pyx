"""The statistics of `_column_statistics` for a CSR matrix, whose zeros are never visited."""

import numpy as np

from cython cimport floating
from libc.math cimport INFINITY, frexp, isinf, isnan, ldexp, sqrt

from mlfast._runtime.memory cimport address
from mlfast._runtime.pool cimport checkpoint

cdef enum:
    CHECKED_ROWS = 1024  # between two looks for Ctrl-C

cdef enum Stage:
    RANGE
    MEAN
    DEVIATIONS

cdef struct Column:
    double weight, low, high
    double anchor, offset, squares  # of the values times `shrink`, a power of two
    double shrink
    double stored_rows, stored_weight  # with NaN
    double zero_share  # of `weight`


cdef inline void add(Column* column, Stage stage, double value, double weight) noexcept nogil:
    cdef double deviation = value * column.shrink - column.anchor
    if stage == RANGE:
        column.weight += weight
        column.low, column.high = min(column.low, value), max(column.high, value)
    elif stage == MEAN:
        column.offset += weight / column.weight * deviation
    else:
        column.offset += weight / column.weight * deviation
        column.squares += weight / column.weight * deviation * deviation


cdef inline int visit(Stage stage, Column* columns, const floating[::1] values,
                      const Py_ssize_t[::1] indices, const Py_ssize_t[::1] starts,
                      const double[::1] weights) except -1 nogil:
    """Add the stored entries to their columns. Return whether any is infinite."""
    cdef Py_ssize_t i, k
    cdef Column* column
    for i in range(weights.shape[0]):
        for k in range(starts[i], starts[i + 1]):
            column = columns + indices[k]
            if stage == RANGE and isinf(values[k]):
                return True
            if stage == RANGE and weights[i]:
                column.stored_rows += 1
                column.stored_weight += weights[i]
            if weights[i] and not isnan(values[k]):
                add(column, stage, values[k], weights[i])
        if i % CHECKED_ROWS == 0:
            checkpoint()
    return False


def sparse_statistics(const floating[::1] values not None, const Py_ssize_t[::1] indices not None,
                      const Py_ssize_t[::1] starts not None, const double[::1] weights not None,
                      Py_ssize_t count):
    """Return rows of weight, low, high, anchor, offset and std for `count` columns; None at inf."""
    if starts.shape[0] != weights.shape[0] + 1 or values.shape[0] != indices.shape[0]:
        raise ValueError("The entries and the weights do not match.")
    table, result = np.zeros(count * sizeof(Column), np.uint8), np.empty((6, count))
    cdef double[:, ::1] out = result
    cdef Column* columns = <Column*>address(table)
    cdef Column* column
    cdef double total = 0, rows = 0, zeros
    cdef Py_ssize_t i, j
    cdef int exponent
    cdef bint infinite
    with nogil:
        for i in range(weights.shape[0]):
            total, rows = total + weights[i], rows + (weights[i] != 0)
        for j in range(count):
            columns[j].low, columns[j].high = INFINITY, -INFINITY
        infinite = visit(RANGE, columns, values, indices, starts, weights)
        for j in range(count):
            column, zeros = columns + j, 0
            # The count says exactly whether there are zeros; a difference of weights does not.
            if column.stored_rows < rows:
                zeros = max(total - column.stored_weight, 0)
                add(column, RANGE, 0, zeros)
            frexp(max(-column.low, column.high, 0), &exponent)
            column.shrink = ldexp(1, -min(max(exponent, -1000), 1000))
            column.zero_share = zeros / column.weight if zeros else 0
        visit(MEAN, columns, values, indices, starts, weights)
        for j in range(count):
            column = columns + j
            column.anchor = column.offset
            column.offset = -column.zero_share * column.anchor
            column.squares = column.zero_share * column.anchor * column.anchor
        visit(DEVIATIONS, columns, values, indices, starts, weights)
        for j in range(count):
            column = columns + j
            out[0, j], out[1, j], out[2, j] = column.weight, column.low, column.high
            out[3, j], out[4, j] = column.anchor / column.shrink, column.offset / column.shrink
            out[5, j] = sqrt(max(column.squares - column.offset * column.offset, 0)) / column.shrink
    return None if infinite else result
