# distutils: sources = src/mlfast/_runtime/simd/micro_linear.c
"""The rows of a linear problem, read in place a tile at a time, and the passes that sum over them.

A pass deals slabs of rows to a fixed number of lanes, each with sums of its own. The deal depends
only on the table's shape, so the result does not depend on the threads; and the lanes are bounded,
so working memory does not grow with the rows.
"""

import copy

import numpy as np

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.math cimport frexp, ldexp
from libc.string cimport memcpy

from mlfast._runtime.cpu cimport active_isa
from mlfast._runtime.simd.micro_linear cimport LinearKernels, linear_kernels
from mlfast._runtime.pool cimport parallel_for


cdef enum:
    CACHE_LINE = 64
    MAX_LANES = 64
    MIN_LANES = 4

# Multiply-adds in a slab: about 0.2 ms, long beside handing it out and short beside Ctrl-C.
cdef double SLAB_WORK = 4e6
# Doubles in the lanes' sums together: 32 MB.
cdef double LANE_BUDGET = 1 << 22
# One thread clears and merges the lanes. With this much work for each value, that takes under 1%.
cdef double WORK_PER_MERGED_VALUE = 1e4

cdef object FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)

ctypedef fused real:
    float
    double


cdef const LinearKernels* active_kernels() noexcept:
    return linear_kernels(active_isa(), False)


cdef class Scratch:
    """Doubles that start on a cache line, and are freed with the object."""

    def __dealloc__(self):
        PyMem_RawFree(self.block)


cdef Scratch zeros(Py_ssize_t rows, Py_ssize_t columns):
    cdef Scratch scratch = Scratch.__new__(Scratch)
    scratch.block = PyMem_RawCalloc(rows * columns + CACHE_LINE, sizeof(double))
    if scratch.block == NULL:
        raise MemoryError(f"Cannot allocate {rows * columns / 2.0**27:.3g} GiB of working memory.")
    scratch.data = <double*>((<size_t>scratch.block | (CACHE_LINE - 1)) + 1)
    return scratch


cdef inline void copy_block(
    const real* source, const Py_ssize_t* strides, Py_ssize_t rows, Py_ssize_t columns,
    double* out, Py_ssize_t row_step, Py_ssize_t column_step,
) noexcept nogil:
    cdef Py_ssize_t down = strides[0] // <Py_ssize_t>sizeof(real), i, j
    cdef Py_ssize_t across = strides[1] // <Py_ssize_t>sizeof(real)
    if across == 1 and column_step == 1 and columns > 2:
        for i in range(rows):
            if real is double:
                memcpy(out + i * row_step, source + i * down, columns * sizeof(double))
            else:
                for j in range(columns):
                    out[i * row_step + j] = source[i * down + j]
    elif columns > 2 and max(across, -across) < max(down, -down):
        for i in range(rows):
            for j in range(columns):
                out[i * row_step + j * column_step] = source[i * down + j * across]
    else:
        for j in range(columns):
            for i in range(rows):
                out[i * row_step + j * column_step] = source[i * down + j * across]


