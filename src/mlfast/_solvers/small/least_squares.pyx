"""Least squares or ridge regression, from a triangular root R of the table's covariance.

A well-conditioned table is solved from its covariance, and R is that matrix's Cholesky factor. Any
other takes a QR pass, and pivoted factors that find its rank. Both work in the variables of
standard_form.py, and where the answer is not unique they find the same one. An answer that may have
lost digits is refined on the exact gradient, as in tall.py.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, M_E, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from mlfast._linalg.pseudoinverse import rounding_floor
from mlfast._solvers.least_squares import summary
from mlfast._solvers.moments import normal_equations

from mlfast._data.table cimport VALUE_WORK, dot, row_weight
from mlfast._linalg.serial.qr cimport QR, pivoted_qr
from mlfast._linalg.serial.triangular cimport (
    cholesky, inverse_norm, substitute_vector, triangular_workspace)
from mlfast._linalg.view cimport View, entry, submatrix, transpose
from mlfast._solvers.least_squares.exact_gradient cimport ExactGradientPass, exact_intercept
from mlfast._solvers.moments.moment_pass cimport MomentFields, MomentPass
from mlfast._solvers.small.fit cimport SmallFit, is_ordinary

# The multiply-adds of a covariance, beyond which the general solver's overhead no longer shows.
cdef double MOST_WORK = 2e7
# A correlation matrix with a smaller pivot gives too few digits of its root.
cdef double SMALLEST_CORRELATION_PIVOT = 1e-4
# Among columns of unit length, a pivot above this leaves about eleven digits of the answer.
cdef double SMALLEST_PIVOT = 1e-5
# Up to this, a covariance is factorised as it is, and one step of refinement is enough.
cdef double MAX_CONDITION = 1e7
# A bound on the condition number that is no more than this is not worth sharpening.
cdef double HARMLESS_CONDITION = 30
# A column that varies by less than this share of its mean is mostly rounding.
cdef double LEAST_VARIATION = 1e-9
cdef double MAX_GROWTH = normal_equations.MAX_GROWTH
# A penalty of this share of the smallest pivot picks the answer of least norm, and moves no digit.
cdef double VANISHING = 1e-9

cdef Py_ssize_t most_columns = summary.FEW_COLUMNS, fewest_hidden_rows = summary.FEWEST_HIDDEN_ROWS
cdef double least_hiding_share = summary.LEAST_HIDING_SHARE
cdef double pivot_floor = rounding_floor(summary.FEW_COLUMNS)

cdef enum:  # the columns of the output "counts"
    WEIGHT, ROWS, RANK, COUNTS


cpdef Py_ssize_t most_moment_rows(Py_ssize_t n, Py_ssize_t targets, double alpha):
    """Return `most_rows` for any small fit whose main work is the table's moments."""
    cdef double width = n + targets
    if n > most_columns or not is_ordinary(alpha):
        return 0
    return <Py_ssize_t>(MOST_WORK / width / (width / 2 + VALUE_WORK))


cdef double factorise(QR* qr, double floor) noexcept nogil:
    """Make the features' columns triangular, and return the last and smallest pivot."""
    cdef Py_ssize_t j
    for j in range(qr.candidates):
        qr.floors[j] = floor * floor
    pivoted_qr(qr)
    return fabs(entry(qr.matrix, qr.rank - 1, qr.rank - 1)[0]) if qr.rank else 1


