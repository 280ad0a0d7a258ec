"""The interior-point method's three passes over the rows, each with its work on their β.

A β has two bounds, so it has two slacks r (its distances from them, as shares of its range) and two
multipliers u. A step moves the slacks by ±d, and drives each product √range · r u toward a common
value. With r u alone, one heavy row can take hundreds of steps; with range · r u, spread weights
take twice as many.
"""

import numpy as np

cimport cython
from libc.math cimport NAN, fabs, isfinite, sqrt

from mlfast._loss.losses cimport TILE_ROWS
from mlfast._runtime.memory cimport zeros
from mlfast._runtime.simd.micro_linear cimport PADDING, RowTile

cdef enum:
    BETA_WORK = 100  # a pass takes about as long for one β as for this many multiply-adds

# A β with a smaller share of the mean range hardly counts, and its multipliers must not overflow.
cdef double LEAST_RANGE = 1e-24


@cython.final
cdef class InteriorRows(StandardRows):
    """The β of `InteriorPoint`, on a table without weights. `curvatures` has each row's sum."""

    def __init__(self, Table table not None, centre, scale, target, lower, upper,
                 const double[::1] sizes not None, double spread):
        """Each β lies on one side of 0. It starts half way out, or less for a row of large size.

        `spread` is about how large the errors may become.
        """
        if table.weighted or not target.shape == lower.shape == upper.shape == (
                len(target), table.n_rows) or len(sizes) != table.n_rows:
            raise ValueError("The targets and the bounds do not match the table.")
        self.attach(table, centre, scale, target, lower, upper - lower)
        with nogil:
            self.begin(&sizes[0], spread)

    cdef int attach(self, Table table, centre, scale, target, lower, ranges) except -1:
        """A caller may fill the arrays in later, and select fewer rows, all of some weight."""
        self.prepare(table, centre, scale, 1, 1, BETA_WORK * len(target))
        self.direction = zeros(1, self.stride)
        self.target, self.lower, self.ranges = target, lower, ranges
        cdef double[:, :, ::1] state = np.empty((10, *target.shape))
        self.r, self.u, self.changes = state[:2], state[2:4], state[4:6]
        self.shares, self.errors = state[6], state[7]
        self.inverse_hessian, self.move = state[8], state[9]
        self.row_curvatures = self.curvatures = np.zeros(table.n_rows)
        self.score_moves = np.empty(table.n_rows)
        return 0

    cdef void begin(self, const double* sizes, double spread) noexcept nogil:
        """Set the slacks and the multipliers. With NULL for `sizes`, each is 1."""
        cdef Py_ssize_t betas = self.errors.shape[0], rows = self.table.n_rows, b, i, near
        cdef double mean = 0, shared = 0, size, start
        for b in range(betas):
            for i in range(rows):
                mean += self.ranges[b, i]
        mean /= betas * rows
        for b in range(betas):
            for i in range(rows):
                self.shares[b, i] = 1 / sqrt(max(self.ranges[b, i] / mean, LEAST_RANGE))
                shared += self.shares[b, i] * self.ranges[b, i]
        for b in range(betas):
            for i in range(rows):
                self.shares[b, i] *= mean * betas * rows / shared
                self.errors[b, i] = self.target[b, i]
                near = self.lower[b, i] != 0  # the bound that is 0
                size = sizes[i] if sizes else 1
                start = spread * self.shares[b, i]
                self.r[near, b, i] = 0.5 / size
                self.r[1 - near, b, i] = 1 - 0.5 / size
                self.u[0, b, i] = max(-self.target[b, i], 0) + start * (1 if near else size)
                self.u[1, b, i] = max(self.target[b, i], 0) + start * (size if near else 1)

    cdef Totals* sweep(self, Phase phase) except NULL nogil:
        """Run a phase for a native caller, who finds its vectors and its block in the sums."""
        self.phase = phase
        self.used = self.part_size if phase == ADVANCE else PADDING + 2 * self.stride
        self.run()
        return <Totals*>&self.sums[0, 0]

    def predict(self, step):
        """Try θ's step toward r u = 0. Return its steepest share, and its second-order term.

        Two columns follow. The sums of `advance` gain the first for each unit by which a step aims
        r u higher, and lose the second if it allows for the whole of that term.
        """
        self.phase = PREDICT
        self.store(self.direction, step)
        totals, sums, _ = self.add_up(2, False)
        return totals[0], totals[1], sums[:, :1], sums[:, 1:]

    def correct(self, step, double product, double trust):
        """Find the β's part in the step toward r u = `product`, with this share of that term.

        Return its steepest share, or NaN if rounding has ruined it.
        """
        self.phase = CORRECT
        self.product = product
        self.trust = trust
        self.store(self.direction, step)
        totals = self.add_up(0, False)[0]
        return totals[0] if isfinite(totals[1]) else NAN

    def advance(self, double length, theta=None):
        """Take it. Return Σ width r u, the loss, Σ β a if no score moved, and Σ curvature aᵀa.

        With the new θ, the errors are computed afresh, and the last sum is left out.
        """
        self.phase = ADVANCE
        self.length = length
        self.is_careful = theta is not None
        if self.is_careful:
            self.store(self.direction, theta)
        totals, sums, block = self.add_up(1, not self.is_careful)
        return totals[1], totals[2], sums, block

    def recentre(self, double mean_product):
        """Raise each r u to its share, and put each β where that leaves it for its present error.

        A slack grows no more than its product does: a far row's β may have to stay tiny.
        """
        r = np.asarray(self.r)
        u = np.asarray(self.u)
        errors = np.asarray(self.errors)
        product = np.multiply(self.shares, mean_product)
        small = 2 * product / (2 * product + abs(errors) + np.hypot(errors, 2 * product))
        central = np.where([errors < 0, errors >= 0], small, 1 - small)
        slacks = np.minimum(central, np.maximum(r, product / u))
        is_smaller = np.array([slacks[0] < slacks[1], slacks[0] >= slacks[1]])
        r[:] = np.where(is_smaller, slacks, 1 - slacks[::-1])
        u[:] = product / r

    def values(self):
        """Return the sum of each row's β."""
        cdef Py_ssize_t b, i
        sums = np.zeros(self.errors.shape[1])
        cdef double[::1] out = sums
        for b in range(self.errors.shape[0]):
            for i in range(self.errors.shape[1]):
                out[i] += self.value(b, i)
        return sums

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        cdef double[TILE_ROWS] scores, factors, others
        cdef RowTile tile = self.load(first, count, part, slot, scores, factors)
        cdef Totals totals = (<Totals*>&self.sums[part, 0])[0]
        cdef Py_ssize_t b, i
        if self.phase != ADVANCE or self.is_careful:
            self.table.kernels.multiply(&tile, &self.direction[0, 0], scores)
        for i in range(count):
            factors[i] = others[i] = 0
        for b in range(self.errors.shape[0]):
            if self.phase == PREDICT:
                for i in range(count):
                    self.predict_one(b, first + i, scores[i], factors + i, others + i, &totals)
            elif self.phase == CORRECT:
                for i in range(count):
                    self.correct_one(b, first + i, scores[i], &totals)
            elif self.phase == COMBINE:
                for i in range(count):
                    self.score_moves[first + i] = scores[i]
                    factors[i] += self.value(b, first + i)
            else:
                self.move_betas(b, first, count, scores)
                for i in range(count):
                    self.weigh_one(b, first + i, factors + i, others + i, &totals)
        (<Totals*>&self.sums[part, 0])[0] = totals
        if self.phase == PREDICT:
            self.add_sums(&tile, factors, part, 0, slot)
            self.add_sums(&tile, others, part, 1, slot)
        elif self.phase == COMBINE:
            self.add_sums(&tile, factors, part, 0, slot)
        elif self.phase == ADVANCE:
            self.add_sums(&tile, factors, part, 0, slot)
            for i in range(count):
                self.row_curvatures[first + i] = others[i]
            if not self.is_careful:
                self.add_block(&tile, others, NULL, 0, part, 0, slot)

    cdef void merge(self, Py_ssize_t part, Py_ssize_t other, int slot) noexcept nogil:
        cdef double steepest = max(self.sums[part, 0], self.sums[other, 0])
        StandardRows.merge(self, part, other, slot)
        self.sums[part, 0] = steepest

    cdef inline void predict_one(
        self, Py_ssize_t b, Py_ssize_t i, double score, double* centring, double* second_order,
        Totals* totals,
    ) noexcept nogil:
        cdef double d = (self.errors[b, i] - score) * self.inverse_hessian[b, i]
        cdef double over_r0 = 1 / self.r[0, b, i], over_r1 = 1 / self.r[1, b, i]
        cdef double up = d * over_r0, down = -d * over_r1
        cdef double term0 = -d * self.u[0, b, i] * (1 + up)
        cdef double term1 = d * self.u[1, b, i] * (1 + down)
        cdef double curvature = self.ranges[b, i] * self.inverse_hessian[b, i]
        self.changes[0, b, i] = term0
        self.changes[1, b, i] = term1
        centring[0] += curvature * self.shares[b, i] * (over_r0 - over_r1)
        second_order[0] += curvature * (term0 * over_r0 - term1 * over_r1)
        totals.steepest = max(totals.steepest, max(-min(up, down), 1 + max(up, down)))
        totals.products += self.ranges[b, i] * (term0 + term1)

    cdef inline void correct_one(
        self, Py_ssize_t b, Py_ssize_t i, double score, Totals* totals
    ) noexcept nogil:
        cdef double over_r0 = 1 / self.r[0, b, i], over_r1 = 1 / self.r[1, b, i]
        cdef double product = self.product * self.shares[b, i]
        cdef double aim0 = (product - self.trust * self.changes[0, b, i]) * over_r0
        cdef double aim1 = (product - self.trust * self.changes[1, b, i]) * over_r1
        cdef double d = (self.errors[b, i] + aim0 - aim1 - score) * self.inverse_hessian[b, i]
        cdef double up = d * over_r0, down = -d * over_r1
        cdef double change0 = aim0 - self.u[0, b, i] * (1 + up)
        cdef double change1 = aim1 - self.u[1, b, i] * (1 + down)
        self.score_moves[i] = score
        self.move[b, i] = d
        self.changes[0, b, i] = change0
        self.changes[1, b, i] = change1
        totals.steepest = max(totals.steepest, -min(
            min(up, down), min(change0 / self.u[0, b, i], change1 / self.u[1, b, i])))
        totals.products += change0 + change1  # only to show whether all are finite

    cdef inline void move_betas(
        self, Py_ssize_t b, Py_ssize_t first, Py_ssize_t count, const double* scores
    ) noexcept nogil:
        cdef double length = self.length
        cdef Py_ssize_t i
        if length:  # a step that rounding has ruined must leave no NaN
            for i in range(first, first + count):
                self.errors[b, i] -= length * self.score_moves[i]
                self.r[0, b, i] += length * self.move[b, i]
                self.r[1, b, i] -= length * self.move[b, i]
                self.u[0, b, i] += length * self.changes[0, b, i]
                self.u[1, b, i] += length * self.changes[1, b, i]
        if self.is_careful:
            for i in range(count):
                self.errors[b, first + i] = self.target[b, first + i] - scores[i]

    cdef inline void weigh_one(
        self, Py_ssize_t b, Py_ssize_t i, double* factor, double* curvature, Totals* totals
    ) noexcept nogil:
        """Add what β would be after a step that left the row's score as it is, and its slope."""
        cdef double width = self.ranges[b, i], error = self.errors[b, i]
        cdef double r0 = self.r[0, b, i], r1 = self.r[1, b, i]
        cdef double u0 = self.u[0, b, i], u1 = self.u[1, b, i]
        cdef double inverse_hessian = r0 * r1 / (u0 * r1 + u1 * r0)
        cdef double excess = (error + fabs(error)) / 2
        self.inverse_hessian[b, i] = inverse_hessian
        curvature[0] += width * inverse_hessian
        factor[0] += self.value(b, i) + width * inverse_hessian * error
        totals.products += width * (r0 * u0 + r1 * u1)
        totals.loss += fabs(error * self.lower[b, i] + excess * width)

    cdef inline double value(self, Py_ssize_t b, Py_ssize_t i) noexcept nogil:
        """Measure β from the bound that is 0, so that a tiny one keeps its digits."""
        cdef double side = self.lower[b, i] == 0
        return self.ranges[b, i] * (side * self.r[0, b, i] - (1 - side) * self.r[1, b, i])
