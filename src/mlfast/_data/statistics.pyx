"""The weight, extremes, mean and standard deviation of each column, in a form that merges.

Statistics of any split of the rows merge into those of the whole, to rounding. NaN entries and rows
of weight zero count for nothing. No finite input overflows or underflows, and a large offset costs
no accuracy. Parts merge by the pairwise update of Chan, Golub and LeVeque (1979).
"""

from collections import namedtuple

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, fabs, isnan, sqrt
from libc.string cimport memset

from mlfast._data.finite import require_finite

from mlfast._data.table cimport (
    VALUE_WORK, Pass, Table, row_start, row_stride, row_weight, safe_unit, stored_column,
    stored_value)
from mlfast._runtime.memory cimport spaced, zeros
from mlfast._runtime.pool cimport checkpoint
from mlfast._runtime.simd.micro_linear cimport RowTile

cdef enum:
    BAND_COLUMNS = 256  # their running sums stay in L1
    TILE_VALUES = 4096  # and so does a tile,
    FEWEST_TILE_ROWS = 64  # unless so few rows would not pay for merging them
    STORED_WORK = 100  # a stored value takes about as long as this many multiply-adds
    SPARSE_TILE_VALUES = 1 << 14  # a sparse tile has so many, or else
    VALUES_PER_COLUMN = 64  # enough to pay for merging its columns,
    MOST_TILE_VALUES = 1 << 22  # unless Ctrl-C would wait too long
    MAX_CANCELLATION = 64  # a tile's sums may lose six bits of its variance

# Below this share of the weight, a difference of weights would lose over three digits.
cdef double LEAST_REST = 1e-3

# Arrays with an entry for each column. The mean is anchor + offset; apart, they keep the digits
# that a sum loses. `epsilon` is that of the coarsest type that the values came in. A column with no
# values has weight 0 and low > high.
ColumnStatistics = namedtuple(
    "ColumnStatistics", "weight low high anchor offset std epsilon", module=__name__)


cdef inline void absorb(Column* total, Column part) noexcept nogil:
    """Merge two groups of values. The lighter corrects the mean of the heavier."""
    cdef Column base = total[0]
    if not part.weight and not base.weight:  # as for most columns of a very wide table
        return
    if part.weight > base.weight:
        base, part = part, base
    if part.weight:
        base.low, base.high = min(base.low, part.low), max(base.high, part.high)
    cdef double weight = base.weight + part.weight, share = part.weight / weight if weight else 0
    cdef double unit = safe_unit(max(-base.low, base.high)), shrink = 1 if unit == 1 else 1 / unit
    cdef double gap = (part.anchor * shrink - base.anchor * shrink
                       + (part.offset - base.offset) * shrink)
    cdef double offset = base.offset + share * gap * unit
    total.weight = weight
    total.low = base.low
    total.high = base.high
    total.anchor = base.anchor + offset
    total.offset = offset - (total.anchor - base.anchor)
    total.std = unit * sqrt((1 - share) * ((base.std * shrink) ** 2 + share * gap * gap)
                            + share * (part.std * shrink) ** 2)


cdef inline void add_value(Column* total, double value, double weight) noexcept nogil:
    if not isnan(value):
        absorb(total, Column(weight, value, value, value, 0, 0, 0, 0))


cdef inline bint absorb_sums(Column* total, Column sums) noexcept nogil:
    """Merge values that are given by Σ w d in `offset` and Σ w d² in `std`, for d = x − anchor.

    Refuse sums that have lost digits, or have met NaN.
    """
    sums.offset /= sums.weight
    cdef double variance = sums.std / sums.weight - sums.offset * sums.offset
    if not (sums.offset * sums.offset <= MAX_CANCELLATION * variance
            and safe_unit(max(-sums.low, sums.high)) == 1):
        return False
    sums.std = sqrt(variance)
    absorb(total, sums)
    return True


cdef double weight_of_zeros(Table table, Py_ssize_t column) except -1 nogil:
    """Sum the weights of the sparse rows that do not store this column."""
    cdef Py_ssize_t i, low, high, middle
    cdef double total = 0
    checkpoint()
    for i in range(table.n_rows):
        low, high = row_start(table, i), row_start(table, i + 1)
        while high - low > 1:
            middle = (low + high) // 2
            if stored_column(table, middle) <= column:
                low = middle
            else:
                high = middle
        if low == high or stored_column(table, low) != column:
            total += row_weight(table, i)
    return total


