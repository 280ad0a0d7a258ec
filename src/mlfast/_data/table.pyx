# distutils: sources = src/mlfast/_runtime/simd/micro_linear.c
"""Rows that are read in place a tile at a time, and the passes that sum over them.

A pass cuts the rows into parts, each with sums of its own, and merges those in pairs. That cut
depends only on the table's shape, so the result does not depend on the threads. If there are more
threads than parts, the columns are cut into bands too, which changes the order of no sum.
"""

import numpy as np

from cython cimport floating
from libc.math cimport frexp, ldexp

from mlfast._runtime.cpu cimport active_isa
from mlfast._runtime.memory cimport scattered
from mlfast._runtime.pool cimport BRIEF_WORK, parallel_for
from mlfast._runtime.simd.micro_linear cimport PADDING, LinearKernels, linear_kernels

# Four for each of 64 threads, so that they finish together.
cdef double MAX_PARTS = 256
# Multiply-adds in a task: from 0.1 ms, long beside handing it out, to 5 ms, short beside Ctrl-C.
cdef double LEAST_TASK_WORK = 2e6
cdef double MOST_TASK_WORK = 1e8
# Doubles in the parts' sums together: 256 MB.
cdef double SUMS_BUDGET = 1 << 25
# With this much work for each value of the sums, clearing and merging them takes about 2%.
cdef double WORK_PER_SUM = 2e3

cdef object FLOAT32 = np.dtype(np.float32)


cdef const LinearKernels* active_kernels() noexcept:
    return linear_kernels(active_isa(), False)


