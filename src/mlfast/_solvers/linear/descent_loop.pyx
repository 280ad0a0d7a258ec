"""The descent loops, without the GIL: textbook steps, and conjugate directions.

After every step `theta` and `value` belong together, so a loop can stop and resume anywhere.
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, isfinite, sqrt
from libc.string cimport memcpy

from mlfast._runtime.pool cimport checkpoint
from mlfast._solvers.linear.quadratic cimport Cost
from mlfast._data.table cimport Scratch, dot, padded, zeros


# Multiply-adds between two looks for Ctrl-C, which cost more than a small step.
cdef double CHECK_WORK = 1e5
# Rounding moves J by about ε √(J J(0)), which is less than these shares of J and of J(0) together.
cdef double RISE_OF_COST = 1e-8, RISE_OF_FIRST_COST = 1e-20
# The error of an entry of the gradient, for values and parameters of size 1.
cdef double ROUNDING = 8 * DBL_EPSILON
# This many past gradients take 72 MB, as much as the largest covariance that a descent uses.
cdef Py_ssize_t MAX_REMEMBERED = 3001


cdef class Descent:
    """A descent on `cost` from `start`, or from 0, until ‖∇J‖ ≤ tol ‖∇J(0)‖.

    `halted` means that no further step will be taken, whether or not it has `converged`.
    """

    cdef readonly Cost cost
    cdef readonly double value
    cdef readonly bint converged, halted
    cdef Py_ssize_t size
    cdef Scratch memory
    cdef double* point
    cdef double* gradient
    cdef double tol, value_at_zero, slope_at_zero

    cdef int begin(self, Cost cost, const double[::1] start, double tol, int vectors) except -1:
        self.cost, self.size, self.tol = cost, cost.size, tol
        if start is not None and start.shape[0] != self.size:
            raise ValueError("The start does not match the cost.")
        self.memory = zeros(vectors, padded(self.size))
        self.point = self.memory.data
        self.gradient = self.point + padded(self.size)
        cdef bint moved = start is not None
        with nogil:
            cost.evaluate(self.point, self.gradient, &self.value)
            self.value_at_zero, self.slope_at_zero = self.value, self.slope()
            if moved:
                memcpy(self.point, &start[0], self.size * sizeof(double))
                cost.evaluate(self.point, self.gradient, &self.value)
            if self.slope_at_zero == 0:  # 0 is the solution, so only the start can set a scale
                self.slope_at_zero = self.slope()
        return 0

    cdef double slope(self) noexcept nogil:
        """Return ‖∇J‖, even where its square is out of range."""
        cdef double squares = dot(self.gradient, self.gradient, self.size), scale
        cdef Py_ssize_t j
        if 1e-280 < squares < INFINITY:
            return sqrt(squares)
        scale, squares = 1e-160 if squares > 1 else 1e160, 0
        for j in range(self.size):
            squares += (scale * self.gradient[j]) * (scale * self.gradient[j])
        return sqrt(squares) / scale

    cdef int step(self) except -1 nogil:
        return 0

    @property
    def theta(self):
        result = np.empty(self.size)
        cdef double[::1] out = result
        memcpy(&out[0], self.point, self.size * sizeof(double))
        return result

    @property
    def residual(self):
        """‖∇J‖ / ‖∇J(0)‖"""
        return self.slope() / self.slope_at_zero if self.slope_at_zero else 0.0

    @property
    def finite(self):
        return isfinite(self.value) and isfinite(self.slope()) and isfinite(self.slope_at_zero)

    def run(self, Py_ssize_t steps, bint keep_path):
        """Take at most `steps` steps; return J after each, and θ after each or None."""
        values_array = np.empty(steps)
        path_array = np.empty((steps, self.size)) if keep_path else None
        cdef double[::1] values = values_array
        cdef double[:, ::1] path = path_array
        cdef Py_ssize_t taken = 0
        cdef double work = 0
        with nogil:
            while taken < steps and not self.halted:
                self.step()
                values[taken] = self.value
                if keep_path:
                    memcpy(&path[taken, 0], self.point, self.size * sizeof(double))
                taken += 1
                work += self.cost.work
                if work > CHECK_WORK:
                    checkpoint()
                    work = 0
        return values_array[:taken], path_array[:taken] if keep_path else None


cdef class TextbookDescent(Descent):
    """θ ← θ − rate ∇J. A tol of 0 never stops it. It halts, with `rose` set, if J rises."""

    cdef readonly double rate
    cdef readonly bint rose
    cdef double lowest, allowance

    def __cinit__(self, Cost cost not None, const double[::1] start, double tol, double rate):
        self.begin(cost, start, tol, 2)
        self.rate, self.lowest = rate, self.value
        self.allowance = RISE_OF_FIRST_COST * self.value_at_zero
        self.halted = self.converged = self.within_tol()

    cdef inline bint within_tol(self) noexcept nogil:
        return self.tol > 0 and self.slope() <= self.tol * self.slope_at_zero

    cdef int step(self) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            self.point[j] -= self.rate * self.gradient[j]
        self.cost.evaluate(self.point, self.gradient, &self.value)
        self.lowest = min(self.lowest, self.value)
        self.rose = not self.value <= self.lowest * (1 + RISE_OF_COST) + self.allowance
        self.converged = self.within_tol()
        self.halted = self.rose or self.converged
        return 0

    def excuse_rises(self):
        """Go on whatever J does: the rate is known to be stable, so a rise is only rounding."""
        self.allowance, self.rose, self.halted = INFINITY, False, self.converged


cdef class ConjugateDescent(Descent):
    """Steps of the best length along conjugate directions, for a Hessian with a unit diagonal.

    The gradient is updated rather than recomputed, and drifts. So whenever it seems small enough,
    it is recomputed, and the directions start afresh if it is not. When a fresh start gains
    nothing, the descent goes on with `sharper`, the same cost from the rows, if there is one.
    """

    cdef Cost sharper
    cdef Scratch past
    cdef Py_ssize_t remembered
    cdef double* direction
    cdef double* curved
    cdef double goal, squares, slope_at_restart

    def __cinit__(self, Cost cost not None, const double[::1] start, double tol, Cost sharper):
        if sharper is not None and sharper.size != cost.size:
            raise ValueError("The two costs do not match.")
        self.begin(cost, start, tol, 4)
        self.sharper = sharper
        self.direction = self.gradient + padded(self.size)
        self.curved = self.direction + padded(self.size)
        if self.size <= MAX_REMEMBERED and self.size * self.size <= cost.work:
            self.past = zeros(self.size, self.size)
        # A gradient that is only rounding would lead into the null space of dependent columns.
        self.goal = max(
            tol * self.slope_at_zero, ROUNDING * sqrt(2 * self.value_at_zero * self.size))
        self.slope_at_restart = INFINITY
        self.restart()

    cdef int restart(self) except -1 nogil:
        cdef double slope = self.slope()
        cdef Py_ssize_t j
        if slope <= self.goal:
            self.halted = self.converged = True
        elif not slope < self.slope_at_restart / 2:
            if self.sharper is None:
                self.halted = True
                self.converged = (
                    slope <= ROUNDING * sqrt(self.size * dot(self.point, self.point, self.size))
                    and self.cost.resolution < DBL_EPSILON)
            else:
                with gil:
                    self.cost, self.sharper = self.sharper, None
                self.cost.evaluate(self.point, self.gradient, &self.value)
                self.slope_at_restart = INFINITY
                return self.restart()
        self.slope_at_restart, self.squares, self.remembered = slope, slope * slope, 0
        for j in range(self.size):
            self.direction[j] = -self.gradient[j]
        return 0

    cdef void remember_gradient(self) noexcept nogil:
        cdef double* unit = self.past.data + self.remembered * self.size
        cdef double scale = 1 / sqrt(self.squares)
        cdef Py_ssize_t j
        for j in range(self.size):
            unit[j] = scale * self.gradient[j]
        self.remembered += 1

    cdef void orthogonalise(self) noexcept nogil:
        """Keep the gradients orthogonal, as exact arithmetic would, so that `size` steps do."""
        cdef const double* unit
        cdef double overlap
        cdef Py_ssize_t j, k
        for k in range(self.remembered):
            unit = self.past.data + k * self.size
            overlap = dot(unit, self.gradient, self.size)
            for j in range(self.size):
                self.gradient[j] -= overlap * unit[j]

    cdef int step(self) except -1 nogil:
        cdef Py_ssize_t size = self.size, j
        cdef double curvature, length, momentum, previous = self.squares
        self.cost.curve(self.direction, self.curved)
        curvature = dot(self.direction, self.curved, size)
        # Along a flatter direction the curvature is rounding, and a step would be a leap.
        if curvature > self.cost.resolution * dot(self.direction, self.direction, size):
            if self.past is not None:
                self.remember_gradient()
            length = previous / curvature
            for j in range(size):
                self.point[j] += length * self.direction[j]
                self.gradient[j] += length * self.curved[j]
            self.value = max(self.value - length * previous / 2, 0)
            self.orthogonalise()
            self.squares = dot(self.gradient, self.gradient, size)
            if sqrt(self.squares) > self.goal and self.remembered < size:
                momentum = self.squares / previous
                for j in range(size):
                    self.direction[j] = momentum * self.direction[j] - self.gradient[j]
                return 0
        self.cost.evaluate(self.point, self.gradient, &self.value)
        return self.restart()
