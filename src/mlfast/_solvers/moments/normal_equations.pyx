"""Least squares from a covariance, with an estimate of how many digits that loses.

It works in the variables of standard_form.py, written out here to spare NumPy's temporaries.
"""

from collections import namedtuple

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, hypot, sqrt

from mlfast._data.table cimport SHARED_SIZE
from mlfast._linalg.cholesky cimport Cholesky
from mlfast._runtime.pool cimport parallel_for_with_gil

# The most by which rounding may be magnified in an answer that is not refined: 13 digits remain.
MAX_GROWTH = 1e3
# Up to this, a covariance has full rank beyond doubt, and refinement on it converges at once.
MAX_CONDITION = 1e9

cdef double SUMMED_TERMS = 128  # about how many a pass adds up in a row

cdef enum:  # the rows of a regression's figures
    LENGTH  # of the standardised slopes
    SIZE  # of those and the target together
    EXPLAINED
    INTERCEPT
    TERMS  # the rounding, in ε, of the terms that add up to the intercept
    FIGURES

# `slopes` are in units, with a row for each target. `doubtful` marks any that may have lost digits.
Regression = namedtuple("Regression", "slopes doubtful figures")


cdef class NormalEquations:
    """The equations for the first `n` columns of some unrooted moments, scaled to a unit diagonal.

    Constant columns are left out, and so are those that seem to depend on earlier ones; `rank`
    counts the rest. `usable` means that `condition` is moderate, and no column seemed dependent.
    `unexplained` is the least 1 − R² that `regress` has met.
    """

    cdef readonly double condition, unexplained
    cdef readonly bint usable, intercept
    cdef readonly Py_ssize_t rank
    cdef const double[::1] unit, origin, offset
    cdef const double[:, ::1] covariance
    cdef double[:, ::1] system
    cdef double[::1] scale
    cdef Cholesky factor
    cdef Py_ssize_t n
    cdef double rows, mean_square  # the rows that count, and that of the system's entries
    cdef double sum_error  # in ε, of a mean of products that have size 1 and either sign
    cdef double pull, leverage  # the solution for the means: its length, and its product with them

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
        self.rows = moments.n_rows if moments.n_rows >= 1 else 1
        self.sum_error = sqrt(1 / (8 * SUMMED_TERMS) + SUMMED_TERMS / 8 / self.rows)
        self.mean_square = 2 * np.einsum("ij,ij", memory[:n], memory[:n]) / n / n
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
        """Column i is a feature, or the same target as j."""
        cdef double covariance = self.covariance[min(i, self.n), j]
        return covariance if self.intercept else covariance + self.mean(i) * self.mean(j)

    cdef void fill(self, Py_ssize_t task) noexcept nogil:
        cdef Py_ssize_t tasks = 1 + self.n * self.n // SHARED_SIZE, i, j
        for i in range(task * self.n // tasks, (task + 1) * self.n // tasks):
            for j in range(i):
                self.system[i, j] = self.moment(i, j) * self.scale[i] * self.scale[j]
            self.system[i, i] = 1

    def solve(self, rows):
        """Return the inverse of the system times each row."""
        scale = np.asarray(self.scale)[:, None]
        columns = np.multiply(rows.T, scale, order="C")
        self.factor.solve_in_place(columns)
        columns *= scale
        return columns.T

    def regress(self):
        """Return the targets' `Regression`. Each equation is out by ε times its terms' size."""
        cdef Py_ssize_t n = self.n, k = self.covariance.shape[1] - n, j, t
        columns = np.empty((n, k + 1))  # the targets' products, and then the features' means
        cdef double[:, ::1] slopes = columns
        with nogil:
            for j in range(n):
                for t in range(k):
                    slopes[j, t] = self.moment(j, n + t) * self.scale[j]
                slopes[j, k] = self.mean(j) * self.scale[j] * self.intercept
        self.factor.solve_in_place(columns)
        figures = np.zeros((FIGURES, k))
        cdef double[:, ::1] sums = figures
        cdef double pull = 0, leverage = 0, slope
        with nogil:
            for j in range(n):
                pull += slopes[j, k] ** 2
                leverage += slopes[j, k] * self.mean(j) * self.scale[j]
                for t in range(k):
                    sums[LENGTH, t] += slopes[j, t] ** 2
                    slopes[j, t] = slope = slopes[j, t] * self.scale[j]
                    sums[EXPLAINED, t] += slope * self.moment(j, n + t)
                    sums[INTERCEPT, t] += slope * self.mean(j)
                    sums[TERMS, t] += (slope * self.mean(j)) ** 2
        self.pull = sqrt(pull)
        self.leverage = fabs(leverage)
        doubtful = np.empty(k, bool)
        cdef unsigned char[::1] is_doubtful = doubtful.view(np.uint8)
        cdef double squares, entries = min(sqrt(self.mean_square + self.sum_error ** 2), 1)
        for t in range(k):
            if squares := self.moment(n + t, n + t):
                self.unexplained = min(self.unexplained, 1 - sums[EXPLAINED, t] / squares)
            sums[SIZE, t] = sqrt(sums[LENGTH, t] + squares)
            sums[TERMS, t] = sqrt(sums[TERMS, t] * (4 + n / SUMMED_TERMS))
            sums[LENGTH, t] = sqrt(sums[LENGTH, t])
            sums[INTERCEPT, t] = fabs(self.mean(n + t) - sums[INTERCEPT, t])
            is_doubtful[t] = self.condition > MAX_GROWTH or self.doubts_intercept(
                sums, t, self.pull * entries * sums[SIZE, t])
        return Regression(columns[:, :k].T, doubtful, figures)

    def doubts_a_step(self, regression, const Py_ssize_t[::1] targets not None,
                      const double[::1] residuals not None):
        """Mark the targets that may still lack digits after a step in the working precision.

        Their `residuals` have these sizes. The rounding of each acts as noise in y, and that of
        their sums with the features as an error in the equations.
        """
        cdef const double[:, ::1] sums = regression.figures.take(targets, 1)
        doubtful = np.empty(len(targets), bool)
        cdef unsigned char[::1] is_doubtful = doubtful.view(np.uint8)
        cdef double noise, error, trace = sqrt(self.n) * self.condition
        cdef Py_ssize_t t
        for t in range(min(len(targets), len(residuals))):
            noise = sqrt(min(self.n, SUMMED_TERMS) / self.rows) * sums[SIZE, t]
            error = self.sum_error * residuals[t]
            is_doubtful[t] = (
                not noise * sqrt(trace) + error * self.condition <= MAX_GROWTH * sums[LENGTH, t]
                or self.doubts_intercept(sums, t, noise * sqrt(self.leverage) + error * self.pull))
        return doubtful

    cdef bint doubts_intercept(self, const double[:, ::1] sums, Py_ssize_t t, double error):
        """The slopes' errors move it by ε times `error`, and its own terms are rounded too."""
        return self.intercept and not error + sums[TERMS, t] <= MAX_GROWTH * sums[INTERCEPT, t]


cdef void fill_rows(void* equations, Py_ssize_t task, int slot) noexcept nogil:
    (<NormalEquations>equations).fill(task)
