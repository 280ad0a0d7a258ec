"""A float32 `Gram` that keeps the entries of its products, for kernels that are costly to compute.

The new columns of a product make a slab. A row's entries in a slab lie side by side, and are
computed when the row is first asked for, so a solver that has set rows aside pays only for the
others. The first entries stay. Their columns are mostly support vectors, which come up again and
again, and a solver that cycles through more than fit would defeat any eviction.
"""

import numpy as np

cimport cython
from libc.stdint cimport int32_t
from libc.string cimport memset

from mlfast._kernel.gram cimport ComputedGram
from mlfast._kernel.tiles.points cimport Points
from mlfast._kernel.tiles.strips cimport STORE_FOR_SOLVER
from mlfast._kernel.tiles.sweep cimport entry_cost
from mlfast._runtime.memory cimport allocate, round_up
from mlfast._runtime.pool cimport parallel_for
from mlfast._runtime.simd.micro_tiles cimport TileBlock

cdef enum:
    LINE = 16  # entries in a cache line, and in the widest vector
    MOST_SLABS = 64
    FEWEST_COLUMNS = 32  # a narrower slab takes longer to look up than to read
    READ_COST = 24  # of an entry, in the units of `entry_cost`
    LATER_USES = 2  # an entry that is kept is worth this many that are not
    RUN_ROWS = 128  # of a product, in a task
    BAND_ROWS = 16  # of a block, in a task; as columns, they are a cache line

cdef struct Slab:
    Py_ssize_t first, width, stride  # its slots, which are padded to whole lines
    int32_t* lines  # where each member's entries start in the arena, or -1
    Py_ssize_t hits  # its columns that the present product or block reads from it


