"""How widely dense rows are spread, which is what the default γ is chosen from."""

import numpy as np

from cython cimport floating

from mlfast._runtime.pool cimport checkpoint

cdef enum:
    CHECKED_VALUES = 1 << 16  # between two looks for Ctrl-C


def dense_moments(const floating[:, :] X not None, const double[::1] weights):
    """Return the column means, the sum of the column variances, and whether any two rows differ.

    `weights` may be None. Deviations are from a row of the data, so an offset costs no digits.
    """
    cdef Py_ssize_t count = X.shape[0], features = X.shape[1], origin = 0, i, j
    cdef bint weighted = weights is not None, varies = False
    if not count or (weighted and weights.shape[0] != count):
        raise ValueError("There must be rows, and one weight for each.")
    means_array = np.zeros(features)
    cdef double[::1] means = means_array, squares = np.zeros(features)
    cdef double deviation, share = 1.0 / count, total = 0, spread = 0
    with nogil:
        for i in range(count if weighted else 0):
            if weights[i] > weights[origin]:
                origin = i
            total += weights[i]
        for i in range(count):
            if weighted:
                share = weights[i] / total
            for j in range(features if share else 0):
                deviation = <double>X[i, j] - X[origin, j]
                means[j] += share * deviation
                squares[j] += share * deviation * deviation
                varies |= deviation != 0
            if i % (CHECKED_VALUES // features + 1) == 0:
                checkpoint()
        for j in range(features):
            spread += squares[j] - means[j] * means[j]
            means[j] += X[origin, j]
    return means_array, spread, varies
