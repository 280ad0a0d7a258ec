"""The loops that no matrix product gives: a warp, its gradient, and the Laplacian's gradient.

A column's warp is the line through its knots and their heights, continued beyond the ends. Each
row of `knots` ascends, and a column with few distinct values repeats its last knot.
"""

import numpy as np


cdef inline Py_ssize_t locate(const double* knots, Py_ssize_t count, double x,
                              double* fraction) noexcept nogil:
    """Return the segment that holds x or is nearest to it, and set how far along it x lies."""
    cdef Py_ssize_t k, segment = 0
    for k in range(1, count - 1):
        segment += (knots[k] <= x) & (knots[k] < knots[count - 1])
    cdef double along = (x - knots[segment]) / (knots[segment + 1] - knots[segment])
    # A constant column, whose heights are all equal, divides by 0. And no result may overflow.
    fraction[0] = along if -1e100 < along < 1e100 else 1e100 if along > 0 else -1e100
    return segment


def warp_rows(const double[:, ::1] X not None, const double[:, ::1] knots not None,
              const double[:, ::1] heights not None):
    """Return the height of each value."""
    cdef Py_ssize_t count = knots.shape[1], i, j, k
    if not (X.shape[1] == knots.shape[0] == heights.shape[0] and heights.shape[1] == count > 1):
        raise ValueError("The rows, the knots and the heights do not match.")
    result = np.empty((X.shape[0], X.shape[1]))
    cdef double[:, ::1] out = result
    cdef double fraction
    with nogil:
        for i in range(X.shape[0]):
            for j in range(X.shape[1]):
                k = locate(&knots[j, 0], count, X[i, j], &fraction)
                out[i, j] = heights[j, k] + fraction * (heights[j, k + 1] - heights[j, k])
    return result


def height_gradient(const double[:, ::1] X not None, const double[:, ::1] knots not None,
                    const double[:, :] gradient not None):
    """Turn a gradient in the result of `warp_rows` into one in the heights."""
    cdef Py_ssize_t count = knots.shape[1], i, j, k
    if not (X.shape[1] == knots.shape[0] == gradient.shape[1] and count > 1
            and X.shape[0] == gradient.shape[0]):
        raise ValueError("The rows, the knots and the gradient do not match.")
    result = np.zeros((knots.shape[0], count))
    cdef double[:, ::1] out = result
    cdef double fraction
    with nogil:
        for i in range(X.shape[0]):
            for j in range(X.shape[1]):
                k = locate(&knots[j, 0], count, X[i, j], &fraction)
                out[j, k] += (1 - fraction) * gradient[i, j]
                out[j, k + 1] += fraction * gradient[i, j]
    return result


def signed_sums(const double[:, ::1] pulls not None, rows):
    """Return Σⱼ pulls[j, i] sign(rows[i, k] - rows[j, k]) for each row i and feature k."""
    cdef const double[:, ::1] columns = np.ascontiguousarray(rows.T)
    cdef Py_ssize_t count = columns.shape[1], i, j, k
    if not pulls.shape[0] == pulls.shape[1] == count:
        raise ValueError("The pulls and the rows do not match.")
    result = np.zeros((columns.shape[0], count))
    cdef double[:, ::1] sums = result
    cdef double other, pull, value
    with nogil:
        for j in range(count):
            for k in range(columns.shape[0]):
                other = columns[k, j]
                for i in range(count):
                    pull, value = pulls[j, i], columns[k, i]
                    sums[k, i] += (pull if value > other else 0) - (pull if value < other else 0)
    return result.T
