"""Exact kernel logistic regression on a small table, by Newton's method and conjugate gradients.

With W the loss's curvature and g = penalty θ + slopes, a step δ solves
penalty δ + W (K δ + δ₀) = −g, with Σ(θ + δ) = 0. Writing δ = W u − g / penalty leaves
(penalty + K W) u + δ₀ = K g / penalty, which is symmetric in the inner product that W gives. So
conjugate gradients need only products with K and W, and δ₀ is what they project out.
"""

cimport cython
from libc.math cimport INFINITY, fabs, log, pow, sqrt
from libc.string cimport memcpy, memset

from mlfast._loss.losses import log_loss
from mlfast._optim import line_search
from mlfast._solvers.kernel_models import objective as general

from mlfast._data.table cimport dot, padded, row_stride
from mlfast._linalg.serial.product cimport pieces
from mlfast._linalg.serial.triangular cimport cholesky, substitute_vector, triangular_workspace
from mlfast._linalg.view cimport View, entry
from mlfast._loss.losses cimport TILE_ROWS, Loss, Scores, Totals
from mlfast._runtime.pool cimport checkpoint
from mlfast._solvers.small.kernel_model cimport MOST_ENTRY_WORK, SmallKernelModel

cdef enum:
    # Beyond these, the general solver's threads and preconditioners make up for its overhead.
    MOST_ROWS = 1536
    MOST_SCORES = 32
    MOST_PRODUCTS = 1000
    MOST_HALVINGS = 20

cdef enum Vector:  # each has an entry for each score of each row
    THETA
    SCORES  # K θ
    SLOPES
    GRADIENT
    STEP
    MOVES  # K δ
    REST  # the residual of the step's equations
    CURVED_REST  # W times that
    DIRECTION
    CURVED_DIRECTION
    PRODUCT
    VECTORS

cdef double enough_gain = line_search.ENOUGH_GAIN, rounding = 10 * line_search.ROUNDING
cdef double loosest_solve = general.LOOSEST_SOLVE


