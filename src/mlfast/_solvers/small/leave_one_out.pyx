"""Ridge regression's leave-one-out errors on a small, tall table, from a factor for each alpha.

Without row i, the error on it is its residual / (1 − leverage).
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt
from libc.string cimport memcpy, memset

from mlfast._data.table cimport dot, padded, row_stride
from mlfast._linalg.serial.product cimport add_product, add_vector_product, product_workspace
from mlfast._linalg.serial.triangular cimport cholesky, substitute, triangular_workspace
from mlfast._linalg.view cimport View, entry, submatrix, transpose
from mlfast._solvers.small.fit cimport SmallFit, is_ordinary

# The multiply-adds beyond which the general solver's one decomposition is the quicker.
cdef double MOST_WORK = 6e6
# The most that rounding may be, as a share of an error.
cdef double LARGEST_ROUNDING = 1e-9


@cython.final
cdef class SmallLeaveOneOut(SmallFit):
    """The output "squares" holds Σ w error² by alpha and target.

    If it is to `keep` them, "errors" has √w error, with a column for each alpha and then target.
    """

    cdef bint fit_intercept, keep
    cdef const double[::1] alphas
    cdef Py_ssize_t count
    cdef double* squares
    cdef double* errors
    # A row for each column of the table, centred and times the root of each row's weight.
    cdef View columns
    cdef View products  # of those with each other
    cdef View root
    cdef View whitened  # L⁻¹ times the features, and then times their products with the targets
    cdef double* weights
    cdef double* rest
    cdef double* residuals
    cdef double* workspace

    def __cinit__(self, bint fit_intercept, const double[::1] alphas not None, bint keep):
        self.fit_intercept = fit_intercept
        self.alphas = alphas
        self.keep = keep

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        cdef double row_work = (n + 16.0) * (n / 2.0 + 12 * targets)
        return <Py_ssize_t>(MOST_WORK / self.alphas.shape[0] / row_work)

    cdef double work(self):
        return 2 * MOST_WORK * self.table.n_rows / self.most_rows(self.n, self.targets)

    cdef int prepare(self) except -1:
        cdef Py_ssize_t rows = self.table.n_weighted, n = self.n, width = n + self.targets
        cdef Py_ssize_t stride = row_stride(rows + self.targets), scored = (
            self.alphas.shape[0] * self.targets)
        self.squares = self.by_group("squares", (self.alphas.shape[0], self.targets))
        if self.keep:
            self.errors = self.by_row("errors", scored)
        self.weights = self.doubles(
            (3 + width + n) * stride + 2 * width * padded(width)
            + max(product_workspace(rows, width), triangular_workspace(n)))
        self.rest = self.weights + stride
        self.residuals = self.rest + stride
        self.columns = View(self.residuals + stride, width, rows, stride, 1)
        self.whitened = View(entry(self.columns, width, 0), n, rows, stride, 1)
        self.products = View(entry(self.whitened, n, 0), width, width, padded(width), 1)
        self.root = View(entry(self.products, width, 0), n, n, padded(width), 1)
        self.workspace = entry(self.root, width, 0)
        return 0

    cdef bint solve(self) except -1 nogil:
        cdef Py_ssize_t index
        if self.groups or self.table.n_weighted <= self.n + 1 or not self.load():
            return False
        memset(self.products.values, 0,
               self.products.rows * self.products.row_step * sizeof(double))
        add_product(
            self.columns, transpose(self.columns), self.products, 1, NULL, 0, self.workspace)
        for index in range(self.alphas.shape[0]):
            if not self.score(index):
                return False
        return True

    cdef bint load(self) noexcept nogil:
        """Set the columns, and make `weights` sum to 1. Return whether all are ordinary."""
        cdef View columns = self.columns
        cdef double* column
        cdef double total = 0, mean, size
        cdef Py_ssize_t i, j
        self.count = self.table.load(0, self.table.n_rows, 0, columns.rows, columns.values, 1,
                                     columns.row_step, self.weights)
        if self.count != columns.columns:
            return False
        for i in range(self.count):
            total += self.weights[i]
            self.rest[i] = sqrt(self.weights[i] / self.table.weight_scale)
        for i in range(self.count):
            self.weights[i] /= total
        for j in range(columns.rows):
            column = entry(columns, j, 0)
            for _ in range(2 * self.fit_intercept):  # the second takes what rounding left of it
                mean = dot(self.weights, column, self.count)
                for i in range(self.count):
                    column[i] -= mean
            size = 0
            for i in range(self.count):
                column[i] *= self.rest[i]
                size += fabs(column[i])  # a sum of squares could vanish
            if not is_ordinary(size):
                return False
        return True

    cdef bint score(self, Py_ssize_t index) noexcept nogil:
        """Find the errors at one alpha. Return whether they have kept their digits."""
        cdef Py_ssize_t n = self.n, count = self.count, place, target, i, j
        cdef double alpha = self.alphas[index], pivot = 1, least_rest = 1, squares
        cdef double* column
        for j in range(n):
            memcpy(entry(self.root, j, 0), entry(self.products, j, 0), (j + 1) * sizeof(double))
            entry(self.root, j, j)[0] += alpha
            memcpy(entry(self.whitened, j, 0), entry(self.columns, j, 0), count * sizeof(double))
            for target in range(self.targets):
                entry(self.whitened, j, count + target)[0] = entry(self.products, n + target, j)[0]
        if not is_ordinary(alpha) or cholesky(self.root, NULL, self.workspace) < n:
            return False
        substitute(self.root, submatrix(self.whitened, 0, 0, n, count + self.targets), False,
                   self.workspace)
        for i in range(count):
            self.rest[i] = 1 - self.fit_intercept * self.weights[i]
        for j in range(n):
            pivot = min(
                pivot, entry(self.root, j, j)[0] ** 2 / (entry(self.products, j, j)[0] + alpha))
            column = entry(self.whitened, j, 0)
            for i in range(count):
                self.rest[i] -= column[i] * column[i]
        for i in range(count):
            least_rest = min(least_rest, self.rest[i])
        for target in range(self.targets):
            place = index * self.targets + target
            squares = self.squares[place] = self.find_errors(target, place)
            if not (DBL_EPSILON * sqrt(entry(self.products, n + target, n + target)[0])
                    <= LARGEST_ROUNDING * pivot * least_rest * sqrt(squares)):
                return False
        return True

    cdef double find_errors(self, Py_ssize_t target, Py_ssize_t place) noexcept nogil:
        """Return one target's Σ w error², and keep its errors in this column."""
        cdef Py_ssize_t count = self.count, scored = self.alphas.shape[0] * self.targets, i, j
        cdef double* slopes = self.workspace
        for j in range(self.n):
            slopes[j] = -entry(self.whitened, j, count + target)[0]
        memcpy(self.residuals, entry(self.columns, self.n + target, 0), count * sizeof(double))
        add_vector_product(transpose(self.whitened), slopes, self.residuals)
        for i in range(count):
            self.residuals[i] /= self.rest[i]
        if self.keep:
            for i in range(count):
                self.errors[i * scored + place] = self.residuals[i]
        return dot(self.residuals, self.residuals, count)
