"""A linear classifier under a smooth loss, by Newton's method with the whole Hessian.

A table with far rows or nearly dependent columns shows in the Hessian's pivots, and is left to the
general solver.
"""

cimport cython
from libc.math cimport INFINITY, fabs, log, sqrt
from libc.string cimport memcpy, memset

from mlfast._loss.losses import SquaredHinge, log_loss
from mlfast._optim import line_search, newton
from mlfast._solvers.glm import classifiers, newton as steps

from mlfast._data.table cimport dot, source_row
from mlfast._linalg.view cimport entry
from mlfast._loss.losses cimport TwoClassLoss
from mlfast._runtime.simd.micro_linear cimport PADDING
from mlfast._solvers.glm.margin_pass cimport MarginPass
from mlfast._solvers.small.linear_classifier cimport (
    FAILED, ROW_WORK, SOLVED, STOPPED, Ending, SmallLinearClassifier)

cdef enum:
    USUAL_STEPS = 6
    MOST_STEPS = 40
    MOST_HINGE_STEPS = 200  # under a weak penalty, rows cross their margins one at a time
    MOST_TRIALS = 40
    MOST_UNKNOWNS = 320  # a larger factor is worth the general solver's threads

# The multiply-adds of a pass, beyond which the general solver's overhead no longer shows. With
# many classes or under the hinge, it also saves most of the Hessian's work.
cdef double MOST_WORK = 1.5e8
cdef double MOST_AVOIDABLE_WORK = 2e7
# A Hessian with a smaller pivot, as a share of its diagonal, gives too few digits of a step.
cdef double SMALLEST_PIVOT = 1e-9
# Rounding has the last word at this residual.
cdef double LEAST_TOL = 1e-13

cdef double margin = steps.MARGIN
cdef double harmless_move = steps.HARMLESS_MOVE, separation_decrement = steps.SEPARATION_DECREMENT
cdef double rounded_residual = newton.ROUNDED_RESIDUAL
cdef double rounding = line_search.ROUNDING, enough_gain = line_search.ENOUGH_GAIN
cdef double flattening = line_search.ENOUGH_FLATTENING
cdef double coarse_tol = classifiers.COARSE_TOL
cdef Py_ssize_t coarse_stride = classifiers.COARSE_STRIDE, coarse_steps = classifiers.COARSE_STEPS
cdef Py_ssize_t coarse_rows_each = classifiers.COARSE_ROWS_EACH
cdef Py_ssize_t fewest_coarse_rows = classifiers.FEWEST_COARSE_ROWS


@cython.final
cdef class SmallClassifier(SmallLinearClassifier):
    """Machines have the squared hinge loss, and a model of all classes the logistic one."""

    cdef bint is_hinge, has_start
    cdef const double[:, :] start_coef
    cdef const double[:] start_intercept
    cdef MarginPass margins
    cdef double* last_theta
    cdef double* first_theta
    cdef Py_ssize_t* sample

    def __cinit__(self, Py_ssize_t classes, positives, objective, control, start=None):
        """`start` is an earlier coef and intercept."""
        self.take_settings(classes, positives, objective, control)
        self.is_hinge = positives is not None
        self.tol = max(self.tol, LEAST_TOL)
        if self.C == INFINITY:
            self.tol = min(self.tol, separation_decrement)
        self.has_start = start is not None
        if self.has_start:
            self.start_coef, self.start_intercept = start

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        cdef Py_ssize_t pairs = max(self.k * (self.k - 1) // 2, 1)
        cdef bint is_avoidable = pairs > 3 or (self.is_hinge and n >= 40)
        cdef double row_work = pairs * (n + 8.0) ** 2 + ROW_WORK * self.k
        if (n + 1) * self.k > MOST_UNKNOWNS or not self.has_ordinary_penalty():
            return 0
        return <Py_ssize_t>min((MOST_AVOIDABLE_WORK if is_avoidable else MOST_WORK) / row_work,
                               MOST_WORK / self.machines / row_work)

    cdef double work(self):
        cdef double row_work = self.k * (self.size * self.n + ROW_WORK / 3.0)
        return USUAL_STEPS * self.machines * self.table.n_rows * row_work

    cdef int prepare(self) except -1:
        cdef Py_ssize_t k = self.k
        if self.has_start and not (self.start_coef.shape[0] == self.start_intercept.shape[0] == k
                                   and self.start_coef.shape[1] == self.n):
            raise ValueError("The table does not match the classifier.")
        loss = SquaredHinge() if self.is_hinge else log_loss(self.classes)
        self.margins = MarginPass(self.table, None, None, loss, max(k * (k - 1) // 2, 1), False)
        self.prepare_model(self.margins)
        self.last_theta = self.doubles(2 * self.size + self.table.n_rows // coarse_stride + 1)
        self.first_theta = self.last_theta + self.size
        self.sample = <Py_ssize_t*>(self.first_theta + self.size)
        return 0

    cdef Ending fit_machine(self, Py_ssize_t machine) except? FAILED nogil:
        if self.is_hinge:
            (<TwoClassLoss>self.margins.loss).positive = self.positives[machine]
        self.begin()
        return self.descend(False)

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
        """Tell whether θ is within `tol`, with its own slopes as the duals."""
        cdef double residual = sqrt(self.penalty_gap(0) / objective)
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
        cdef double penalty = self.penalise()
        for a in range(k):
            for j in range(p):
                self.margins.theta[a, j] = self.theta[j * k + a]
        self.margins.differentiate()
        for a in range(k):
            for j in range(p):
                self.gradient[j * k + a] += self.rows.sums[0, PADDING + a * self.rows.stride + j]
        return self.rows.sums[0, 0] + penalty

    cdef bint find_step(self) noexcept nogil:
        """Solve the Hessian for the gradient. Return whether that can be trusted."""
        cdef Py_ssize_t k = self.k, j
        self.assemble_hessian()
        if k > 1:
            for j in range(self.n + 1):
                resist_common_move(entry(self.hessian, j * k, j * k), k, self.size)
        if not self.factorise(SMALLEST_PIVOT):
            return False
        self.solve_for_step()
        return True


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