cdef inline void copy_block(
    const floating[:, :] source, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t left,
    Py_ssize_t columns, double* out, Py_ssize_t row_step, Py_ssize_t column_step,
) noexcept nogil:
    """Copy in the order of the source's memory."""
    cdef Py_ssize_t down = source.strides[0], across = source.strides[1], done = 0, band, i, j
    cdef const floating* row
    if across == sizeof(floating) and column_step == 1 and columns > 2:
        for i in range(rows):
            row = &source[first + i, left]  # a pointer shows the compiler that it is contiguous
            for j in range(columns):
                out[i * row_step + j] = row[j]
    elif columns > 2 and max(across, -across) < max(down, -down):
        for i in range(rows):
            for j in range(columns):
                out[i * row_step + j * column_step] = source[first + i, left + j]
    else:
        for band in range(columns // PADDING if column_step == 1 else 0):  # whole lines of `out`
            done = (band + 1) * PADDING
            for i in range(rows):
                for j in range(done - PADDING, done):
                    out[i * row_step + j] = source[first + i, left + j]
        for j in range(done, columns):
            for i in range(rows):
                out[i * row_step + j * column_step] = source[first + i, left + j]


cdef inline void copy_from(
    Table table, const floating[:, :] source, Py_ssize_t first, Py_ssize_t rows, Py_ssize_t left,
    Py_ssize_t columns, double* out, Py_ssize_t row_step, Py_ssize_t column_step,
) noexcept nogil:
    """Do as `copy_block`, among the table's selected rows."""
    cdef const Py_ssize_t* selected = table.selected
    cdef Py_ssize_t last = columns - 1, i
    if selected == NULL:
        copy_block(source, first, rows, left, columns, out, row_step, column_step)
        return
    selected += first
    # A row's two ends fetch its lines, and so short a loop keeps many on their way at once.
    for i in range(rows):
        out[i * row_step] = source[selected[i], left]
        out[i * row_step + last * column_step] = source[selected[i], left + last]
    if last > 1:
        for i in range(rows):
            copy_block(source, selected[i], 1, left + 1, last - 1,
                       out + i * row_step + column_step, row_step, column_step)


cdef class Table:
    """Validated X (dense with any strides, or CSR), y (a vector, a matrix or None) and weights.

    Its columns are the features, then the targets. Rows of weight 0 are never loaded. A table that
    `is_empty` has no rows until native code selects some.
    """

    def __cinit__(self, X, y, weights, int threads, bint is_empty=False):
        self.X = X
        self.y = y
        self.weights = weights
        self.threads = threads
        self.kernels = active_kernels()
        self.n_rows, self.n_features = X.shape
        self.sparse = not isinstance(X, np.ndarray)
        self.n_values = X.size
        self.single = X.dtype == FLOAT32
        if (y is not None and len(y) != self.n_rows
                or weights is not None and len(weights) != self.n_rows):
            raise ValueError("X, y and the weights must have the same rows.")
        if self.sparse:
            self.long_indices = X.indices.itemsize == 8
            if self.long_indices:
                self.indices64, self.starts64 = X.indices, X.indptr
            else:
                self.indices32, self.starts32 = X.indices, X.indptr
            if self.single:
                self.values32 = X.data
            else:
                self.values64 = X.data
        elif self.single:
            self.X32 = X
        else:
            self.X64 = X
        if y is not None:
            y = y[:, None] if y.ndim == 1 else y
            self.n_targets = y.shape[1]
            self.single_targets = y.dtype == FLOAT32
            if self.single_targets:
                self.y32 = y
            else:
                self.y64 = y
        self.weighted = weights is not None and self.n_rows > 0
        if self.weighted:
            self.row_weights = weights
        self.select(NULL, 0 if is_empty else self.n_rows)

    cdef void select(self, const Py_ssize_t* rows, Py_ssize_t count) noexcept nogil:
        """Make the table these rows of X, or with NULL its first ones.

        Only a reader that goes through `copy_rows`, `load` and `row_weight` heeds that.
        """
        cdef double heaviest = 0, weight
        cdef Py_ssize_t weighted = 0, i
        cdef int exponent
        self.selected = rows
        self.n_rows = self.n_weighted = count
        self.weight_scale = 1
        if not self.sparse:
            self.n_values = count * self.n_features
        if not self.weighted:
            return
        self.heaviest_row = 0
        for i in range(count):
            weight = self.row_weights[source_row(self, i)]
            weighted += weight > 0
            if weight > heaviest:
                heaviest = weight
                self.heaviest_row = i
        self.n_weighted = weighted
        # A power of two brings the weights near 1 without rounding them.
        frexp(heaviest, &exponent)
        self.weight_scale = ldexp(1, min(-exponent, 1000))

    def with_targets(self, which):
        """Return the table with only one of its targets, or a slice or a list of them."""
        if self.n_targets == 1:
            return self
        return Table(self.X, self.y[:, which], self.weights, self.threads)

    cdef void copy_rows(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t left, Py_ssize_t right, double* out,
        Py_ssize_t row_step, Py_ssize_t column_step,
    ) noexcept nogil:
        """Copy the columns from `left`, which is no later than the first target, up to `right`."""
        cdef Py_ssize_t width = min(right, self.n_features) - left, row, i, j, k
        if width and self.sparse:
            for i in range(count):
                for j in range(width):
                    out[i * row_step + j * column_step] = 0
                row = source_row(self, first + i)
                for k in range(row_start(self, row), row_start(self, row + 1)):
                    j = stored_column(self, k) - left
                    if 0 <= j < width:
                        out[i * row_step + j * column_step] = stored_value(self, k)
        elif width and self.single:
            copy_from(self, self.X32, first, count, left, width, out, row_step, column_step)
        elif width:
            copy_from(self, self.X64, first, count, left, width, out, row_step, column_step)
        out += width * column_step
        width = right - self.n_features  # of the targets
        if width > 0 and self.single_targets:
            copy_from(self, self.y32, first, count, 0, width, out, row_step, column_step)
        elif width > 0:
            copy_from(self, self.y64, first, count, 0, width, out, row_step, column_step)

    cdef Py_ssize_t load(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t left, Py_ssize_t right, double* out,
        Py_ssize_t row_step, Py_ssize_t column_step, double* weights,
    ) noexcept nogil:
        """Copy the rows of positive weight and their scaled weights; return how many there are."""
        cdef Py_ssize_t end = first + count, loaded = 0, run
        if not self.weighted:
            self.copy_rows(first, count, left, right, out, row_step, column_step)
            for run in range(count):
                weights[run] = 1
            return count
        while first < end:
            run = 0
            while first + run < end and row_weight(self, first + run) > 0:
                weights[loaded + run] = row_weight(self, first + run)
                run += 1
            if run:
                self.copy_rows(
                    first, run, left, right, out + loaded * row_step, row_step, column_step)
            loaded += run
            first += run + 1
        return loaded


cdef class Pass:
    """A sum over a table's rows. A subclass adds tiles to the parts' sums, and merges two parts."""

    cdef void plan(
        self, Table table, Py_ssize_t tile_rows, double row_work, Py_ssize_t part_size,
        Py_ssize_t fewest_parts, Py_ssize_t most_bands,
    ) noexcept:
        """Cut the work, given the multiply-adds for a row and the doubles in a part's sums."""
        self.table = table
        self.row_work = row_work
        self.part_size = part_size
        self.fewest_parts = fewest_parts
        self.cut()
        self.threads = <int>min(table.threads, max(table.n_rows * row_work / LEAST_TASK_WORK, 1))
        self.bands = max(min((self.threads - 1) // self.parts + 1, most_bands), 1)
        self.tile_rows = max(min(tile_rows, table.n_rows), 1)
        self.round_rows = self.tile_rows * (
            1 + <Py_ssize_t>(MOST_TASK_WORK / row_work / self.tile_rows))

    cdef void cut(self) noexcept nogil:
        """Set the parts. If the table has fewer rows than at the plan, there are no more."""
        cdef Py_ssize_t rows = self.table.n_rows
        cdef double work = rows * self.row_work, tasks = work / LEAST_TASK_WORK
        cdef double affordable = min(SUMS_BUDGET, work / WORK_PER_SUM) / self.part_size
        self.parts = 1
        while 2 * self.parts <= min(max(affordable, self.fewest_parts), tasks, rows, MAX_PARTS):
            self.parts *= 2

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        pass

    cdef void merge(self, Py_ssize_t part, Py_ssize_t other, int slot) noexcept nogil:
        pass

    cdef int run(self) except -1 nogil:
        """Leave the sums of the whole table in part 0."""
        cdef Py_ssize_t pairs
        self.cut()
        self.rows_done = 0
        self.merged = 1
        if self.bands == 1 and self.table.n_rows * self.row_work <= BRIEF_WORK:
            add_rows(<void*>self, 0, 0)  # a tiny group takes about as long as a loop's checks
            return 0
        while self.rows_done * self.parts < self.table.n_rows:
            parallel_for(add_rows, <void*>self, self.parts * self.bands, self.threads)
            self.rows_done += self.round_rows
        while self.merged < self.parts:
            pairs = self.parts // self.merged // 2
            parallel_for(merge_pair, <void*>self, pairs,
                         self.threads if pairs * self.part_size > 2 * SHARED_SIZE else 1)
            self.merged *= 2
        return 0

    cdef int run_with_gil(self) except -1:
        """Do as `run`, and let go of the GIL unless the work is brief."""
        if self.table.n_rows * self.row_work <= BRIEF_WORK:
            return self.run()
        with nogil:
            return self.run()


cdef void add_rows(void* work, Py_ssize_t task, int slot) noexcept nogil:
    cdef Py_ssize_t parts = (<Pass>work).parts, rows = (<Pass>work).table.n_rows
    cdef Py_ssize_t part = scattered(task, parts), step = (<Pass>work).tile_rows
    cdef Py_ssize_t first = part * rows // parts + (<Pass>work).rows_done
    cdef Py_ssize_t end = min(first + (<Pass>work).round_rows, (part + 1) * rows // parts)
    while first < end:
        (<Pass>work).add_tile(first, min(step, end - first), part, task // parts, slot)
        first += step


cdef void merge_pair(void* work, Py_ssize_t pair, int slot) noexcept nogil:
    cdef Py_ssize_t gap = (<Pass>work).merged
    (<Pass>work).merge(2 * pair * gap, (2 * pair + 1) * gap, slot)
