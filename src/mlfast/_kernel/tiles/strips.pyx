"""One strip of a kernel matrix, a few rows by a block of columns, while it stays in L1.

`fill_strip` computes its inner products or distances. `finish_strip` applies the kernel's formula,
computes the doubtful entries afresh, and stores or sums the result.
"""

from cython cimport floating
from libc.math cimport M_LOG2E, exp2, fabs
from libc.string cimport memset

from mlfast._kernel.tiles.columns cimport MOST_COMMON, Entry
from mlfast._kernel.tiles.points cimport (
    DIFFERENCES, GAUSSIAN, POLYNOMIAL, SPARSE_ROWS, Layout, row_start,
)

cdef enum:
    MAX_TILE_ROWS = 8


cdef inline Py_ssize_t row_at(const Request* job, Py_ssize_t i) noexcept nogil:
    return i if job.rows == NULL else job.rows[i]


cdef inline double floor_for(const Request* job, Layout layout) noexcept nogil:
    """Return log2 of the smallest Gaussian entry to keep."""
    if job.purpose == STORE:
        return -126 if layout.single else -1022
    return -70 if layout.single else -800


cdef void inverted_products(Points points, Py_ssize_t row, Columns columns, TileBlock block,
                            floating* strip) noexcept nogil:
    """Sum a row's common features through the panels, and the others through their lists."""
    cdef const floating* values = <const floating*>points.values
    cdef int32_t common_rows[MOST_COMMON]
    cdef floating common_values[MOST_COMMON]
    cdef const Entry* entry
    cdef const Entry* end
    cdef Py_ssize_t k, bucket, common = 0
    for k in range(points.starts[row], points.starts[row + 1]):
        bucket = points.features[k] & columns.mask
        entry = columns.entries + columns.buckets[bucket]
        if (entry < columns.entries + columns.buckets[bucket + 1] and entry.column < 0
                and entry.feature == points.features[k] and common < MOST_COMMON):
            common_rows[common], common_values[common] = ~entry.column, values[k]
            common += 1
    block.columns = columns.count
    points.layout.micro.sparse_products(&block, common_rows, common_values, common)
    for k in range(points.starts[row], points.starts[row + 1]):
        bucket = points.features[k] & columns.mask
        entry = columns.entries + columns.buckets[bucket]
        end = columns.entries + columns.buckets[bucket + 1]
        while entry < end and entry.column >= 0:
            if entry.feature == points.features[k]:
                strip[entry.column] += values[k] * <floating>entry.value
            entry += 1


cdef void fill_strip(const Request* job, Points points, Columns columns, TileBlock block,
                     Py_ssize_t first, int height, Py_ssize_t feature) noexcept nogil:
    """Compute inner products or distances, over the run of features that starts at `feature`."""
    cdef const void* rows[MAX_TILE_ROWS]
    cdef Py_ssize_t row, start, itemsize = points.layout.itemsize
    cdef int r
    for r in range(height):
        row = row_at(job, first + r)
        start = row_start(points, row)
        rows[r] = points.values + (start + feature) * itemsize
        if not points.layout.sparse:
            continue
        if points.layout.form == SPARSE_ROWS:
            points.layout.micro.sparse_products(
                &block, points.features + start, rows[r], points.starts[row + 1] - start)
        elif points.layout.single:
            inverted_products(points, row, columns, block, <float*>block.strip)
        else:
            inverted_products(points, row, columns, block, <double*>block.strip)
        block.strip = <char*>block.strip + block.strip_stride * itemsize
    if not points.layout.sparse:
        points.layout.micro.dense_products(
            &block, rows, height, min(points.layout.depth, points.layout.features - feature),
            points.layout.form == DIFFERENCES, feature > 0)


