"""Gradient descent on a small table's moments, in the variables of moments/standard_form.py.

The costs and the loops are those of the general solver. They let go of the GIL if they run long.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, hypot, isfinite, sqrt

from mlfast._solvers.descent import quadratic, scaled_descent
from mlfast._solvers.small import least_squares

from mlfast._data.table cimport VALUE_WORK
from mlfast._runtime.memory cimport address
from mlfast._solvers.moments.moment_pass cimport MomentFields, MomentPass
from mlfast._solvers.small.fit cimport SmallFit


@cython.final
cdef class SmallDescent(SmallFit):
    """The outputs of one fit are "coef", "intercept", the "costs" by step, and "converged"."""

    cdef object settings
    cdef bint fit_intercept, is_conjugate
    cdef double alpha, weight, damping
    cdef Py_ssize_t width
    cdef MomentPass sums
    # These have an entry for each feature and then each target.
    cdef double* centre
    cdef double* scale
    cdef double* mean  # of the standardised column

    def __cinit__(self, settings):
        self.settings = settings
        self.fit_intercept = settings.intercept
        self.is_conjugate = settings.rate is None
        self.alpha = settings.alpha

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        return least_squares.most_moment_rows(n, targets, self.alpha)

    cdef double work(self):
        return self.width * self.table.n_rows * (self.width / 2.0 + VALUE_WORK)

    cdef int prepare(self) except -1:
        cdef Py_ssize_t width = self.n + self.targets
        self.width = width
        self.centre = self.doubles(width * (6 + self.n))
        self.scale = self.centre + width
        self.mean = self.scale + width
        self.sums = MomentPass(self.table, False)
        self.sums.result = MomentFields(
            &self.weight, self.mean + width, self.mean + 2 * width, self.mean + 3 * width)
        return 0

    cdef bint solve(self) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.width):
            self.scale[j] = 1
        if self.groups or not self.sums.sum_ordinary(self.scale, NULL):
            return False
        self.damping = sqrt(self.alpha) / sqrt(self.weight)
        for j in range(self.width):
            self.standardise(j)
        return True

    cdef void standardise(self, Py_ssize_t j) noexcept nogil:
        cdef MomentFields moments = self.sums.result
        cdef double mean = moments.origin[j] + moments.offset[j]
        cdef double std = sqrt(max(moments.matrix[min(j, self.n) * self.width + j], 0))
        cdef double spread = std if self.fit_intercept else hypot(mean, std)
        self.centre[j] = mean if self.fit_intercept else 0
        if j >= self.n:
            self.scale[j] = 1 / spread if spread else 1
        elif spread > DBL_EPSILON * fabs(self.centre[j]):
            self.scale[j] = 1 / hypot(spread, self.damping * self.is_conjugate)
        else:
            self.scale[j] = 0
        self.mean[j] = ((moments.origin[j] - self.centre[j]) + moments.offset[j]) * self.scale[j]

    cdef dict result(self):
        cdef Py_ssize_t target
        spreads = np.array([1 / self.scale[self.n + target] for target in range(self.targets)])
        loops, self.outputs["costs"] = scaled_descent.descend_on_costs(
            [self.cost_of(target) for target in range(self.targets)],
            [self.start_of(target) for target in range(self.targets)], spreads, self.settings)
        self.outputs["converged"] = all([loop.converged for loop in loops])
        for target in range(self.targets):
            if not self.write(target, loops[target].theta):
                return None
        return self.outputs

    cdef cost_of(self, Py_ssize_t target):
        cdef Py_ssize_t n = self.n, i, j, row, column
        block = np.empty((n + 5, n + 1))
        cdef double[:, ::1] out = block
        for i in range(n + 1):
            row = i + target * (i == n)
            out[0, i], out[1, i], out[2, i] = self.centre[row], self.scale[row], self.mean[row]
            out[3, i] = min((self.damping * self.scale[row]) ** 2, 1e300)
            for j in range(n + 1):
                column = j + target * (j == n)
                out[4 + i, j] = (self.sums.result.matrix[min(i, j) * self.width + max(row, column)]
                                 * self.scale[column] * self.scale[row])
        penalty = block[3, :n]
        rows = quadratic.RowCost(
            self.table.with_targets(target), block[0], block[1], penalty, self.fit_intercept)
        return quadratic.MomentCost(
            block[4:], block[2], penalty, self.fit_intercept, rows, self.table.threads)

    cdef start_of(self, Py_ssize_t target):
        """Conjugate directions start from the mean, and textbook steps from 0."""
        cdef Py_ssize_t column = self.n + target, j
        cdef double at_centre = 0
        cdef const double[:] coef
        earlier = self.settings.start
        if earlier is None and self.is_conjugate:
            return None
        start = np.zeros(self.n + 1)
        cdef double* theta = <double*>address(start)
        if earlier is not None:
            coef, at_centre = earlier.coef[target], earlier.intercept[target]
            if coef.shape[0] != self.n:
                raise ValueError("The start does not match the table.")
            for j in range(self.n):
                at_centre += coef[j] * self.centre[j]
                if self.scale[j]:
                    theta[1 + j] = coef[j] / self.scale[j] * self.scale[column]
        if self.fit_intercept:
            theta[0] = (at_centre - self.centre[column]) * self.scale[column]
        return start

    cdef bint write(self, Py_ssize_t target, const double[::1] theta) except -1:
        """Convert θ to the user's units, and tell whether it is finite there."""
        cdef Py_ssize_t n = self.n, j
        cdef double* coef = self.by_group("coef", (self.targets, n)) + target * n
        cdef double* intercept = self.by_group("intercept", (self.targets,)) + target
        cdef double spread = 1 / self.scale[n + target], shift = 0
        for j in range(n):
            coef[j] = theta[1 + j] * spread * self.scale[j]
            shift += coef[j] * self.centre[j]
        intercept[0] = self.centre[n + target] - shift + theta[0] * spread
        return isfinite(intercept[0])
