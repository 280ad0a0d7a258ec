"""The passes over a table for a classifier's loss, its derivatives and its duality gap.

The table's target holds class codes. A row's scores are z = aθ, where θ has a column for each
class, or one column for two classes.

The multinomial Hessian is a sum over the pairs of classes, in which a row counts w p p′. Most of
those products are tiny, so a pair saves them up, and takes a row only when they pass a threshold.
"""

import numpy as np

from libc.math cimport fabs
from libc.string cimport memset

from mlfast._data.table cimport Table, padded
from mlfast._linalg.serial.product cimport add_product, product_workspace
from mlfast._linalg.view cimport View
from mlfast._runtime.memory cimport scratch, zeros
from mlfast._runtime.simd.micro_linear cimport PADDING, RowTile
from mlfast._loss.losses cimport TILE_ROWS, Loss, Scores, Totals
from mlfast._solvers.glm.standard_rows cimport StandardRows

cdef enum:
    LOSS_WORK = 60  # a score's loss takes about as long as this many multiply-adds
    PAIR_WORK = 20  # and so does a look at one pair of classes
    MANY_SCORES = 6  # from so many, matrix products beat a sweep of the tile for each score,
    MANY_FEATURES = 48  # if it is this wide

cdef enum:  # the totals, after the fields of `Totals`
    LOSS
    MISTAKES
    SLACK
    CURVATURE


cdef inline View view_of_tile(const RowTile* tile) noexcept nogil:
    return View(tile.values, tile.count, tile.width, tile.stride, 1)