cdef class Table:
    """Validated X (dense with any strides, or CSR), y (a vector or a matrix) and weights or None.

    Its columns are the features, then the targets. Rows of weight 0 are never loaded.
    """

    def __cinit__(self, X, y, weights, int threads):
        cdef int exponent
        self.X, self.y, self.weights, self.threads = X, y, weights, threads
        self.kernels = active_kernels()
        self.n_rows, self.n_features = X.shape
        self.sparse = not isinstance(X, np.ndarray)
        self.single = X.dtype == FLOAT32
        if X.dtype not in (FLOAT64, FLOAT32) or y.dtype not in (FLOAT64, FLOAT32):
            raise TypeError("X and y must be float32 or float64.")
        if self.sparse:
            self.indices = X.indices.astype(np.intp, copy=False)
            self.starts = X.indptr.astype(np.intp, copy=False)
        PyObject_GetBuffer(X.data if self.sparse else X, &self.values, PyBUF_STRIDES)
        PyObject_GetBuffer(y, &self.targets, PyBUF_STRIDES)
        self.n_targets = self.targets.shape[1] if self.targets.ndim == 2 else 1
        self.target_strides = [self.targets.strides[0], self.targets.strides[self.targets.ndim - 1]]
        self.weighted = weights is not None
        self.weight_scale = 1
        if not 0 < self.n_rows == len(y) == len(weights if self.weighted else y):
            raise ValueError("X, y and the weights must have the same rows, and at least one.")
        if self.weighted:
            self.row_weights = weights
            self.heaviest_row = weights.argmax()
            # A power of two brings the weights near 1 without rounding them.
            frexp(self.row_weights[self.heaviest_row], &exponent)
            self.weight_scale = ldexp(1, min(-exponent, 1000))

    def __dealloc__(self):
        PyBuffer_Release(&self.values)
        PyBuffer_Release(&self.targets)

    def with_target(self, Py_ssize_t target):
        """Return the table with only one of its targets."""
        if self.n_targets == 1:
            return self
        X = self.X
        if self.sparse:  # share the widened indices
            X = copy.copy(X)
            X.indices, X.indptr = np.asarray(self.indices), np.asarray(self.starts)
        return Table(X, self.y[:, target], self.weights, self.threads)

    cdef double weight(self, Py_ssize_t row) noexcept nogil:
        return self.row_weights[row] * self.weight_scale if self.weighted else 1

    cdef double entry(self, Py_ssize_t index) noexcept nogil:
        """Return a stored value of sparse X."""
        if self.single:
            return (<const float*>self.values.buf)[index]
        return (<const double*>self.values.buf)[index]

    cdef void copy_targets(
        self, Py_ssize_t first, Py_ssize_t count, double* out, Py_ssize_t row_step,
        Py_ssize_t column_step,
    ) noexcept nogil:
        cdef const Py_ssize_t* strides = self.target_strides
        cdef const char* source = <const char*>self.targets.buf + first * strides[0]
        cdef Py_ssize_t k = self.n_targets
        if self.targets.itemsize == sizeof(float):
            copy_block(<const float*>source, strides, count, k, out, row_step, column_step)
        else:
            copy_block(<const double*>source, strides, count, k, out, row_step, column_step)

    cdef Py_ssize_t load(
        self, Py_ssize_t first, Py_ssize_t count, double* out, Py_ssize_t row_step,
        Py_ssize_t column_step, double* weights,
    ) noexcept nogil:
        """Copy the rows of positive weight and their scaled weights; return how many there are."""
        cdef Py_ssize_t end = first + count, loaded = 0, run, i
        while first < end:
            if self.weighted:
                run = 0
                while first + run < end and self.weight(first + run) > 0:
                    weights[loaded + run] = self.weight(first + run)
                    run += 1
            else:
                run = count
                for i in range(count):
                    weights[i] = 1
            if run:
                copy_rows(self, first, run, out + loaded * row_step, row_step, column_step)
            loaded += run
            first += run + 1
        return loaded


cdef void copy_rows(
    Table table, Py_ssize_t first, Py_ssize_t count, double* out, Py_ssize_t row_step,
    Py_ssize_t column_step,
) noexcept nogil:
    cdef Py_ssize_t n = table.n_features, i, j
    cdef const Py_ssize_t* strides = table.values.strides
    cdef const char* source = <const char*>table.values.buf
    if table.sparse:
        for i in range(count):
            for j in range(n):
                out[i * row_step + j * column_step] = 0
            for j in range(table.starts[first + i], table.starts[first + i + 1]):
                out[i * row_step + table.indices[j] * column_step] = table.entry(j)
    elif table.single:
        source += first * strides[0]
        copy_block(<const float*>source, strides, count, n, out, row_step, column_step)
    else:
        source += first * strides[0]
        copy_block(<const double*>source, strides, count, n, out, row_step, column_step)
    table.copy_targets(first, count, out + n * column_step, row_step, column_step)


cdef class Pass:
    """A sum over a table's rows. A subclass adds tiles to lanes, and merges those in order."""

    cdef int plan(
        self, Table table, Py_ssize_t tile_rows, double row_work, double lane_size
    ) except -1:
        """Choose the slabs and lanes, from the multiply-adds in a row and the doubles in a lane."""
        self.table = table
        self.tile_rows = min(tile_rows, table.n_rows)
        self.slab_rows = self.tile_rows * (1 + <Py_ssize_t>(SLAB_WORK / row_work / self.tile_rows))
        cdef double budget = min(LANE_BUDGET, table.n_rows * row_work / WORK_PER_MERGED_VALUE)
        self.lanes = <Py_ssize_t>min(max(budget / lane_size, MIN_LANES), MAX_LANES)
        self.lanes = min(self.lanes & ~1, (table.n_rows - 1) // self.slab_rows + 1)
        self.threads = <int>max(min(table.threads, self.lanes), 1)
        return 0

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t lane, int slot
    ) noexcept nogil:
        pass

    cdef int run(self) except -1 nogil:
        cdef Py_ssize_t slabs
        self.round_start = 0
        while self.round_start < self.table.n_rows:
            slabs = (self.table.n_rows - self.round_start - 1) // self.slab_rows + 1
            parallel_for(add_slab, <void*>self, min(slabs, self.lanes), self.threads)
            self.round_start += self.lanes * self.slab_rows
        return 0


cdef void add_slab(void* work, Py_ssize_t lane, int slot) noexcept nogil:
    cdef Py_ssize_t first = (<Pass>work).round_start + lane * (<Pass>work).slab_rows
    cdef Py_ssize_t end = min(first + (<Pass>work).slab_rows, (<Pass>work).table.n_rows)
    while first < end:
        (<Pass>work).add_tile(first, min((<Pass>work).tile_rows, end - first), lane, slot)
        first += (<Pass>work).tile_rows
