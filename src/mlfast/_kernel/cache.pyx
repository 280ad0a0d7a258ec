"""A float32 `Gram` that keeps whole columns, for kernels that are expensive to compute.

The first columns that products ask for stay. Those are mostly support vectors, which come up again
and again, and a solver that cycles through more than fit would defeat any eviction.
"""

import numpy as np

cimport cython

from mlfast._kernel.gram cimport ComputedGram
from mlfast._kernel.tiles.columns cimport Columns
from mlfast._kernel.tiles.points cimport Points
from mlfast._kernel.tiles.strips cimport STORE_FOR_SOLVER
from mlfast._kernel.tiles.sweep cimport Sweep, entry_cost
from mlfast._runtime.memory cimport round_up
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    RUN_ROWS = 1024  # at most, so that their sums stay in L1
    SHORTEST_RUN = 128  # memory is slow on shorter pieces of a column
    BAND_ROWS = 16  # of a block; as columns, they are a cache line
    # In the units of `entry_cost`: to read an entry of a kept column, and to put one in a block.
    READ_COST = 30
    PLACE_COST = 100
    CHEAP_COST = 256  # cheaper entries are kept only
    CHEAP_USES = 2  # once their column has been in so many products


@cython.final
cdef class CachedGram(ComputedGram):
    """The kernel among `members`, which are distinct rows of `points`, with `capacity` columns."""

    cdef Sweep whole  # from any rows to all the members
    cdef Py_ssize_t size, filled, hits, run_rows
    cdef float[:, ::1] kept
    cdef Py_ssize_t[::1] places  # of each row of `points` among the members
    cdef Py_ssize_t[::1] slots  # where each member's column is kept, or -1
    cdef Py_ssize_t[::1] uses  # of each member's column
    cdef Py_ssize_t[::1] picked  # the slots of a product's hits, or the rows that are missed
    cdef double[::1] picked_weights, sums
    # The block that is being filled. Its rows are listed with the kept ones first, and otherwise in
    # the order of the members, so that a column is read forwards.
    cdef float* out
    cdef Py_ssize_t stride, listed
    cdef Py_ssize_t[::1] order, listed_places  # their positions in the block, and among the members
    cdef Py_ssize_t[::1] positions  # of each member in the block, or -1
    cdef float[::1] missing  # the square of the rows that are not kept

    def __init__(self, Points points not None, double error, Py_ssize_t width, int threads,
                 const Py_ssize_t[::1] members not None, Py_ssize_t capacity):
        super().__init__(points, error, width, threads)
        cdef Py_ssize_t size = len(members)
        if not self.single or not 0 < capacity <= size:
            raise ValueError("A cache holds float32 columns, and no more than there are members.")
        self.size, self.whole = size, Sweep(points, Columns(points, size), None, threads)
        self.splits = False  # the kept columns are summed for all the members
        self.run_rows = min(round_up(size // (2 * threads) + 1, SHORTEST_RUN), RUN_ROWS)
        self.places = places = np.zeros(points.count, np.intp)
        places[np.asarray(members)] = np.arange(size)
        self.kept, self.missing = np.empty((capacity, size), "f4"), np.empty(width * width, "f4")
        self.slots, self.positions, self.picked = np.full((3, size), -1, np.intp)
        self.uses = np.zeros(size, np.intp)
        self.picked_weights, self.sums = np.empty((2, size))
        self.order, self.listed_places = np.empty((2, width), np.intp)
        with nogil:
            self.whole.columns.pack(&members[0], size, threads)
            if capacity == size <= width:  # the first block is all of it
                self.keep(&members[0], size, True)

    cdef inline Py_ssize_t slot_of(self, Py_ssize_t row) noexcept nogil:
        return self.slots[self.places[row]]

    cdef int keep(self, const Py_ssize_t* columns, Py_ssize_t count, bint all) except -1 nogil:
        """Compute these columns, as rows: K is symmetric."""
        cdef Py_ssize_t j
        if count:
            self.whole.run(columns, count, STORE_FOR_SOLVER, &self.kept[self.filled, 0], self.size,
                           all)
        for j in range(count):
            self.slots[self.places[columns[j]]] = self.filled + j
        self.filled += count
        return 0

    cdef int block(self, const Py_ssize_t* rows, Py_ssize_t count, void* out,
                   Py_ssize_t stride) except -1 nogil:
        """Compute only the entries of which neither the row nor the column is kept."""
        cdef Py_ssize_t i, k, place, saved, hits = 0, misses = 0, listed = 0
        for i in range(count):
            hits += self.slot_of(rows[i]) >= 0
        saved = (count * count - (count - hits) * (count - hits)) // 2 * entry_cost(self.points)
        if count > self.columns.capacity or saved <= hits * (
                min(self.size, BAND_ROWS * count) * READ_COST + count * PLACE_COST):
            return ComputedGram.block(self, rows, count, out, stride)
        self.out, self.stride, self.listed, self.hits = <float*>out, stride, count, hits
        for i in range(count):
            self.positions[self.places[rows[i]]] = i
        for place in range(self.size):
            i = self.positions[place]
            if i < 0:
                continue
            if self.slots[place] >= 0:
                k, listed = listed, listed + 1
            else:
                self.picked[misses] = rows[i]
                k, misses = hits + misses, misses + 1
            self.order[k], self.listed_places[k], self.positions[place] = i, place, -1
        ComputedGram.block(self, &self.picked[0], misses, &self.missing[0], misses)
        parallel_for(copy_kept, <void*>self, (hits + BAND_ROWS - 1) // BAND_ROWS, self.threads)
        return parallel_for(copy_missing, <void*>self, (misses + BAND_ROWS - 1) // BAND_ROWS,
                            self.threads)

    cdef void copy_kept(self, Py_ssize_t first) noexcept nogil:
        """Fill a band of the block's rows from their kept columns."""
        cdef Py_ssize_t j, k, slot
        cdef float* row
        for k in range(first, min(first + BAND_ROWS, self.hits)):
            row, slot = self.out + self.order[k] * self.stride, self.slots[self.listed_places[k]]
            for j in range(self.listed):
                row[self.order[j]] = self.kept[slot, self.listed_places[j]]

    cdef void copy_missing(self, Py_ssize_t first) noexcept nogil:
        """Fill a band of the others: from the kept rows by symmetry, and from their own square."""
        cdef Py_ssize_t j, k, position, misses = self.listed - self.hits
        cdef float* row
        for k in range(first, min(first + BAND_ROWS, misses)):
            position = self.order[self.hits + k]
            row = self.out + position * self.stride
            for j in range(self.hits):
                row[self.order[j]] = self.out[self.order[j] * self.stride + position]
            for j in range(misses):
                row[self.order[self.hits + j]] = self.missing[k * misses + j]

    cdef Py_ssize_t pick(self, const Py_ssize_t* columns, const double* weights, Py_ssize_t terms,
                         bint hits) noexcept nogil:
        cdef Py_ssize_t j, count = 0
        for j in range(terms):
            if (self.slot_of(columns[j]) >= 0) == hits:
                self.picked[count] = self.slot_of(columns[j]) if hits else columns[j]
                self.picked_weights[count] = weights[j]
                count += 1
        return count

    cdef int add_product(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                         const double* weights, Py_ssize_t terms, double* out) except -1 nogil:
        cdef Py_ssize_t cost = entry_cost(self.points), misses = 0, i
        if count * cost < self.size * READ_COST:  # so few rows are left
            return ComputedGram.add_product(self, rows, count, columns, weights, terms, out)
        for i in range(terms):
            self.uses[self.places[columns[i]]] += 1
            if self.slot_of(columns[i]) < 0 and (
                    cost >= CHEAP_COST or self.uses[self.places[columns[i]]] >= CHEAP_USES):
                self.picked[misses] = columns[i]
                misses += 1
        self.keep(&self.picked[0], min(misses, self.kept.shape[0] - self.filled), False)
        misses = self.pick(columns, weights, terms, False)
        ComputedGram.add_product(self, rows, count, &self.picked[0], &self.picked_weights[0],
                                 misses, out)
        self.hits = self.pick(columns, weights, terms, True)
        parallel_for(sum_kept, <void*>self, (self.size - 1) // self.run_rows + 1, self.threads)
        for i in range(count):
            out[i] += self.sums[self.places[rows[i]]]
        return 0

    cdef void sum_kept(self, Py_ssize_t first) noexcept nogil:
        """Sum the hits for a run of rows, four columns at a time so that memory keeps up."""
        cdef Py_ssize_t group, i, k, last = min(first + self.run_rows, self.size)
        cdef Py_ssize_t s[4]
        cdef float w[4]
        for i in range(first, last):
            self.sums[i] = 0
        for group in range((self.hits + 3) // 4):
            for k in range(4):
                i = min(4 * group + k, self.hits - 1)
                s[k] = self.picked[i]
                w[k] = <float>self.picked_weights[i] if i == 4 * group + k else 0
            for i in range(first, last):
                self.sums[i] += ((w[0] * self.kept[s[0], i] + w[1] * self.kept[s[1], i])
                                 + (w[2] * self.kept[s[2], i] + w[3] * self.kept[s[3], i]))


cdef void sum_kept(void* gram, Py_ssize_t run, int slot) noexcept nogil:
    (<CachedGram>gram).sum_kept(run * (<CachedGram>gram).run_rows)


cdef void copy_kept(void* gram, Py_ssize_t band, int slot) noexcept nogil:
    (<CachedGram>gram).copy_kept(band * BAND_ROWS)


cdef void copy_missing(void* gram, Py_ssize_t band, int slot) noexcept nogil:
    (<CachedGram>gram).copy_missing(band * BAND_ROWS)