@cython.final
cdef class CachedGram(ComputedGram):
    """The kernel among `members`, which are distinct rows of `points`, with `room` for entries."""

    cdef list arrays
    cdef float* arena
    cdef Py_ssize_t size, room, used, slab_count
    cdef Slab slabs[MOST_SLABS]
    cdef Py_ssize_t[::1] places  # of each row of `points` among the members
    cdef Py_ssize_t[::1] slots  # of each member's column, or -1
    cdef Py_ssize_t[::1] slot_rows  # the row of `points` in each slot
    cdef Py_ssize_t[::1] positions  # of each slot's column in the present product or block, or -1
    cdef Py_ssize_t[::1] lacking, others  # rows that a slab lacks, and columns that none gives
    cdef double[::1] other_weights
    cdef float[::1] slot_weights
    # The present product or block.
    cdef const Py_ssize_t* rows
    cdef void* out
    cdef Py_ssize_t listed, stride, hits
    cdef Py_ssize_t[::1] order  # the block's positions, those of the kept columns first
    cdef Py_ssize_t[::1] offsets  # of the kept ones in their slabs
    cdef float[::1] missing  # the square of the others

    def __init__(self, Points points not None, double error, Py_ssize_t width, int threads,
                 const Py_ssize_t[::1] members not None, Py_ssize_t room):
        super().__init__(points, error, width, threads)
        cdef Py_ssize_t size = len(members), slots = size + LINE * MOST_SLABS
        if not (self.single and size):
            raise ValueError("A cache holds float32 entries of at least one member.")
        self.size, self.arrays = size, []
        self.room = min(room, (size + LINE) * (slots + MOST_SLABS), LINE * (2**31 - 1))
        self.arena = <float*>allocate(self.arrays, self.room * sizeof(float))
        self.places = places = np.zeros(points.count, np.intp)
        places[np.asarray(members)] = np.arange(size)
        self.slots, self.slot_rows, self.positions, self.lacking, self.others = np.full(
            (5, slots), -1, np.intp)
        self.other_weights, self.slot_weights = np.empty(size), np.empty(slots, "f4")
        self.order, self.offsets = np.empty((2, width), np.intp)
        self.missing = np.empty(width * width, "f4")
        with nogil:
            if size <= width and self.add_slab(&members[0], size, size):  # one block is all of it
                self.fill(self.slabs, &members[0], size, True)

    cdef inline Py_ssize_t slot_of(self, Py_ssize_t row) noexcept nogil:
        return self.slots[self.places[row]]

    cdef inline float* entries(self, const Slab* slab, Py_ssize_t row) noexcept nogil:
        return self.arena + <Py_ssize_t>LINE * slab.lines[self.places[row]]

    cdef bint add_slab(self, const Py_ssize_t* columns, Py_ssize_t width,
                       Py_ssize_t rows) noexcept nogil:
        """Give these columns their slots, if there is room for so many rows of them."""
        cdef Py_ssize_t stride = round_up(width, LINE), index = round_up(self.size, LINE), j
        if self.slab_count == MOST_SLABS or self.used + index + rows * stride > self.room:
            return False
        cdef Slab* slab = self.slabs + self.slab_count
        cdef Py_ssize_t first = (slab - 1).first + (slab - 1).stride if self.slab_count else 0
        slab[0] = Slab(first, width, stride, <int32_t*>(self.arena + self.used), 0)
        memset(slab.lines, -1, self.size * sizeof(int32_t))
        self.used += index
        self.slab_count += 1
        for j in range(width):
            self.slot_rows[first + j] = columns[j]
            self.slots[self.places[columns[j]]] = first + j
        return True

    cdef int fill(self, Slab* slab, const Py_ssize_t* rows, Py_ssize_t count,
                  bint square) except -1 nogil:
        """Compute these rows of a slab. `square` says that they are its columns."""
        cdef Py_ssize_t i
        self.columns.pack(&self.slot_rows[slab.first], slab.width, self.threads)
        self.sweep.run(rows, count, STORE_FOR_SOLVER, self.arena + self.used, slab.stride, square)
        for i in range(count):
            slab.lines[self.places[rows[i]]] = <int32_t>(self.used // LINE)
            memset(self.arena + self.used + slab.width, 0,
                   (slab.stride - slab.width) * sizeof(float))
            self.used += slab.stride
        return 0

    cdef int consult(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                     Py_ssize_t terms) except -1 nogil:
        """Complete the slabs that are worth reading for these rows and columns, and set `hits`.

        Set the `positions` of the columns that they give.
        """
        cdef Py_ssize_t cost = entry_cost(self.points), index, i, j, lacking
        cdef Slab* slab
        for j in range(terms):
            if self.slot_of(columns[j]) >= 0:
                self.positions[self.slot_of(columns[j])] = j
        for index in range(self.slab_count):
            slab, lacking = self.slabs + index, 0
            slab.hits = 0
            for j in range(slab.first, slab.first + slab.width):
                slab.hits += self.positions[j] >= 0
            for i in range(count if slab.hits else 0):
                self.lacking[lacking] = rows[i]
                lacking += slab.lines[self.places[rows[i]]] < 0
            if (self.used + lacking * slab.stride > self.room
                    or slab.width * (count * READ_COST + lacking * cost // LATER_USES)
                    > slab.hits * count * cost):
                slab.hits = 0
                self.forget(slab)
            elif lacking:
                self.fill(slab, &self.lacking[0], lacking, False)
        self.rows, self.listed = rows, count
        return 0

    cdef inline bint is_given(self, Py_ssize_t column) noexcept nogil:
        return self.slot_of(column) >= 0 and self.positions[self.slot_of(column)] >= 0

    cdef void forget(self, const Slab* slab) noexcept nogil:
        self.positions[slab.first:slab.first + slab.width] = -1

    cdef int add_product(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                         const double* weights, Py_ssize_t terms, double* out) except -1 nogil:
        cdef Py_ssize_t others = 0, index, j, width
        cdef Slab* slab
        if not 0 < count <= self.size:
            return ComputedGram.add_product(self, rows, count, columns, weights, terms, out)
        for j in range(terms):
            self.others[others] = columns[j]
            others += self.slot_of(columns[j]) < 0
        width = min(others, self.columns.capacity, (self.room - self.used - self.size) // count)
        if width >= FEWEST_COLUMNS:
            self.add_slab(&self.others[0], width if width == others else width & -LINE, count)
        self.consult(rows, count, columns, terms)
        others = 0
        for j in range(terms):
            if not self.is_given(columns[j]):
                self.others[others], self.other_weights[others] = columns[j], weights[j]
                others += 1
        for index in range(self.slab_count):
            slab = self.slabs + index
            for j in range(slab.first, slab.first + slab.stride):
                self.slot_weights[j] = 0
                if self.positions[j] >= 0:
                    self.slot_weights[j] = <float>weights[self.positions[j]]
            self.forget(slab)
        self.out = out
        if others < terms:
            parallel_for(sum_kept, <void*>self, (count - 1) // RUN_ROWS + 1, self.threads)
        return ComputedGram.add_product(self, rows, count, &self.others[0], &self.other_weights[0],
                                        others, out)

    cdef void sum_kept(self, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t index, i
        cdef const Slab* slab
        cdef TileBlock row = TileBlock(NULL, 0, 0, NULL, 0)
        for index in range(self.slab_count):
            slab = self.slabs + index
            row.columns = slab.width
            for i in range(first, min(first + RUN_ROWS, self.listed) if slab.hits else 0):
                row.strip = self.entries(slab, self.rows[i])
                self.points.layout.micro.weighted_sums(
                    &row, 1, &self.slot_weights[slab.first], <double*>self.out + i, 1)

    cdef int block(self, const Py_ssize_t* rows, Py_ssize_t count, void* out,
                   Py_ssize_t stride) except -1 nogil:
        """Compute only the entries of which neither the row nor the column is kept."""
        cdef Py_ssize_t hits = 0, misses = 0, index, i, j
        cdef Slab* slab
        if count > self.columns.capacity:
            return ComputedGram.block(self, rows, count, out, stride)
        self.consult(rows, count, rows, count)
        for index in range(self.slab_count):
            slab = self.slabs + index
            for j in range(slab.width):
                if self.positions[slab.first + j] >= 0:
                    self.order[hits], self.offsets[hits] = self.positions[slab.first + j], j
                    hits += 1
        for i in range(count):
            if not self.is_given(rows[i]):
                self.order[hits + misses], self.others[misses] = i, rows[i]
                misses += 1
        for index in range(self.slab_count):
            self.forget(self.slabs + index)
        if not hits:
            return ComputedGram.block(self, rows, count, out, stride)
        self.out, self.stride, self.hits = out, stride, hits
        ComputedGram.block(self, &self.others[0], misses, &self.missing[0], misses)
        parallel_for(copy_kept, <void*>self, (count + BAND_ROWS - 1) // BAND_ROWS, self.threads)
        return parallel_for(copy_missing, <void*>self, (misses + BAND_ROWS - 1) // BAND_ROWS,
                            self.threads)

    cdef void copy_kept(self, Py_ssize_t first) noexcept nogil:
        """Fill the kept columns of a band of the block's rows."""
        cdef const Py_ssize_t* order = &self.order[0]
        cdef const Py_ssize_t* offsets = &self.offsets[0]
        cdef Py_ssize_t i, index, k, done
        cdef const float* kept
        cdef float* row
        for i in range(first, min(first + BAND_ROWS, self.listed)):
            row, done = <float*>self.out + i * self.stride, 0
            for index in range(self.slab_count):
                if self.slabs[index].hits:
                    kept = self.entries(self.slabs + index, self.rows[i])
                    for k in range(done, done + self.slabs[index].hits):
                        row[order[k]] = kept[offsets[k]]
                    done += self.slabs[index].hits

    cdef void copy_missing(self, Py_ssize_t first) noexcept nogil:
        """Fill a band of the other columns: by symmetry, and from their own square."""
        cdef Py_ssize_t misses = self.listed - self.hits, last = min(first + BAND_ROWS, misses)
        cdef const Py_ssize_t* order = &self.order[0]
        cdef const Py_ssize_t* missed = order + self.hits
        cdef Py_ssize_t stride = self.stride, i, k
        cdef float* out = <float*>self.out
        for i in range(self.hits):
            for k in range(first, last):
                out[order[i] * stride + missed[k]] = out[missed[k] * stride + order[i]]
        for k in range(first, last):
            for i in range(misses):
                out[missed[k] * stride + missed[i]] = self.missing[k * misses + i]


cdef void sum_kept(void* gram, Py_ssize_t run, int slot) noexcept nogil:
    (<CachedGram>gram).sum_kept(run * RUN_ROWS)


cdef void copy_kept(void* gram, Py_ssize_t band, int slot) noexcept nogil:
    (<CachedGram>gram).copy_kept(band * BAND_ROWS)


cdef void copy_missing(void* gram, Py_ssize_t band, int slot) noexcept nogil:
    (<CachedGram>gram).copy_missing(band * BAND_ROWS)
