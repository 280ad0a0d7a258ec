"""One strip of a kernel matrix, a few rows by a block of columns, while it stays in L1.

`fill_strip` computes its inner products or distances. `finish_strip` computes afresh any that are
inaccurate, applies the kernel's formula, and stores or sums the result.
"""

from cython cimport floating
from libc.math cimport M_LOG2E, fabs
from libc.string cimport memset

from mlfast._kernel.tiles.columns cimport MOST_COMMON, Entry
from mlfast._kernel.tiles.points cimport DIFFERENCES, PAIRS, SPARSE_ROWS, at, get
from mlfast._runtime.simd.micro_tiles cimport MAX_TILE_ROWS, RadialSums


cdef class Strips:
    """The two sides of a kernel matrix, and the weights of its columns if it is to be summed."""

    cdef void begin(self, const Py_ssize_t* rows, Purpose purpose) noexcept nogil:
        self.rows, self.purpose, self.formula = rows, purpose, self.layout.formula
        if purpose == STORE:
            self.formula.floor = -126 if self.layout.single else -1022
        else:
            self.formula.floor = -70 if self.layout.single else -800


cdef inline Py_ssize_t row_at(Strips job, Py_ssize_t i) noexcept nogil:
    return i if job.rows == NULL else job.rows[i]


cdef void inverted_products(Points points, Py_ssize_t row, Columns columns, TileBlock block,
                            floating* strip) noexcept nogil:
    """Sum a row's common features through the panels, and the others through their lists."""
    cdef int32_t common_rows[MOST_COMMON]
    cdef floating common_values[MOST_COMMON]
    cdef floating value
    cdef bint absolute = points.layout.absolute
    cdef Entry entry
    cdef Py_ssize_t k, e, feature, bucket, common = 0
    for k in range(points.starts[row], points.starts[row + 1]):
        bucket = points.features[k] & columns.mask
        if columns.buckets[bucket] < columns.buckets[bucket + 1] and common < MOST_COMMON:
            entry = columns.entries[columns.buckets[bucket]]
            if entry.column < 0 and entry.feature == points.features[k]:
                common_rows[common] = ~entry.column
                common_values[common] = <floating>get(points.values, k)
                common += 1
    points.layout.micro.sparse_products(&block, common_rows, common_values, common, absolute)
    for k in range(points.starts[row], points.starts[row + 1]):
        feature, value = points.features[k], <floating>get(points.values, k)
        bucket = feature & columns.mask
        for e in range(columns.buckets[bucket], columns.buckets[bucket + 1]):
            entry = columns.entries[e]
            if entry.column < 0:
                break
            if entry.feature == feature and absolute:
                strip[entry.column] += <floating>fabs(
                    min(max(entry.value, min(value, 0)), max(value, 0)))
            elif entry.feature == feature:
                strip[entry.column] += value * <floating>entry.value


cdef void fill_strip(Strips job, TileBlock block, Py_ssize_t first, int height,
                     Py_ssize_t feature, Py_ssize_t depth, bint add) noexcept nogil:
    """Compute inner products or distances over `depth` features, or `add` them to the strip."""
    cdef const void* rows[2 * MAX_TILE_ROWS]
    cdef Py_ssize_t row, start
    cdef int r
    for r in range(height):
        row = row_at(job, first + r)
        start = job.points.starts[row] if job.layout.reads_stored else row * job.layout.slots
        rows[r] = at(job.points.values, start + feature)
        if not job.layout.reads_stored:
            continue
        if job.layout.form == SPARSE_ROWS:
            job.layout.micro.sparse_products(&block, &job.points.features[0] + start, rows[r],
                                             job.points.starts[row + 1] - start,
                                             job.layout.absolute)
        elif job.layout.single:
            inverted_products(job.points, row, job.columns, block, <float*>block.strip)
        else:
            inverted_products(job.points, row, job.columns, block, <double*>block.strip)
        block.strip = <char*>block.strip + block.strip_stride * job.layout.itemsize
    if job.layout.tile_scales is not None:
        job.layout.micro.scaled_distances(
            &block, rows, height, depth, at(job.layout.tile_scales, feature), job.layout.absolute,
            add)
    elif job.layout.form == PAIRS:
        for r in range(height):
            row = row_at(job, min(first + height + r, job.count - 1))
            rows[height + r] = at(job.points.values, row * job.layout.slots + feature)
        job.layout.micro.pair_products(&block, rows, height, depth, job.layout.fuses_pairs, add)
    elif not job.layout.sparse:
        job.layout.micro.dense_products(&block, rows, height, depth,
                                        job.layout.form == DIFFERENCES, add)


