"""The scores of a few rows, in less time than NumPy takes to hand over the GIL."""

import numpy as np

from mlfast._data.table cimport dot
from mlfast._runtime.memory cimport address

cdef object contiguous = np.ascontiguousarray, FLOAT64 = np.dtype(float)


cdef as_doubles(values):
    """Return them contiguous and aligned, which an array that was mapped from a file may not be."""
    array = contiguous(values, FLOAT64)
    return array.copy() if <size_t>address(array) % sizeof(double) else array


def linear_scores(X, slopes, intercept):
    """Return X @ slopes + intercept in float64. No term is skipped, so NaN in X shows."""
    X = as_doubles(X)
    coef = as_doubles(slopes.T)
    intercepts = as_doubles(intercept)
    cdef tuple shape = X.shape, scored = slopes.shape[1:]
    cdef Py_ssize_t rows = shape[0], n = shape[1], scores = scored[0] if scored else 1, i, a
    cdef Py_ssize_t step = intercepts.size > 1
    if len(slopes) != n or coef.size != n * scores or intercepts.size not in (1, scores):
        raise ValueError(f"The coefficients and intercepts do not match the {n} features of X.")
    result = np.empty((rows, *scored))
    cdef const double* values = <double*>address(X)
    cdef const double* weights = <double*>address(coef)
    cdef const double* constants = <double*>address(intercepts)
    cdef double* out = <double*>address(result)
    for i in range(rows):
        for a in range(scores):
            out[i * scores + a] = dot(values + i * n, weights + a * n, n) + constants[a * step]
    return result


def largest_columns(const double[:, :] z not None):
    """Return the first column at which each row is largest. No value may be NaN."""
    result = np.empty(z.shape[0], np.intp)
    cdef Py_ssize_t* out = <Py_ssize_t*>address(result)
    cdef Py_ssize_t best, i, a
    for i in range(z.shape[0]):
        best = 0
        for a in range(1, z.shape[1]):
            best = a if z[i, a] > z[i, best] else best
        out[i] = best
    return result