cdef class MarginPass(StandardRows):
    """The Hessian has `blocks` blocks: none, one for the mean over the scores, or one for a pair.

    `hessian_times` needs `remember`. `extra` is added to the scores, and `extra_moves` to their
    moves. They serve features that the caller multiplies itself, and need weights above 0.
    Afterwards `extra` holds the factors by which the pass combined the rows.
    """

    def __cinit__(
        self, Table table not None, centre, scale, Loss loss not None, Py_ssize_t blocks,
        bint remember,
    ):
        cdef Py_ssize_t k = loss.scores
        cdef double[:, ::1] vectors
        if blocks not in (0, 1, k * (k - 1) // 2):
            raise ValueError("The scores and the blocks do not match.")
        self.prepare(table, centre, scale, k, blocks, LOSS_WORK * k + PAIR_WORK * blocks)
        self.loss = loss
        self.workspace = scratch(self.threads, 2 * loss.tile_size + k * TILE_ROWS)
        vectors = zeros(2 * k, self.stride)
        self.theta = vectors[:k]
        self.step = self.extra = self.extra_moves = vectors[k:]
        self.packed = None
        if k >= MANY_SCORES and self.width >= MANY_FEATURES:
            self.by_feature = zeros(2 * self.width, padded(k))
            self.packed = scratch(self.threads, TILE_ROWS * padded(k) + max(
                product_workspace(self.width, k), product_workspace(TILE_ROWS, self.width)))
        if remember:
            self.keep_curvatures()

    cdef int differentiate(self) except -1 nogil:
        """Leave the loss at `theta`, its gradient and its Hessian in the first part's sums."""
        self.task = EVALUATE
        self.hessian = True
        self.threshold = 0
        self.used = self.part_size
        self.begin()
        return self.run()

    cdef void begin(self) noexcept nogil:
        """Copy `theta` and `step` as the matrix products read them."""
        cdef Py_ssize_t a, j
        for j in range(self.width if self.packed is not None else 0):
            for a in range(self.scores):
                self.by_feature[j, a] = self.theta[a, j]
                self.by_feature[self.width + j, a] = self.step[a, j]

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        cdef double[TILE_ROWS] weights, codes
        cdef RowTile tile = self.load(first, count, part, slot, codes, weights)
        cdef Scores rows = self.loss.lay_out(&self.workspace[slot, 0], tile.count, codes, weights)
        cdef Totals* totals = <Totals*>&self.sums[part, 0]
        self.multiply(&tile, False, self.extra, first, rows.values, slot)
        if self.task == EVALUATE:
            self.loss.evaluate(&rows, totals)
            self.add_factors(&tile, rows.values, first, part, slot)
            if self.remember:
                self.store_shares(&rows, first, part)
            if self.hessian:
                self.add_hessian(&tile, &rows, part, slot)
        elif self.task == HESSIAN_PRODUCT:
            self.recall_shares(&rows, first)
            self.loss.times_curvature(&rows, rows.values)
            self.add_factors(&tile, rows.values, first, part, slot)
        elif self.task == HESSIAN_MOMENTS:
            self.loss.evaluate(&rows, totals)
            self.loss.own_curvatures(&rows)
            self.add_factors(&tile, rows.values, first, part, slot)
            self.table.kernels.take_powers(&tile, True)
            self.add_each_score(&tile, rows.values, part, self.scores, slot)
        else:
            self.find_duals(&tile, &rows, first, part, slot)
            self.add_factors(&tile, rows.values, first, part, slot)
            self.add_magnitudes(&tile, rows.values, part, slot)

    cdef void multiply(
        self, const RowTile* tile, bint by_step, const double[:, ::1] extra, Py_ssize_t first,
        double* out, int slot,
    ) noexcept nogil:
        """Multiply the rows by `theta`, or by `step`."""
        cdef Py_ssize_t k = self.scores, step = padded(k), a, i
        cdef double* by_row = NULL
        if self.packed is not None:
            by_row = &self.packed[slot, 0]
            memset(by_row, 0, tile.count * step * sizeof(double))
            add_product(view_of_tile(tile),
                        View(&self.by_feature[by_step * self.width, 0], self.width, step, step, 1),
                        View(by_row, tile.count, step, step, 1), 1, NULL, step,
                        by_row + TILE_ROWS * step)
        for a in range(k):
            if by_row:
                for i in range(tile.count):
                    out[a * TILE_ROWS + i] = by_row[i * step + a]
            else:
                self.table.kernels.multiply(
                    tile, &self.step[a, 0] if by_step else &self.theta[a, 0], out + a * TILE_ROWS)
            if self.has_extra:
                for i in range(tile.count):
                    out[a * TILE_ROWS + i] += extra[first + i, a]

    cdef void add_factors(
        self, const RowTile* tile, const double* factors, Py_ssize_t first, Py_ssize_t part,
        int slot,
    ) noexcept nogil:
        cdef Py_ssize_t a, i
        self.add_each_score(tile, factors, part, 0, slot)
        for a in range(self.scores):
            if self.has_extra:
                for i in range(tile.count):
                    self.extra[first + i, a] = factors[a * TILE_ROWS + i]

    cdef void add_magnitudes(
        self, const RowTile* tile, double* factors, Py_ssize_t part, int slot
    ) noexcept nogil:
        cdef Py_ssize_t a, i
        self.table.kernels.take_powers(tile, False)
        for a in range(self.scores):
            for i in range(tile.count):
                factors[a * TILE_ROWS + i] = fabs(factors[a * TILE_ROWS + i])
        self.add_each_score(tile, factors, part, self.scores, slot)

    cdef void add_each_score(
        self, const RowTile* tile, const double* factors, Py_ssize_t part, Py_ssize_t vector,
        int slot,
    ) noexcept nogil:
        """Do as `add_sums` for each score, into the vectors from this one on."""
        cdef Py_ssize_t k = self.scores, a
        if self.packed is None:
            for a in range(k):
                self.add_sums(tile, factors + a * TILE_ROWS, part, vector + a, slot)
            return
        cdef double* sums = &self.sums[part, PADDING + vector * self.stride]
        add_product(View(<double*>factors, k, tile.count, TILE_ROWS, 1), view_of_tile(tile),
                    View(sums, k, tile.width, self.stride, 1), 1, NULL, tile.width,
                    &self.packed[slot, TILE_ROWS * padded(k)])

    cdef void store_shares(
        self, const Scores* rows, Py_ssize_t first, Py_ssize_t part
    ) noexcept nogil:
        cdef double curvature = 0
        cdef Py_ssize_t a, i
        for a in range(self.scores):
            for i in range(rows.count):
                self.memory[first * self.scores + a * rows.count + i] = (
                    rows.shares[a * TILE_ROWS + i])
        for i in range(rows.count):
            curvature += rows.curvatures[i]
        self.sums[part, <int>CURVATURE] += curvature

    cdef void recall_shares(self, const Scores* rows, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t a, i
        for a in range(self.scores):
            for i in range(rows.count):
                rows.shares[a * TILE_ROWS + i] = (
                    self.memory[first * self.scores + a * rows.count + i])

    cdef void add_hessian(
        self, const RowTile* tile, const Scores* rows, Py_ssize_t part, int slot
    ) noexcept nogil:
        cdef Py_ssize_t block = 0, a, b, i
        if self.blocks == 1:
            self.add_block(tile, rows.curvatures, NULL, 0, part, 0, slot)
            return
        for a in range(self.scores):
            for i in range(rows.count):
                rows.curvatures[i] = rows.weights[i] * rows.shares[a * TILE_ROWS + i]
            for b in range(a + 1, self.scores):
                self.add_block(tile, rows.curvatures, rows.shares + b * TILE_ROWS, self.threshold,
                               part, block, slot)
                block += 1

    cdef void find_duals(
        self, const RowTile* tile, const Scores* rows, Py_ssize_t first, Py_ssize_t part, int slot
    ) noexcept nogil:
        """Turn the scores at θ into the slopes that they predict for θ + step, and judge those."""
        cdef Py_ssize_t k = self.scores, a, i
        cdef double* moves = &self.workspace[slot, self.loss.tile_size]
        cdef Scores moved = self.loss.lay_out(
            moves + k * TILE_ROWS, rows.count, rows.targets, rows.weights)
        self.multiply(tile, True, self.extra_moves, first, moves, slot)
        for a in range(k):
            for i in range(a * TILE_ROWS, a * TILE_ROWS + rows.count):
                moved.values[i] = rows.values[i] + moves[i]
        self.loss.predict_slopes(rows, &moved, moves, <Totals*>&self.sums[part, 0])
        if not self.loss.has_corner:
            self.add_each_score(tile, moved.values, part, 2 * k, slot)

    cdef tuple perform(self, Task task, theta, double[:, ::1] extra, Py_ssize_t vectors):
        self.task = task
        self.store(self.theta, theta)
        self.has_extra = extra is not None
        self.extra = self.checked(extra)
        self.begin()
        sums = self.add_up(vectors, task == EVALUATE and self.hessian)
        if self.has_extra and self.table.weighted:
            np.asarray(extra)[:] /= self.table.weight_scale
        return sums

    cdef double[:, ::1] checked(self, double[:, ::1] extra):
        if extra is None:
            return self.theta  # which is then never read
        if extra.shape[0] != self.table.n_rows or extra.shape[1] != self.scores:
            raise ValueError("The scores do not match the table.")
        return extra

    def evaluate(self, theta, bint hessian, double threshold, extra=None):
        """Return Σ w loss, a count that is 0 if θ separates the classes, Σ curvature, ∇, blocks."""
        self.threshold = threshold * self.table.weight_scale
        self.hessian = hessian and self.blocks
        totals, gradient, blocks = self.perform(EVALUATE, theta, extra, self.scores)
        return totals[<int>LOSS], totals[<int>MISTAKES], totals[<int>CURVATURE], gradient, blocks

    def keep_curvatures(self):
        """Allow `hessian_times` after each later evaluation."""
        if not self.remember:
            self.memory = np.empty(self.table.n_rows * self.scores)
        self.remember = True

    def curved_rows(self):
        """Tell which rows have curvature at the last θ. It needs one score, and no weight of 0."""
        return np.asarray(self.memory) > 0

    def hessian_times(self, direction, extra=None):
        """Multiply by the Hessian at the θ that was last evaluated."""
        if not self.remember:
            raise ValueError("This pass keeps no curvature.")
        return self.perform(HESSIAN_PRODUCT, direction, extra, self.scores)[1]

    def hessian_moments(self, theta, extra=None):
        """Return Σ curvature a and Σ curvature a² at θ, by each score's own curvature."""
        sums = self.perform(HESSIAN_MOMENTS, theta, extra, 2 * self.scores)[1]
        return sums[:, :self.scores], sums[:, self.scores:]

    def dual_point(self, theta, step, extra=None, extra_moves=None):
        """Return Σ w loss at θ + step, the duals' Σ slack, Σ dual a and Σ |dual a|, and ∇ there.

        A loss with a corner gives None for ∇: no step on it could be taken unseen.
        """
        cdef Py_ssize_t k = self.scores
        if (extra is None) != (extra_moves is None):
            raise ValueError("The scores and their moves do not match.")
        self.store(self.step, step)
        self.extra_moves = self.checked(extra_moves)
        totals, sums, _ = self.perform(DUAL_POINT, theta, extra, 3 * k)
        gradient = None if self.loss.has_corner else sums[:, 2 * k:]
        return totals[<int>LOSS], totals[<int>SLACK], sums[:, :k], sums[:, k:2 * k], gradient
