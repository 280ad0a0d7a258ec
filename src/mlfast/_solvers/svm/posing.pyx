"""The scale of a regression and the start of a one-class problem, for fits of any size."""

import numpy as np

from libc.math cimport fabs, isfinite, sqrt

# As a share of the spread of y. Times the default tol, it is still far above the rounding of y.
cdef double FINEST_SCALE = 1e-6


cdef double lower_quantile(double* values, Py_ssize_t count, double share) noexcept nogil:
    """Find it by Hoare's selection, which reorders the values."""
    cdef Py_ssize_t place = <Py_ssize_t>(share * (count - 1)), left = 0, right = count - 1, i, j
    cdef double pivot
    while left < right:
        pivot = values[place]
        i = left
        j = right
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i += 1
                j -= 1
        if j < place:
            left = i
        if place < i:
            right = j
    return values[place]


cdef TargetFrame frame_targets(const double* y, const double* bounds, Py_ssize_t count,
                               double epsilon, double* workspace) noexcept nogil:
    """The offset is the median, so that an outlier costs no digits.

    The scale is the standard deviation of y, unless the model works on a finer one. So with the
    default C and ε, and y that varies by 1 or more, it is 1, as in LIBSVM.
    """
    cdef TargetFrame frame = TargetFrame(0, 1)
    cdef Py_ssize_t others = 0, i
    cdef double typical, bound, spread, mean = 0, squares = 0
    for i in range(count):
        workspace[i] = bounds[i]
    bound = lower_quantile(workspace, count, 0.5)
    for i in range(count):
        workspace[i] = y[i]
    frame.offset = lower_quantile(workspace, count, 0.5)
    for i in range(count):
        workspace[others] = fabs(y[i] - frame.offset)
        others += y[i] != frame.offset
    if not others:
        return frame
    typical = lower_quantile(workspace, others, 0.9)
    if not isfinite(typical):
        return frame
    for i in range(count):
        workspace[i] = (y[i] - frame.offset) / typical
        mean += workspace[i]
    for i in range(count):
        squares += (workspace[i] - mean / count) ** 2
    # For normal data `typical` is 1.6 deviations. It is the smaller only if outliers set those.
    spread = typical * (sqrt(squares / count) if squares < 4 * count else 2)
    frame.scale = max(min(spread, max(bound, 10 * epsilon)), epsilon, FINEST_SCALE * spread)
    return frame


cdef double fill_in_order(const double* bounds, Py_ssize_t count, double nu,
                          double* coefs) noexcept nogil:
    """Give the first rows their bounds, up to a share `nu` of them all, and return that sum."""
    cdef double total = 0, before = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += bounds[i]
    total *= nu
    for i in range(count):
        if before + bounds[i] <= total:
            coefs[i] = bounds[i]
        else:
            coefs[i] = min(max(total - before, 0), bounds[i])
        before += bounds[i]
    return total


def target_frame(const double[::1] y not None, const double[::1] bounds not None, double epsilon):
    """Return the offset of a regression's targets, and what its `tol` is a share of."""
    if not 0 < y.shape[0] == bounds.shape[0]:
        raise ValueError("There must be one bound for each target.")
    cdef double[::1] workspace = np.empty(y.shape[0])
    cdef TargetFrame frame = frame_targets(&y[0], &bounds[0], y.shape[0], epsilon, &workspace[0])
    return frame.offset, frame.scale


def one_class_start(const double[::1] bounds not None, double nu):
    """Return feasible coefficients for the one-class problem, and their sum."""
    if not bounds.shape[0]:
        raise ValueError("There must be some rows.")
    start = np.empty(bounds.shape[0])
    cdef double[::1] coefs = start
    return start, fill_in_order(&bounds[0], bounds.shape[0], nu, &coefs[0])
