"""The losses of the kernel models and their derivatives, a row at a time."""

import numpy as np

cimport cython

from mlfast._runtime.pool cimport parallel_for

cdef enum:
    TASK_SCORES = 2048  # their exponentials take about 20 µs


@cython.final
cdef class _Job:
    cdef bint quadratic
    cdef const double[:, ::1] z, targets
    cdef const double[::1] weights
    cdef double[:, ::1] gradient, curvature
    cdef double[::1] values
    cdef Py_ssize_t step

    cdef void run(self, Py_ssize_t task) noexcept nogil:
        cdef Py_ssize_t i
        cdef double value = 0
        for i in range(task * self.step, min((task + 1) * self.step, self.z.shape[0])):
            value += row_loss(self.quadratic, &self.z[i, 0], self.z.shape[1], &self.targets[i, 0],
                              self.weights[i], &self.gradient[i, 0], &self.curvature[i, 0])
        self.values[task] = value


cdef void loss_task(void* job, Py_ssize_t task, int slot) noexcept nogil:
    (<_Job>job).run(task)


def check_targets(bint quadratic, Py_ssize_t rows, Py_ssize_t scores, targets, weights):
    """Refuse targets and weights with which `row_loss` would leave its arrays."""
    if (targets.shape != (rows, scores if quadratic else 1) or weights.shape != (rows,)
            or not (quadratic or 0 <= targets.min() <= targets.max() < max(scores, 2))):
        raise ValueError("The scores, the targets and the weights do not match.")


def evaluate_rows(bint quadratic, z, targets, weights, int threads):
    """Return Σ w loss, its gradient and its curvature."""
    check_targets(quadratic, *z.shape, targets, weights)
    cdef _Job job = _Job()
    job.quadratic, job.z, job.targets, job.weights = quadratic, z, targets, weights
    job.step = (16 if quadratic else 1) * TASK_SCORES // z.shape[1] + 1
    job.gradient = gradient = np.empty(z.shape)
    job.curvature = curvature = np.empty((len(z), 1 if quadratic else z.shape[1]))
    job.values = values = np.empty(len(z) // job.step + 1)
    with nogil:
        parallel_for(loss_task, <void*>job, job.values.shape[0], threads)
    return float(values.sum()), gradient, curvature
