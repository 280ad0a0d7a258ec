"""A linear classifier under a smooth loss, by Newton's method with the whole Hessian.

It minimises the objective of glm/classifiers.py, in the features of glm/scaling.py, and ends on the
duality gap of glm/optimality.py. A table with far rows or nearly dependent columns shows in the
Hessian's pivots, and is left to the general solver.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, hypot, log, sqrt
from libc.string cimport memcpy, memset

from mlfast._loss.losses import SquaredHinge, log_loss
from mlfast._optim import line_search, newton
from mlfast._solvers.glm import classifiers, newton as steps, scaling

from mlfast._data.statistics cimport Column, StatisticsPass
from mlfast._data.table cimport dot, row_weight, source_row
from mlfast._linalg.serial.triangular cimport cholesky, substitute_vector, triangular_workspace
from mlfast._linalg.view cimport View, entry
from mlfast._loss.losses cimport TILE_ROWS, TwoClassLoss
from mlfast._runtime.simd.micro_linear cimport PADDING
from mlfast._solvers.glm.assembly cimport join_blocks
from mlfast._solvers.glm.margin_pass cimport MarginPass
from mlfast._solvers.small.fit cimport SmallFit, are_ordinary, is_ordinary

cdef enum:
    USUAL_STEPS = 6
    MOST_STEPS = 40
    MOST_HINGE_STEPS = 200  # under a weak penalty, rows cross their margins one at a time
    MOST_TRIALS = 40
    MOST_UNKNOWNS = 320  # a larger factor is worth the general solver's threads
    ROW_WORK = 500  # a row's loss takes about as long as this many multiply-adds

cdef enum Ending:
    SOLVED
    STOPPED
    FAILED

# The multiply-adds of a pass, beyond which the general solver's overhead no longer shows. With
# many classes or under the hinge, it also saves most of the Hessian's work.
cdef double MOST_WORK = 1.5e8
cdef double MOST_AVOIDABLE_WORK = 2e7
# A Hessian with a smaller pivot, as a share of its diagonal, gives too few digits of a step.
cdef double SMALLEST_PIVOT = 1e-9
# Rounding has the last word at this residual.
cdef double LEAST_TOL = 1e-13

cdef double silencing_offset = scaling.SILENCING_OFFSET, margin = steps.MARGIN
cdef double harmless_move = steps.HARMLESS_MOVE, separation_decrement = steps.SEPARATION_DECREMENT
cdef double rounded_residual = newton.ROUNDED_RESIDUAL
cdef double rounding = line_search.ROUNDING, enough_gain = line_search.ENOUGH_GAIN
cdef double flattening = line_search.ENOUGH_FLATTENING
cdef double coarse_tol = classifiers.COARSE_TOL
cdef Py_ssize_t coarse_stride = classifiers.COARSE_STRIDE, coarse_steps = classifiers.COARSE_STEPS
cdef Py_ssize_t coarse_rows_each = classifiers.COARSE_ROWS_EACH
cdef Py_ssize_t fewest_coarse_rows = classifiers.FEWEST_COARSE_ROWS


@cython.final
cdef class SmallClassifier(SmallFit):
    """The table's target holds the codes of `classes` classes, each of which needs some weight.

    Given `positives`, it fits a machine for each of those classes under the squared hinge, and
    otherwise one logistic model. The outputs are "coef", "intercept" and "report", which holds the
    steps, the residual and whether it has converged.
    """

    cdef Py_ssize_t classes, machines, k, size
    cdef bint is_hinge, fit_intercept, has_start
    cdef double C, intercept_scaling, tol
    cdef long long max_iter
    cdef double* positives
    cdef object given_positives
    cdef const double[:, :] start_coef
    cdef const double[:] start_intercept
    cdef StatisticsPass statistics
    cdef MarginPass rows
    cdef double* coef
    cdef double* intercept
    cdef double* report
    # The penalty ½ Σ ridge θ² + ½ intercept_ridge (reference · θ)², for a unit of weight.
    cdef double* ridge
    cdef double* reference
    cdef double* reach
    cdef double intercept_ridge
    # Of the rows in hand: the weight of each class and of all, and the penalty's factor.
    cdef double* totals
    cdef double weight, strength
    # These have an entry for each unknown. The scores of one feature are neighbours.
    cdef double* theta
    cdef double* last_theta
    cdef double* first_theta
    cdef double* gradient
    cdef double* step
    cdef double* floors
    cdef double* hessian
    cdef double* workspace
    cdef Py_ssize_t* sample
    cdef long long n_iter
    cdef double residual

    def __cinit__(self, Py_ssize_t classes, positives, objective, control, start=None):
        """`objective` is an `Objective`, and `start` an earlier coef and intercept."""
        self.C, self.fit_intercept, self.intercept_scaling = objective
        self.classes = classes
        self.given_positives = positives
        self.is_hinge = positives is not None
        self.machines = len(positives) if self.is_hinge else 1
        self.k = classes if classes > 2 and not self.is_hinge else 1
        self.tol = max(control.tol, LEAST_TOL)
        if self.C == INFINITY:
            self.tol = min(self.tol, separation_decrement)
        self.max_iter = control.max_iter
        self.watcher = control.watcher
        self.has_start = start is not None
        if self.has_start:
            self.start_coef, self.start_intercept = start

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        cdef Py_ssize_t pairs = max(self.k * (self.k - 1) // 2, 1)
        cdef bint is_avoidable = pairs > 3 or (self.is_hinge and n >= 40)
        cdef double row_work = pairs * (n + 8.0) ** 2 + ROW_WORK * self.k
        if (n + 1) * self.k > MOST_UNKNOWNS or not (is_ordinary(self.C) or self.C == INFINITY):
            return 0
        if not (is_ordinary(self.intercept_scaling) or self.intercept_scaling == INFINITY):
            return 0
        return <Py_ssize_t>min((MOST_AVOIDABLE_WORK if is_avoidable else MOST_WORK) / row_work,
                               MOST_WORK / self.machines / row_work)

    cdef double work(self):
        cdef double row_work = self.k * (self.size * self.n + ROW_WORK / 3.0)
        return USUAL_STEPS * self.machines * self.table.n_rows * row_work

    cdef int prepare(self) except -1:
        cdef Py_ssize_t n = self.n, p = n + 1, k = self.k, size = p * k, i
        if self.targets != 1 or self.classes < 2 or (self.has_start and not (
                self.start_coef.shape[0] == self.start_intercept.shape[0] == k
                and self.start_coef.shape[1] == n)):
            raise ValueError("The table does not match the classifier.")
        self.size = size
        self.statistics = StatisticsPass(self.table)
        loss = SquaredHinge() if self.is_hinge else log_loss(self.classes)
        self.rows = MarginPass(self.table, None, None, loss, max(k * (k - 1) // 2, 1), False)
        self.coef = self.by_group("coef", (self.machines * k, n))
        self.intercept = self.by_group("intercept", (self.machines * k,))
        self.report = self.by_group("report", (3,))
        self.ridge = self.doubles(
            3 * p + self.classes + self.machines + size * (6 + size) + triangular_workspace(size)
            + self.table.n_rows // coarse_stride + 1)
        self.reference = self.ridge + p
        self.reach = self.reference + p
        self.totals = self.reach + p
        self.positives = self.totals + self.classes
        self.theta = self.positives + self.machines
        self.last_theta = self.theta + size
        self.first_theta = self.last_theta + size
        self.gradient = self.first_theta + size
        self.step = self.gradient + size
        self.floors = self.step + size
        self.hessian = self.floors + size
        self.workspace = self.hessian + size * size
        self.sample = <Py_ssize_t*>(self.workspace + triangular_workspace(size))
        if self.is_hinge:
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
            if self.is_hinge:
                (<TwoClassLoss>self.rows.loss).positive = self.positives[machine]
            self.begin()
            ending = self.descend(False)
            if ending == FAILED or (ending == STOPPED and self.groups):
                return False
            self.write(self.group * self.machines + machine)
            report[0] = max(report[0], self.n_iter)
            report[1] = max(report[1], self.residual)
            report[2] = report[2] and ending == SOLVED
        return True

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

    cdef int begin(self) except -1 nogil:
        """Start from the model that was given, or else from the best constant one and a sample."""
        cdef Py_ssize_t k = self.k, a, j
        cdef double* at_centre = self.theta + self.n * k
        memset(self.theta, 0, self.size * sizeof(double))
        if self.has_start:
            for a in range(k):
                at_centre[a] = self.start_intercept[a] * self.fit_intercept
                for j in range(self.n):
                    if self.rows.scale[j]:
                        self.theta[j * k + a] = self.start_coef[a, j] / self.rows.scale[j]
                        at_centre[a] += self.start_coef[a, j] * self.rows.centre[j]
        elif self.fit_intercept and not (self.is_hinge or self.intercept_ridge):
            for a in range(k):
                at_centre[a] = log(self.totals[a + (k == 1)] / self.totals[0])
        if k > 1:  # moving all classes alike gains nothing, and no step does
            for j in range(self.n + 1):
                subtract_mean(self.theta + j * k, k)
        return 0 if self.has_start else self.start_from_samples()

    cdef int start_from_samples(self) except -1 nogil:
        """Improve θ on every 49th and then every 7th row of a tall table, like `coarse_start`."""
        cdef const Py_ssize_t* selected = self.table.selected
        cdef Py_ssize_t rows = self.table.n_rows, stride = 1, count, i
        cdef Py_ssize_t fewest = max(coarse_rows_each * max(self.n + 1, self.k), fewest_coarse_rows)
        cdef double weight = self.weight
        while rows // stride >= coarse_stride * fewest:
            stride *= coarse_stride
        if stride == 1:
            return 0
        while stride > 1:
            count = rows // stride
            for i in range(count):
                self.sample[i] = source_row(self.table, i * stride)
            self.table.select(self.sample, count)
            memcpy(self.first_theta, self.theta, self.size * sizeof(double))
            if self.weigh_classes():
                self.strength *= 3  # so that what the sample shows by chance does not go far
                if self.descend(True) != SOLVED:
                    memcpy(self.theta, self.first_theta, self.size * sizeof(double))
            self.table.select(selected, rows)
            stride //= coarse_stride
        self.weight = self.strength = weight
        return 0

    cdef Ending descend(self, bint roughly) except? FAILED nogil:
        """Take Newton steps. Rough ones prove nothing, and are not reported."""
        cdef double objective = self.evaluate(), gain, decrement
        cdef Py_ssize_t most_steps = MOST_HINGE_STEPS if self.is_hinge else MOST_STEPS
        cdef bint must_stop = False
        self.n_iter = 0
        if not objective <= 1.001 * self.weight * max(1, log(self.k)):
            return FAILED  # the start is worse than θ = 0
        while self.n_iter < (coarse_steps if roughly else most_steps):
            if not self.find_step():
                return FAILED
            gain = -dot(self.step, self.gradient, self.size)
            decrement = sqrt(fabs(gain) / 2 / objective)
            self.n_iter += 1
            if not roughly:
                must_stop = self.must_stop(self.n_iter, decrement) or self.n_iter >= self.max_iter
            self.residual = decrement
            if decrement <= coarse_tol if roughly else self.bounds_log_loss(decrement):
                self.move(self.theta, 1)
                return SOLVED
            objective = self.search(objective, gain)
            if not objective < INFINITY:
                return FAILED
            if self.is_hinge and not roughly and self.bounds_hinge(objective, decrement):
                return SOLVED
            if must_stop:
                return STOPPED
        return FAILED

    cdef bint bounds_log_loss(self, double decrement) noexcept nogil:
        """Tell whether the step's end is within `tol`, by `log_loss_bound`."""
        cdef double move = 0, largest
        cdef Py_ssize_t a, j
        if self.is_hinge or decrement * decrement > self.tol / margin:
            return False
        for j in range(self.n + 1):
            largest = 0
            for a in range(self.k):
                largest = max(largest, fabs(self.step[j * self.k + a]))
            move += largest * self.reach[j]
        if not (move <= harmless_move and 2 * move * decrement <= self.tol):
            return False
        self.residual = 2 * move * decrement
        return True

    cdef bint bounds_hinge(self, double objective, double decrement) noexcept nogil:
        """Tell whether θ is within `tol`. With its own slopes as duals, the gap is ½ gᵀR⁻¹g."""
        cdef double last = self.gradient[self.n] * self.fit_intercept, gap = 0, residual
        cdef Py_ssize_t j
        if self.fit_intercept:
            gap = last * last / self.intercept_ridge
        for j in range(self.n):
            gap += (self.gradient[j] - self.reference[j] * last) ** 2 / self.ridge[j]
        residual = sqrt(gap / self.strength / 2 / objective)
        if not residual <= (rounded_residual if decrement <= LEAST_TOL else self.tol):
            return False
        self.residual = residual
        return True

    cdef double search(self, double objective, double gain) except? -1 nogil:
        """Move by a length that meets the conditions of line_search.py. Return the objective."""
        cdef double length = 1, low = 0, high = 1, reached, least
        memcpy(self.last_theta, self.theta, self.size * sizeof(double))
        for _ in range(MOST_TRIALS):
            self.move(self.last_theta, length)
            reached = self.evaluate()
            if not reached - objective <= rounding * objective - enough_gain * length * gain:
                high = length
            elif length < 1 and dot(self.step, self.gradient, self.size) < -flattening * gain:
                low = length
            else:
                return reached
            if low:
                length = (low + high) / 2
            else:
                least = length * gain / 2 / (reached - objective + length * gain)  # of a parabola
                length *= min(least, 0.5) if least > 0.1 else 0.1
        return INFINITY

    cdef void move(self, const double* origin, double length) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            self.theta[i] = origin[i] + length * self.step[i]

    cdef double evaluate(self) except? -1 nogil:
        """Return the objective at θ, set its gradient, and leave the loss's Hessian in the pass."""
        cdef Py_ssize_t p = self.n + 1, k = self.k, a, j
        cdef double at_reference = 0, penalty = 0, slope
        for a in range(k):
            for j in range(p):
                self.rows.theta[a, j] = self.theta[j * k + a]
        self.rows.differentiate()
        if self.intercept_ridge:  # there is then one score
            at_reference = self.intercept_ridge * dot(self.reference, self.theta, p)
        for a in range(k):
            for j in range(p):
                slope = self.ridge[j] * self.theta[j * k + a] + at_reference * self.reference[j]
                penalty += slope * self.theta[j * k + a]
                self.gradient[j * k + a] = (
                    self.rows.sums[0, PADDING + a * self.rows.stride + j] + self.strength * slope)
        return self.rows.sums[0, 0] + self.strength * penalty / 2

    cdef bint find_step(self) noexcept nogil:
        """Solve the Hessian for the gradient. Return whether that can be trusted."""
        cdef Py_ssize_t p = self.n + 1, k = self.k, size = self.size, i, j
        cdef Py_ssize_t start = self.rows.block_start(0)
        cdef double ridge = self.strength * self.intercept_ridge
        cdef View hessian = View(self.hessian, size, size, size, 1)
        memset(self.hessian, 0, size * size * sizeof(double))
        join_blocks(View(&self.rows.sums[0, start], p, p, self.rows.stride, 1),
                    self.rows.block_start(1) - start, k, hessian)
        for i in range(size):
            entry(hessian, i, i)[0] += self.strength * self.ridge[i // k]
        if self.intercept_ridge:
            for i in range(size):
                for j in range(i + 1):
                    entry(hessian, i, j)[0] += ridge * self.reference[i] * self.reference[j]
        if k > 1:
            for j in range(p):
                resist_common_move(entry(hessian, j * k, j * k), k, size)
        for i in range(size):
            self.floors[i] = SMALLEST_PIVOT * entry(hessian, i, i)[0]
            self.step[i] = -self.gradient[i]
            if i >= self.n * k and not self.fit_intercept:
                entry(hessian, i, i)[0] = INFINITY
        if cholesky(hessian, self.floors, self.workspace) < size:
            return False
        substitute_vector(hessian, self.step, False)
        substitute_vector(hessian, self.step, True)
        return True

    cdef void write(self, Py_ssize_t machine) noexcept nogil:
        cdef Py_ssize_t n = self.n, k = self.k, a, j
        cdef double* coef
        for a in range(k):
            coef = self.coef + (machine * k + a) * n
            for j in range(n):
                coef[j] = self.theta[j * k + a] * self.rows.scale[j]
            self.intercept[machine * k + a] = (
                self.theta[n * k + a] - dot(coef, &self.rows.centre[0], n))


cdef void subtract_mean(double* values, Py_ssize_t count) noexcept nogil:
    cdef double mean = 0
    cdef Py_ssize_t i
    for i in range(count):
        mean += values[i] / count
    for i in range(count):
        values[i] -= mean


cdef void resist_common_move(double* block, Py_ssize_t k, Py_ssize_t stride) noexcept nogil:
    """Give a feature's classes some curvature in moving alike, which the loss never does.

    The gradient has no part in that direction, so this changes no step.
    """
    cdef double least = INFINITY
    cdef Py_ssize_t a, b
    for a in range(k):
        least = min(least, block[a * stride + a])
    for a in range(k):
        for b in range(a + 1):
            block[a * stride + b] += least / k
