"""The logarithms of sums of exp(-s) or exp(-√(2s)), for rows so far out that the sums underflow."""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport exp, log, sqrt

from mlfast._runtime.pool cimport parallel_for

cdef enum:
    TASK_VALUES = 1 << 17  # they take about 50 µs
    NEGLIGIBLE = 60  # a term whose log is this far below the largest adds nothing to any sum

cdef struct Job:
    const double* rows
    const double* points
    const double* log_weights
    double* out
    Py_ssize_t count, n_points, features, task_rows
    double scale
    bint is_rooted


cdef inline double squared_distance(const double* x, const double* y, Py_ssize_t features,
                                    double scale) noexcept nogil:
    cdef double[4] sums = [0, 0, 0, 0]  # four chains of additions overlap
    cdef Py_ssize_t j, k
    for j in range(0, features - 3, 4):
        for k in range(4):
            sums[k] += (scale * (x[j + k] - y[j + k])) ** 2
    for j in range(features & ~3, features):
        sums[0] += (scale * (x[j] - y[j])) ** 2
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef void sum_task(void* context, Py_ssize_t task, int slot) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef double largest, total, term
    cdef Py_ssize_t i, j
    for i in range(task * job.task_rows, min((task + 1) * job.task_rows, job.count)):
        largest, total = -DBL_MAX, 1
        for j in range(job.n_points):
            term = squared_distance(job.rows + i * job.features, job.points + j * job.features,
                                    job.features, job.scale)
            term = job.log_weights[j] - (sqrt(2 * term) if job.is_rooted else term)
            if term > largest:
                largest, total = term, total * exp(largest - term) + 1
            elif term - largest > -NEGLIGIBLE:
                total += exp(term - largest)
        job.out[i] = largest + log(total)


def log_sums(const double[:, ::1] rows not None, const double[:, ::1] points not None,
             const double[::1] log_weights not None, double gamma, bint is_rooted, int threads):
    """Return log Σ weight k(x, point), where s = γ ‖x - point‖². None is below float64's range."""
    cdef Py_ssize_t count = rows.shape[0], n_points = points.shape[0], features = rows.shape[1]
    if not (count and features == points.shape[1] > 0 and n_points == log_weights.shape[0] > 0):
        raise ValueError("The rows, the points and the weights do not match.")
    result = np.empty(count)
    cdef double[::1] out = result
    cdef Job job = Job(&rows[0, 0], &points[0, 0], &log_weights[0], &out[0], count, n_points,
                       features, TASK_VALUES // (n_points * features) + 1, sqrt(gamma), is_rooted)
    with nogil:
        parallel_for(sum_task, &job, (count - 1) // job.task_rows + 1, threads)
    return result
