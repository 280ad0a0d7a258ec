"""Gaussian elimination with complete pivoting, for rows and columns of very unlike sizes.

Unlike a reflection, it subtracts one row from another and touches no third. So equal rows cancel
exactly, and a huge entry leaves no rounding in the small ones.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs

from mlfast._data.table cimport SHARED_SIZE
from mlfast._runtime.pool cimport parallel_for

# What is left of a subtraction is only its rounding, if it is this share of the terms.
cdef double CANCELLED = 16 * DBL_EPSILON


cdef struct Step:
    double* rows  # those below the pivot's
    double* peaks  # of each of those, among the columns that may hold a pivot
    const double* pivot_row
    Py_ssize_t count, per_task, width, candidates, column


cdef inline double peak_of(const double* row, Py_ssize_t length) noexcept nogil:
    cdef double peak = 0
    cdef Py_ssize_t j
    for j in range(length):
        peak = max(peak, fabs(row[j]))
    return peak


cdef void clear_column(void* context, Py_ssize_t task, int slot) noexcept nogil:
    cdef Step step = (<Step*>context)[0]
    cdef double* row
    cdef double factor, rest
    cdef Py_ssize_t i, j
    for i in range(task * step.per_task, min((task + 1) * step.per_task, step.count)):
        row = step.rows + i * step.width
        factor = row[step.column] / step.pivot_row[step.column]
        if factor == 0:
            continue
        for j in range(step.width):
            rest = row[j] - factor * step.pivot_row[j]
            row[j] = rest if fabs(rest) > CANCELLED * fabs(row[j]) else 0
        row[step.column] = 0
        step.peaks[i] = peak_of(row, step.candidates)


def eliminate(double[:, ::1] matrix not None, Py_ssize_t candidates, importance, int threads):
    """Bring the first `candidates` columns to echelon form in place, and the others along.

    Each pivot is the largest entry that is left, once each row is multiplied by its `importance`.
    The columns keep their places, and the rows end in the order of their pivots.
    """
    cdef Py_ssize_t m = matrix.shape[0], width = matrix.shape[1], i, j, k, best, column
    cdef double[::1] factors = np.array(importance, np.float64), peaks = np.empty(m)
    cdef Step step
    if factors.shape[0] != m or not 0 <= candidates <= width:
        raise ValueError("The matrix does not match its pivots.")
    with nogil:
        for i in range(m):
            peaks[i] = peak_of(&matrix[i, 0], candidates)
        for k in range(m - 1):
            best = k
            for i in range(k + 1, m):
                if peaks[i] * factors[i] > peaks[best] * factors[best]:
                    best = i
            if not peaks[best] > 0:
                break
            for j in range(width):
                matrix[k, j], matrix[best, j] = matrix[best, j], matrix[k, j]
            peaks[k], peaks[best] = peaks[best], peaks[k]
            factors[k], factors[best] = factors[best], factors[k]
            column = 0
            for j in range(candidates):
                if fabs(matrix[k, j]) == peaks[k]:
                    column = j
                    break
            step = Step(&matrix[k + 1, 0], &peaks[k + 1], &matrix[k, 0], m - k - 1,
                        SHARED_SIZE // width + 1, width, candidates, column)
            parallel_for(clear_column, &step, (step.count - 1) // step.per_task + 1, threads)
