"""The column side of a kernel matrix, packed in the order in which the micro-kernels read it.

All memory is taken when an object is made, so a solver can pack it again and again without the
GIL. Padding is always zero, which keeps whatever is computed from it finite.
"""

import numpy as np

cimport cython
from cython cimport floating
from libc.math cimport M_LOG2E
from libc.string cimport memset

from mlfast._kernel.tiles.points cimport INVERTED, Layout, at, get, new_reals, put
from mlfast._runtime.memory cimport round_up
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    PARALLEL_VALUES = 1 << 14  # packing fewer takes less time than calling a worker
    RUN = 8  # rows moved at a time: as many as L1 has ways, so any row length suits it

cdef object ENTRY = np.dtype([("feature", np.int32), ("column", np.int32), ("value", np.float64)])


cdef void transpose(Columns columns, const floating* values, Py_ssize_t first, Py_ssize_t count,
                    floating* panel) noexcept nogil:
    cdef Py_ssize_t width = columns.points.layout.micro.panel_width, j, k, run
    cdef Py_ssize_t features = columns.panel_features
    cdef const floating* rows[RUN]
    for run in range(count // RUN):
        for j in range(RUN):
            rows[j] = values + columns.members[first + run * RUN + j] * features
        for k in range(features):
            for j in range(RUN):
                panel[k * width + run * RUN + j] = rows[j][k]
    for j in range(count - count % RUN, count):
        for k in range(features):
            panel[k * width + j] = values[columns.members[first + j] * features + k]


cdef void pack_task(void* columns, Py_ssize_t panel, int slot) noexcept nogil:
    (<Columns>columns).pack_panel(panel)


@cython.final
cdef class Columns:
    """Storage for `capacity` distinct rows of `points` as columns."""

    def __init__(self, Points points not None, Py_ssize_t capacity):
        layout = points.layout
        cdef Py_ssize_t padded = round_up(capacity, layout.micro.panel_width), stored, entries
        self.points, self.capacity, self.panel_features = points, capacity, layout.slots
        self.members = np.empty(capacity, np.intp)
        if layout.expands:
            self.terms = new_reals(padded, layout.dtype)
        if layout.form == INVERTED:
            if capacity >= 2 ** 31:
                raise ValueError("Sparse input can have at most 2**31 - 1 rows.")
            stored = points.starts[points.count]
            entries = min(capacity * int(np.diff(points.starts).max(initial=0)), stored)
            self.entries = np.empty(entries, ENTRY)
            self.buckets = np.empty(2 * min(layout.features, 2 * entries) + 3, np.intp)
            # The panels take no more than a few times the memory of the entries.
            self.panel_features = min(MOST_COMMON, 6 * stored // max(points.count, 1))
        self.panels = new_reals(padded * self.panel_features, layout.dtype)

    @staticmethod
    def of(Points points not None, const Py_ssize_t[::1] members, int threads):
        """Pack these rows of `points`; for None, all of them."""
        cdef Columns columns = Columns(points, points.count if members is None else len(members))
        cdef const Py_ssize_t* first = NULL
        if members is not None and len(members):
            if not 0 <= np.min(members) <= np.max(members) < points.count:
                raise ValueError("The columns are not rows of the points.")
            first = &members[0]
        with nogil:
            columns.pack(first, columns.capacity, threads)
        return columns

    cdef int pack(self, const Py_ssize_t* members, Py_ssize_t count, int threads) except -1 nogil:
        """Make these rows of `points` the columns. NULL stands for the first `count`."""
        cdef Py_ssize_t j, width = self.points.layout.micro.panel_width
        self.count, self.in_order = count, members == NULL
        for j in range(count):
            self.members[j] = j if members == NULL else members[j]
        for j in range(round_up(count, width) if self.points.layout.expands else 0):
            put(self.terms, j, -M_LOG2E * self.points.norms[self.members[j]] if j < count else 0)
        if self.points.layout.form == INVERTED:
            self.invert()
            self.promote_common()
            return 0
        if count * self.panel_features < PARALLEL_VALUES:
            threads = 1
        return parallel_for(pack_task, <void*>self, (count + width - 1) // width, threads)

    cdef void pack_panel(self, Py_ssize_t panel) noexcept nogil:
        cdef Py_ssize_t width = self.points.layout.micro.panel_width, features = self.panel_features
        cdef Py_ssize_t first = panel * width, count = min(width, self.count - first)
        cdef Py_ssize_t to = first * features, j, k, row
        if count < width or self.points.layout.reads_stored:
            memset(at(self.panels, to), 0, width * features * self.points.layout.itemsize)
        if self.points.layout.reads_stored:
            for j in range(count):
                row = self.members[first + j]
                for k in range(self.points.starts[row], self.points.starts[row + 1]):
                    put(self.panels, to + self.points.features[k] * width + j,
                        get(self.points.values, k))
        elif self.points.layout.single:
            transpose(self, <float*>at(self.points.values, 0), first, count,
                      <float*>at(self.panels, to))
        else:
            transpose(self, <double*>at(self.points.values, 0), first, count,
                      <double*>at(self.panels, to))

    cdef void invert(self) noexcept nogil:
        """Sort the entries by feature. The table's size follows the entries, not the features."""
        cdef Py_ssize_t j, k, row, bucket, total = 0, size = 1
        for j in range(self.count):
            total += self.points.starts[self.members[j] + 1] - self.points.starts[self.members[j]]
        while size < min(self.points.layout.features, 2 * total):
            size *= 2
        self.mask = size - 1
        for bucket in range(size + 2):
            self.buckets[bucket] = 0
        for j in range(self.count):
            row = self.members[j]
            for k in range(self.points.starts[row], self.points.starts[row + 1]):
                self.buckets[(self.points.features[k] & self.mask) + 2] += 1
        for bucket in range(size):
            self.buckets[bucket + 2] += self.buckets[bucket + 1]
        for j in range(self.count):
            row = self.members[j]
            for k in range(self.points.starts[row], self.points.starts[row + 1]):
                bucket = (self.points.features[k] & self.mask) + 1
                self.entries[self.buckets[bucket]] = Entry(
                    self.points.features[k], <int32_t>j, get(self.points.values, k))
                self.buckets[bucket] += 1

    cdef void promote_common(self) noexcept nogil:
        """Give a dense row to each feature that has an entry in most vectors of columns."""
        cdef Py_ssize_t width = self.points.layout.micro.panel_width
        cdef Py_ssize_t stride = self.panel_features * width
        cdef Py_ssize_t fewest = self.count // self.points.layout.micro.lanes + 1
        cdef Py_ssize_t bucket, e, first, last, panel, column, row = 0
        for bucket in range(self.mask + 1):
            first, last = self.buckets[bucket], self.buckets[bucket + 1]
            if last - first < fewest or row == self.panel_features:
                continue
            for e in range(first, last):
                if self.entries[e].feature != self.entries[first].feature:
                    break
            else:
                for panel in range((self.count + width - 1) // width):
                    memset(at(self.panels, panel * stride + row * width), 0,
                           width * self.points.layout.itemsize)
                for e in range(first, last):
                    column = self.entries[e].column
                    put(self.panels, column // width * stride + row * width + column % width,
                        self.entries[e].value)
                self.entries[first].column = <int32_t>~row
                row += 1


@cython.final
cdef class Weights:
    """Storage for `targets` weights on each of `capacity` columns, in the layout's precision."""

    def __init__(self, Layout layout not None, Py_ssize_t capacity, Py_ssize_t targets):
        self.width, self.targets = layout.micro.panel_width, targets
        self.stride = round_up(capacity, self.width)
        self.values = new_reals(targets * self.stride, layout.dtype)

    @staticmethod
    def of_rows(Layout layout not None, const double[:, ::1] rows not None):
        """Pack a row of weights for each column."""
        cdef Weights weights = Weights(layout, rows.shape[0], rows.shape[1])
        weights.count = rows.shape[0]
        if rows.shape[0] and rows.shape[1]:
            with nogil:
                weights.fill(&rows[0, 0], rows.shape[0])
        return weights

    cdef void fill(self, const double* weights, Py_ssize_t count) noexcept nogil:
        """Give column j the weights `weights[j * targets:(j + 1) * targets]`."""
        cdef Py_ssize_t j, target
        self.count = count
        for j in range(round_up(count, self.width)):
            for target in range(self.targets):
                put(self.values, target * self.stride + j,
                    weights[j * self.targets + target] if j < count else 0)
