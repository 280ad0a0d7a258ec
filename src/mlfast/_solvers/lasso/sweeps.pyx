"""Minimise a loss's quadratic model plus the elastic net, by coordinate descent on sparse columns.

It is the inner loop of Yuan, Ho and Lin, "An improved GLMNET for L1-regularized logistic
regression" (2012). Each sweep takes a new order. They have Nesterov's momentum, which is dropped
whenever it leads uphill (O'Donoghue and Candès, 2015).
"""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport copysign, fabs, sqrt
from libc.stdint cimport int64_t, uint64_t

from mlfast._linalg.sparse_rows cimport gather
from mlfast._runtime.pool cimport checkpoint
from mlfast._runtime.random cimport draw_below

# A coefficient at 0 is left out while its pull is under this share of its lasso.
cdef double NEAR = 0.9
# A curvature keeps this share of itself about its mean, lest rounding leave it none.
cdef double LEAST_SPREAD = 1e-6
# The rounding of a pull, as a share of the magnitudes of its terms.
cdef double ROUNDING = 8 * DBL_EPSILON

cdef struct Coefficient:
    Py_ssize_t column, score, start, end  # the last two are among the stored values
    double value, first, last  # now, at the start, and at the end of the sweep before
    double gradient, curvature, mean, lasso, ridge, rounding

cdef object COEFFICIENT = np.dtype(",".join("p" * 4 + "d" * 9))


cdef inline double own_change(const Coefficient* each) noexcept nogil:
    """Return that of the model's linear term and of the penalty."""
    cdef double slope = each.gradient + each.ridge * (each.value + each.first) / 2
    return (each.value - each.first) * slope + each.lasso * (fabs(each.value) - fabs(each.first))


