"""A float32 `Gram` that keeps whole columns, for kernels that are dear to compute.

The first columns that products ask for stay. Those are mostly support vectors, which come up again
and again, and a solver that cycles through more than fit would defeat any eviction.
"""

import numpy as np

cimport cython
from libc.string cimport memset

from mlfast._kernel.tiles.columns cimport Columns
from mlfast._kernel.gram cimport ComputedGram
from mlfast._kernel.tiles.points cimport Points
from mlfast._kernel.tiles.strips cimport STORE_FOR_SOLVER, Request
from mlfast._kernel.tiles.sweep cimport sweep
from mlfast._runtime.memory cimport address, allocate
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    RUN_ROWS = 1024  # their sums stay in L1
    BAND_ROWS = 32  # of a block; as columns, they are two cache lines

# A block's rows: first those that are kept, and then the others. Each list is in the order of the
# members, so that a column is read forwards.
cdef struct Block:
    float* out
    Py_ssize_t stride, count, hits
    Py_ssize_t* order  # their positions in the block
    Py_ssize_t* places  # and among the members


@cython.final
cdef class CachedGram(ComputedGram):
    """The kernel among `members`, which are distinct rows of `points`, with `capacity` columns."""

    cdef list arrays
    cdef Columns members
    cdef Py_ssize_t size, capacity, filled, hits
    cdef float* kept
    cdef float* missing  # the square of a block's rows that are not kept
    cdef Block assembly
    cdef Py_ssize_t* places  # of each row of `points` among the members
    cdef Py_ssize_t* slots  # where each member's column is kept, or -1
    cdef Py_ssize_t* positions  # of each member in the block that is being listed, or -1
    cdef Py_ssize_t* picked  # the slots of a product's hits, or the rows that are missed
    cdef double* weights
    cdef double* sums

    def __init__(self, Points points not None, double error, Py_ssize_t width, int threads,
                 const Py_ssize_t[::1] members not None, Py_ssize_t capacity):
        super().__init__(points, error, width, threads)
        if not self.single or not 0 < capacity <= len(members):
            raise ValueError("A cache holds float32 columns, and no more than there are members.")
        cdef Py_ssize_t size = len(members)
        places = np.zeros(points.count, np.intp)
        places[np.asarray(members)] = np.arange(size)
        self.size, self.capacity, self.arrays = size, capacity, [places]
        self.places = <Py_ssize_t*>address(places)
        self.members = Columns(points, size, 0)
        self.kept = <float*>allocate(self.arrays, (capacity * size + width * width) * sizeof(float))
        self.slots = <Py_ssize_t*>allocate(self.arrays, (3 * size + 2 * width) * sizeof(size))
        self.weights = <double*>allocate(self.arrays, 2 * size * sizeof(double))
        self.missing, self.sums = self.kept + capacity * size, self.weights + size
        self.positions, self.picked = self.slots + size, self.slots + 2 * size
        self.assembly.order, self.assembly.places = self.picked + size, self.picked + size + width
        memset(self.slots, -1, 2 * size * sizeof(size))
        with nogil:
            self.members.pack(&members[0], size, threads)
            if capacity == size <= width:  # the first block is all of it
                self.keep(&members[0], size, True)

    cdef inline Py_ssize_t slot_of(self, Py_ssize_t row) noexcept nogil:
        return self.slots[self.places[row]]

    cdef inline const float* column_at(self, Py_ssize_t place) noexcept nogil:
        return self.kept + self.slots[place] * self.size

    cdef int keep(self, const Py_ssize_t* columns, Py_ssize_t count, bint all) except -1 nogil:
        """Compute these columns, as rows: K is symmetric."""
        cdef char* out = <char*>(self.kept + self.filled * self.size)
        cdef Py_ssize_t j
        sweep(self.points, count, self.members,
              Request(columns, STORE_FOR_SOLVER, out, self.size, NULL), all, self.threads)
        for j in range(count):
            self.slots[self.places[columns[j]]] = self.filled + j
        self.filled += count
        return 0

    cdef int block(self, const Py_ssize_t* rows, Py_ssize_t count, void* out,
                   Py_ssize_t stride) except -1 nogil:
        """Compute only the entries of which neither the row nor the column is kept."""
        cdef Block* block = &self.assembly
        cdef Py_ssize_t i, k, place, hits = 0, misses = 0, listed = 0
        for i in range(count):
            hits += self.slot_of(rows[i]) >= 0
        if hits == 0 or count > self.columns.capacity:
            return ComputedGram.block(self, rows, count, out, stride)
        block.out, block.stride, block.count, block.hits = <float*>out, stride, count, hits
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
            block.order[k], block.places[k], self.positions[place] = i, place, -1
        ComputedGram.block(self, self.picked, misses, self.missing, misses)
        parallel_for(copy_kept, <void*>self, (hits + BAND_ROWS - 1) // BAND_ROWS, self.threads)
        return parallel_for(copy_missing, <void*>self, (misses + BAND_ROWS - 1) // BAND_ROWS,
                            self.threads)

    cdef Py_ssize_t pick(self, const Py_ssize_t* columns, const double* weights, Py_ssize_t terms,
                         bint hits) noexcept nogil:
        cdef Py_ssize_t j, count = 0
        for j in range(terms):
            if (self.slot_of(columns[j]) >= 0) == hits:
                self.picked[count] = self.slot_of(columns[j]) if hits else columns[j]
                self.weights[count] = weights[j]
                count += 1
        return count

    cdef int add_product(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                         const double* weights, Py_ssize_t terms, double* out) except -1 nogil:
        cdef Py_ssize_t i, misses = self.pick(columns, weights, terms, False)
        self.keep(self.picked, min(misses, self.capacity - self.filled), False)
        misses = self.pick(columns, weights, terms, False)
        ComputedGram.add_product(self, rows, count, self.picked, self.weights, misses, out)
        self.hits = self.pick(columns, weights, terms, True)
        parallel_for(sum_kept, <void*>self, (self.size + RUN_ROWS - 1) // RUN_ROWS, self.threads)
        for i in range(count):
            out[i] += self.sums[self.places[rows[i]]]
        return 0

    cdef void sum_run(self, Py_ssize_t first) noexcept nogil:
        """Sum the hits for a run of rows, four columns at a time so that memory keeps up."""
        cdef Py_ssize_t group, i, k, count = min(RUN_ROWS, self.size - first)
        cdef double* sums = self.sums + first
        cdef const float* x[4]
        cdef float w[4]
        memset(sums, 0, count * sizeof(double))
        for group in range((self.hits + 3) // 4):
            for k in range(4):
                i = min(4 * group + k, self.hits - 1)
                x[k] = self.kept + self.picked[i] * self.size + first
                w[k] = <float>self.weights[i] if i == 4 * group + k else 0
            for i in range(count):
                sums[i] += (w[0] * x[0][i] + w[1] * x[1][i]) + (w[2] * x[2][i] + w[3] * x[3][i])


cdef void sum_kept(void* context, Py_ssize_t run, int slot) noexcept nogil:
    (<CachedGram>context).sum_run(run * RUN_ROWS)


cdef void copy_kept(void* context, Py_ssize_t band, int slot) noexcept nogil:
    """Fill rows of the block from their kept columns."""
    cdef Block block = (<CachedGram>context).assembly
    cdef const float* column
    cdef float* row
    cdef Py_ssize_t j, k
    for k in range(band * BAND_ROWS, min((band + 1) * BAND_ROWS, block.hits)):
        row = block.out + block.order[k] * block.stride
        column = (<CachedGram>context).column_at(block.places[k])
        for j in range(block.count):
            row[block.order[j]] = column[block.places[j]]


cdef void copy_missing(void* context, Py_ssize_t band, int slot) noexcept nogil:
    """Fill the block's other rows: from the kept ones by symmetry, and from their own square."""
    cdef Block block = (<CachedGram>context).assembly
    cdef const Py_ssize_t* others = block.order + block.hits
    cdef Py_ssize_t j, k, misses = block.count - block.hits
    cdef const float* square = (<CachedGram>context).missing
    cdef float* row
    for k in range(band * BAND_ROWS, min((band + 1) * BAND_ROWS, misses)):
        row = block.out + others[k] * block.stride
        for j in range(block.hits):
            row[block.order[j]] = block.out[block.order[j] * block.stride + others[k]]
        for j in range(misses):
            row[others[j]] = square[k * misses + j]
