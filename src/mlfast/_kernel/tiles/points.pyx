# distutils: sources = src/mlfast/_runtime/simd/micro_tiles.c
"""Rows made ready for the tiles, and the bound that says when a tile's entry can be trusted.

‖x‖² + ‖y‖² - 2x·y is the fast way to a distance, and cancels for close points far from the
centre. Each row therefore carries a limit on its exponents. Entries beyond it are computed again
from the original coordinates, so the layout decides only the speed, never the accuracy.
"""

import numpy as np

cimport cython
from cython cimport floating
from libc.math cimport M_LOG2E, NAN, fabs, log2, sqrt

from mlfast._runtime.cpu cimport active_isa
from mlfast._runtime.memory cimport address, allocate
from mlfast._runtime.simd.micro_tiles cimport tile_kernels
from mlfast._runtime.pool cimport parallel_for

cdef enum:
    CHUNK_VALUES = 1 << 16  # a chunk of rows takes about 50 µs

_FAMILIES = {"rbf": GAUSSIAN, "linear": POLYNOMIAL, "poly": POLYNOMIAL, "sigmoid": SIGMOID}


@cython.final
cdef class Layout:
    """How the two sides of a kernel matrix are held: form, precision and centre.

    A Gaussian entry is within `tolerance` of its true value.
    """

    def __init__(self, kernel, Form form, dtype, Py_ssize_t features, double tolerance,
                 centre=None):
        self.kernel = kernel
        name, self.gamma, self.coef0, self.degree = kernel.native()
        self.family = _FAMILIES[name]
        self.form = form
        self.sparse = form in (SPARSE_ROWS, INVERTED)
        self.expands = self.family == GAUSSIAN and form != DIFFERENCES
        self.dtype = np.dtype(dtype)
        self.itemsize = self.dtype.itemsize
        self.single = self.itemsize == 4
        self.micro = tile_kernels(active_isa(), self.single)
        self.features = features
        self.tolerance = tolerance
        self.centred = centre is not None
        if self.centred:
            self.centre = centre
        # Features go in equal runs that keep a tile's rows in L1 and float32's sums short.
        cdef Py_ssize_t longest = 128 if self.single else 256
        cdef Py_ssize_t runs = max((features + longest - 1) // longest, 1)
        self.depth = features if self.sparse else (features + runs - 1) // runs

    cdef double error_at(self, double size, Py_ssize_t terms) noexcept nogil:
        """Bound the error in γ‖x - y‖², for a row x with γ‖x‖² = size and any y near it."""
        cdef double rounding = 2.0 ** -24 if self.single else 2.0 ** -53
        if self.form == DIFFERENCES:
            return rounding * (8 + 2 * sqrt(size))
        if not self.sparse:
            terms = self.depth + terms // self.depth
        return rounding * (terms + 6) * 2 * (size + sqrt(size))

    cdef double limit_at(self, double size, Py_ssize_t terms) noexcept nogil:
        """Return the largest log2 k(x, y) that is accurate. It is positive if all are."""
        if not size < 1e30:  # its terms may overflow; nothing is at most NaN
            return NAN
        cdef double error = self.error_at(size, terms)
        cdef double allowed = 0.9 * self.tolerance  # the rest is for the exponential
        cdef double margin = 2 * error * M_LOG2E
        return log2(allowed / error) - margin if error > allowed else margin

    def doubtful_share(self, const double[:, ::1] rows not None, Py_ssize_t terms):
        """Return the share of the pairs of these rows that would be computed twice."""
        cdef Py_ssize_t i, j, k, doubtful = 0, count = rows.shape[0], features = rows.shape[1]
        cdef double near, distance
        for i in range(count):
            near = fabs(self.limit_at(scaled_norm(&rows[i, 0], features, sqrt(self.gamma)), terms))
            near /= self.gamma * M_LOG2E
            for j in range(count):
                k, distance = 0, 0
                while i != j and k < features and distance < near:  # a few features mostly tell
                    distance += (rows[i, k] - rows[j, k]) * (rows[i, k] - rows[j, k])
                    k += 1
                doubtful += i != j and not distance >= near
        return doubtful / <double>max(count * (count - 1), 1)


cdef inline void convert(const floating* row, const double* centre, Py_ssize_t count, char* to,
                         bint single) noexcept nogil:
    cdef Py_ssize_t k
    if single and centre != NULL:
        for k in range(count):
            (<float*>to)[k] = <float>(row[k] - centre[k])
    elif single:
        for k in range(count):
            (<float*>to)[k] = <float>row[k]
    elif centre != NULL:
        for k in range(count):
            (<double*>to)[k] = row[k] - centre[k]
    else:
        for k in range(count):
            (<double*>to)[k] = row[k]


cdef inline double scaled_norm(const floating* row, Py_ssize_t count, double scale) noexcept nogil:
    """Return ‖scale x‖². Scaling first keeps it finite wherever it matters."""
    cdef double[4] sums = [0, 0, 0, 0]
    cdef Py_ssize_t group, k
    for group in range(count // 4):
        for k in range(4):
            sums[k] += (scale * row[4 * group + k]) * (scale * row[4 * group + k])
    for k in range(count - count % 4, count):
        sums[0] += (scale * row[k]) * (scale * row[k])
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline double dense_distance(const floating* x, const floating* y,
                                  Py_ssize_t count) noexcept nogil:
    cdef double[4] sums = [0, 0, 0, 0]
    cdef double difference
    cdef Py_ssize_t group, k
    for group in range(count // 4):
        for k in range(4):
            difference = <double>x[4 * group + k] - y[4 * group + k]
            sums[k] += difference * difference
    for k in range(count - count % 4, count):
        difference = <double>x[k] - y[k]
        sums[0] += difference * difference
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef struct Preparation:
    void* points
    Py_ssize_t rows_per_chunk


cdef void prepare_rows(void* context, Py_ssize_t chunk, int slot) noexcept nogil:
    cdef Preparation* job = <Preparation*>context
    prepare(<Points>job.points, chunk * job.rows_per_chunk, (chunk + 1) * job.rows_per_chunk)


cdef void prepare(Points points, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    cdef const double* centre = &points.layout.centre[0] if points.layout.centred else NULL
    cdef bint single = points.layout.single
    cdef double scale = sqrt(points.layout.gamma)
    cdef Py_ssize_t i, start, count
    cdef char* row
    for i in range(first, min(last, points.count)):
        start = row_start(points, i)
        count = row_start(points, i + 1) - start
        row = points.values + start * points.layout.itemsize
        if points.values != points.source:
            if points.source_single:
                convert(<const float*>points.source + start, centre, count, row, single)
            else:
                convert(<const double*>points.source + start, centre, count, row, single)
        if points.sizes != NULL:
            if single:
                points.sizes[i] = scaled_norm(<const float*>row, count, scale)
            else:
                points.sizes[i] = scaled_norm(<const double*>row, count, scale)
            points.limits[i] = points.layout.limit_at(points.sizes[i], count)


cdef inline double value_at(Points points, Py_ssize_t k) noexcept nogil:
    if points.source_single:
        return (<const float*>points.source)[k]
    return (<const double*>points.source)[k]


@cython.final
cdef class Points:
    """The rows of X, which is dense or CSR as the layout is, clean, and float32 or float64."""

    def __init__(self, X, Layout layout not None, int threads):
        if X.shape[1] != layout.features or layout.sparse == isinstance(X, np.ndarray):
            raise ValueError("The rows do not match their layout.")
        self.layout = layout
        self.count = X.shape[0]
        source = X.data if layout.sparse else X
        self.source_single = source.itemsize == 4
        self.source = self.values = address(source)
        self.arrays = [source]
        if layout.sparse:
            self.arrays += [X.indptr.astype(np.int64, copy=False),
                            X.indices.astype(np.int32, copy=False)]
            self.starts = <const int64_t*>address(self.arrays[1])
            self.features = <const int32_t*>address(self.arrays[2])
        cdef bint copied = layout.centred or layout.single != self.source_single
        if copied:
            self.values = <char*>allocate(self.arrays, source.size * layout.itemsize)
        elif not layout.expands:
            return
        self.sizes = <double*>allocate(self.arrays, 2 * self.count * sizeof(double))
        self.limits = self.sizes + self.count
        cdef Py_ssize_t rows = CHUNK_VALUES * self.count // (source.size + 8 * self.count + 1) + 1
        cdef Preparation job = Preparation(<void*>self, rows)
        if self.count <= rows:
            prepare(self, 0, rows)
        else:
            with nogil:
                parallel_for(prepare_rows, &job, (self.count + rows - 1) // rows, threads)

    def rounding_error(self):
        """Bound the error of a Gaussian entry among these rows, if they were copied."""
        cdef double worst = 0
        cdef Py_ssize_t i, terms
        for i in range(self.count):
            terms = row_start(self, i + 1) - row_start(self, i)
            worst = max(worst, self.layout.error_at(self.sizes[i] if self.sizes else 0, terms))
        return min(worst + 3e-7, self.layout.tolerance) if self.layout.expands else worst

    cdef double squared_distance(self, Py_ssize_t i, Points other, Py_ssize_t j) noexcept nogil:
        """Return ‖x - y‖² by direct differences of the original coordinates."""
        cdef Py_ssize_t a = row_start(self, i), a_end = row_start(self, i + 1)
        cdef Py_ssize_t b = row_start(other, j), b_end = row_start(other, j + 1)
        cdef double difference, total = 0
        if other is self and i == j:
            return 0
        if self.starts == NULL and self.source_single and other.source_single:
            return dense_distance(<const float*>self.source + a, <const float*>other.source + b,
                                  a_end - a)
        if self.starts == NULL and not (self.source_single or other.source_single):
            return dense_distance(<const double*>self.source + a, <const double*>other.source + b,
                                  a_end - a)
        while a < a_end or b < b_end:
            if self.starts == NULL or (
                a < a_end and b < b_end and self.features[a] == other.features[b]
            ):
                difference = value_at(self, a) - value_at(other, b)
                a += 1
                b += 1
            elif b == b_end or (a < a_end and self.features[a] < other.features[b]):
                difference = value_at(self, a)
                a += 1
            else:
                difference = value_at(other, b)
                b += 1
            total += difference * difference
        return total
