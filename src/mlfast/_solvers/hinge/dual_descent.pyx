"""Coordinate descent on the dual of a linear support vector machine, for wide tables.

It minimises ½ ‖Xᵀβ‖² + ½ Σ ridge β² − targetᵀβ + ε‖β‖₁ + ½ rho (Σβ − total)² within bounds.
A step reads one row. The last term is the dual of a penalised intercept. To leave the intercept
free, each sweep moves the centre of that penalty to the intercept it found, as an augmented
Lagrangian does. The method is that of Hsieh and others, "A dual coordinate descent method for
large-scale linear SVM" (2008).
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint64_t

from mlfast._data.table cimport Table
from mlfast._linalg.sparse_rows cimport add_row, row_dot
from mlfast._runtime.pool cimport checkpoint
from mlfast._runtime.random cimport draw_below

cdef enum:
    CHECKED_ROWS = 256  # between two looks for Ctrl-C


cdef class DualDescent:
    """The descent over the rows of a table without weights. It starts from β = 0."""

    cdef readonly double intercept
    cdef readonly object beta, coef
    cdef Table table
    cdef const double[::1] target, lower, upper, ridge, squares
    cdef double[::1] b, w, copy
    cdef Py_ssize_t[::1] order
    cdef Py_ssize_t active, copied_row
    cdef double epsilon, rho, excess, last_violation
    cdef bint free
    cdef bint has_plain_rows  # whose values lie side by side
    cdef bint single  # whether `dense_row` gives floats
    cdef uint64_t random

    def __cinit__(
        self, Table table not None, target, lower, upper, ridge, double epsilon, double rho, total,
        squares,
    ):
        """A `total` of None penalises the intercept. Else `rho` is a share of mean ‖x‖².

        `squares` holds each ‖x‖².
        """
        cdef Py_ssize_t count = table.n_rows
        if not count == len(target) == len(lower) == len(upper) == len(ridge) == len(squares):
            raise ValueError("The targets and the bounds do not match the table.")
        self.table = table
        self.target = target
        self.ridge = ridge
        self.lower = lower
        self.upper = upper
        self.epsilon = epsilon
        self.free = total is not None
        self.has_plain_rows = not table.sparse and table.X.strides[1] == table.X.itemsize
        self.single = self.has_plain_rows and table.single
        self.copy = np.empty(0 if table.sparse else table.n_features)
        self.copied_row = -1
        self.b = self.beta = np.zeros(count)
        self.w = self.coef = np.zeros(table.n_features)
        self.squares = squares
        self.order = np.arange(count)
        self.active = count
        self.last_violation = INFINITY
        self.rho = rho * (squares.mean() or 1) if self.free else rho
        self.excess = -total if self.free else 0
        self.intercept = self.rho * self.excess

    cdef const void* dense_row(self, Py_ssize_t row) noexcept nogil:
        """Return it in place if it is plain, and otherwise as a copy that lasts until the next."""
        if self.single:
            return &self.table.X32[row, 0]
        if self.has_plain_rows:
            return &self.table.X64[row, 0]
        if row != self.copied_row:
            self.table.copy_rows(row, 1, 0, self.table.n_features, &self.copy[0], 0, 1)
            self.copied_row = row
        return &self.copy[0]

    cdef double score(self, Py_ssize_t row, Py_ssize_t next) noexcept nogil:
        """Return x·coef, and fetch the `next` row meanwhile."""
        if self.table.sparse:
            return row_dot(self.table, row, &self.w[0])
        return self.table.kernels.dot_row(
            self.dense_row(row), self.dense_row(next if self.has_plain_rows else row), self.single,
            &self.w[0], self.table.n_features)

    cdef void move(self, Py_ssize_t i, double value) noexcept nogil:
        cdef double change = value - self.b[i]
        self.b[i] = value
        self.excess += change
        self.intercept += self.rho * change
        if self.table.sparse:
            add_row(self.table, i, change, &self.w[0])
        else:
            self.table.kernels.add_row(
                self.dense_row(i), self.single, change, &self.w[0], self.table.n_features)

    cdef void shuffle(self) noexcept nogil:
        cdef Py_ssize_t place, other
        for place in range(self.active):
            other = place + draw_below(&self.random, self.active - place)
            self.order[place], self.order[other] = self.order[other], self.order[place]

    cdef double visit(self) except -1 nogil:
        cdef Py_ssize_t count = self.active, kept = 0, place, i
        cdef double violation = 0, value, residual, up, down, curvature
        self.shuffle()
        for place in range(count):
            if (place + 1) % CHECKED_ROWS == 0:
                checkpoint()
            i = self.order[place]
            value = self.b[i]
            residual = self.target[i] - self.score(i, self.order[min(place + 1, count - 1)])
            residual -= self.intercept + self.ridge[i] * value
            up = residual - (self.epsilon if value >= 0 else -self.epsilon)
            down = -residual - (self.epsilon if value <= 0 else -self.epsilon)
            up = up if value < self.upper[i] else -INFINITY
            down = down if value > self.lower[i] else -INFINITY
            if max(up, down) < -self.last_violation:  # it is unlikely to move again
                continue
            self.order[place], self.order[kept] = self.order[kept], i
            kept += 1
            violation = max(violation, up, down)
            curvature = self.squares[i] + self.rho + self.ridge[i]
            if up > 0:  # a step ends at 0, where ε changes its sign
                self.move(i, min(value + up / curvature, self.upper[i] if value >= 0 else 0))
            elif down > 0:
                self.move(i, max(value - down / curvature, self.lower[i] if value <= 0 else 0))
        self.active = kept
        if self.free:
            self.intercept += self.rho * self.excess
            violation = max(violation, self.rho * fabs(self.excess))
        return violation

    def assign(self, const double[::1] beta not None):
        """Move to these β. A free intercept stays as it is."""
        cdef double intercept = self.intercept
        cdef Py_ssize_t i
        if beta.shape[0] != self.b.shape[0]:
            raise ValueError("The coefficients do not match the rows.")
        with nogil:
            for i in range(self.b.shape[0]):
                if beta[i] != self.b[i]:
                    self.move(i, beta[i])
        if self.free:
            self.intercept = intercept

    def scores(self):
        """Return x·coef + intercept for each row."""
        scores = np.empty(self.b.shape[0])
        cdef double[::1] out = scores
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.b.shape[0]):
                out[i] = self.score(i, min(i + 1, self.b.shape[0] - 1)) + self.intercept
        return scores

    def sweep(self, double tol):
        """Visit those that may still move, as often as makes up the count of all the rows.

        Return the largest violation of optimality, which is within `tol` only if it covers all.
        """
        cdef Py_ssize_t count = self.b.shape[0], visits = 0
        cdef double violation = INFINITY
        cdef bint whole
        with nogil:
            while visits < count and violation > tol:
                whole = self.active == count
                visits += self.active + 1
                violation = self.visit()
                if violation <= tol and not whole:
                    self.active = count
                    violation = self.visit()
                self.last_violation = violation
        return violation
