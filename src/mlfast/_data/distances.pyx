"""How far rows lie from one point, without a copy of the rows."""

import numpy as np

from libc.math cimport fmin

from mlfast._runtime.pool cimport parallel_for_with_gil

cdef enum:
    TASK_VALUES = 1 << 16  # they take about 50 µs

cdef struct Job:
    const char* values
    Py_ssize_t rows, features, row_step, column_step, task_rows
    bint single
    const double* centre
    const double* factors
    double* distances


cdef void distance_task(void* context, Py_ssize_t task, int slot) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef const char* at
    cdef double value, total
    cdef Py_ssize_t i, j
    for i in range(task * job.task_rows, min((task + 1) * job.task_rows, job.rows)):
        total = 0
        for j in range(job.features):
            at = job.values + i * job.row_step + j * job.column_step
            value = (<float*>at)[0] if job.single else (<double*>at)[0]
            total += (job.factors[j] * (value - job.centre[j])) ** 2
        job.distances[i] = total


def squared_distances(X, const double[::1] centre not None, const double[::1] factors not None,
                      int threads):
    """Return Σⱼ (factorⱼ (xⱼ - centreⱼ))² for each row."""
    cdef bint single = X.itemsize == 4  # a fused function takes longer to choose than a few rows do
    cdef const float[:, :] singles = X if single else None
    cdef const double[:, :] doubles = None if single else X
    cdef Py_ssize_t rows = len(X), features = X.shape[1]
    if not features or centre.shape[0] != features or factors.shape[0] != features:
        raise ValueError("There must be columns, and a centre and a factor for each.")
    result = np.empty(rows)
    if not rows:
        return result
    cdef double[::1] distances = result
    cdef const void* first = <void*>&singles[0, 0] if single else <void*>&doubles[0, 0]
    cdef Job job = Job(<char*>first, rows, features, X.strides[0], X.strides[1],
                       TASK_VALUES // features + 1, single, &centre[0], &factors[0], &distances[0])
    parallel_for_with_gil(distance_task, &job, (rows - 1) // job.task_rows + 1, threads)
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
