"""Pass each column through the broken line that joins its knots, and goes on beyond them.

Each row of `knots` ascends, and a column with few distinct values repeats its last knot.
"""

import numpy as np


def warp_rows(const double[:, ::1] X not None, const double[:, ::1] knots not None,
              const double[:, ::1] heights not None):
    """Return the height of each value."""
    cdef Py_ssize_t count = knots.shape[1], i, j, k, left, half
    if not (X.shape[1] == knots.shape[0] == heights.shape[0] and heights.shape[1] == count > 1):
        raise ValueError("The rows, the knots and the heights do not match.")
    result = np.empty((X.shape[0], X.shape[1]))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t[::1] segments = np.ones(X.shape[1], np.intp)
    cdef double along
    with nogil:
        for j in range(X.shape[1]):
            while segments[j] < count - 1 and knots[j, segments[j]] != knots[j, count - 1]:
                segments[j] += 1
        for i in range(X.shape[0]):
            for j in range(X.shape[1]):
                k, left = 0, segments[j]
                while left > 1:  # a bisection with no branch on the value
                    half = left >> 1
                    k += half * (knots[j, k + half] <= X[i, j])
                    left -= half
                along = (X[i, j] - knots[j, k]) / (knots[j, k + 1] - knots[j, k])
                # A constant column, whose heights are equal, divides by 0. And none may overflow.
                along = along if -1e100 < along < 1e100 else 1e100 if along > 0 else -1e100
                out[i, j] = heights[j, k] + along * (heights[j, k + 1] - heights[j, k])
    return result
