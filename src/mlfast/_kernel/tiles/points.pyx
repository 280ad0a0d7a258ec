# distutils: sources = src/mlfast/_runtime/simd/micro_tiles.c
"""Rows made ready for the tiles, and the bound that says when a tile's entry can be trusted.

A radial kernel is a function of the exponent t = -log2(e) γ‖x - y‖². The fast way to a distance is
‖x‖² + ‖y‖² - 2x·y, which cancels for close points far from the centre. Each row therefore carries
a limit on its exponents. Those beyond it are computed again from the original coordinates, so the
layout decides only the speed, never the accuracy. For the Laplacian, read ‖·‖₁ for ‖·‖².

With a width for each feature, direct differences are scaled after the subtraction, so that an
offset meets no rounding. The fast way scales the coordinates, and its limits allow for that.
"""

import numpy as np

cimport cython
from libc.math cimport M_LOG2E, NAN, fabs, log1p, log2, sqrt

from mlfast._kernel.tiles.pairs cimport PAIRED_RUN, pair_rounding, round_to_pairs
from mlfast._runtime.cpu cimport active_isa, fuses_pairs
from mlfast._runtime.memory cimport aligned
from mlfast._runtime.pool cimport parallel_for_with_gil
from mlfast._runtime.simd.micro_tiles cimport formula_named, tile_kernels

cdef enum:
    CHUNK_VALUES = 1 << 16  # a chunk of rows takes about 50 µs


@cython.final
cdef class Reals:
    """A float32 or float64 vector, for loops whose precision is chosen at run time."""


cdef Reals view_reals(array):
    cdef Reals reals = Reals.__new__(Reals)
    array = array.ravel() if array.size else np.zeros(1, array.dtype)
    reals.single = array.itemsize == 4
    if reals.single:
        reals.singles = array
    else:
        reals.doubles = array
    return reals


cdef Reals new_reals(Py_ssize_t count, dtype):
    return view_reals(aligned(np.empty, count, dtype))


