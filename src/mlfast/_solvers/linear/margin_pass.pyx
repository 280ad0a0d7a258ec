"""One pass over a table for a classifier's loss, its gradient and its curvature.

The table's target holds class codes. A tile's rows become a = ((x − centre) scale, 1), and their
scores are z = aθ, where θ has a column for each class, or one column for two classes.

The multinomial Hessian is a sum over the pairs of classes, in which a row counts w p p′. Most of
those products are tiny, so a pair saves them up, and takes a row only when they pass a threshold.
"""

import numpy as np

from libc.math cimport log

from mlfast._data.table cimport VALUE_WORK, Pass, Table, padded, row_stride, row_weight
from mlfast._runtime.memory cimport scratch, zeros
from mlfast._runtime.simd.micro_linear cimport PADDING, RowTile

cdef enum:
    TILE_ROWS = 128  # enough to pay for adding a tile's products to the Hessian,
    TILE_VALUES = 1 << 16  # unless they would not stay in L2
    LOSS_WORK = 60  # a score's loss takes about as long as this many multiply-adds
    PAIR_WORK = 20  # and so does a look at one pair of classes

cdef enum:  # the first entries of a part's sums; the gradient and the Hessian's blocks follow
    LOSS
    MISTAKES
    CURVATURE

cdef enum Task:
    EVALUATE
    HESSIAN_PRODUCT
    SCORES
    COMBINE


