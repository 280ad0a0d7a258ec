"""Minimise ½ θᵀQθ − linear·θ + Σ (lasso |θ| + ½ ridge θ²), with exact zeros.

Sweeps of coordinate descent find the signs (Friedman, Hastie and Tibshirani, 2010). They are slow
on correlated columns, so once they have cost as much as a Cholesky factor, one solves for the
coefficients that are not 0. A coefficient that reaches 0 on the way leaves the factor, as in the
active-set method of Osborne, Presnell and Turlach (2000).
"""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport copysign, fabs, hypot, sqrt
from libc.string cimport memmove

from mlfast._data.table cimport active_kernels
from mlfast._linalg.serial.triangular cimport cholesky, substitute_vector, triangular_workspace
from mlfast._linalg.view cimport View
from mlfast._runtime.pool cimport checkpoint
from mlfast._runtime.simd.micro_linear cimport LinearKernels

from mlfast._linalg.cholesky import Cholesky

cdef enum:
    SWEEP_COST = 6  # of a multiply-add in a sweep, beside one in a factor
    SERIAL_FACTOR = 1000  # Ctrl-C can wait for a factor of this size
    IDLE_FACTORS = 4  # in a row that gain nothing, before rounding is blamed

# This share of the diagonal gives dependent columns a long step, which ends where a sign changes.
cdef double JITTER = 1e-13
# A free coefficient's slack is this share of the least. A rare class magnifies its intercept's.
cdef double FREE_SHARE = 1e-4
# The rounding of a slope, as a share of the magnitudes of its terms.
cdef double ROUNDING = 8 * DBL_EPSILON


