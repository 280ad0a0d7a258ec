"""Join the classes' sums into a decision for each pair, and count the pairs that each class wins.

As NumPy calls, each of which hands the GIL to another thread, this slowed small predictions.
"""

import numpy as np

from mlfast._data.table cimport SHARED_SIZE


cdef void add_halves(const double[:, :] sums, Py_ssize_t classes, double[:, ::1] z) noexcept nogil:
    cdef Py_ssize_t others = classes - 1, row, pair, i, j
    for row in range(z.shape[0]):
        pair = 0
        for i in range(classes):
            for j in range(i + 1, classes):
                z[row, pair] = sums[row, i * others + j - 1] + sums[row, j * others + i]
                pair += 1


def join_pairs(const double[:, :] sums not None, Py_ssize_t classes):
    """Add up the two columns that `pair_columns` gives for each pair."""
    if sums.shape[1] != classes * (classes - 1) or classes < 2:
        raise ValueError("The sums do not match the classes.")
    result = np.empty((sums.shape[0], sums.shape[1] // 2))
    cdef double[:, ::1] z = result
    if sums.shape[0] * sums.shape[1] <= SHARED_SIZE:
        add_halves(sums, classes, z)
    else:
        with nogil:
            add_halves(sums, classes, z)
    return result


cdef void count_wins(const double[:, :] z, double[:, ::1] won) noexcept nogil:
    cdef Py_ssize_t classes = won.shape[1], row, pair, own, i, j
    cdef bint wins
    won[:, :] = 0
    for row in range(z.shape[0]):
        pair = 0
        for i in range(classes):
            own = 0
            for j in range(i + 1, classes):
                wins = z[row, pair] > 0
                own += wins
                won[row, j] += 1 - wins
                pair += 1
            won[row, i] += own


def count_votes(const double[:, :] z not None, Py_ssize_t classes):
    """Count the pairs that each class wins, in each row."""
    if z.shape[1] != classes * (classes - 1) // 2 or classes < 2:
        raise ValueError("The decisions do not match the classes.")
    result = np.empty((z.shape[0], classes))
    cdef double[:, ::1] won = result
    if z.shape[0] * z.shape[1] <= SHARED_SIZE:
        count_wins(z, won)
    else:
        with nogil:
            count_wins(z, won)
    return result
