"""The descent loops, without the GIL: textbook steps, and conjugate directions.

After every step `theta` and `value` belong together, so a loop can stop and resume anywhere.
See Hestenes and Stiefel, "Methods of conjugate gradients for solving linear systems" (1952).
"""

import numpy as np

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, isfinite, sqrt

from mlfast._runtime.pool cimport BRIEF_WORK, checkpoint
from mlfast._solvers.descent.quadratic cimport Cost, Evaluation
from mlfast._data.table cimport dot


# Multiply-adds between two looks for Ctrl-C, which cost more than a small step.
cdef double CHECK_WORK = 1e5
# Rounding moves J by about ε √(J J(0)), which is less than these shares of J and of J(0) together.
cdef double RISE_OF_COST = 1e-8
cdef double RISE_OF_FIRST_COST = 1e-20
# The error of an entry of the gradient, for values and parameters of size 1.
cdef double ROUNDING = 8 * DBL_EPSILON
# A cost that was updated down to this share of the last computed one has eight digits left.
cdef double CANCELLED = 1e-8
# This many past gradients take 72 MB, as much as the largest covariance that a descent uses.
cdef Py_ssize_t MAX_REMEMBERED = 3001


cdef class DescentLoop:
    """A descent on `cost` from `start`, or from 0, until ‖∇J‖ ≤ tol ‖∇J(0)‖.

    `halted` means that no further step will be taken, whether or not it has `converged`.
    """

    cdef readonly Cost cost
    cdef readonly bint converged, halted
    cdef Py_ssize_t size
    cdef Evaluation point
    cdef double[::1] parameters, gradient  # the point's
    cdef double tol, value_at_zero, norm_at_zero

    cdef int begin(self, Cost cost, const double[::1] start, double tol) except -1:
        self.cost = cost
        self.size = cost.size
        self.tol = tol
        self.point = Evaluation(cost.size)
        self.parameters, self.gradient = self.point.theta, self.point.gradient
        self.evaluate_start()
        self.value_at_zero = self.point.value
        self.norm_at_zero = self.gradient_norm()
        if start is not None:
            self.parameters[:] = start
            self.evaluate_start()
            if self.norm_at_zero == 0:  # 0 is the solution, so only the start can set a scale
                self.norm_at_zero = self.gradient_norm()
        return 0

    cdef int evaluate_start(self) except -1:
        if self.cost.work <= BRIEF_WORK:
            return self.cost.evaluate(self.point)
        with nogil:
            return self.cost.evaluate(self.point)

    cdef double gradient_norm(self) noexcept nogil:
        """Return ‖∇J‖, even where its square is out of range."""
        cdef double squares = dot(&self.gradient[0], &self.gradient[0], self.size), scale
        cdef Py_ssize_t j
        if 1e-280 < squares < INFINITY:
            return sqrt(squares)
        scale = 1e-160 if squares > 1 else 1e160
        squares = 0
        for j in range(self.size):
            squares += (scale * self.gradient[j]) * (scale * self.gradient[j])
        return sqrt(squares) / scale

    cdef int step(self) except -1 nogil:
        return 0

    @property
    def theta(self):
        return np.array(self.parameters)

    @property
    def value(self):
        return self.point.value

    @property
    def residual(self):
        """‖∇J‖ / ‖∇J(0)‖"""
        return self.gradient_norm() / self.norm_at_zero if self.norm_at_zero else 0.0

    @property
    def finite(self):
        return (isfinite(self.value) and isfinite(self.gradient_norm())
                and isfinite(self.norm_at_zero))

    def run(self, Py_ssize_t steps, bint keep_path):
        """Take at most `steps` steps; return J after each, and θ after each or None."""
        values_array = np.empty(steps)
        path_array = np.empty((steps, self.size)) if keep_path else None
        cdef double[::1] values = values_array
        cdef double[:, ::1] path = path_array
        # A small fit may end within a few steps, which take less time than handing over the GIL.
        cdef Py_ssize_t brief = <Py_ssize_t>min(BRIEF_WORK / self.cost.work, steps)
        cdef Py_ssize_t taken = self.take_steps(0, brief, values, path)
        if taken < steps and not self.halted:
            with nogil:
                taken = self.take_steps(taken, steps, values, path)
        return values_array[:taken], path_array[:taken] if keep_path else None

    cdef Py_ssize_t take_steps(self, Py_ssize_t taken, Py_ssize_t steps, double[::1] values,
                               double[:, ::1] path) except -1 nogil:
        cdef double work = 0
        cdef Py_ssize_t j
        while taken < steps and not self.halted:
            self.step()
            values[taken] = self.point.value
            if path is not None:
                for j in range(self.size):
                    path[taken, j] = self.parameters[j]
            taken += 1
            work += self.cost.work
            if work > CHECK_WORK:
                checkpoint()
                work = 0
        return taken