@cython.final
cdef class Layout:
    """How the two sides of a kernel matrix are held: form, precision and centre.

    A radial kernel's entry is within `tolerance` of its true value, or in pairs, of its value at
    the rounded rows. Those may come as CSR, which `sparse` says.
    """

    def __init__(self, kernel, Form form, dtype, Py_ssize_t features, double tolerance,
                 centre=None, bint sparse=False):
        self.form, self.features, self.tolerance = form, features, tolerance
        self.reads_stored = form in (SPARSE_ROWS, INVERTED)
        self.sparse = self.reads_stored or form == PAIRS and sparse
        self.expands = kernel.is_radial and form != DIFFERENCES
        name, self.gamma, self.formula.offset, self.formula.degree = kernel.native()
        if kernel.is_radial:
            self.absolute, self.order, scales = kernel.power == 1, kernel.order, kernel.scales()
            self.scaled, self.scales = scales is not None, scales
            if (self.scaled and len(scales) != features
                    or self.absolute and form in (PRODUCTS, PAIRS)):
                raise ValueError("The kernel does not match its layout.")
            if form == DIFFERENCES and (self.scaled or self.absolute):
                self.tile_scales = view_reals(
                    scales.astype(dtype) if self.scaled else np.ones(features, dtype))
        self.formula.kind = formula_named(name)
        self.formula.scale = self.gamma
        if kernel.is_radial:
            self.formula.scale *= 2 * M_LOG2E if self.expands else -M_LOG2E
        self.dtype = np.dtype(dtype)
        self.itemsize = self.dtype.itemsize
        self.single = self.itemsize == 4
        self.micro = tile_kernels(active_isa(), self.single)
        self.centred = centre is not None
        if self.centred:
            self.centre = centre
        # Features go in equal runs that keep a tile's rows in L1 and float32's sums short.
        cdef Py_ssize_t longest = 128 if self.single else 256
        cdef Py_ssize_t runs = max((features + longest - 1) // longest, 1)
        self.slots = features
        self.depth = features if self.reads_stored else (features + runs - 1) // runs
        if form == PAIRS:
            if not (self.single and self.expands and self.centred) or self.scaled:
                raise ValueError("Pairs need float32, a centre and a radial kernel of one width.")
            runs = (features + PAIRED_RUN - 1) // PAIRED_RUN
            self.depth = 1 + (features + 2 * runs - 1) // (2 * runs)
            self.slots, self.fuses_pairs = runs * self.depth, fuses_pairs()

    cdef double error_at(self, double norm, Py_ssize_t terms) noexcept nogil:
        """Bound the error in γ‖x - y‖², for a row x with γ‖x‖² = norm and any y near it."""
        cdef double rounding = 2.0 ** -24 if self.single else 2.0 ** -53
        if self.form == DIFFERENCES and self.absolute:
            return rounding * (8 + 2 * norm)
        if self.form == DIFFERENCES:  # a root falls faster than the Gaussian does
            return rounding * (8 + (3 if self.order else 2) * sqrt(norm))
        if self.form == PAIRS:  # a run's sum is exact
            terms = self.slots // self.depth + 3
        elif not self.sparse:
            terms = self.depth + terms // self.depth
        return rounding * (terms + 6 + 2 * self.scaled) * 2 * (norm + sqrt(norm))

    cdef double pair_error(self, double norm) noexcept nogil:
        """Bound what rounding to pairs does to k(x, y), for γ‖y‖² ≤ norm and any x.

        With d = √γ ‖x - y‖, the two rows move by at most a share of 2 √norm + d. No kernel falls
        faster than √2 in d, or than 0.9 if it has no corner, and none faster than 0.75 / d.
        """
        cdef double slope = sqrt(2) if self.order == 1 else 0.9
        return 1.01 * pair_rounding(self.depth - 1) * (2 * slope * sqrt(norm) + 0.75)

    cdef double limit_at(self, double norm, Py_ssize_t terms) noexcept nogil:
        """Return the largest exponent that is accurate. It is positive if all are."""
        if not norm < 1e30:  # its terms may overflow; nothing is at most NaN
            return NAN
        cdef double error = self.error_at(norm, terms)
        cdef double allowed = 0.9 * self.tolerance  # the rest is for the exponential
        cdef double margin = 2 * error * M_LOG2E
        if self.order:
            # With r² = 2 order γ‖x - y‖², an entry is off by at most error · order · exp(-r/2) / r.
            # That falls to `allowed` before this r does, and it is never 0.
            return -margin - M_LOG2E * 2 / self.order * log1p(self.order * error / allowed / 2) ** 2
        return log2(allowed / error) - margin if error > allowed else margin

    def recomputed_share(self, const double[:, ::1] rows not None, Py_ssize_t terms):
        """Return the share of the pairs of these rows that would be computed twice."""
        cdef Py_ssize_t i, j, k, recomputed = 0, count = rows.shape[0], features = rows.shape[1]
        cdef double norm, near, distance
        for i in range(count):
            norm = 0
            for k in range(features):
                norm += self.gamma * term_of(self, rows[i, k], k)
            near = fabs(self.limit_at(norm, terms)) / (self.gamma * M_LOG2E)
            for j in range(count):
                k, distance = 0, 0
                while i != j and k < features and distance < near:  # a few features mostly tell
                    distance += term_of(self, rows[i, k] - rows[j, k], k)
                    k += 1
                recomputed += i != j and not distance >= near
        return recomputed / <double>max(count * (count - 1), 1)


cdef inline double term_of(Layout layout, double difference, Py_ssize_t feature) noexcept nogil:
    """Return one feature's part in a distance."""
    if layout.scaled:
        difference *= layout.scales[feature]
    return fabs(difference) if layout.absolute else difference * difference


cdef inline Py_ssize_t feature_of(Points points, Py_ssize_t start, Py_ssize_t k) noexcept nogil:
    return points.features[start + k] if points.layout.sparse else k


cdef inline double sum_of_squares(Reals x, Py_ssize_t a, Reals y, Py_ssize_t b, Py_ssize_t count,
                                  double scale, bint subtract) noexcept nogil:
    """Return ‖scale x‖² or ‖scale (x - y)‖². Scaling first keeps it finite wherever it matters."""
    cdef double[4] sums = [0, 0, 0, 0]  # four chains of additions overlap
    cdef double term
    cdef Py_ssize_t group, k
    for group in range(count // 4):
        for k in range(4):
            term = get(x, a + 4 * group + k) - (get(y, b + 4 * group + k) if subtract else 0)
            sums[k] += (scale * term) * (scale * term)
    for k in range(count - count % 4, count):
        term = get(x, a + k) - (get(y, b + k) if subtract else 0)
        sums[0] += (scale * term) * (scale * term)
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef void prepare_task(void* points, Py_ssize_t chunk, int slot) noexcept nogil:
    (<Points>points).prepare(chunk)


@cython.final
cdef class Points:
    """The rows of X, which is dense or CSR as the layout is, clean, and float32 or float64."""

    def __init__(self, X, Layout layout not None, int threads):
        if X.shape[1] != layout.features or layout.sparse == isinstance(X, np.ndarray):
            raise ValueError("The rows do not match their layout.")
        self.layout, self.count = layout, X.shape[0]
        source = X.data if layout.sparse else X
        self.source = self.values = view_reals(source)
        if layout.sparse:
            self.starts = X.indptr.astype(np.int64, copy=False)
            indices = X.indices if len(source) else np.zeros(1)  # the tiles take its address
            self.features = indices.astype(np.int32, copy=False)
        if layout.form == PAIRS:
            self.values = new_reals(self.count * layout.slots, layout.dtype)
        elif (layout.centred or layout.single != self.source.single
                or layout.scaled and layout.expands):
            self.values = new_reals(source.size, layout.dtype)
        elif not layout.expands:
            return
        self.norms = np.empty(2 * self.count)
        self.limits = self.norms[self.count:]
        self.chunk_rows = CHUNK_VALUES * self.count // (source.size + 8 * self.count + 1) + 1
        parallel_for_with_gil(prepare_task, <void*>self, (self.count - 1) // self.chunk_rows + 1,
                              threads)

    cdef void prepare(self, Py_ssize_t chunk) noexcept nogil:
        cdef double value
        cdef Py_ssize_t i, k, start, count
        for i in range(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.count)):
            start = row_start(self, i)
            count = row_start(self, i + 1) - start
            if self.layout.form == PAIRS:
                self.norms[i] = self.pair_up(i)
                self.limits[i] = self.layout.limit_at(self.norms[i], count)
                continue
            if self.layout.scaled and self.layout.expands:
                for k in range(count):
                    value = get(self.source, start + k)
                    if self.layout.centred:
                        value -= self.layout.centre[k]
                    value *= self.layout.scales[feature_of(self, start, k)]
                    put(self.values, start + k, value)
            elif self.layout.centred:
                for k in range(count):
                    put(self.values, start + k, get(self.source, start + k) - self.layout.centre[k])
            elif self.values is not self.source:
                for k in range(start, start + count):
                    put(self.values, k, get(self.source, k))
            self.norms[i] = self.norm_of(start, count)
            self.limits[i] = self.layout.limit_at(self.norms[i], count)

    cdef double pair_up(self, Py_ssize_t i) noexcept nogil:
        """Centre a row and round it to pairs. Return γ‖x‖² of the rounded row."""
        cdef double run[PAIRED_RUN]
        cdef Py_ssize_t size = 2 * (self.layout.depth - 1), at_source = row_start(self, i), end
        cdef Py_ssize_t part, first, count, k
        cdef const double* centre
        cdef double squares = 0
        end = row_start(self, i + 1)
        for part in range(self.layout.slots // self.layout.depth):
            first = min(part * size, self.layout.features - 1)
            count = max(min(size, self.layout.features - part * size), 0)
            centre = &self.layout.centre[first]
            if self.layout.sparse:
                for k in range(count):
                    run[k] = -centre[k]
                while at_source < end and self.features[at_source] < first + count:
                    run[self.features[at_source] - first] += get(self.source, at_source)
                    at_source += 1
            else:
                for k in range(count):
                    run[k] = get(self.source, at_source + first + k) - centre[k]
            for k in range(count, size):
                run[k] = 0
            squares += round_to_pairs(
                run, size // 2,
                <float*>at(self.values, i * self.layout.slots + part * self.layout.depth))
        return self.layout.gamma * squares

    cdef double norm_of(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        """Return γ‖x‖² for the row of `values` that begins at `start`."""
        cdef double total = 0
        cdef Py_ssize_t k
        if self.layout.tile_scales is not None:
            for k in range(count):
                total += term_of(self.layout, get(self.values, start + k), k)
        elif self.layout.absolute:
            for k in range(count):
                total += fabs(get(self.values, start + k))
        else:
            return sum_of_squares(self.values, start, self.values, 0, count,
                                  sqrt(self.layout.gamma), False)
        return self.layout.gamma * total

    def rounding_error(self):
        """Bound the error of a radial kernel's entry among these rows."""
        cdef bint rounded = self.layout.expands or self.values is not self.source
        cdef double worst = 0
        cdef Py_ssize_t i, terms
        if self.layout.expands and self.layout.order:
            return self.layout.tolerance + self.pair_error()
        for i in range(self.count):
            terms = row_start(self, i + 1) - row_start(self, i)
            worst = max(worst, self.layout.error_at(self.norms[i] if rounded else 0, terms))
        if not self.layout.expands:
            return worst
        return min(worst + 3e-7, self.layout.tolerance) + self.pair_error()

    def pair_error(self):
        """Bound what rounding to pairs does to an entry of any row with one of these."""
        if self.layout.form != PAIRS or not self.count:
            return 0.0
        return self.layout.pair_error(np.max(self.norms[:self.count]))

    cdef double distance(self, Py_ssize_t i, Points other, Py_ssize_t j) noexcept nogil:
        """Return ‖x - y‖² by direct differences of the original coordinates."""
        cdef Py_ssize_t a = row_start(self, i), a_end = row_start(self, i + 1)
        cdef Py_ssize_t b = row_start(other, j), b_end = row_start(other, j + 1), k
        cdef double difference, total = 0
        cdef bint in_x, in_y
        if other is self and i == j:
            return 0
        if not (self.layout.sparse or self.layout.scaled):
            return sum_of_squares(self.source, a, other.source, b, a_end - a, 1, True)
        if not self.layout.sparse:
            for k in range(a_end - a):
                total += term_of(self.layout, get(self.source, a + k) - get(other.source, b + k), k)
            return total
        while a < a_end or b < b_end:
            in_x = b == b_end or (a < a_end and self.features[a] <= other.features[b])
            in_y = a == a_end or (b < b_end and other.features[b] <= self.features[a])
            difference = get(self.source, a) if in_x else 0
            difference -= get(other.source, b) if in_y else 0
            total += term_of(self.layout, difference,
                             self.features[a] if in_x else other.features[b])
            a, b = a + in_x, b + in_y
        return total