@cython.final
cdef class SmallLeastSquares(SmallFit):
    """The outputs are "coef", "intercept", "counts" and the fields of rooted `Moments`.

    "counts" holds the weight, the rows and the rank. A group that already has moments in the
    outputs adds its rows to them. Unless it `may_keep_rows`, moments that would show their rows are
    erased, and get a weight of 0.
    """

    cdef bint fit_intercept, may_keep_rows
    cdef double alpha
    cdef Py_ssize_t width
    cdef MomentPass sums
    cdef ExactGradientPass gradient
    # The outputs, of all groups and of the one in hand.
    cdef double* all_counts
    cdef double* all_coefs
    cdef double* all_intercepts
    cdef MomentFields all_moments
    cdef double* counts
    cdef double* coef
    cdef double* intercept
    # Scratch. The first four have a value for each column.
    cdef double* ones
    cdef double* mean
    cdef double* scale
    cdef double* spare
    cdef double* workspace
    cdef QR qr

    def __cinit__(self, bint fit_intercept, double alpha, bint may_keep_rows=False):
        self.fit_intercept = fit_intercept
        self.alpha = alpha
        self.may_keep_rows = may_keep_rows

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        return most_moment_rows(n, targets, self.alpha)

    cdef double work(self):
        return self.width * (self.table.n_rows * (self.width / 2.0 + VALUE_WORK)
                             + 4.0 * self.width * self.n)

    cdef int prepare(self) except -1:
        cdef Py_ssize_t width = self.n + self.targets, height = 2 * self.n + 2, j
        self.width = width
        self.sums = MomentPass(self.table, True)
        if self.groups:
            self.gradient = ExactGradientPass(self.table)
        self.all_counts = self.by_group("counts", (COUNTS,))
        self.all_coefs = self.by_group("coef", (self.targets, self.n))
        self.all_intercepts = self.by_group("intercept", (self.targets,))
        self.all_moments = MomentFields(
            NULL, self.by_group("origin", (width,)), self.by_group("offset", (width,)),
            self.by_group("root", (self.n + 1, width)))
        self.ones = self.doubles(width * (8 + height) + triangular_workspace(self.n + 1))
        self.mean = self.ones + width
        self.scale = self.mean + width
        self.spare = self.scale + width
        self.qr.floors = self.spare + width
        self.qr.squares = self.qr.floors + width
        self.qr.heads = self.qr.squares + width
        self.qr.order = <Py_ssize_t*>(self.qr.heads + width)
        self.qr.matrix = View(self.qr.heads + 2 * width, 0, 0, 1, height)
        self.workspace = self.qr.matrix.values + height * width
        for j in range(width):
            self.ones[j] = 1
        return 0

    cdef dict result(self):
        memcpy(self.by_group("unit", (self.width,)), self.ones, self.width * sizeof(double))
        return self.outputs

    cdef bint solve(self) except -1 nogil:
        cdef Py_ssize_t width = self.width
        self.counts = self.all_counts + self.group * COUNTS
        self.coef = self.all_coefs + self.group * self.targets * self.n
        self.intercept = self.all_intercepts + self.group * self.targets
        self.sums.result = MomentFields(
            self.counts + <int>WEIGHT, self.all_moments.origin + self.group * width,
            self.all_moments.offset + self.group * width,
            self.all_moments.matrix + self.group * (self.n + 1) * width)
        cdef bint is_first = not self.groups or self.counts[<int>ROWS] == 0
        if is_first:
            self.counts[<int>ROWS] = 0
        elif not self.counts[<int>WEIGHT]:  # its moments were erased
            return False
        self.counts[<int>ROWS] += self.table.n_weighted
        cdef double condition = INFINITY
        if is_first and self.table.n_weighted > self.n + 2:
            if not self.sum_moments(False, True):
                return False
            condition = self.factorise_covariance()
        if not condition <= MAX_CONDITION:
            condition = self.factorise_root() if self.sum_moments(True, is_first) else INFINITY
        if not (condition < INFINITY and self.find_coefficients(condition, is_first)):
            return False
        if not self.may_keep_rows and self.shows_rows():
            self.counts[<int>WEIGHT] = 0
            memset(self.sums.result.origin, 0, width * sizeof(double))
            memset(self.sums.result.offset, 0, width * sizeof(double))
            memset(self.sums.result.matrix, 0, (self.n + 1) * width * sizeof(double))
        return True

    cdef bint sum_moments(self, bint rooted, bint is_first) except -1 nogil:
        """Set the moments. Return whether the values are ordinary."""
        cdef Py_ssize_t j
        self.sums.rooted = rooted
        if not self.sums.sum_ordinary(self.ones, NULL if is_first else &self.sums.result):
            return False
        for j in range(self.width):
            self.mean[j] = self.sums.result.origin[j] + self.sums.result.offset[j]
        return True

    cdef inline double moment(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        cdef double covariance = self.sums.result.matrix[i * self.width + j]
        return covariance if self.fit_intercept else covariance + self.mean[i] * self.mean[j]

    cdef double factorise_covariance(self) noexcept nogil:
        """Do as `factorise_root`, for plainly independent features, and root the moments."""
        cdef QR* qr = &self.qr
        cdef double ridge = self.alpha / self.counts[<int>WEIGHT]
        cdef Py_ssize_t i, j, k, target
        qr.rank = 0
        for j in range(self.n):
            if not self.moment(j, j):
                continue
            if not self.sums.result.matrix[j * self.width + j] > (
                    LEAST_VARIATION * self.mean[j]) ** 2:
                return INFINITY
            self.scale[j] = 1 / sqrt(self.moment(j, j) + ridge)
            for k in range(qr.rank):
                i = qr.order[k]
                entry(qr.matrix, k, qr.rank)[0] = self.moment(j, i) * self.scale[i] * self.scale[j]
            entry(qr.matrix, qr.rank, qr.rank)[0] = 1
            qr.order[qr.rank] = j
            qr.rank += 1
        qr.candidates = qr.rank
        self.counts[<int>RANK] = qr.rank
        if cholesky(self.lower_root(), NULL, self.workspace) < qr.rank:
            return INFINITY
        for target in range(self.targets):
            for k in range(qr.rank):
                entry(qr.matrix, k, qr.rank + target)[0] = (
                    self.moment(qr.order[k], self.n + target) * self.scale[qr.order[k]])
            substitute_vector(self.lower_root(), entry(qr.matrix, 0, qr.rank + target), False)
        return self.condition() if self.take_root() else INFINITY

    cdef double condition(self) noexcept nogil:
        """With a unit diagonal, the least eigenvalue is at least the determinant over e."""
        cdef double bound = M_E
        cdef Py_ssize_t k
        for k in range(self.qr.rank):
            bound /= entry(self.qr.matrix, k, k)[0] ** 2
        return bound if bound <= HARMLESS_CONDITION else inverse_norm(self.lower_root(), self.spare)

    cdef bint take_root(self) noexcept nogil:
        """Replace the covariance by its root, unless some columns are nearly dependent."""
        cdef Py_ssize_t n = self.n, i, j
        cdef View matrix = View(self.sums.result.matrix, n, n, self.width, 1)
        cdef double rest, variance
        for i in range(n):
            self.spare[i] = SMALLEST_CORRELATION_PIVOT * entry(matrix, i, i)[0]
            if not self.spare[i]:  # a constant column, which the factor then passes over
                entry(matrix, i, i)[0] = INFINITY
        if cholesky(matrix, self.spare, self.workspace) < n:
            return False
        for j in range(n, self.width):
            for i in range(n):
                self.workspace[i] = entry(matrix, i, j)[0]
            substitute_vector(matrix, self.workspace, False)
            for i in range(n):
                entry(matrix, i, j)[0] = self.workspace[i]
            variance = entry(matrix, n, j)[0]
            rest = variance - dot(self.workspace, self.workspace, n)
            if not rest >= SMALLEST_CORRELATION_PIVOT * variance:
                return False
            entry(matrix, n, j)[0] = sqrt(rest)
        for i in range(n):
            for j in range(i):
                entry(matrix, j, i)[0] = entry(matrix, i, j)[0]
                entry(matrix, i, j)[0] = 0
            if not self.spare[i]:
                entry(matrix, i, i)[0] = 0
        return True

    cdef bint shows_rows(self) noexcept nogil:
        """Tell whether the rows are so few, alike or unevenly weighted as to show in moments."""
        cdef double heaviest = row_weight(self.table, self.table.heaviest_row)
        cdef double weight = self.counts[<int>WEIGHT] * self.table.weight_scale, spread = 0
        cdef const double* row
        cdef Py_ssize_t i
        for i in range(self.n):
            row = self.sums.result.matrix + i * self.width
            spread += dot(row, row, self.n)
        return (self.counts[<int>ROWS] < fewest_hidden_rows or spread == 0
                or heaviest > (1 - least_hiding_share) * weight)

    cdef double factorise_root(self) noexcept nogil:
        """Leave the penalised system's R in `qr`, and after it Qᵀ times the targets.

        Return about the condition number of RᵀR, or infinity if the answer cannot be trusted.
        """
        cdef QR* qr = &self.qr
        cdef double noise = self.standardise(), pivot = factorise(qr, pivot_floor), penalised
        self.counts[<int>RANK] = qr.rank
        if pivot < max(SMALLEST_PIVOT, 100 * noise):
            return INFINITY
        if self.alpha or qr.rank < qr.candidates:
            self.penalise(pivot)
            penalised = factorise(qr, 0)
            if qr.rank < qr.candidates or (self.alpha and penalised < SMALLEST_PIVOT):
                return INFINITY
            pivot = penalised if self.alpha else pivot
        return qr.rank / pivot / pivot

    cdef bint find_coefficients(self, double condition, bint has_all_rows) except -1 nogil:
        """Solve from the factor. Return whether the answer can be trusted."""
        cdef double growth = condition * self.substitute()
        if not isfinite(growth):
            return False
        if growth <= MAX_GROWTH or not has_all_rows:
            return True
        if not self.alpha and self.counts[<int>RANK] < self.qr.candidates:
            return self.groups > 0 or self.dependent_growth(growth) <= MAX_GROWTH
        self.refine(1 + (condition > MAX_CONDITION))
        return True

    cdef double dependent_growth(self, double growth) noexcept nogil:
        """Return a closer estimate for dependent columns, which only the general solver refines.

        An exact fit has no residual, and so does not square the condition number.
        """
        growth /= self.qr.rank
        cdef bint is_exact = self.counts[<int>RANK] + self.fit_intercept >= self.counts[<int>ROWS]
        return sqrt(growth) if is_exact else growth

    cdef double standardise(self) noexcept nogil:
        """Set out the features that vary, at unit length, and then the targets.

        Return the largest share of a feature that may be the rounding of its values.
        """
        cdef QR* qr = &self.qr
        cdef Py_ssize_t width = self.width, height = self.n + 1, i, j
        cdef double* column
        cdef double spread, noise = 0
        qr.matrix.rows = height + 1
        qr.matrix.columns = qr.candidates = 0
        for j in range(width):
            column = entry(qr.matrix, 0, qr.matrix.columns)
            for i in range(height):
                column[i] = self.sums.result.matrix[i * width + j]
            column[height] = 0 if self.fit_intercept else self.mean[j]
            spread = sqrt(dot(column, column, height + 1))
            if j >= self.n:
                qr.matrix.columns += 1
            elif spread > DBL_EPSILON * fabs(self.mean[j]):
                self.scale[j] = 1 / spread
                noise = max(noise, DBL_EPSILON * fabs(self.mean[j]) * self.scale[j])
                for i in range(height + 1):
                    column[i] *= self.scale[j]
                qr.order[qr.candidates] = j
                qr.candidates += 1
                qr.matrix.columns += 1
        return noise

    cdef void penalise(self, double pivot) noexcept nogil:
        """Put the penalty's rows below R, and give each column unit length again."""
        cdef QR* qr = &self.qr
        cdef double* column
        cdef double ridge = sqrt(self.alpha / self.counts[<int>WEIGHT]), damping, shrink
        cdef Py_ssize_t i, j, filled
        qr.matrix.rows = qr.rank + qr.candidates
        for j in range(qr.matrix.columns):
            column = entry(qr.matrix, 0, j)
            filled = min(j + 1, qr.rank)
            memset(column + filled, 0, (qr.matrix.rows - filled) * sizeof(double))
            if j < qr.candidates:
                damping = ridge * self.scale[qr.order[j]] if self.alpha else VANISHING * pivot
                column[qr.rank + j] = damping
                shrink = 1 / sqrt(1 + damping * damping)
                self.scale[qr.order[j]] *= shrink
                for i in range(qr.matrix.rows):
                    column[i] *= shrink

    cdef inline View lower_root(self) noexcept nogil:
        return transpose(submatrix(self.qr.matrix, 0, 0, self.qr.rank, self.qr.rank))

    cdef double substitute(self) noexcept nogil:
        """Set the coefficients, and return the factor by which an intercept's terms cancel."""
        cdef double* x
        cdef double* coef
        cdef double intercept, terms, cancellation = 1
        cdef Py_ssize_t j, k, target
        memset(self.coef, 0, self.targets * self.n * sizeof(double))
        for target in range(self.targets):
            x = entry(self.qr.matrix, 0, self.qr.rank + target)
            coef = self.coef + target * self.n
            substitute_vector(self.lower_root(), x, True)
            intercept = self.mean[self.n + target]
            terms = 0
            for k in range(self.qr.rank):
                j = self.qr.order[k]
                coef[j] = x[k] * self.scale[j]
                intercept -= coef[j] * self.mean[j]
                terms += fabs(coef[j] * self.mean[j])
            if not isfinite(intercept):
                return INFINITY
            self.intercept[target] = intercept if self.fit_intercept else 0
            if self.fit_intercept and terms > cancellation * fabs(intercept):
                cancellation = terms / max(fabs(intercept), DBL_EPSILON * terms)
        return cancellation

    cdef int refine(self, int steps) except -1 nogil:
        """Take Newton steps on the exact gradient, about the rounded mean or else about 0."""
        cdef Py_ssize_t n = self.n, target, j
        cdef double* centre = self.mean
        cdef double* offset = self.spare
        cdef double* theta
        if self.gradient is None:
            with gil:  # most single fits never need it
                self.gradient = ExactGradientPass(self.table)
        for j in range(self.width):
            centre[j] = self.sums.result.origin[j] * self.fit_intercept
            offset[j] = self.sums.result.offset[j] * self.fit_intercept
        for target in range(self.targets):
            theta = &self.gradient.theta[target, 0]
            theta[0] = offset[n + target] - dot(self.coef + target * n, offset, n)
            for j in range(n):
                theta[1 + j] = self.coef[target * n + j]
        for _ in range(steps):
            self.gradient.add_up(self.ones, centre)
            for target in range(self.targets):
                self.correct(target, centre, offset)
        return 0

    cdef void correct(self, Py_ssize_t target, const double* centre,
                      const double* offset) noexcept nogil:
        """Step one target's θ."""
        cdef double* theta = &self.gradient.theta[target, 0]
        cdef double* x = self.workspace
        cdef double* step = self.qr.squares  # which the finished factor does not need
        cdef double weight = self.counts[<int>WEIGHT]
        cdef double at_centre = self.gradient.total(target, 0) / weight * self.fit_intercept
        cdef Py_ssize_t j, k
        for k in range(self.qr.rank):
            j = self.qr.order[k]
            x[k] = (self.gradient.total(target, 1 + j) - self.alpha * theta[1 + j]) / weight
            x[k] = (x[k] - at_centre * offset[j]) * self.scale[j]
        substitute_vector(self.lower_root(), x, False)
        substitute_vector(self.lower_root(), x, True)
        memset(step, 0, (self.n + 1) * sizeof(double))
        for k in range(self.qr.rank):
            j = self.qr.order[k]
            step[1 + j] = x[k] * self.scale[j]
        step[0] = at_centre - dot(step + 1, offset, self.n)
        self.intercept[target] = exact_intercept(
            theta, step, centre, centre[self.n + target], self.n)
        for j in range(self.n + 1):
            theta[j] += step[j]
        memcpy(self.coef + target * self.n, theta + 1, self.n * sizeof(double))