@cython.final
cdef class Descent:
    cdef const LinearKernels* kernels
    cdef const double[:, ::1] matrix
    cdef const double[::1] linear, lasso, ridge
    cdef double[::1] theta
    cdef double[::1] pull  # linear − Qθ
    cdef double[::1] allowance  # the rounding of each pull
    cdef double[::1] rest, step, cosines, sines, workspace
    cdef double[:, ::1] factor
    cdef Py_ssize_t[::1] support
    cdef Py_ssize_t size
    cdef bint positive
    cdef double slack, jitter, least_lasso

    cdef inline double curvature(self, Py_ssize_t j) noexcept nogil:
        return self.matrix[j, j] + self.ridge[j]

    cdef void move(self, Py_ssize_t j, double value) noexcept nogil:
        self.kernels.add_row(&self.matrix[j, 0], False, self.theta[j] - value, &self.pull[0],
                             self.size)
        self.theta[j] = value

    cdef double refresh(self) noexcept nogil:
        """Compute the pulls afresh, and return the objective."""
        cdef double length = 0, value = 0, x
        cdef Py_ssize_t j
        self.pull[:] = self.linear
        for j in range(self.size):
            if self.theta[j]:
                self.kernels.add_row(&self.matrix[j, 0], False, -self.theta[j], &self.pull[0],
                                     self.size)
                length += sqrt(self.matrix[j, j]) * fabs(self.theta[j])
        for j in range(self.size):
            x = self.theta[j]
            self.allowance[j] = ROUNDING * (
                fabs(self.linear[j]) + sqrt(self.matrix[j, j]) * length + self.ridge[j] * fabs(x))
            if x:
                value += (self.lasso[j] * fabs(x)
                          + x * (self.ridge[j] * x - self.linear[j] - self.pull[j]) / 2)
        return value

    cdef inline bint is_settled(self, Py_ssize_t j) noexcept nogil:
        """Tell whether a coefficient meets its condition of optimality."""
        cdef double pull = self.pull[j] - self.ridge[j] * self.theta[j]
        cdef double allowed = self.slack * (self.lasso[j] or self.least_lasso) + self.allowance[j]
        if not self.matrix[j, j] > 0:
            return self.theta[j] == 0 or self.lasso[j] == 0
        if self.theta[j]:
            return not fabs(pull - copysign(self.lasso[j], self.theta[j])) > allowed
        return not (pull if self.positive else fabs(pull)) > self.lasso[j] + allowed

    cdef Py_ssize_t sweep(self) noexcept nogil:
        """Solve for each coefficient in turn, and return how many have moved."""
        cdef Py_ssize_t moves = 0, j
        cdef double pull, excess
        for j in range(self.size):
            if self.is_settled(j):
                continue
            pull = self.pull[j] + self.matrix[j, j] * self.theta[j]
            excess = (pull if self.positive else fabs(pull)) - self.lasso[j]
            self.move(j, copysign(excess, pull) / self.curvature(j)
                      if excess > 0 and self.matrix[j, j] > 0 else 0)
            moves += 1
        return moves

    cdef Py_ssize_t find_support(self) noexcept nogil:
        cdef Py_ssize_t count = 0, j
        for j in range(self.size):
            self.support[count] = j
            count += self.theta[j] != 0 and self.matrix[j, j] > 0
        return count

    cdef int factorise(self, Py_ssize_t count) except -1 nogil:
        """Return whether the factor is complete."""
        cdef Py_ssize_t i, k
        if count > self.factor.shape[0]:
            with gil:
                i = min(count + count // 2, self.size)
                self.factor = np.empty((i, i + 1))
                self.workspace = np.empty(triangular_workspace(i))
        for i in range(count):
            for k in range(i):
                self.factor[i, k] = self.matrix[self.support[i], self.support[k]]
            self.factor[i, i] = self.curvature(self.support[i]) * (1 + self.jitter)
        if count <= SERIAL_FACTOR:
            return cholesky(self.root(count), NULL, &self.workspace[0]) == count
        with gil:
            return Cholesky(np.asarray(self.factor)[:count, :count], np.zeros(count), 1).complete

    cdef inline View root(self, Py_ssize_t count) noexcept nogil:
        return View(&self.factor[0, 0], count, count, self.factor.shape[1], 1)

    cdef int solve_support(self, Py_ssize_t count) except -1 nogil:
        """Move to the least point that changes no sign. The pulls are then out of date."""
        cdef Py_ssize_t i, j, blocked
        cdef double length
        for i in range(count):
            j = self.support[i]
            self.rest[i] = (self.pull[j] - self.ridge[j] * self.theta[j]
                            - copysign(self.lasso[j], self.theta[j]))
        while count:
            self.step[:count] = self.rest[:count]
            substitute_vector(self.root(count), &self.step[0], False)
            substitute_vector(self.root(count), &self.step[0], True)
            length, blocked = 1, -1
            for i in range(count):
                j = self.support[i]
                if ((self.lasso[j] or self.positive) and (self.step[i] < 0) != (self.theta[j] < 0)
                        and self.step[i]
                        and fabs(self.theta[j]) <= length * fabs(self.step[i])):
                    length, blocked = fabs(self.theta[j] / self.step[i]), i
            for i in range(count):
                self.theta[self.support[i]] += length * self.step[i]
                self.rest[i] *= 1 - length
                if self.positive:
                    self.theta[self.support[i]] = max(self.theta[self.support[i]], 0)
            if blocked < 0:
                break
            self.theta[self.support[blocked]] = 0
            count -= 1
            self.remove(blocked, count)
            checkpoint()
        return 0

    cdef void remove(self, Py_ssize_t place, Py_ssize_t left) noexcept nogil:
        """Take a row out of the factor, and make it triangular again by Givens's rotations."""
        cdef Py_ssize_t i, k
        cdef double* row
        cdef double carried, length
        for i in range(place, left):
            self.support[i], self.rest[i] = self.support[i + 1], self.rest[i + 1]
            row = &self.factor[i, 0]
            memmove(row, &self.factor[i + 1, 0], (i + 2) * sizeof(double))
            carried = row[place]
            for k in range(place, i):
                row[k] = self.cosines[k] * carried + self.sines[k] * row[k + 1]
                carried = self.cosines[k] * row[k + 1] - self.sines[k] * carried
            length = hypot(carried, row[i + 1])
            self.cosines[i], self.sines[i], row[i] = carried / length, row[i + 1] / length, length

    cdef int run(self) except -1 nogil:
        cdef double least = self.refresh(), work = 0, value
        cdef Py_ssize_t idle = 0, moves, count
        while idle < IDLE_FACTORS:
            moves = self.sweep()
            if not moves:
                self.refresh()
                if not self.sweep():
                    return 0
            checkpoint()
            work += SWEEP_COST * (moves + 8.0) * self.size
            count = self.find_support()
            if work < count * (count * (count / 6.0 + SWEEP_COST)):
                continue
            work = 0
            if count and self.factorise(count):
                self.solve_support(count)
            elif count:
                self.jitter *= 10
            value = self.refresh()
            idle = 0 if value < least - ROUNDING * fabs(value) else idle + 1
            least = min(least, value)
        return 0


def minimise_quadratic(
    const double[:, ::1] matrix not None, const double[::1] linear not None,
    const double[::1] lasso not None, const double[::1] ridge not None, bint positive,
    double slack, double[::1] theta not None,
):
    """Improve θ in place, until each slope is within a share `slack` of its penalty, or rounding.

    The matrix is symmetric. Return linear − Qθ, and a bound on its rounding.
    """
    cdef Py_ssize_t size = theta.shape[0], j
    if not (0 < size == matrix.shape[0] == matrix.shape[1] == linear.shape[0] == lasso.shape[0]
            == ridge.shape[0]):
        raise ValueError("The matrix, the penalties and the coefficients do not match.")
    cdef Descent descent = Descent.__new__(Descent)
    descent.kernels, descent.size = active_kernels(), size
    descent.matrix, descent.linear, descent.theta = matrix, linear, theta
    descent.lasso, descent.ridge = lasso, ridge
    descent.positive, descent.slack, descent.jitter = positive, slack, JITTER
    for j in range(size):
        if lasso[j] and not 0 < descent.least_lasso < lasso[j]:
            descent.least_lasso = lasso[j]
    descent.least_lasso *= FREE_SHARE
    vectors = np.empty((6, size))
    cdef double[:, ::1] rows = vectors
    descent.pull, descent.allowance, descent.rest = rows[0], rows[1], rows[2]
    descent.step, descent.cosines, descent.sines = rows[3], rows[4], rows[5]
    descent.support = np.empty(size + 1, np.intp)
    descent.factor = rows[:0]
    with nogil:
        descent.run()
    return vectors[0], vectors[1]
