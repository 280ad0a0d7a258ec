"""What the small linear classifiers share: standardised features, the penalty and the Hessian.

They minimise the objective of glm/classifiers.py, in the features of glm/scaling.py, and end on the
duality gap of glm/optimality.py.
"""

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, hypot, sqrt
from libc.string cimport memset

from mlfast._solvers.glm import scaling

from mlfast._data.statistics cimport Column
from mlfast._data.table cimport dot, row_weight
from mlfast._linalg.serial.triangular cimport cholesky, substitute_vector, triangular_workspace
from mlfast._linalg.view cimport entry
from mlfast._loss.losses cimport TILE_ROWS
from mlfast._solvers.glm.assembly cimport join_blocks
from mlfast._solvers.small.fit cimport are_ordinary, is_ordinary

cdef double silencing_offset = scaling.SILENCING_OFFSET


cdef class SmallLinearClassifier(SmallFit):
    """The table's target holds the codes of `classes` classes, each of which needs some weight.

    Given `positives`, it fits a machine for each of those classes, and otherwise one model of all.
    The outputs are "coef", "intercept" and "report", which holds the steps, the residual and
    whether it has converged.
    """

    cdef int take_settings(self, Py_ssize_t classes, positives, objective, control) except -1:
        """`objective` is an `Objective`."""
        self.C, self.fit_intercept, self.intercept_scaling = objective
        self.classes = classes
        self.given_positives = positives
        self.machines = 1 if positives is None else len(positives)
        self.k = classes if classes > 2 and positives is None else 1
        self.tol = control.tol
        self.max_iter = control.max_iter
        self.watcher = control.watcher
        return 0

    cdef bint has_ordinary_penalty(self):
        return ((is_ordinary(self.C) or self.C == INFINITY)
                and (is_ordinary(self.intercept_scaling) or self.intercept_scaling == INFINITY))

    cdef int prepare_model(self, StandardRows rows) except -1:
        cdef Py_ssize_t n = self.n, p = n + 1, k = self.k, size = p * k, i
        if self.targets != 1 or self.classes < 2:
            raise ValueError("The table does not match the classifier.")
        self.size = size
        self.rows = rows
        self.statistics = StatisticsPass(self.table)
        self.coef = self.by_group("coef", (self.machines * k, n))
        self.intercept = self.by_group("intercept", (self.machines * k,))
        self.report = self.by_group("report", (3,))
        self.ridge = self.doubles(
            3 * p + self.classes + self.machines + size * (4 + size) + triangular_workspace(size))
        self.reference = self.ridge + p
        self.reach = self.reference + p
        self.totals = self.reach + p
        self.positives = self.totals + self.classes
        self.theta = self.positives + self.machines
        self.gradient = self.theta + size
        self.step = self.gradient + size
        self.floors = self.step + size
        self.hessian = View(self.floors + size, size, size, size, 1)
        self.workspace = entry(self.hessian, size, 0)
        if self.given_positives is not None:
            for i in range(self.machines):
                self.positives[i] = self.given_positives[i]
        return 0

    cdef bint solve(self) except -1 nogil:
        cdef double* report = self.report + 3 * self.group
        cdef Py_ssize_t machine
        cdef Ending ending
        if not (self.weigh_classes() and self.standardise()):
            return False
        report[0] = report[1] = 0
        report[2] = True
        for machine in range(self.machines):
            ending = self.fit_machine(machine)
            if ending == FAILED or (ending == STOPPED and self.groups):
                return False
            self.write(self.group * self.machines + machine)
            report[0] = max(report[0], self.n_iter)
            report[1] = max(report[1], self.residual)
            report[2] = report[2] and ending == SOLVED
        return True

    cdef Ending fit_machine(self, Py_ssize_t machine) except? FAILED nogil:
        """Set θ, `n_iter` and `residual`."""
        return FAILED

    cdef bint weigh_classes(self) noexcept nogil:
        """Set the totals of the table's present rows, and tell whether each class has any."""
        cdef double[TILE_ROWS] codes
        cdef Py_ssize_t first = 0, count, i
        memset(self.totals, 0, self.classes * sizeof(double))
        while first < self.table.n_rows:
            count = min(TILE_ROWS, self.table.n_rows - first)
            self.table.copy_rows(first, count, self.n, self.n + 1, codes, 1, 0)
            for i in range(count):
                if not 0 <= codes[i] < self.classes:
                    return False
                self.totals[<Py_ssize_t>codes[i]] += row_weight(self.table, first + i)
            first += count
        self.weight = 0
        for i in range(self.classes):
            if not self.totals[i]:
                return False
            self.weight += self.totals[i]
        self.strength = self.weight
        return True

    cdef bint standardise(self) except -1 nogil:
        """Set the features and the penalty, as `Scaling.of` does for a table without outliers."""
        cdef const Column* columns = self.statistics.summarise()
        cdef double damping = 1 / sqrt(self.C) / sqrt(self.weight / self.table.weight_scale)
        cdef double mean, centre, spread, scale
        cdef bint varies
        cdef Py_ssize_t j
        for j in range(self.n):
            mean = columns[j].anchor + columns[j].offset
            centre = mean if self.fit_intercept else 0
            spread = columns[j].std if self.fit_intercept else hypot(mean, columns[j].std)
            varies = spread > DBL_EPSILON * fabs(centre)
            scale = 1 / sqrt(spread * spread + damping * damping) if varies or damping else 0
            self.rows.centre[j] = centre
            self.rows.scale[j] = scale
            self.ridge[j] = (damping * scale) ** 2 if scale else 1
            self.reach[j] = max(columns[j].high - centre, centre - columns[j].low) * scale
            self.reference[j] = -centre * scale
            if varies and fabs(centre) / silencing_offset > spread:
                self.reference[j] = 0
        self.ridge[self.n] = 0
        self.reference[self.n] = self.reach[self.n] = 1
        self.intercept_ridge = (damping / self.intercept_scaling) ** 2 * self.fit_intercept
        return are_ordinary(columns, self.n)

    cdef double penalise(self) noexcept nogil:
        """Return the penalty at θ, and set the gradient to the penalty's."""
        cdef Py_ssize_t k = self.k, a, j
        cdef double at_reference = 0, penalty = 0, slope
        if self.intercept_ridge:  # there is then one score
            at_reference = self.intercept_ridge * dot(self.reference, self.theta, self.n + 1)
        for a in range(k):
            for j in range(self.n + 1):
                slope = self.ridge[j] * self.theta[j * k + a] + at_reference * self.reference[j]
                penalty += slope * self.theta[j * k + a]
                self.gradient[j * k + a] = self.strength * slope
        return self.strength * penalty / 2

    cdef void assemble_hessian(self) noexcept nogil:
        """Add the penalty's Hessian to the loss's, which the last pass has left."""
        cdef Py_ssize_t p = self.n + 1, size = self.size, start = self.rows.block_start(0), i, j
        cdef double ridge = self.strength * self.intercept_ridge
        memset(self.hessian.values, 0, size * size * sizeof(double))
        join_blocks(View(&self.rows.sums[0, start], p, p, self.rows.stride, 1),
                    self.rows.block_start(1) - start, self.k, self.hessian)
        for i in range(size):
            entry(self.hessian, i, i)[0] += self.strength * self.ridge[i // self.k]
        if self.intercept_ridge:
            for i in range(size):
                for j in range(i + 1):
                    entry(self.hessian, i, j)[0] += ridge * self.reference[i] * self.reference[j]

    cdef bint factorise(self, double smallest_pivot) noexcept nogil:
        """Tell whether each of the Hessian's pivots is at least this share of its diagonal."""
        cdef Py_ssize_t i
        for i in range(self.size):
            self.floors[i] = smallest_pivot * entry(self.hessian, i, i)[0]
            if i >= self.n * self.k and not self.fit_intercept:
                entry(self.hessian, i, i)[0] = INFINITY
        return cholesky(self.hessian, self.floors, self.workspace) == self.size

    cdef void solve_for_step(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            self.step[i] = -self.gradient[i]
        substitute_vector(self.hessian, self.step, False)
        substitute_vector(self.hessian, self.step, True)

    cdef double penalty_gap(self, double rounding) noexcept nogil:
        """Return ½ gᵀR⁻¹g for one score, where R is the penalty's Hessian.

        That is what a gradient g adds to the duality gap. Each of its entries may be wrong by
        `rounding` times the feature's reach.
        """
        cdef double last = self.gradient[self.n] * self.fit_intercept, gap = 0, error
        cdef Py_ssize_t j
        if self.fit_intercept:
            gap = (fabs(last) + rounding) ** 2 / self.intercept_ridge
        for j in range(self.n):
            error = rounding * (self.reach[j] + fabs(self.reference[j]))
            gap += (fabs(self.gradient[j] - self.reference[j] * last) + error) ** 2 / self.ridge[j]
        return gap / self.strength / 2

    cdef void write(self, Py_ssize_t machine) noexcept nogil:
        cdef Py_ssize_t n = self.n, k = self.k, a, j
        cdef double* coef
        for a in range(k):
            coef = self.coef + (machine * k + a) * n
            for j in range(n):
                coef[j] = self.theta[j * k + a] * self.rows.scale[j]
            self.intercept[machine * k + a] = (
                self.theta[n * k + a] - dot(coef, &self.rows.centre[0], n))
