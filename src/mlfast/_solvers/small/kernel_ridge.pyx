"""Exact kernel ridge regression on a small table."""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from mlfast._optim import newton

from mlfast._data.table cimport dot, padded, row_stride
from mlfast._linalg.serial.triangular cimport cholesky, substitute, triangular_workspace
from mlfast._linalg.view cimport View, entry, submatrix
from mlfast._solvers.small.fit cimport is_ordinary
from mlfast._solvers.small.kernel_model cimport MOST_ENTRY_WORK, SmallKernelModel

cdef enum:
    MOST_ROWS = 1024  # a larger factor is worth the general solver's threads
    MOST_VALUES = 32_768  # of y. With more, products with one target at a time are too slow

cdef double rounded_residual = newton.ROUNDED_RESIDUAL


@cython.final
cdef class SmallKernelRidge(SmallKernelModel):
    """Solve (K + penalty / w) θ + θ₀ = y with Σθ = 0, by that matrix's Cholesky factor L."""

    cdef double* root
    cdef double* workspace
    cdef double* theta  # and then one more vector
    cdef double* scores
    cdef double* centres
    cdef double* intercept

    def __cinit__(self, choice, settings):
        self.take_settings(choice, settings)

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        return min(self.rows_within(MOST_ENTRY_WORK, n), MOST_ROWS, MOST_VALUES // max(targets, 1))

    cdef int prepare(self) except -1:
        cdef Py_ssize_t rows = self.table.n_weighted, k = self.targets
        self.root = self.prepare_matrix(
            k, (rows + 2 * k + 1) * row_stride(rows) + padded(triangular_workspace(rows)) + 2 * k)
        self.workspace = self.root + rows * self.stride
        self.theta = self.workspace + padded(triangular_workspace(rows))
        self.scores = self.theta + (k + 1) * self.stride
        self.centres = self.scores + k * self.stride
        self.intercept = self.centres + k
        return 0

    cdef bint solve(self) except -1 nogil:
        if self.must_stop(0, INFINITY) or not self.fill():
            return False
        cdef Py_ssize_t count = self.count, a, i
        cdef View root = View(self.root, count, count, self.matrix.row_step, 1)
        cdef double residual = 0, own
        for i in range(count):
            memcpy(entry(root, i, 0), entry(self.matrix, i, 0), (i + 1) * sizeof(double))
            entry(root, i, i)[0] += self.penalty / self.weights[i]
        if cholesky(root, NULL, self.workspace) < count:
            return False
        self.centre_targets()
        self.find_theta(root)
        self.multiply(self.theta, self.scores)
        for a in range(self.k):
            own = self.residual_of(a)
            if not own <= min(self.tol, rounded_residual):
                return False
            residual = max(residual, own)
            self.intercept[a] += self.centres[a]
        self.write(self.theta, self.intercept, 1, residual)
        self.must_stop(1, residual)
        return True

    cdef void centre_targets(self) noexcept nogil:
        cdef Py_ssize_t a, i
        for a in range(self.k):
            self.centres[a] = 0
            if self.fit_intercept:
                for i in range(self.count):
                    self.centres[a] += self.weights[i] * (self.y[i * self.k + a] - self.y[a])
                self.centres[a] = self.y[a] + self.centres[a] / self.columns[0].weight
            for i in range(self.count):
                self.y[i * self.k + a] -= self.centres[a]
                self.theta[a * self.stride + i] = self.y[i * self.k + a]

    cdef void find_theta(self, View root) noexcept nogil:
        """With u = L⁻¹ 1 and v = L⁻¹ y, θ₀ is u·v / u·u and θ is L⁻ᵀ (v - θ₀ u)."""
        cdef Py_ssize_t count = self.count, a, i
        cdef View values = View(self.theta, count, self.k + 1, 1, self.stride)
        cdef double* u = entry(values, 0, self.k)
        cdef double* v
        for i in range(count):
            u[i] = 1
        substitute(root, values, False, self.workspace)
        for a in range(self.k):
            v = entry(values, 0, a)
            self.intercept[a] = dot(u, v, count) / dot(u, u, count) if self.fit_intercept else 0
            for i in range(count):
                v[i] -= self.intercept[a] * u[i]
        substitute(root, submatrix(values, 0, 0, count, self.k), True, self.workspace)

    cdef double residual_of(self, Py_ssize_t a) noexcept nogil:
        """Return one target's residual, or infinity if its values are extreme."""
        cdef double errors = 0, sizes = 0, largest = 0, target, error
        cdef Py_ssize_t i
        for i in range(self.count):
            target = self.y[i * self.k + a]
            error = (target - self.scores[a * self.stride + i] - self.intercept[a]
                     - self.penalty / self.weights[i] * self.theta[a * self.stride + i])
            errors += self.weights[i] * error * error
            sizes += self.weights[i] * target * target
            largest = max(largest, fabs(target))
        return sqrt(errors / (sizes or 1)) if is_ordinary(largest) else INFINITY