cdef class MarginPass(Pass):
    """The logistic or squared hinge loss. With one score, the class `positive` stands against all.

    The Hessian has `blocks` blocks: none, one for the mean over the classes, or one for each pair.
    `hessian_times` needs `remember`. `extra` is added to the scores, and is then replaced by the
    derivatives in them; it serves features that the caller multiplies itself, and needs weights
    above 0.
    """

    cdef Py_ssize_t width, stride, scores, blocks, head, used
    cdef double positive, threshold
    cdef bint hinge, hessian, remember, has_extra, in_place
    cdef Task task
    cdef double[::1] centre, scale, ones, memory
    cdef const double[::1] given, given_curvatures
    cdef double[:, ::1] theta, sums, tiles, derivatives, extra

    def __cinit__(
        self, Table table not None, centre, scale, Py_ssize_t scores=1, Py_ssize_t blocks=1,
        bint hinge=False, double positive=1, bint remember=False,
    ):
        cdef Py_ssize_t n = table.n_features
        if table.n_targets > 1 or blocks not in (0, 1, scores * (scores - 1) // 2) or scores < 1:
            raise ValueError("The table, the scores and the blocks do not match.")
        self.width, self.stride, self.scores, self.blocks = n + 1, row_stride(n + 1), scores, blocks
        self.hinge, self.positive, self.remember = hinge, positive, remember
        self.head = PADDING + scores * self.stride
        self.plan(
            table, min(TILE_ROWS, padded(1 + TILE_VALUES // self.stride)),
            n * (VALUE_WORK + 4.0 * scores + n / 2.0 * (blocks > 0)) + LOSS_WORK * scores
            + PAIR_WORK * blocks, self.head + blocks * self.block_size(), 4, 1)
        self.threads = <int>min(self.threads, self.parts)
        self.sums = zeros(self.parts, self.part_size)
        self.tiles = scratch(self.threads, 2 * padded(self.tile_rows) * self.stride)
        self.derivatives = scratch(self.threads, (2 * scores + 1) * TILE_ROWS + self.stride)
        self.theta = zeros(scores + 3, self.stride)
        self.centre, self.scale = self.theta[scores], self.theta[scores + 1]
        np.asarray(self.theta)[scores:scores + 2, :n] = centre, scale
        self.ones = self.theta[scores + 2]
        self.ones[n] = 1
        self.in_place = (
            n > 0 and not table.sparse and not table.single and table.X64.strides[0] > 0
            and table.X64.strides[1] == sizeof(double)
            and (not table.weighted or table.weights.min() * table.weight_scale > 0))
        self.memory = np.empty(table.n_rows * scores * remember)

    cdef inline Py_ssize_t block_size(self) noexcept nogil:
        """A block is a square, and then the curvature that it has saved up."""
        return padded(self.width) * self.stride + PADDING

    cdef Py_ssize_t load(
        self, Py_ssize_t first, Py_ssize_t count, RowTile* tile, double* codes, double* weights
    ) noexcept nogil:
        """Fill the tile with the standardised rows that have weight, and count them."""
        cdef Py_ssize_t n = self.width - 1, end = n + self.table.n_targets, i
        cdef RowTile rows = tile[0]
        # Whole vectors pass the end of a row, so the table's last rows are copied.
        if self.in_place and first + count + PADDING <= self.table.n_rows:
            rows.values = <double*>&self.table.X64[first, 0]
            rows.stride = self.table.X64.strides[0] // <Py_ssize_t>sizeof(double)
            self.table.copy_rows(first, count, n, end, codes, 1, 0)
            for i in range(count):
                weights[i] = row_weight(self.table, first + i)
        else:
            count = self.table.load(first, count, 0, end, tile.values, self.stride, 1, weights)
            for i in range(count):
                codes[i] = tile.values[i * self.stride + n]
        tile.count = count
        self.table.kernels.standardise(&rows, tile, &self.centre[0], &self.scale[0], &self.ones[0])
        return count

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        cdef Py_ssize_t k = self.scores, a, i, j
        cdef RowTile tile = RowTile(&self.tiles[slot, 0], 0, self.width, self.stride)
        cdef double* z = &self.derivatives[slot, 0]  # a row for each score
        cdef double* shares = z + k * TILE_ROWS  # likewise: p, or for one score the curvature
        cdef double* curvatures = shares + (k > 1) * k * TILE_ROWS
        cdef double* spare = z + (2 * k + 1) * TILE_ROWS
        cdef double[TILE_ROWS] weights, codes
        if first == part * self.table.n_rows // self.parts:
            for j in range(self.used):
                self.sums[part, j] = 0
        count = self.load(first, count, &tile, codes, weights)
        for a in range(k if self.task != COMBINE else 0):
            self.table.kernels.multiply(&tile, &self.theta[a, 0], z + a * TILE_ROWS)
            for i in range(count if self.has_extra else 0):
                z[a * TILE_ROWS + i] += self.extra[first + i, a]
        if self.task == COMBINE:
            for i in range(count):
                z[i] = self.given[first + i]
                curvatures[i] = self.given_curvatures[first + i]
        elif self.task == HESSIAN_PRODUCT:
            self.apply_curvature(z, &self.memory[first * k], weights, count)
        elif self.task == EVALUATE:
            if k == 1:
                self.add_binary(z, curvatures, codes, weights, count, part)
            else:
                self.add_multinomial(z, shares, curvatures, codes, weights, count, part)
            for a in range(k if self.remember else 0):
                for i in range(count):
                    self.memory[first * k + a * count + i] = shares[a * TILE_ROWS + i]
        for a in range(k):
            for i in range(count if self.has_extra else 0):
                self.extra[first + i, a] = z[a * TILE_ROWS + i]
            if self.task != SCORES:
                self.table.kernels.combine(&tile, z + a * TILE_ROWS, spare)
                for j in range(self.width):
                    self.sums[part, PADDING + a * self.stride + j] += spare[j]
        if self.hessian and self.blocks == 1:
            self.add_block(&tile, curvatures, NULL, &self.sums[part, self.head], slot)
        elif self.hessian:
            j = self.head
            for a in range(k):
                for i in range(count):
                    curvatures[i] = weights[i] * shares[a * TILE_ROWS + i]
                for i in range(a + 1, k):
                    self.add_block(
                        &tile, curvatures, shares + i * TILE_ROWS, &self.sums[part, j], slot)
                    j += self.block_size()

    cdef void add_binary(
        self, double* z, double* curvatures, double* codes, double* weights, Py_ssize_t count,
        Py_ssize_t part,
    ) noexcept nogil:
        cdef double curvature = 0, positive = self.positive
        cdef Py_ssize_t mistakes = 0, i
        for i in range(count):
            codes[i] = 2 * <int>(codes[i] == positive) - 1
            mistakes += codes[i] * z[i] <= 0
        for i in range(count, padded(count)):
            z[i] = codes[i] = weights[i] = 0
        self.sums[part, LOSS] += self.table.kernels.margin_loss(
            self.hinge, z, codes, weights, curvatures, count)
        for i in range(count if self.remember else 0):
            curvature += curvatures[i]
        self.sums[part, MISTAKES] += mistakes
        self.sums[part, CURVATURE] += curvature

    cdef void add_multinomial(
        self, double* z, double* p, double* curvatures, const double* codes, const double* weights,
        Py_ssize_t count, Py_ssize_t part,
    ) noexcept nogil:
        cdef RowTile shares = RowTile(p, self.scores, count, TILE_ROWS)
        cdef double[TILE_ROWS] tops, totals
        cdef double loss = 0, curvature = 0
        cdef Py_ssize_t mistakes = 0, own, a, i
        for i in range(self.scores * TILE_ROWS):
            p[i] = z[i]
        self.table.kernels.softmax(&shares, tops, totals)
        for i in range(count):
            own = <Py_ssize_t>codes[i] * TILE_ROWS + i
            loss += weights[i] * (tops[i] - z[own] + log(totals[i]))
            mistakes += p[own] <= 0.5
            curvatures[i] = 0
        for a in range(self.scores):
            for i in range(count):
                z[a * TILE_ROWS + i] = weights[i] * p[a * TILE_ROWS + i]
                curvatures[i] += z[a * TILE_ROWS + i] * (1 - p[a * TILE_ROWS + i])
        for i in range(count):
            z[<Py_ssize_t>codes[i] * TILE_ROWS + i] -= weights[i]
            curvatures[i] /= self.scores
            curvature += curvatures[i]
        self.sums[part, LOSS] += loss
        self.sums[part, MISTAKES] += mistakes
        self.sums[part, CURVATURE] += curvature

    cdef void apply_curvature(
        self, double* z, const double* p, const double* weights, Py_ssize_t count
    ) noexcept nogil:
        cdef double[TILE_ROWS] means
        cdef Py_ssize_t a, i
        if self.scores == 1:
            for i in range(count):
                z[i] *= p[i]
            return
        for i in range(count):
            means[i] = 0
        for a in range(self.scores):
            for i in range(count):
                means[i] += p[a * count + i] * z[a * TILE_ROWS + i]
        for a in range(self.scores):
            for i in range(count):
                z[a * TILE_ROWS + i] = (
                    weights[i] * p[a * count + i] * (z[a * TILE_ROWS + i] - means[i]))

    cdef void add_block(
        self, const RowTile* tile, const double* curvatures, const double* factors, double* block,
        int slot,
    ) noexcept nogil:
        cdef RowTile chosen = RowTile(
            &self.tiles[slot, padded(self.tile_rows) * self.stride], 0, self.width, self.stride)
        cdef Py_ssize_t[TILE_ROWS] rows
        cdef double[TILE_ROWS] weights
        cdef double saved = block[self.block_size() - 1], threshold = self.threshold
        cdef Py_ssize_t count = 0, i
        for i in range(tile.count):
            if not factors:  # no branch, for the hinge's curvature is 0 at random
                rows[count], weights[count] = i, curvatures[i]
                count += curvatures[i] > 0
                continue
            saved += curvatures[i] * factors[i]
            if saved > threshold:
                rows[count], weights[count], saved = i, saved, 0
                count += 1
        block[self.block_size() - 1], chosen.count = saved, count
        if count:
            self.table.kernels.gather(tile, rows, weights, &chosen)
            self.table.kernels.add_scatter(&chosen, 0, block)

    cdef void merge(self, Py_ssize_t part, Py_ssize_t other, int slot) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.used):
            self.sums[part, j] += self.sums[other, j]

    cdef perform(self, Task task, const double[:, :] theta, bint hessian, double[:, ::1] extra):
        """Return the totals, Σ a ∂loss/∂z, and the upper triangles of the blocks or None."""
        cdef Py_ssize_t p = self.width, k = self.scores, a, j
        self.task, self.hessian = task, hessian and self.blocks
        self.extra, self.has_extra = extra, extra is not None
        self.used = self.part_size if self.hessian else self.head
        if theta is not None and (theta.shape[0], theta.shape[1]) != (p, k) or (
            self.has_extra and (extra.shape[0], extra.shape[1]) != (self.table.n_rows, k)
        ):
            raise ValueError("The coefficients or the scores do not match the table.")
        with nogil:
            for a in range(k if task != COMBINE else 0):
                for j in range(p):
                    self.theta[a, j] = theta[j, a]
            self.run()
        sums, blocks = np.asarray(self.sums[0, :self.used]) / self.table.weight_scale, None
        if self.has_extra and self.table.weighted:
            np.asarray(extra)[:] /= self.table.weight_scale
        if self.hessian:
            blocks = sums[self.head:].reshape(self.blocks, -1)[:, :p * self.stride]
            blocks = blocks.reshape(self.blocks, p, -1)[:, :, :p]
        return sums[:PADDING], sums[PADDING:self.head].reshape(k, -1)[:, :p].T, blocks

    def evaluate(self, theta not None, bint hessian=False, double threshold=0, extra=None):
        """Return Σ w loss, a count that is 0 if θ separates the classes, Σ curvature, ∇, blocks."""
        self.threshold = threshold * self.table.weight_scale
        totals, gradient, blocks = self.perform(EVALUATE, theta, hessian, extra)
        return totals[<int>LOSS], totals[<int>MISTAKES], totals[<int>CURVATURE], gradient, blocks

    def keep_curvatures(self):
        """Allow `hessian_times` after each later evaluation."""
        self.remember, self.memory = True, np.empty(self.table.n_rows * self.scores)

    def hessian_times(self, direction not None, extra=None):
        """Multiply by the Hessian at the θ that was last evaluated."""
        if not self.remember:
            raise ValueError("This pass keeps no curvature.")
        return self.perform(HESSIAN_PRODUCT, direction, False, extra)[1]

    def multiply(self, theta not None):
        """Return aθ for each row of a table without weights."""
        scores = np.zeros((self.table.n_rows, self.scores))
        self.perform(SCORES, theta, False, scores)
        return scores

    def combine(self, factors not None, curvatures=None):
        """Return Σ factor a and, if asked, the block Σ curvature aᵀa, for such a table."""
        self.given, self.threshold = factors, 0
        self.given_curvatures = factors if curvatures is None else curvatures
        if not len(factors) == len(self.given_curvatures) == self.table.n_rows or self.scores > 1:
            raise ValueError("The factors do not match the table.")
        return self.perform(COMBINE, None, curvatures is not None, None)[1:]
