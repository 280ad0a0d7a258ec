"""One dual problem of svm/problem.py, with every row in one working set and in float64."""

cimport cython
from libc.math cimport fabs, isfinite

from mlfast._solvers.svm import linear_kernel

from mlfast._kernel.direct cimport (
    Packed, add_sums, fill_matrix, pack_rows, packed_size, weight_stride)
from mlfast._linalg.serial.product cimport add_vector_product
from mlfast._linalg.view cimport View
from mlfast._runtime.memory cimport allocate
from mlfast._solvers.svm.intercept cimport intercept_in, narrow, rounding_slack, whole_line
from mlfast._solvers.svm.smo cimport Round, Variable

cdef enum:
    ROUNDS = 4  # the first nearly always ends it
    STEPS_PER_ROW = 200

# A residual's rounding, as a share of its terms.
cdef double ROUNDING = 1e-15

cdef double most_pair_trace = linear_kernel.MOST_PAIR_TRACE
cdef double tightest_share = linear_kernel.TIGHTEST_SHARE
cdef int tightenings = linear_kernel.TIGHTENINGS


@cython.final
cdef class SmallDual:
    """The caller sets `count` to 0, adds the rows, solves, and reads `smo.variables`."""

    def __cinit__(self, Py_ssize_t capacity, Py_ssize_t n):
        self.smo = Smo(capacity)
        if self.smo.capacity < capacity:
            raise ValueError("The rows are too many for one working set.")
        self.n = n
        self.arrays = []
        self.panels = <double*>allocate(self.arrays, sizeof(double) * (
            packed_size(capacity, n) + weight_stride(capacity) + capacity * (n + 2)))
        self.coefs = self.panels + packed_size(capacity, n)
        self.sums = self.coefs + weight_stride(capacity)
        self.targets = self.sums + capacity
        self.rows = self.targets + capacity

    cdef void add(self, const double* row, double target, double lower, double upper,
                  double coef) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.n):
            self.rows[self.count * self.n + j] = row[j]
        self.targets[self.count] = target
        self.smo.variables[self.count] = Variable(coef, lower, upper, target, 0)
        self.count += 1

    cdef bint solve(self, const Entries* entries, Goal goal) noexcept nogil:
        """Return whether it has converged. The linear kernel does so as in linear_kernel.py."""
        cdef double* block = <double*>self.smo.block
        cdef double tol = goal.tol * goal.scale / 2, trace = 0, share
        cdef bint has_start = False
        cdef Py_ssize_t i
        fill_matrix(entries, self.rows, pack_rows(self.rows, self.count, self.n, self.panels),
                    False, block, self.smo.stride)
        for i in range(self.count):
            has_start |= self.smo.variables[i].coef != 0
            trace += block[i * self.smo.stride + i] * (
                self.smo.variables[i].upper - self.smo.variables[i].lower)
        if has_start:
            self.recompute()
        self.steps = 0
        if not goal.is_linear:
            return self.narrow_gap(goal, 2 * tol)
        if trace > most_pair_trace:
            return False
        for _ in range(tightenings + 1):
            if not self.narrow_gap(goal, tol):
                return False
            share = self.gap_share(goal.epsilon)
            if share <= goal.tol:
                return True
            tol *= max(goal.tol / share / 2, tightest_share)
        return False

    cdef bint narrow_gap(self, Goal goal, double tol) noexcept nogil:
        """Run SMO until fresh residuals show no violation over `tol`, and set the intercept."""
        cdef long long budget = STEPS_PER_ROW * self.count
        cdef double gap, total = 0, mean_target = 0
        cdef Variable* variables = self.smo.variables
        cdef Interval ends
        cdef Py_ssize_t attempt, i
        if goal.max_iter >= 0:
            budget = min(budget, goal.max_iter)
        for attempt in range(ROUNDS + 1):
            ends = self.intercepts(goal.epsilon, 0)
            gap = ends.top - ends.bottom
            if gap <= tol:
                break
            if attempt == ROUNDS or self.steps >= budget or not isfinite(gap):
                return False
            for i in range(self.count):
                variables[i].residual -= (ends.top + ends.bottom) / 2
            self.steps += self.smo.solve(
                Round(self.count, False, goal.epsilon, gap, 0.9 * tol, budget - self.steps))
            self.recompute()
        for i in range(self.count):
            total += fabs(self.smo.variables[i].coef)
            mean_target += fabs(self.targets[i])
        self.intercept = intercept_in(self.intercepts(goal.epsilon, rounding_slack(total)))
        return (ROUNDING * (goal.largest * total + mean_target / self.count) <= tol
                and isfinite(self.intercept))

    cdef Interval intercepts(self, double epsilon, double slack) noexcept nogil:
        cdef Interval interval = whole_line()
        cdef Py_ssize_t i
        for i in range(self.count):
            narrow(&interval, self.smo.variables[i], epsilon, slack)
        return interval

    cdef void recompute(self) noexcept nogil:
        """Set the residuals to target − K β."""
        cdef Py_ssize_t i
        for i in range(self.count):
            self.coefs[i] = self.smo.variables[i].coef
            self.sums[i] = 0
        add_vector_product(
            View(<double*>self.smo.block, self.count, self.count, self.smo.stride, 1), self.coefs,
            self.sums)
        for i in range(self.count):
            self.smo.variables[i].residual = self.targets[i] - self.sums[i]

    cdef double gap_share(self, double epsilon) noexcept nogil:
        """Return the duality gap over the objective, as `HingeProblem` has those."""
        cdef double objective = 0, slack = 0, error, loss
        cdef Variable row
        cdef Py_ssize_t i
        for i in range(self.count):
            row = self.smo.variables[i]
            error = row.residual - self.intercept
            loss = max(row.upper * (error - epsilon), row.lower * (error + epsilon), 0)
            slack += loss - (row.coef * error - epsilon * fabs(row.coef))
            objective += loss + row.coef * (self.targets[i] - row.residual) / 2
        return slack / objective if slack > 0 else 0

    cdef void add_scores(self, const Entries* entries, const double* rows, Py_ssize_t count,
                         double* out, Py_ssize_t row_step) noexcept nogil:
        """Add Σ β k(x, ·) for some other rows."""
        cdef Py_ssize_t i
        for i in range(weight_stride(self.count)):
            self.coefs[i] = self.smo.variables[i].coef if i < self.count else 0
        add_sums(entries, rows, NULL, count, Packed(self.panels, self.count), self.coefs, 1, out,
                 row_step)

    cdef void add_slopes(self, double* slopes) noexcept nogil:
        """Add Σ β x."""
        cdef Py_ssize_t i, j
        for i in range(self.count):
            for j in range(self.n):
                slopes[j] += self.smo.variables[i].coef * self.rows[i * self.n + j]
