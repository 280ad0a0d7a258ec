"""Least squares from a covariance by Cholesky, with an estimate of how many digits that loses.

It works in the variables of standard_form.py, written out here because a small fit takes less
time than a few NumPy calls. LAPACK is not used: its last bits depend on its threads, which also go
on spinning into the next pass, and Ctrl-C cannot stop it.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, hypot, isfinite, sin, sqrt

from mlfast._runtime.simd.micro_linear cimport LinearKernels, RowTile
from mlfast._runtime.pool cimport checkpoint
from mlfast._data.table cimport Scratch, active_kernels, dot, padded, row_stride, zeros


cdef enum:
    PANEL_ROWS = 64  # factorised one by one in L2, and then applied to the rest together
    POWER_STEPS = 3  # they bring the estimate of the condition number within a small factor

# The most by which rounding may be magnified in an answer that is not refined: 13 digits remain.
cdef double MAX_GROWTH = 1e3
# Up to this, a covariance has full rank beyond doubt, and refinement on it converges at once.
cdef double MAX_CONDITION = 1e9


cdef class Cholesky:
    """The factor of the first `n` columns' moments, with `ridge`² added to their diagonal.

    Constant columns are left out, and so are those that seem to depend on earlier ones; `rank`
    counts the rest. `condition` is the norm of their system's inverse, once it has a unit diagonal.
    `usable` means that it is moderate, and that no column seemed dependent.
    """

    cdef readonly double condition
    cdef readonly bint usable
    cdef readonly Py_ssize_t rank
    cdef bint dependent
    cdef const LinearKernels* kernels
    cdef const double[:, ::1] frame, covariance
    cdef Py_ssize_t n, stride
    cdef bint intercept
    cdef Scratch memory
    cdef double* factor
    cdef double* scale
    cdef double* column
    cdef double* sums

    def __cinit__(
        self, const double[:, ::1] frame not None, const double[:, ::1] covariance not None,
        Py_ssize_t n, bint intercept, double ridge,
    ):
        if len(frame) != 3 or not 0 < n <= frame.shape[1] == len(covariance) == covariance.shape[1]:
            raise ValueError("The frame and the covariance do not match.")
        self.frame, self.covariance, self.n, self.intercept = frame, covariance, n, intercept
        self.kernels, self.stride = active_kernels(), row_stride(n)
        self.memory = zeros(padded(n) + 3, self.stride)
        self.scale = self.memory.data
        self.column = self.scale + self.stride
        self.sums = self.scale + 2 * self.stride
        self.factor = self.scale + 3 * self.stride
        with nogil:
            self.fill(ridge)
            self.factorise()
            self.condition = self.inverse_norm()
        self.usable = self.condition < MAX_CONDITION and not self.dependent

    @property
    def kept(self):
        """Whether each column is in the factor."""
        return np.asarray(<double[:self.n]>self.scale) != 0

    cdef inline double mean(self, Py_ssize_t j) noexcept nogil:
        return self.frame[1, j] + self.frame[2, j]

    cdef inline double moment(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        return self.covariance[i, j] + (0 if self.intercept else self.mean(i) * self.mean(j))

    cdef void fill(self, double ridge) noexcept nogil:
        """Write the system's upper triangle negated, so that the updates are additions."""
        cdef Py_ssize_t i, j
        cdef double spread
        cdef double* row
        for i in range(self.n):
            spread = sqrt(self.moment(i, i))
            if spread > (DBL_EPSILON * fabs(self.mean(i)) if self.intercept else 0):
                self.scale[i] = 1 / (hypot(spread, ridge / self.frame[0, i]) if ridge else spread)
                self.rank += 1
        for i in range(self.n):
            row = self.factor + i * self.stride
            row[i] = -1
            for j in range(i + 1, self.n):
                row[j] = -self.moment(i, j) * self.scale[i] * self.scale[j]

    cdef int factorise(self) except -1 nogil:
        """Turn the system into the upper triangular R with RᵀR equal to it."""
        cdef Py_ssize_t n = self.n, stride = self.stride, first = 0, i, j, k
        cdef RowTile panel
        cdef double* row
        cdef double pivot
        for k in range(n):
            if k == first + PANEL_ROWS:
                panel = RowTile(self.factor + first * stride + k, PANEL_ROWS, n - k, stride)
                self.kernels.add_scatter(&panel, self.factor + k * stride + k)
                first = k
                checkpoint()
            for i in range(first, k):
                self.column[i - first] = self.factor[i * stride + k]
            panel = RowTile(self.factor + first * stride + first, k - first, n - first, stride)
            self.kernels.combine(&panel, self.column, self.sums + first)
            row = self.factor + k * stride
            pivot = -(row[k] + self.sums[k])
            if not pivot * MAX_CONDITION > 1:
                self.leave_out(k)
                continue
            pivot = -1 / sqrt(pivot)
            for j in range(k, n):
                row[j] = (row[j] + self.sums[j]) * pivot
        return 0

    cdef void leave_out(self, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.n):
            self.factor[k * self.stride + j] = self.factor[j * self.stride + k] = j == k
        self.scale[k], self.rank, self.dependent = 0, self.rank - 1, True

    cdef void substitute(self, double* x) noexcept nogil:
        """x ← (RᵀR)⁻¹ x"""
        cdef const double* row
        cdef double known
        cdef Py_ssize_t j, k
        for k in range(self.n):
            row = self.factor + k * self.stride
            x[k] = known = x[k] / row[k]
            for j in range(k + 1, self.n):
                x[j] -= known * row[j]
        for k in reversed(range(self.n)):
            row = self.factor + k * self.stride
            x[k] = (x[k] - dot(row + k + 1, x + k + 1, self.n - k - 1)) / row[k]

    cdef double inverse_norm(self) noexcept nogil:
        cdef double norm = 1
        cdef Py_ssize_t j
        for j in range(self.n):
            self.column[j] = sin(1.0 + j * j)  # no pattern in data is orthogonal to this
        for _ in range(POWER_STEPS):
            for j in range(self.n):
                self.column[j] /= norm
            self.substitute(self.column)
            norm = sqrt(dot(self.column, self.column, self.n))
        return max(norm, 1) if isfinite(norm) else INFINITY

    cdef void apply_inverse(self, double* x) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.n):
            x[j] *= self.scale[j]
        self.substitute(x)
        for j in range(self.n):
            x[j] *= self.scale[j]

    def solve(self, rows):
        """Return the inverse of the system times each row."""
        result = np.array(rows, np.float64, order="C")
        cdef double[:, ::1] out = result
        cdef Py_ssize_t i
        if out.shape[1] != self.n:
            raise ValueError("The rows do not match the system.")
        with nogil:
            for i in range(out.shape[0]):
                self.apply_inverse(&out[i, 0])
                checkpoint()
        return result

    cdef double regress(self, Py_ssize_t target, double* coef, double* intercept) noexcept nogil:
        """Solve for one column; return the factor by which its intercept's terms cancel."""
        cdef double total = self.mean(target), terms = 0, unit = self.frame[0, target]
        cdef Py_ssize_t j
        for j in range(self.n):
            coef[j] = self.moment(target, j)
        self.apply_inverse(coef)
        for j in range(self.n):
            total -= coef[j] * self.mean(j)
            terms += fabs(coef[j] * self.mean(j))
            coef[j] *= unit / self.frame[0, j]
            if not isfinite(coef[j]):
                return INFINITY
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
        cdef double growth = self.condition
        with nogil:
            for t in range(targets):
                if growth <= MAX_GROWTH:
                    growth = self.condition * self.regress(self.n + t, &coef[t, 0], &intercept[t])
                    checkpoint()
        return (coef_array, intercept_array) if growth <= MAX_GROWTH else None