cdef class StatisticsPass(Pass):
    def __cinit__(self, Table table not None):
        cdef Py_ssize_t n = table.n_features, width = min(n, BAND_COLUMNS)
        cdef double values = 1 + table.n_values / <double>max(table.n_rows, 1)
        cdef double stored = min(max(VALUES_PER_COLUMN * n, SPARSE_TILE_VALUES), MOST_TILE_VALUES)
        if table.sparse:
            self.plan(table, <Py_ssize_t>(stored / values) + 1, values * STORED_WORK, 8 * n, 1, n)
            self.slot_rows = spaced(n // self.bands + 1, sizeof(Column), self.threads)
            self.tiles = zeros(self.threads * self.slot_rows, 8)
        else:
            self.plan(table, max(TILE_VALUES // width, FEWEST_TILE_ROWS), values * 2 * VALUE_WORK,
                      8 * n, 1, n)
            self.bands = max(self.bands, (n - 1) // BAND_COLUMNS + 1)
            self.slot_rows = spaced(self.tile_rows, row_stride(width) * 8, self.threads)
            self.tiles = zeros(self.threads * self.slot_rows, row_stride(width))
        self.sums = zeros(self.parts * n, 8)

    cdef Column* summarise(self) except NULL nogil:
        """Return the columns, which last until the next call. A sparse table must be whole."""
        cdef Py_ssize_t n = self.table.n_features, i, j
        cdef Column* columns = self.column(0, 0)
        cdef double weight = 0, rest
        self.cut()
        memset(columns, 0, self.parts * n * sizeof(Column))
        self.run()
        if self.table.sparse:
            for i in range(self.table.n_rows):
                weight += row_weight(self.table, i)
        for j in range(n):
            # The count says exactly whether there are zeros; a difference of weights does not.
            if self.table.sparse and columns[j].stored_rows < self.table.n_weighted:
                rest = weight - columns[j].stored_weight
                if self.table.weighted and rest < LEAST_REST * weight:
                    rest = weight_of_zeros(self.table, j)
                add_value(columns + j, 0, max(rest, 1e-300))
            columns[j].weight /= self.table.weight_scale
        return columns

    cdef Column* column(self, Py_ssize_t part, Py_ssize_t j) noexcept nogil:
        return <Column*>&self.sums[part * self.table.n_features + j, 0]

    cdef void add_tile(
        self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part, Py_ssize_t band, int slot
    ) noexcept nogil:
        cdef Py_ssize_t n = self.table.n_features, top = slot * self.slot_rows
        cdef Py_ssize_t left = band * n // self.bands, right = (band + 1) * n // self.bands
        cdef double weights[TILE_VALUES]
        if self.table.sparse:
            self.add_sparse(first, first + count, left, right, <Column*>&self.tiles[top, 0],
                            self.column(part, left))
            return
        count = self.table.load(
            first, count, left, right, &self.tiles[top, 0], self.tiles.shape[1], 1, weights)
        if count:
            self.add_dense(top, count, right - left, weights, self.column(part, left))

    cdef void add_sparse(
        self, Py_ssize_t first, Py_ssize_t end, Py_ssize_t left, Py_ssize_t right, Column* sums,
        Column* columns,
    ) noexcept nogil:
        """Do as `add_dense`, from each column's first stored value. `sums` start and end as 0."""
        cdef Py_ssize_t width = right - left, failures = 0, i, j, k
        cdef double weight, value
        cdef Column* own
        for i in range(first, end):
            weight = row_weight(self.table, i)
            if not weight:
                continue
            for k in range(row_start(self.table, i), row_start(self.table, i + 1)):
                j = stored_column(self.table, k) - left
                if not 0 <= j < width:
                    continue
                own, value = sums + j, stored_value(self.table, k)
                if not own.weight:
                    own.low = own.high = own.anchor = value
                own.low, own.high = min(own.low, value), max(own.high, value)
                value -= own.anchor
                own.weight += weight
                own.offset += weight * value
                own.std += weight * value * value
                own.stored_rows += 1
        for j in range(width):
            if sums[j].weight:
                columns[j].stored_rows += sums[j].stored_rows
                columns[j].stored_weight += sums[j].weight
                if absorb_sums(columns + j, sums[j]):
                    memset(sums + j, 0, sizeof(Column))
                else:
                    failures += 1
        if not failures:
            return
        for i in range(first, end):
            weight = row_weight(self.table, i)
            for k in range(row_start(self.table, i), row_start(self.table, i + 1)):
                j = stored_column(self.table, k) - left
                if 0 <= j < width and sums[j].weight and weight:
                    add_value(columns + j, stored_value(self.table, k), weight)
        memset(sums, 0, width * sizeof(Column))

    cdef void add_dense(
        self, Py_ssize_t top, Py_ssize_t count, Py_ssize_t width, const double* weights,
        Column* columns,
    ) noexcept nogil:
        """Sum deviations from the first row. A column where that fails goes value by value."""
        cdef RowTile tile = RowTile(&self.tiles[top, 0], count, width, self.tiles.shape[1])
        cdef double[4 * BAND_COLUMNS] summary
        cdef const double* low = summary
        cdef const double* high = low + BAND_COLUMNS
        cdef const double* sums = high + BAND_COLUMNS
        cdef const double* squares = sums + BAND_COLUMNS
        cdef Py_ssize_t[BAND_COLUMNS] failed
        cdef double weight = 0
        cdef Py_ssize_t failures = 0, i, j
        self.table.kernels.summarise(&tile, weights, summary, BAND_COLUMNS)
        for i in range(count):
            weight += weights[i]
        for j in range(width):
            if not absorb_sums(columns + j, Column(
                    weight, low[j], high[j], self.tiles[top, j], sums[j], squares[j], 0, 0)):
                failed[failures] = j
                failures += 1
        if not failures:
            return
        for i in range(count):
            for j in range(failures):
                add_value(columns + failed[j], self.tiles[top + i, failed[j]], weights[i])

    cdef void merge(self, Py_ssize_t part, Py_ssize_t other, int slot) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.table.n_features):
            absorb(self.column(part, j), self.column(other, j)[0])
            self.column(part, j).stored_rows += self.column(other, j).stored_rows
            self.column(part, j).stored_weight += self.column(other, j).stored_weight


cdef void write_fields(const Column* column, double* out, Py_ssize_t step) noexcept nogil:
    """Write all but the last field, `step` apart."""
    out[WEIGHT * step] = column.weight
    out[LOW * step] = column.low if column.weight else INFINITY
    out[HIGH * step] = column.high if column.weight else -INFINITY
    out[ANCHOR * step] = column.anchor
    out[OFFSET * step] = column.offset
    out[STD * step] = column.std


def column_statistics(X, weights, int threads):
    """Summarise X, which is read in place. Infinite entries raise ValueError."""
    cdef Table table = Table(X, None, weights, threads)
    cdef StatisticsPass work = StatisticsPass(table)
    result = np.empty((FIELDS, table.n_features))
    cdef double[:, ::1] out = result
    cdef bint suspect = table.n_weighted < table.n_rows  # the pass does not read the others
    cdef const Column* columns
    cdef Py_ssize_t j
    with nogil:
        columns = work.summarise()
        for j in range(table.n_features):
            suspect |= columns[j].low == -INFINITY or columns[j].high == INFINITY
            write_fields(columns + j, &out[0, j], out.shape[1])
            out[EPSILON, j] = 2.0**-23 if table.single else 2.0**-52
    if suspect:
        require_finite(X, allow_nan=True)
    return ColumnStatistics._make([result[i] for i in range(FIELDS)])


def merge_statistics(parts):
    """Return the statistics of all the parts' rows together."""
    stacked = np.array(parts, np.float64)
    result = stacked.max(axis=0)  # which is right for epsilon; the rest is overwritten
    cdef const double[:, :, ::1] fields = stacked
    cdef double[:, ::1] out = result
    cdef Column column
    cdef Py_ssize_t i, j
    for j in range(fields.shape[2]):
        column = Column(0, 0, 0, 0, 0, 0, 0, 0)
        for i in range(fields.shape[0]):
            absorb(&column, Column(
                fields[i, WEIGHT, j], fields[i, LOW, j], fields[i, HIGH, j],
                fields[i, ANCHOR, j], fields[i, OFFSET, j], fields[i, STD, j], 0, 0))
        write_fields(&column, &out[0, j], out.shape[1])
    return ColumnStatistics._make(result)


def without_extremes(statistics, double noise_epsilons):
    """Return the statistics with made-up `low` and `high`, since the true ones are rows' values.

    They still hold the mean between them, and are still more than `noise_epsilons` apart if the
    true ones were. So they merge, and give the same mean and deviation.
    """
    result = np.array(statistics)
    cdef double[:, ::1] out = result
    cdef double low, high, mean, reach, noise
    cdef Py_ssize_t j
    for j in range(out.shape[1]):
        low, high = out[LOW, j], out[HIGH, j]
        noise = noise_epsilons * out[EPSILON, j]
        if high - low > noise * max(-low, high):
            mean = out[ANCHOR, j] + out[OFFSET, j]
            reach = max(out[STD, j] / 2, 2 * noise * fabs(mean), 5e-324)
            out[LOW, j] = max(mean - reach, -DBL_MAX)
            out[HIGH, j] = min(mean + reach, DBL_MAX)
    return ColumnStatistics._make([result[j] for j in range(FIELDS)])
