"""The kernel matrix of a training set, as a solver sees it: square blocks, and products.

A `Gram` has scratch of its own, so each solve takes its own one. The data behind it is shared.
"""

cimport cython
from libc.string cimport memset

from mlfast._kernel.columns cimport Columns
from mlfast._kernel.points cimport Points
from mlfast._kernel.strips cimport STORE_FOR_SOLVER, SUM, Request
from mlfast._kernel.tiles cimport sweep
from mlfast._runtime.memory cimport allocate
from mlfast._runtime.pool cimport checkpoint, parallel_for

cdef enum:
    RUN_ROWS = 1024  # their sums stay in L1


cdef class Gram:
    cdef int block(self, const Py_ssize_t* rows, Py_ssize_t count, void* out,
                   Py_ssize_t stride) except -1 nogil:
        """Store K[rows, rows], with `stride` numbers from one row to the next."""
        raise NotImplementedError

    cdef int add_product(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                         const double* weights, Py_ssize_t terms, double* out) except -1 nogil:
        """Add K[rows, columns] @ weights to `out`. The columns are distinct."""
        raise NotImplementedError


cdef class ComputedGram(Gram):
    """Entries computed from the points when they are needed. A block has at most `width` rows."""

    cdef Points points
    cdef Columns columns
    cdef int threads

    def __init__(self, Points points not None, double error, Py_ssize_t width, int threads):
        self.count, self.single, self.error = points.count, points.layout.single, error
        self.points, self.threads = points, threads
        self.columns = Columns(points, min(width, points.count), 1)

    cdef int block(self, const Py_ssize_t* rows, Py_ssize_t count, void* out,
                   Py_ssize_t stride) except -1 nogil:
        if count > self.columns.capacity:
            raise ValueError("The block is wider than the operator.")
        self.columns.pack(rows, count, self.threads)
        return sweep(self.points, count, self.columns,
                     Request(rows, STORE_FOR_SOLVER, <char*>out, stride, NULL), True, self.threads)

    cdef int add_product(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                         const double* weights, Py_ssize_t terms, double* out) except -1 nogil:
        cdef Py_ssize_t start = 0
        while start < terms:
            self.columns.pack(columns + start, min(terms - start, self.columns.capacity),
                              self.threads)
            self.columns.weigh(weights + start)
            sweep(self.points, count, self.columns, Request(rows, SUM, <char*>out, 1, NULL), False,
                  self.threads)
            start += self.columns.count
        return 0


@cython.final
cdef class CachedGram(ComputedGram):
    """A float32 operator that keeps whole columns, for kernels that are dear to compute.

    The first `capacity` columns that are asked for stay. Those are mostly support vectors, which
    come up again and again, and a solver that cycles through more would defeat any eviction.
    """

    cdef list arrays
    cdef Columns everything
    cdef Py_ssize_t capacity, filled, hits
    cdef float* kept
    cdef Py_ssize_t* slots  # where each column is kept, or -1
    cdef Py_ssize_t* picked  # the slots of a product's hits, or the columns of its misses
    cdef double* weights
    cdef double* sums

    def __init__(self, Points points not None, double error, Py_ssize_t width, int threads,
                 Py_ssize_t capacity):
        super().__init__(points, error, width, threads)
        if not self.single:
            raise ValueError("Only float32 columns are cached.")
        self.capacity, self.arrays = capacity, []
        self.everything = Columns.of_all(points, None, threads)
        self.kept = <float*>allocate(self.arrays, capacity * self.count * sizeof(float))
        self.slots = <Py_ssize_t*>allocate(self.arrays, 2 * self.count * sizeof(Py_ssize_t))
        self.weights = <double*>allocate(self.arrays, 2 * self.count * sizeof(double))
        self.picked, self.sums = self.slots + self.count, self.weights + self.count
        memset(self.slots, -1, self.count * sizeof(Py_ssize_t))

    cdef int keep(self, const Py_ssize_t* columns, Py_ssize_t count) except -1 nogil:
        """Compute these columns, as rows: K is symmetric."""
        cdef char* out = <char*>(self.kept + self.filled * self.count)
        cdef Py_ssize_t j
        sweep(self.points, count, self.everything,
              Request(columns, STORE_FOR_SOLVER, out, self.count, NULL), False, self.threads)
        for j in range(count):
            self.slots[columns[j]] = self.filled + j
        self.filled += count
        return 0

    cdef Py_ssize_t pick(self, const Py_ssize_t* columns, const double* weights, Py_ssize_t terms,
                         bint hits) noexcept nogil:
        cdef Py_ssize_t j, count = 0
        for j in range(terms):
            if (self.slots[columns[j]] >= 0) == hits:
                self.picked[count] = self.slots[columns[j]] if hits else columns[j]
                self.weights[count] = weights[j]
                count += 1
        return count

    cdef int add_product(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                         const double* weights, Py_ssize_t terms, double* out) except -1 nogil:
        cdef Py_ssize_t i, misses = self.pick(columns, weights, terms, False)
        self.keep(self.picked, min(misses, self.capacity - self.filled))
        misses = self.pick(columns, weights, terms, False)
        ComputedGram.add_product(self, rows, count, self.picked, self.weights, misses, out)
        self.hits = self.pick(columns, weights, terms, True)
        parallel_for(sum_kept, <void*>self, (self.count + RUN_ROWS - 1) // RUN_ROWS, self.threads)
        for i in range(count):
            out[i] += self.sums[rows[i]]
        return 0

    cdef void sum_run(self, Py_ssize_t first) noexcept nogil:
        """Sum the hits for a run of rows, four columns at a time so that memory keeps up."""
        cdef Py_ssize_t group, i, k, count = min(RUN_ROWS, self.count - first)
        cdef double* sums = self.sums + first
        cdef const float* x[4]
        cdef float w[4]
        memset(sums, 0, count * sizeof(double))
        for group in range((self.hits + 3) // 4):
            for k in range(4):
                i = min(4 * group + k, self.hits - 1)
                x[k] = self.kept + self.picked[i] * self.count + first
                w[k] = <float>self.weights[i] if i == 4 * group + k else 0
            for i in range(count):
                sums[i] += (w[0] * x[0][i] + w[1] * x[1][i]) + (w[2] * x[2][i] + w[3] * x[3][i])


cdef void sum_kept(void* context, Py_ssize_t run, int slot) noexcept nogil:
    (<CachedGram>context).sum_run(run * RUN_ROWS)


@cython.final
cdef class StoredGram(Gram):
    """Entries read from a symmetric matrix."""

    cdef const double[:, ::1] matrix

    def __init__(self, const double[:, ::1] matrix not None, double error):
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError("A kernel matrix must be square.")
        self.count, self.single, self.error = matrix.shape[0], False, error
        self.matrix = matrix

    cdef int block(self, const Py_ssize_t* rows, Py_ssize_t count, void* out,
                   Py_ssize_t stride) except -1 nogil:
        cdef Py_ssize_t i, j
        for i in range(count):
            for j in range(count):
                (<double*>out)[i * stride + j] = self.matrix[rows[i], rows[j]]
        return 0

    cdef int add_product(self, const Py_ssize_t* rows, Py_ssize_t count, const Py_ssize_t* columns,
                         const double* weights, Py_ssize_t terms, double* out) except -1 nogil:
        cdef Py_ssize_t i, j
        cdef const double* column
        cdef double weight
        for j in range(terms):
            column, weight = &self.matrix[columns[j], 0], weights[j]
            for i in range(count):
                out[i] += weight * column[rows[i]]
            checkpoint()
        return 0