cdef void apply_formula(const Request* job, Points points, Columns columns, Layout layout,
                        Py_ssize_t row, Py_ssize_t first_column, Py_ssize_t count, char* strip,
                        char* out, int32_t* doubtful) noexcept nogil:
    """Turn one row of a strip into kernel entries."""
    cdef double exponent, value, scale = layout.gamma * M_LOG2E, floor = floor_for(job, layout)
    cdef Py_ssize_t k, found
    if layout.form == DIFFERENCES:
        layout.micro.gaussian_of_distances(strip, out, count, -scale, floor)
    elif layout.family == GAUSSIAN:
        # Mirrored about 0, a positive limit catches the entries that may be of equal rows.
        found = layout.micro.gaussian_of_products(
            strip, out, count, 2 * scale, floor, -M_LOG2E * points.sizes[row],
            columns.terms + first_column * layout.itemsize,
            -fabs(points.limits[row]) if job.purpose == STORE else points.limits[row], doubtful)
        for k in range(found):
            exponent = -scale * points.squared_distance(
                row, columns.points, columns.members[first_column + doubtful[k]])
            value = exp2(exponent) if exponent >= floor else 0
            if layout.single:
                (<float*>out)[doubtful[k]] = <float>value
            else:
                (<double*>out)[doubtful[k]] = value
        if job.purpose == SUM:  # the padding has weight 0, but may hold NaN
            memset(out + count * layout.itemsize, 0,
                   (-count & (layout.micro.lanes - 1)) * layout.itemsize)
    elif layout.family == POLYNOMIAL:
        layout.micro.polynomial(strip, out, count, layout.gamma, layout.coef0, layout.degree)
    else:
        layout.micro.sigmoid(strip, out, count, layout.gamma, layout.coef0)


cdef bint sum_in_registers(const Request* job, Points points, Columns columns, Layout layout,
                           const TileBlock* block, Py_ssize_t first,
                           Py_ssize_t first_column) noexcept nogil:
    """Finish a whole strip of a Gaussian sum in one pass, unless it has a doubtful entry."""
    cdef double row_terms[MAX_TILE_ROWS]
    cdef double limits[MAX_TILE_ROWS]
    cdef double scale = -layout.gamma * M_LOG2E
    cdef const char* column_terms = NULL
    cdef int r
    if layout.expands:
        scale, column_terms = -2 * scale, columns.terms + first_column * layout.itemsize
        for r in range(layout.micro.tile_rows):
            row_terms[r] = -M_LOG2E * points.sizes[row_at(job, first + r)]
            limits[r] = points.limits[row_at(job, first + r)]
    return layout.micro.gaussian_sums(
        block, scale, floor_for(job, layout), row_terms, column_terms, limits,
        columns.weights + first_column * layout.itemsize, <double*>job.out + first)


cdef void finish_strip(const Request* job, Points points, Columns columns, const TileBlock* block,
                       Py_ssize_t first, int height, Py_ssize_t first_column,
                       int32_t* doubtful) noexcept nogil:
    cdef Py_ssize_t target, itemsize = points.layout.itemsize
    cdef char* strip
    cdef char* out
    cdef int r
    if (job.purpose == SUM and job.stride == 1 and job.column_sums == NULL
            and points.layout.family == GAUSSIAN and height == points.layout.micro.tile_rows
            and sum_in_registers(job, points, columns, points.layout, block, first, first_column)):
        return
    for r in range(height):
        strip = out = <char*>block.strip + r * block.strip_stride * itemsize
        if job.purpose != SUM:
            out = job.out + ((first + r) * job.stride + first_column) * itemsize
        apply_formula(job, points, columns, points.layout, row_at(job, first + r), first_column,
                      block.columns, strip, out, doubtful)
    if job.purpose == SUM:
        for target in range(columns.targets):
            points.layout.micro.weighted_sums(
                block, height,
                columns.weights + (target * columns.padded + first_column) * itemsize,
                <double*>job.out + first * job.stride + target, job.stride)
            if job.column_sums != NULL:
                points.layout.micro.column_sums(
                    block, height, columns.weights + (target * columns.padded + first) * itemsize,
                    job.column_sums + target * columns.padded + first_column)
