"""Least squares from a covariance, with an estimate of how many digits that loses.

It works in the variables of standard_form.py, written out here because a small fit takes less
time than a few NumPy calls.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, hypot, isfinite, sqrt

from mlfast._data.table cimport SHARED_SIZE
from mlfast._linalg.cholesky cimport Cholesky
from mlfast._runtime.pool cimport checkpoint, parallel_for_with_gil

# The most by which rounding may be magnified in an answer that is not refined: 13 digits remain.
cdef double MAX_GROWTH = 1e3
# Up to this, a covariance has full rank beyond doubt, and refinement on it converges at once.
MAX_CONDITION = 1e9


cdef class NormalEquations:
    """The equations for the first `n` columns of some unrooted moments, scaled to a unit diagonal.

    Constant columns are left out, and so are those that seem to depend on earlier ones; `rank`
    counts the rest. `usable` means that `condition` is moderate, and no column seemed dependent.
    `unexplained` is the least 1 − R² that `accurate_solution` has met.
    """

    cdef readonly double condition, unexplained
    cdef readonly bint usable
    cdef readonly Py_ssize_t rank
    cdef const double[::1] unit, origin, offset
    cdef const double[:, ::1] covariance
    cdef double[:, ::1] system
    cdef double[::1] scale
    cdef Cholesky factor
    cdef Py_ssize_t n
    cdef bint intercept

    def __cinit__(self, moments, Py_ssize_t n, bint intercept, double alpha, int threads):
        weight, self.unit, self.origin, self.offset, self.covariance = moments[:5]
        cdef double ridge = sqrt(alpha) / sqrt(weight), floor = 1 / MAX_CONDITION, spread
        cdef Py_ssize_t i
        # The last two rows hold the scale and the floors, since each array costs a microsecond.
        self.system = memory = np.zeros((n + 2, n))
        self.n, self.intercept, self.scale, self.unexplained = n, intercept, self.system[n], 1
        for i in range(n):
            self.system[n + 1, i], spread = floor, sqrt(self.moment(i, i))
            if spread > (DBL_EPSILON * fabs(self.mean(i)) if intercept else 0):
                self.scale[i] = 1 / (hypot(spread, ridge / self.unit[i]) if ridge else spread)
                self.rank += 1
        parallel_for_with_gil(fill_rows, <void*>self, 1 + n * n // SHARED_SIZE, threads)
        self.factor = Cholesky(memory[:n], memory[n + 1], threads)
        self.rank -= n - self.factor.rank
        self.condition = self.factor.condition_in(self.system[n + 1])  # the floors have served
        self.usable = self.condition * floor < 1 and self.factor.complete

    @property
    def kept(self):
        """Whether each column is in the factor."""
        return self.factor.kept & (np.asarray(self.scale) != 0)

    cdef inline double mean(self, Py_ssize_t j) noexcept nogil:
        return self.origin[j] + self.offset[j]

    cdef inline double moment(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        return self.covariance[i, j] + (0 if self.intercept else self.mean(i) * self.mean(j))

    cdef void fill(self, Py_ssize_t task) noexcept nogil:
        cdef Py_ssize_t tasks = 1 + self.n * self.n // SHARED_SIZE, i, j
        for i in range(task * self.n // tasks, (task + 1) * self.n // tasks):
            for j in range(i):
                self.system[i, j] = self.moment(i, j) * self.scale[i] * self.scale[j]
            self.system[i, i] = 1

    def solve(self, rows):
        """Return the inverse of the system times each row."""
        scale = np.asarray(self.scale)
        return np.multiply(self.factor.solve((rows * scale).T).T, scale, order="C")

    cdef double regress(self, Py_ssize_t target, double[::1] coef, double* intercept) except -1:
        """Solve for one column; return the factor by which its intercept's terms cancel."""
        cdef double total = self.mean(target), terms = 0, unit = self.unit[target]
        cdef double squares = self.moment(target, target), rest = squares
        cdef Py_ssize_t j
        for j in range(self.n):
            coef[j] = self.moment(target, j) * self.scale[j]
        self.factor.apply_inverse(coef)
        for j in range(self.n):
            coef[j] *= self.scale[j]
            total -= coef[j] * self.mean(j)
            rest -= coef[j] * self.moment(target, j)
            terms += fabs(coef[j] * self.mean(j))
            coef[j] *= unit / self.unit[j]
            if not isfinite(coef[j]):
                return INFINITY
        self.unexplained = min(self.unexplained, rest / squares if squares else 1)
        intercept[0] = total * unit if self.intercept else 0
        if not isfinite(intercept[0]):
            return INFINITY
        return terms / fabs(total) if self.intercept and terms > fabs(total) else 1

    def accurate_solution(self):
        """Return the other columns' coef and intercept in the user's units, or None if inexact."""
        cdef Py_ssize_t targets = len(self.covariance) - self.n, t
        coef_array, intercept_array = np.empty((targets, self.n)), np.empty(targets)
        cdef double[:, ::1] coef = coef_array
        cdef double[::1] intercept = intercept_array
        cdef bint accurate = True
        for t in range(targets):  # all of them, for the sake of `unexplained`
            if not self.condition * self.regress(self.n + t, coef[t], &intercept[t]) <= MAX_GROWTH:
                accurate = False
            checkpoint()
        return (coef_array, intercept_array) if accurate else None


cdef void fill_rows(void* equations, Py_ssize_t task, int slot) noexcept nogil:
    (<NormalEquations>equations).fill(task)
