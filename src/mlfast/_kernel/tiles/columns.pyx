"""The column side of a kernel matrix, packed in the order in which the micro-kernels read it.

All memory is taken when the object is made, so a solver can pack it again and again without the
GIL. Padding is always zero, which keeps whatever is computed from it finite.
"""

cimport cython
from cython cimport floating
from libc.math cimport M_LOG2E
from libc.stdint cimport int64_t
from libc.string cimport memset

from mlfast._kernel.tiles.points cimport INVERTED, row_start
from mlfast._runtime.memory cimport allocate, round_up
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    PARALLEL_VALUES = 1 << 15  # packing fewer takes less time than calling a worker
    RUN = 16  # features moved at a time, so that both sides of the transpose stay in L1


cdef inline void store(char* reals, Py_ssize_t k, double value, bint single) noexcept nogil:
    if single:
        (<float*>reals)[k] = <float>value
    else:
        (<double*>reals)[k] = value


cdef void pack_panel(Columns columns, Py_ssize_t index, floating* panels) noexcept nogil:
    cdef Py_ssize_t width = columns.points.layout.micro.panel_width
    cdef Py_ssize_t features = columns.points.layout.features
    cdef Py_ssize_t count = min(width, columns.count - index * width)
    cdef const Py_ssize_t* members = columns.members + index * width
    cdef const floating* values = <const floating*>columns.points.values
    cdef const int64_t* starts = columns.points.starts
    cdef const floating* row
    cdef floating* panel = panels + index * width * features
    cdef Py_ssize_t j, k, run
    if count < width or starts != NULL:
        memset(panel, 0, width * features * sizeof(floating))
    if starts != NULL:
        for j in range(count):
            for k in range(starts[members[j]], starts[members[j] + 1]):
                panel[columns.points.features[k] * width + j] = values[k]
        return
    for run in range((features + RUN - 1) // RUN):
        for j in range(count):
            row = values + members[j] * features
            for k in range(run * RUN, min(run * RUN + RUN, features)):
                panel[k * width + j] = row[k]


cdef void pack_task(void* context, Py_ssize_t index, int slot) noexcept nogil:
    if (<Columns>context).points.layout.single:
        pack_panel(<Columns>context, index, <float*>(<Columns>context).panels)
    else:
        pack_panel(<Columns>context, index, <double*>(<Columns>context).panels)


@cython.final
cdef class Columns:
    """Room for `capacity` distinct rows of `points` as columns, each with `targets` weights."""

    def __init__(self, Points points not None, Py_ssize_t capacity, Py_ssize_t targets):
        layout = points.layout
        cdef Py_ssize_t width = layout.micro.panel_width, entries, longest = 0, i
        self.points = points
        self.capacity = capacity
        self.targets = targets
        self.padded = round_up(capacity, width)
        self.arrays = []
        self.members = <Py_ssize_t*>allocate(self.arrays, capacity * sizeof(Py_ssize_t))
        self.terms = <char*>allocate(self.arrays, (1 + targets) * self.padded * layout.itemsize)
        self.weights = self.terms + self.padded * layout.itemsize
        self.panel_features = layout.features
        if layout.form == INVERTED:
            # The panels take no more than a few times the memory of the entries.
            self.panel_features = min(
                MOST_COMMON, 6 * points.starts[points.count] // max(points.count, 1))
        self.panels = <char*>allocate(
            self.arrays, self.padded * self.panel_features * layout.itemsize)
        if layout.form != INVERTED:
            return
        if capacity >= 2 ** 31:
            raise ValueError("Sparse input can have at most 2**31 - 1 rows.")
        for i in range(points.count):
            longest = max(longest, points.starts[i + 1] - points.starts[i])
        entries = min(capacity * longest, points.starts[points.count])
        self.entries = <Entry*>allocate(self.arrays, entries * sizeof(Entry))
        self.buckets = <Py_ssize_t*>allocate(
            self.arrays, (2 * min(layout.features, 2 * entries) + 3) * sizeof(Py_ssize_t))

    @staticmethod
    def of_all(Points points not None, const double[:, ::1] weights, int threads):
        """Pack every row of `points`, with a row of `weights` for each, or None."""
        if weights is not None and weights.shape[0] != points.count:
            raise ValueError("There must be one row of weights for each column.")
        cdef Columns columns = Columns(
            points, points.count, 0 if weights is None else weights.shape[1])
        with nogil:
            columns.pack(NULL, points.count, threads)
            if columns.count and columns.targets:
                columns.weigh(&weights[0, 0])
        return columns

    cdef int pack(self, const Py_ssize_t* members, Py_ssize_t count, int threads) except -1 nogil:
        """Make these rows of `points` the columns. NULL stands for the first `count`."""
        cdef Py_ssize_t j, width = self.points.layout.micro.panel_width
        cdef Py_ssize_t panels = (count + width - 1) // width
        self.count = count
        for j in range(count):
            self.members[j] = j if members == NULL else members[j]
        if self.points.layout.expands:
            for j in range(panels * width):
                store(self.terms, j,
                      -M_LOG2E * self.points.sizes[self.members[j]] if j < count else 0,
                      self.points.layout.single)
        if self.points.layout.form == INVERTED:
            self.invert()
            self.promote_common()
            return 0
        if count * self.points.layout.features < PARALLEL_VALUES:
            threads = 1
        return parallel_for(pack_task, <void*>self, panels, threads)

    cdef void invert(self) noexcept nogil:
        """Sort the entries by feature. The table's size follows the entries, not the features."""
        cdef Py_ssize_t j, k, bucket, total = 0, size = 1
        cdef const int32_t* features = self.points.features
        cdef Entry* entry
        for j in range(self.count):
            total += (row_start(self.points, self.members[j] + 1)
                      - row_start(self.points, self.members[j]))
        while size < min(self.points.layout.features, 2 * total):
            size *= 2
        self.mask = size - 1
        memset(self.buckets, 0, (size + 2) * sizeof(Py_ssize_t))
        for j in range(self.count):
            for k in range(self.points.starts[self.members[j]],
                           self.points.starts[self.members[j] + 1]):
                self.buckets[(features[k] & self.mask) + 2] += 1
        for bucket in range(size):
            self.buckets[bucket + 2] += self.buckets[bucket + 1]
        for j in range(self.count):
            for k in range(self.points.starts[self.members[j]],
                           self.points.starts[self.members[j] + 1]):
                bucket = (features[k] & self.mask) + 1
                entry = &self.entries[self.buckets[bucket]]
                self.buckets[bucket] += 1
                entry.feature = features[k]
                entry.column = <int32_t>j
                if self.points.layout.single:
                    entry.value = (<const float*>self.points.values)[k]
                else:
                    entry.value = (<const double*>self.points.values)[k]

    cdef void promote_common(self) noexcept nogil:
        """Give a dense row to each feature that has an entry in most vectors of columns."""
        cdef Py_ssize_t width = self.points.layout.micro.panel_width
        cdef Py_ssize_t itemsize = self.points.layout.itemsize
        cdef Py_ssize_t stride = self.panel_features * width
        cdef Py_ssize_t fewest = self.count // self.points.layout.micro.lanes + 1
        cdef Py_ssize_t bucket, e, count, row = 0
        cdef Entry* entries
        for bucket in range(self.mask + 1):
            entries = self.entries + self.buckets[bucket]
            count = self.buckets[bucket + 1] - self.buckets[bucket]
            if count < fewest or row == self.panel_features:
                continue
            for e in range(count):
                if entries[e].feature != entries[0].feature:
                    break
            else:
                for e in range((self.count + width - 1) // width):
                    memset(self.panels + (e * stride + row * width) * itemsize, 0, width * itemsize)
                for e in range(count):
                    store(self.panels,
                          entries[e].column // width * stride + row * width
                          + entries[e].column % width,
                          entries[e].value, self.points.layout.single)
                entries[0].column = <int32_t>~row
                row += 1

    cdef void weigh(self, const double* weights) noexcept nogil:
        """Give column j the weights `weights[j * targets:(j + 1) * targets]`."""
        cdef Py_ssize_t j, target, width = self.points.layout.micro.panel_width
        for target in range(self.targets):
            for j in range(round_up(self.count, width)):
                store(self.weights, target * self.padded + j,
                      weights[j * self.targets + target] if j < self.count else 0,
                      self.points.layout.single)
