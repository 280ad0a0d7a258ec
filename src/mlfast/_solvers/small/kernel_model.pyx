"""What small kernel ridge and logistic fits share: a kernel matrix that stays in cache.

Both end on the residual of kernel_models/objective.py, which they measure afresh from that matrix.
"""

from libc.string cimport memset

from mlfast._data.table cimport row_stride
from mlfast._kernel.direct cimport (
    Packed, add_sums, fill_matrix, pack_rows, packed_size, weight_stride)
from mlfast._linalg.serial.product cimport add_vector_product, pieces
from mlfast._linalg.view cimport submatrix, transpose
from mlfast._solvers.small.fit cimport is_ordinary

# Entries beyond this many times the penalty may hide some columns in their rounding.
cdef double MOST_DOMINANCE = 1e9


cdef class SmallKernelModel(KernelFit):
    """The outputs are "theta", by row, "intercept", and "report": the iterations and the residual.

    Its own vectors have an entry for each row, and there are `k` of them, `stride` apart.
    """

    cdef int take_settings(self, choice, settings) except -1:
        self.penalty = settings.penalty
        self.fit_intercept = settings.fit_intercept
        self.tol = settings.tol
        self.max_iter = settings.max_iter
        self.watcher = settings.watcher
        return self.take_kernel(choice)

    cdef double* prepare_matrix(self, Py_ssize_t k, Py_ssize_t extra) except NULL:
        """Return `extra` doubles that share the matrix's allocation.

        glibc hands two such blocks back to the system after each fit, and keeps one of both.
        """
        cdef Py_ssize_t rows = self.table.n_weighted
        self.prepare_rows()
        self.k = self.score_count = k
        self.stride = row_stride(rows)
        cdef Py_ssize_t own = packed_size(rows, self.n) + rows * self.stride
        self.panels = self.doubles(own + extra)
        if self.held_count:
            self.held_weights = self.doubles(k * weight_stride(rows))
        self.all_theta = self.by_row("theta", k)
        self.all_intercepts = self.by_group("intercept", (k,))
        self.all_reports = self.by_group("report", (2,))
        return self.panels + own

    cdef bint fill(self) except -1 nogil:
        """Load the rows and compute their matrix. Return whether they are ordinary."""
        if not (is_ordinary(self.penalty) and self.load()):
            return False
        cdef Py_ssize_t count = self.count
        cdef double dominance = self.largest * self.columns[0].weight / self.penalty
        if not (self.entries.is_radial or dominance <= MOST_DOMINANCE):
            return False
        self.matrix = View(
            self.panels + packed_size(count, self.n), count, count, row_stride(count), 1)
        fill_matrix(&self.entries, self.points, pack_rows(self.points, count, self.n, self.panels),
                    True, self.matrix.values, self.matrix.row_step)
        return True

    cdef void multiply(self, const double* vectors, double* out) noexcept nogil:
        """Multiply each vector by K. A strip serves its rows and its columns while it is in L1."""
        cdef Py_ssize_t step = self.entries.micro.tile_rows, strip, top, height, a
        cdef const double* vector
        cdef double* sums
        memset(out, 0, self.k * self.stride * sizeof(double))
        for strip in range(pieces(self.count, step)):
            top = strip * step
            height = min(step, self.count - top)
            for a in range(self.k):
                vector = vectors + a * self.stride
                sums = out + a * self.stride
                add_vector_product(
                    submatrix(self.matrix, top, 0, height, top + height), vector, sums + top)
                add_vector_product(
                    transpose(submatrix(self.matrix, top, 0, height, top)), vector + top, sums)

    cdef void write(self, const double* theta, const double* intercept, long long n_iter,
                    double residual) noexcept nogil:
        cdef Py_ssize_t a, i
        for a in range(self.k):
            self.all_intercepts[self.group * self.k + a] = intercept[a]
            for i in range(self.count):
                self.all_theta[(self.first_row + i) * self.k + a] = theta[a * self.stride + i]
        self.all_reports[2 * self.group] = n_iter
        self.all_reports[2 * self.group + 1] = residual
        if self.held_count:
            self.score_held(theta, intercept)

    cdef void score_held(self, const double* theta, const double* intercept) noexcept nogil:
        cdef Py_ssize_t stride = weight_stride(self.count), a, i
        for a in range(self.k):
            for i in range(stride):
                self.held_weights[a * stride + i] = (
                    theta[a * self.stride + i] if i < self.count else 0)
            for i in range(self.held_count):
                self.held_scores[i * self.k + a] = intercept[a]
        add_sums(&self.entries, self.held, NULL, self.held_count, Packed(self.panels, self.count),
                 self.held_weights, self.k, self.held_scores, self.k)