@cython.final
cdef class SmallKernelLogistic(SmallKernelModel):
    """The target holds the codes of the classes, whose rows count `factors` times in the loss."""

    cdef const double[::1] factors
    cdef Loss loss
    cdef Py_ssize_t size  # of a vector
    cdef double* vectors
    cdef double* tiles  # the loss's own space for each tile of rows, and then one for moves
    cdef double* row_weights  # with the factors, and padded
    # These have an entry for each score, and `constants` a row.
    cdef double* intercept
    cdef double* intercept_step
    cdef double* means
    cdef View constants  # the Cholesky factor of the curvature among constant scores
    cdef double* workspace
    cdef long long products
    cdef double objective, first_objective, residual

    def __cinit__(self, choice, settings, const double[::1] factors not None):
        self.take_settings(choice, settings)
        self.factors = factors
        self.loss = log_loss(factors.shape[0])

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        if self.loss.scores > MOST_SCORES or not self.penalty:
            return 0
        # A weaker penalty takes more products, and so gains more from a preconditioner.
        cdef double share = min(max(pow(self.penalty, 0.2), 1 / 3.0), 1)
        return min(self.rows_within(MOST_ENTRY_WORK, n), <Py_ssize_t>(MOST_ROWS * share))

    cdef int prepare(self) except -1:
        cdef Py_ssize_t rows = self.table.n_weighted, k = self.loss.scores
        cdef Py_ssize_t tile_space = (pieces(rows, TILE_ROWS) + 1) * self.loss.tile_size
        if self.targets != 1 or self.factors.shape[0] < 2:
            raise ValueError("The table does not match the classifier.")
        self.size = k * row_stride(rows)
        self.vectors = self.prepare_matrix(
            k, VECTORS * self.size + tile_space + padded(rows)
            + (k + 3) * k + 2 + triangular_workspace(k))
        self.tiles = self.vectors + VECTORS * self.size
        self.row_weights = self.tiles + tile_space
        self.intercept = self.row_weights + padded(rows)
        self.intercept_step = self.intercept + k
        self.means = self.intercept_step + k
        self.constants = View(self.means + k + 2, k, k, k, 1)
        self.workspace = self.constants.values + k * k
        return 0

    cdef inline double* vector(self, Vector which) noexcept nogil:
        return self.vectors + <int>which * self.size

    cdef bint solve(self) except -1 nogil:
        cdef double slope
        if self.must_stop(0, INFINITY) or not (self.fill() and self.begin()):
            return False
        self.products = 0
        self.first_objective = INFINITY
        self.evaluate()
        self.first_objective = self.objective
        while not (self.residual <= self.tol and self.is_confirmed()):
            if not self.find_step(&slope) or not self.search(slope):
                return False
            if self.must_stop(self.products, self.residual):
                self.is_confirmed()
                break
        self.write(self.vector(THETA), self.intercept, max(self.products, 1), self.residual)
        return True

    cdef bint begin(self) noexcept nogil:
        """Start from the best constant model. Return whether every class has weight."""
        cdef Py_ssize_t classes = self.factors.shape[0], a, i
        cdef double* totals = self.means
        cdef double mean_log = 0
        memset(self.vectors, 0, (self.intercept - self.vectors) * sizeof(double))
        memset(totals, 0, classes * sizeof(double))
        for i in range(self.count):
            if not 0 <= self.y[i] < classes:
                return False
            self.row_weights[i] = self.weights[i] * self.factors[<Py_ssize_t>self.y[i]]
            totals[<Py_ssize_t>self.y[i]] += self.row_weights[i]
        for a in range(classes):
            if not 1e-50 < totals[a] < 1e50:
                return False
            mean_log += log(totals[a]) / classes
        for a in range(self.k):
            self.intercept[a] = self.fit_intercept * (
                log(totals[a]) - mean_log if self.k > 1 else log(totals[1] / totals[0]))
        return True

    cdef inline Scores tile(self, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t first = index * TILE_ROWS
        return self.loss.lay_out(
            self.tiles + index * self.loss.tile_size, min(TILE_ROWS, self.count - first),
            self.y + first, self.row_weights + first)

    cdef void evaluate(self) noexcept nogil:
        """Set the slopes, the gradient, the objective and the residual at θ."""
        cdef Totals totals = Totals(0, 0, 0)
        cdef Scores rows
        cdef double least = self.penalty / self.largest / self.count, squares = 0, curvature
        cdef Py_ssize_t index, a, i, place
        for index in range(pieces(self.count, TILE_ROWS)):
            rows = self.tile(index)
            for a in range(self.k):
                place = a * self.stride + index * TILE_ROWS
                for i in range(rows.count):
                    rows.values[a * TILE_ROWS + i] = (
                        self.vector(SCORES)[place + i] + self.intercept[a])
            self.loss.evaluate(&rows, &totals)
            for a in range(self.k):
                for i in range(rows.count):
                    place = a * self.stride + index * TILE_ROWS + i
                    self.vector(SLOPES)[place] = rows.values[a * TILE_ROWS + i]
                    self.vector(GRADIENT)[place] = (
                        self.penalty * self.vector(THETA)[place] + self.vector(SLOPES)[place])
                    curvature = rows.shares[a * TILE_ROWS + i] * (
                        rows.weights[i] if self.k > 1 else 1)
                    squares += self.vector(GRADIENT)[place] ** 2 / max(
                        curvature, min(rows.weights[i], least))
        self.objective = totals.loss + self.penalty * fabs(self.inner(THETA, SCORES)) / 2
        self.residual = sqrt(squares / 2 / min(self.objective, self.first_objective))

    cdef bint is_confirmed(self) noexcept nogil:
        """Undo the drift of Σθ and of K θ, and tell whether the residual is then within `tol`."""
        cdef double* theta
        cdef double excess, total = 0
        cdef Py_ssize_t a, i
        for i in range(self.count):
            total += self.row_weights[i]
        if self.fit_intercept:
            for a in range(self.k):
                theta = self.vector(THETA) + a * self.stride
                excess = self.sum(THETA, a) / total
                for i in range(self.count):
                    theta[i] -= self.row_weights[i] * excess
        self.multiply(self.vector(THETA), self.vector(SCORES))
        self.evaluate()
        return self.residual <= self.tol

    cdef bint find_step(self, double* slope) except -1 nogil:
        """Set the step and the objective's slope along it. Return whether the budget sufficed."""
        cdef double share = min(loosest_solve, sqrt(self.residual))
        cdef double floor = self.tol * self.tol * self.objective / 2, size, before, length
        cdef Py_ssize_t a
        if not self.start_step():
            return False
        size = self.project()
        self.combine(DIRECTION, 0, REST, 1)
        self.combine(CURVED_DIRECTION, 0, CURVED_REST, 1)
        while True:
            self.products += 1
            if self.products > min(self.max_iter, MOST_PRODUCTS):
                return False
            slope[0] = self.inner(GRADIENT, MOVES)
            for a in range(self.k):
                slope[0] += self.intercept_step[a] * self.sum(SLOPES, a)
            # An error that is small beside the step makes it a direction of descent.
            if not size > max(-share * share * slope[0], floor):
                return size == size
            self.multiply(self.vector(CURVED_DIRECTION), self.vector(PRODUCT))
            length = size / (self.penalty * self.inner(DIRECTION, CURVED_DIRECTION)
                             + self.inner(PRODUCT, CURVED_DIRECTION))
            self.combine(STEP, 1, CURVED_DIRECTION, length)
            self.combine(MOVES, 1, PRODUCT, length)
            self.combine(PRODUCT, 1, DIRECTION, self.penalty)
            self.combine(REST, 1, PRODUCT, -length)
            before = size
            size = self.project()
            self.combine(DIRECTION, size / before, REST, 1)
            self.combine(CURVED_DIRECTION, size / before, CURVED_REST, 1)
            checkpoint()

    cdef bint start_step(self) noexcept nogil:
        """Start from the constant u that makes Σ(θ + δ) = 0."""
        cdef Py_ssize_t a
        memset(self.intercept_step, 0, self.k * sizeof(double))
        memset(self.means, 0, self.k * sizeof(double))
        if self.fit_intercept:
            if not self.factorise_constants():
                return False
            self.solve_constants(SLOPES)
        for a in range(self.k):
            self.fill_score(REST, a, self.means[a] / self.penalty)
        self.times_curvature(REST, STEP)
        self.combine(STEP, 1, GRADIENT, -1 / self.penalty)
        self.multiply(self.vector(STEP), self.vector(MOVES))
        self.combine(REST, -self.penalty, MOVES, -1)
        return True

    cdef bint factorise_constants(self) noexcept nogil:
        cdef Py_ssize_t k = self.k, a, b
        cdef double least = INFINITY
        for a in range(k):
            for b in range(k):
                self.fill_score(REST, b, a == b)
            self.times_curvature(REST, CURVED_REST)
            for b in range(k):
                entry(self.constants, a, b)[0] = self.sum(CURVED_REST, b)
            least = min(least, entry(self.constants, a, a)[0])
        if k > 1:  # the loss ignores a move of all classes alike, and no right side asks for one
            for a in range(k * k):
                self.constants.values[a] += least / k
        return cholesky(self.constants, NULL, self.workspace) == k

    cdef void solve_constants(self, Vector values) noexcept nogil:
        """Set `means` to the constant scores that W turns into the same sums as these values."""
        cdef Py_ssize_t a
        for a in range(self.k):
            self.means[a] = self.sum(values, a)
        substitute_vector(self.constants, self.means, False)
        substitute_vector(self.constants, self.means, True)

    cdef double project(self) noexcept nogil:
        """Move the residual's constant part into δ₀, and return the squared norm of the rest."""
        cdef Py_ssize_t a, i
        self.times_curvature(REST, CURVED_REST)
        if self.fit_intercept:
            self.solve_constants(CURVED_REST)
            for a in range(self.k):
                self.intercept_step[a] += self.means[a]
                for i in range(self.count):
                    self.vector(REST)[a * self.stride + i] -= self.means[a]
            self.times_curvature(REST, CURVED_REST)
        return self.inner(REST, CURVED_REST)

    cdef bint search(self, double slope) noexcept nogil:
        """Take the step, or as much of it as gains enough."""
        cdef double objective = self.objective, length = 1, change = 1
        cdef Py_ssize_t a
        for _ in range(MOST_HALVINGS):
            self.combine(THETA, 1, STEP, change)
            self.combine(SCORES, 1, MOVES, change)
            for a in range(self.k):
                self.intercept[a] += change * self.intercept_step[a]
            self.evaluate()
            if self.objective - objective <= rounding * objective + enough_gain * length * slope:
                return True
            length /= 2
            change = -length
        return False

    cdef void times_curvature(self, Vector values, Vector out) noexcept nogil:
        cdef Py_ssize_t tiles = pieces(self.count, TILE_ROWS), index, a, place
        cdef double* moves = self.tiles + tiles * self.loss.tile_size
        cdef Scores rows
        for index in range(tiles):
            rows = self.tile(index)
            for a in range(self.k):
                place = a * self.stride + index * TILE_ROWS
                memcpy(moves + a * TILE_ROWS, self.vector(values) + place,
                       rows.count * sizeof(double))
            self.loss.times_curvature(&rows, moves)
            for a in range(self.k):
                place = a * self.stride + index * TILE_ROWS
                memcpy(self.vector(out) + place, moves + a * TILE_ROWS, rows.count * sizeof(double))

    # Arithmetic on the vectors.

    cdef void combine(self, Vector own, double kept, Vector other, double added) noexcept nogil:
        cdef double* x = self.vector(own)
        cdef const double* y = self.vector(other)
        cdef Py_ssize_t i
        for i in range(self.size):
            x[i] = kept * x[i] + added * y[i]

    cdef double inner(self, Vector first, Vector second) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t a
        for a in range(self.k):
            total += dot(self.vector(first) + a * self.stride,
                         self.vector(second) + a * self.stride, self.count)
        return total

    cdef double sum(self, Vector which, Py_ssize_t score) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t i
        for i in range(self.count):
            total += self.vector(which)[score * self.stride + i]
        return total

    cdef void fill_score(self, Vector which, Py_ssize_t score, double value) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.count):
            self.vector(which)[score * self.stride + i] = value