cdef class TextbookDescent(DescentLoop):
    """θ ← θ − rate ∇J. A tol of 0 never stops it. It halts, with `rose` set, if J rises."""

    cdef readonly double rate
    cdef readonly bint rose
    cdef double lowest, allowance

    def __cinit__(self, Cost cost not None, const double[::1] start, double tol, double rate):
        self.begin(cost, start, tol)
        self.rate = rate
        self.lowest = self.point.value
        self.allowance = RISE_OF_FIRST_COST * self.value_at_zero
        self.halted = self.converged = self.within_tol()

    cdef inline bint within_tol(self) noexcept nogil:
        return self.tol > 0 and self.gradient_norm() <= self.tol * self.norm_at_zero

    cdef int step(self) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            self.parameters[j] -= self.rate * self.gradient[j]
        self.cost.evaluate(self.point)
        self.lowest = min(self.lowest, self.point.value)
        self.rose = not self.point.value <= self.lowest * (1 + RISE_OF_COST) + self.allowance
        self.converged = self.within_tol()
        self.halted = self.rose or self.converged
        return 0

    def excuse_rises(self):
        """Go on whatever J does: the rate is known to be stable, so a rise is only rounding."""
        self.allowance = INFINITY
        self.rose = False
        self.halted = self.converged


cdef class ConjugateDescent(DescentLoop):
    """Steps of the best length along conjugate directions, for a Hessian with a unit diagonal.

    The gradient is updated rather than recomputed, and drifts. So whenever it seems small enough,
    it is recomputed, and the directions start afresh if it is not. When a fresh start gains
    nothing, the descent goes on with `fallback`, the same cost from the rows, if there is one.
    """

    cdef Cost fallback
    cdef double[:, ::1] past  # gradients of unit length, with no rows if they would cost too much
    cdef Py_ssize_t remembered
    cdef Evaluation search
    cdef double[::1] direction, gradient_change  # the search's: d, and the Hessian times d
    cdef double goal, squares, norm_at_restart, computed_value

    def __cinit__(self, Cost cost not None, const double[::1] start, double tol, Cost fallback):
        if fallback is not None and fallback.size != cost.size:
            raise ValueError("The two costs do not match.")
        self.begin(cost, start, tol)
        self.fallback = fallback
        self.search = Evaluation(self.size)
        self.direction, self.gradient_change = self.search.theta, self.search.gradient
        cdef bint remember = self.size <= MAX_REMEMBERED and self.size * self.size <= cost.work
        self.past = np.empty((self.size if remember else 0, self.size))
        # A gradient that is only rounding would lead into the null space of dependent columns.
        self.goal = max(
            tol * self.norm_at_zero, ROUNDING * sqrt(2 * self.value_at_zero * self.size))
        self.norm_at_restart = INFINITY
        self.restart()

    cdef int restart(self) except -1 nogil:
        cdef double norm = self.gradient_norm()
        cdef Py_ssize_t j
        if norm <= self.goal:
            self.halted = self.converged = True
        elif not norm < self.norm_at_restart / 2:
            if self.fallback is None:
                self.halted = True
                self.converged = (
                    norm <= ROUNDING * sqrt(
                        self.size * dot(&self.parameters[0], &self.parameters[0], self.size))
                    and self.cost.resolution < DBL_EPSILON)
            else:
                with gil:
                    self.cost = self.fallback
                    self.fallback = None
                self.cost.evaluate(self.point)
                self.norm_at_restart = INFINITY
                return self.restart()
        self.norm_at_restart = norm
        self.computed_value = self.point.value
        self.squares = norm * norm
        self.remembered = 0
        for j in range(self.size):
            self.direction[j] = -self.gradient[j]
        return 0

    cdef void remember_gradient(self) noexcept nogil:
        cdef double scale = 1 / sqrt(self.squares)
        cdef Py_ssize_t j
        for j in range(self.size):
            self.past[self.remembered, j] = scale * self.gradient[j]
        self.remembered += 1

    cdef void orthogonalise(self) noexcept nogil:
        """Keep the gradients orthogonal, as exact arithmetic would, so that `size` steps do."""
        cdef double overlap
        cdef Py_ssize_t j, k
        for k in range(self.remembered):
            overlap = dot(&self.past[k, 0], &self.gradient[0], self.size)
            for j in range(self.size):
                self.gradient[j] -= overlap * self.past[k, j]

    cdef int recompute_value(self) except -1 nogil:
        """Compute J afresh, but keep the updated gradient, which the directions rest on."""
        cdef Py_ssize_t j
        for j in range(self.size):
            self.gradient_change[j] = self.gradient[j]
        self.cost.evaluate(self.point)
        for j in range(self.size):
            self.gradient[j] = self.gradient_change[j]
        self.computed_value = self.point.value
        return 0

    cdef int step(self) except -1 nogil:
        cdef Py_ssize_t size = self.size, j
        cdef double curvature, length, momentum, previous = self.squares
        self.cost.apply_hessian(self.search)
        curvature = dot(&self.direction[0], &self.gradient_change[0], size)
        # Along a flatter direction the curvature is rounding, and a step would be a leap.
        if curvature > self.cost.resolution * dot(&self.direction[0], &self.direction[0], size):
            if self.past.shape[0]:
                self.remember_gradient()
            length = previous / curvature
            for j in range(size):
                self.parameters[j] += length * self.direction[j]
                self.gradient[j] += length * self.gradient_change[j]
            self.point.value -= length * previous / 2
            self.orthogonalise()
            self.squares = dot(&self.gradient[0], &self.gradient[0], size)
            if sqrt(self.squares) > self.goal and self.remembered < size:
                momentum = self.squares / previous
                for j in range(size):
                    self.direction[j] = momentum * self.direction[j] - self.gradient[j]
                if self.point.value < CANCELLED * self.computed_value:
                    self.recompute_value()
                return 0
        self.cost.evaluate(self.point)
        return self.restart()