@cython.final
cdef class Sweeps:
    """The model at θ, which they improve in place. Only what is in use, or nearly so, will move.

    `columns` is CSR with 64-bit indices, and has a row for each of θ's. `curvatures` has a row for
    each score: the second derivatives, or w p for a class among many. The model lacks
    ½ (means·step)², as it does if an intercept follows every step. A pull may miss its lasso by a
    share `slack`.

    Attributes
    ----------
    work : about how many stored values the sweeps have visited
    is_settled : whether the last one found every pull near enough
    """

    cdef const double[::1] values, inverse_weights
    cdef const int64_t[::1] rows, starts
    cdef const double[:, ::1] curvatures
    # For each score, curvature × the change in it. Then, for classes, the mean of those changes.
    cdef double[:, ::1] moves, last_moves
    cdef const double[:, ::1] factors  # of their squares, in twice the model
    cdef double[:, ::1] theta
    cdef Coefficient[::1] active
    cdef Py_ssize_t count, scores, descents
    cdef double slack, level, left_out  # the model's last change, and the idle ones' part in it
    cdef double shift, last_shift  # means·step
    cdef uint64_t random
    cdef bint positive
    cdef readonly double work
    cdef readonly bint is_settled

    def __init__(self, columns, curvatures, means, gradient, penalty, theta, double slack):
        self.values, self.rows, self.starts = columns.data, columns.indices, columns.indptr
        self.curvatures, self.theta, self.slack = curvatures, theta, slack
        self.scores, self.positive = theta.shape[1], penalty.positive
        if not (theta.shape == gradient.shape == (columns.shape[0], self.scores)
                and curvatures.shape == (self.scores, columns.shape[1])
                and theta.size == len(means) == len(penalty.lasso) == len(penalty.ridge)):
            raise ValueError("The columns, the curvatures and the coefficients do not match.")
        factors = 1 / np.maximum(curvatures, 1e-300)
        if self.scores > 1:
            weights = np.maximum(curvatures.sum(axis=0), 1e-300)
            factors, self.inverse_weights = np.vstack([factors, -weights]), 1 / weights
        self.factors = factors
        self.moves, self.last_moves = np.zeros((2, *factors.shape))
        is_active = (theta.ravel() != 0) | (abs(gradient.ravel()) >= NEAR * penalty.lasso)
        self.choose(np.flatnonzero(is_active), means, gradient.ravel(), penalty.lasso,
                    penalty.ridge)

    cdef int choose(self, const Py_ssize_t[::1] places, const double[::1] means,
                    const double[::1] gradient, const double[::1] lasso,
                    const double[::1] ridge) except -1:
        cdef Py_ssize_t i, place
        cdef Coefficient* each
        cdef double length = 0
        self.active = np.zeros(len(places) + 1, COEFFICIENT)
        with nogil:
            for i in range(places.shape[0]):
                each, place = &self.active[self.count], places[i]
                each.column, each.score = place // self.scores, place % self.scores
                each.start, each.end = self.starts[each.column], self.starts[each.column + 1]
                each.value = each.first = each.last = self.theta[each.column, each.score]
                each.gradient, each.lasso, each.ridge = gradient[place], lasso[place], ridge[place]
                each.mean = means[place]
                each.curvature = self.curvature(each)
                length += each.curvature * each.value * each.value
                self.count += each.start < each.end and (each.curvature > 0 or each.value != 0)
            for i in range(self.count):
                each = &self.active[i]
                each.rounding = ROUNDING * (fabs(each.gradient) + sqrt(each.curvature * length))
        return 0

    cdef double curvature(self, const Coefficient* each) noexcept nogil:
        cdef double total = 0, own
        cdef Py_ssize_t k
        for k in range(each.start, each.end):
            own = self.curvatures[each.score, self.rows[k]]
            if self.scores > 1:
                own *= max(1 - own * self.inverse_weights[self.rows[k]], DBL_EPSILON)
            total += self.values[k] * self.values[k] * own
        return max(total - each.mean * each.mean, LEAST_SPREAD * total)

    cdef inline double slope(self, const Coefficient* each) noexcept nogil:
        """Return that of the loss's model."""
        cdef double total = gather(&self.values[each.start], &self.rows[each.start],
                                   each.end - each.start, &self.moves[each.score, 0])
        cdef const double* own = &self.curvatures[each.score, 0]
        cdef Py_ssize_t k
        if self.scores > 1:
            for k in range(each.start, each.end):
                total -= self.values[k] * own[self.rows[k]] * self.moves[self.scores, self.rows[k]]
        return each.gradient + total - each.mean * self.shift

    cdef inline void move(self, const Coefficient* each, double change) noexcept nogil:
        cdef const double* own = &self.curvatures[each.score, 0]
        cdef double* moves = &self.moves[each.score, 0]
        cdef double term
        cdef Py_ssize_t k, i
        self.shift += change * each.mean
        for k in range(each.start, each.end):
            i = self.rows[k]
            term = change * self.values[k] * own[i]
            moves[i] += term
            if self.scores > 1:
                self.moves[self.scores, i] += term * self.inverse_weights[i]

    cdef double visit(self, Coefficient* each) noexcept nogil:
        """Solve for one coefficient. Return about twice the gain, or -1 if it can be left out."""
        cdef double pull = each.curvature * each.value - self.slope(each)
        cdef double curvature = max(each.curvature + each.ridge, 1e-300)
        cdef bint is_bounded = self.positive and each.column < self.theta.shape[0] - 1
        cdef double strength = pull if is_bounded else fabs(pull), value = 0, change
        self.work += each.end - each.start
        if strength > each.lasso:
            value = copysign(strength - each.lasso, pull) / curvature
        if (change := value - each.value):
            self.move(each, change)
            each.value = value
            if fabs(change) * curvature > self.slack * each.lasso + each.rounding:
                self.is_settled = False
        elif strength < NEAR * each.lasso and not each.last:
            return -1
        return curvature * change * change

    cdef double sweep(self) noexcept nogil:
        """Visit each coefficient, and return about twice the gain."""
        cdef double gain = 0, own
        cdef Py_ssize_t place = 0, other
        self.is_settled = True
        while place < self.count:
            other = place + draw_below(&self.random, self.count - place)
            self.active[place], self.active[other] = self.active[other], self.active[place]
            if (own := self.visit(&self.active[place])) < 0:
                self.left_out += own_change(&self.active[place])
                self.count -= 1
                self.theta[self.active[place].column, self.active[place].score] = 0
                self.active[place] = self.active[self.count]
            else:
                gain += own
                place += 1
        return gain

    cdef double change(self) noexcept nogil:
        """Return that of the model and the penalty, since the start."""
        cdef double total = self.left_out, squares = -self.shift * self.shift
        cdef Py_ssize_t i, a
        for i in range(self.count):
            total += own_change(&self.active[i])
        for a in range(self.moves.shape[0]):
            for i in range(self.moves.shape[1]):
                squares += self.moves[a, i] * self.factors[a, i] * self.moves[a, i]
        return total + squares / 2

    cdef void push(self) noexcept nogil:
        """Go on in the direction of the last sweep's end from the one before."""
        cdef double level = self.change(), momentum, reached
        self.descents = 0 if level > self.level else self.descents + 1
        self.level, momentum = level, max(self.descents - 1.0, 0) / (self.descents + 2)
        cdef double* moves = &self.moves[0, 0]
        cdef double* last = &self.last_moves[0, 0]
        cdef Py_ssize_t size = self.moves.shape[0] * self.moves.shape[1], i
        for i in range(self.count):
            reached = self.active[i].value
            self.active[i].value += momentum * (reached - self.active[i].last)
            self.active[i].last = reached
        for i in range(size):
            reached = moves[i]
            moves[i] += momentum * (reached - last[i])
            last[i] = reached
        reached = self.shift
        self.shift += momentum * (reached - self.last_shift)
        self.last_shift = reached
        self.work += size / 2.0 + 8 * self.count

    def descend(self, double least_gain, double most_work):
        """Sweep once, and again until one gains too little. Return the gain of the last."""
        cdef double gain
        cdef bint is_done
        cdef Py_ssize_t i
        with nogil:
            while True:
                if self.work:
                    self.push()
                gain = self.sweep()
                is_done = not gain > least_gain and self.change() <= 0
                if self.is_settled or is_done or self.work >= most_work:
                    break
                checkpoint()
            for i in range(self.count):
                self.theta[self.active[i].column, self.active[i].score] = self.active[i].value
        return gain

    def rounding(self):
        """Return about how much there is in each pull."""
        result = np.zeros_like(self.theta)
        cdef double[:, ::1] out = result
        cdef Py_ssize_t i
        for i in range(self.count):
            out[self.active[i].column, self.active[i].score] = self.active[i].rounding
        return result