cdef void apply_formula(Strips job, Py_ssize_t row, Py_ssize_t first_column, Py_ssize_t count,
                        char* strip, char* out, int32_t* inaccurate) noexcept nogil:
    """Turn one row of a strip into kernel entries."""
    cdef TileFormula formula = job.formula
    cdef double limit, exponent
    cdef Py_ssize_t k, found
    if job.layout.expands:
        # Mirrored about 0, a positive limit catches the entries that may be of equal rows.
        limit = -fabs(job.points.limits[row]) if job.purpose == STORE else job.points.limits[row]
        found = job.layout.micro.exponents(
            strip, count, formula.scale, -M_LOG2E * job.points.norms[row],
            at(job.columns.terms, first_column), limit, inaccurate)
        for k in range(found):
            exponent = -M_LOG2E * job.layout.gamma * job.points.distance(
                row, job.columns.points, job.columns.members[first_column + inaccurate[k]])
            if job.layout.single:
                (<float*>strip)[inaccurate[k]] = <float>max(exponent, -1e30)
            else:
                (<double*>strip)[inaccurate[k]] = exponent
        formula.scale = 1
    job.layout.micro.apply(&formula, strip, out, count)
    if job.purpose == SUM:  # the padding has weight 0, but may hold NaN
        memset(out + count * job.layout.itemsize, 0,
               (-count & (job.layout.micro.lanes - 1)) * job.layout.itemsize)


cdef bint sum_in_registers(Strips job, const Output* out, const TileBlock* block, Py_ssize_t first,
                           Py_ssize_t first_column) noexcept nogil:
    """Finish a whole strip of a sum in one pass, unless it has an inaccurate entry."""
    cdef double row_terms[MAX_TILE_ROWS]
    cdef double limits[MAX_TILE_ROWS]
    cdef RadialSums to = RadialSums(
        &row_terms[0], &limits[0], NULL, at(job.weights.values, first_column), NULL,
        <double*>out.values + first, NULL)
    cdef int r
    if out.column_sums != NULL:
        to.row_weights = at(job.weights.values, first)
        to.column_sums = out.column_sums + first_column
    if job.layout.expands:
        to.column_terms = at(job.columns.terms, first_column)
        for r in range(job.layout.micro.tile_rows):
            row_terms[r] = -M_LOG2E * job.points.norms[row_at(job, first + r)]
            limits[r] = job.points.limits[row_at(job, first + r)]
    return job.layout.micro.radial_sums(&job.formula, block, &to)


cdef void finish_strip(Strips job, const Output* out, const TileBlock* block, Py_ssize_t first,
                       int height, Py_ssize_t first_column, int32_t* inaccurate) noexcept nogil:
    cdef Py_ssize_t target, start, itemsize = job.layout.itemsize
    cdef char* strip
    cdef char* to
    cdef int r
    if (job.purpose == SUM and out.stride == 1 and height == job.layout.micro.tile_rows
            and sum_in_registers(job, out, block, first, first_column)):
        return
    for r in range(height):
        strip = to = <char*>block.strip + r * block.strip_stride * itemsize
        if job.purpose != SUM:
            to = out.values + ((first + r) * out.stride + first_column) * itemsize
        apply_formula(job, row_at(job, first + r), first_column, block.columns, strip, to,
                      inaccurate)
    if job.purpose != SUM:
        return
    job.layout.micro.target_sums(block, height, at(job.weights.values, first_column),
                                 job.weights.stride, <double*>out.values + first * out.stride,
                                 job.weights.targets)
    for target in range(job.weights.targets if out.column_sums != NULL else 0):
        start = target * job.weights.stride
        job.layout.micro.column_sums(block, height, at(job.weights.values, start + first),
                                     out.column_sums + start + first_column)
