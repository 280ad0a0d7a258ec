"""A linear classifier of two classes for every group, by Newton's method with backtracking.

It minimises C Σ w loss(y z) + ½ ‖coef‖² + ½ intercept_penalty · z(reference)², for y = ±1 and
the logistic or the squared hinge loss. The unknowns are the slopes of the columns (x − centre)
scale, and then the score at their centre. A group on which it fails keeps NaN for its intercept,
and so does one whose last step gives no bound on the duality gap.
"""

import numpy as np

from libc.math cimport fabs, sqrt
from libc.string cimport memset

from mlfast._data.table cimport active_kernels, dot, padded
from mlfast._runtime.simd.micro_linear cimport PADDING, LinearKernels
from mlfast._solvers.groups.linear cimport System, back_substitute, eliminate
from mlfast._solvers.groups.passes cimport GroupPass, weight_of

cdef enum:
    MOST_STEPS = 50  # ten are usual
    MOST_HALVINGS = 30
    # The scratch with a value for each row, which comes after the columns.
    SIGN = 0, BOUND, SLOPE, CURVATURE, WEIGHTED, ONES, ROW_VECTORS
    # The scratch with a value for each unknown.
    THETA = 0, STEP, GRADIENT, SCALE, REFERENCE, UNIT, UNKNOWN_VECTORS

# A step that gains less than this share of the objective is the last. Its error is the square.
cdef double LAST_GAIN = 1e-12
# It is taken unseen, so it may move no score by more than this.
cdef double LONGEST_LAST_MOVE = 1e-3
# A Hessian with a unit diagonal and a smaller pivot gives too few digits of a step.
cdef double SMALLEST_PIVOT = 1e-10


cdef class NewtonPass(GroupPass):
    cdef const LinearKernels* kernels
    cdef Py_ssize_t width
    cdef double C, intercept_penalty
    cdef bint hinge
    cdef const double[:, ::1] centre, scale, reference
    cdef double[:, ::1] coef
    cdef double[::1] intercept
    cdef long long[::1] steps
    # Scratch for each thread.
    cdef double[:, :, ::1] columns, vectors, systems
    cdef Py_ssize_t[:, ::1] features

    cdef inline double* by_row(self, int slot, int which) noexcept nogil:
        return &self.columns[slot, self.width + which, 0]

    cdef void visit(self, Py_ssize_t group, Py_ssize_t first, Py_ssize_t count,
                    int slot) noexcept nogil:
        cdef double* theta = &self.vectors[slot, THETA, 0]
        cdef const double* step = &self.vectors[slot, STEP, 0]
        cdef double value, trial, gain, length, move
        cdef Py_ssize_t j
        self.load(group, first, count, slot)
        if fabs(dot(self.by_row(slot, SIGN), self.by_row(slot, ONES), count)) == count:
            return  # it has one class
        value = self.evaluate(count, slot)
        while self.steps[group] < MOST_STEPS and self.find_step(count, slot):
            self.steps[group] += 1
            gain, length, move = dot(step, &self.vectors[slot, GRADIENT, 0], self.width), 1, -1
            for _ in range(MOST_HALVINGS):
                for j in range(self.width):
                    theta[j] += move * step[j]
                if gain <= LAST_GAIN * value:
                    if not self.bounds_the_gap(count, slot):
                        return
                    for j in range(self.n):
                        self.coef[group, j] = theta[j] * self.vectors[slot, SCALE, j]
                    self.intercept[group] = (theta[self.n] if self.width > self.n else 0) - dot(
                        &self.coef[group, 0], &self.centre[group, 0], self.n)
                    return
                trial = self.evaluate(count, slot)
                if trial <= value - length * gain / 4:
                    break
                move = length = length / 2
            else:
                return
            value = trial

    cdef bint bounds_the_gap(self, Py_ssize_t count, int slot) noexcept nogil:
        """Tell whether the slopes that the step predicts are well inside the loss's range.

        They are then dual variables, and the step's gain is about their duality gap. One far row
        can swamp the Hessian and make the gain tiny, but the step then takes all of its slope.
        """
        cdef double* moves = self.by_row(slot, WEIGHTED)
        cdef bint holds = True
        cdef Py_ssize_t i, j
        memset(moves, 0, count * sizeof(double))
        for j in range(self.width):
            for i in range(count):
                moves[i] += self.vectors[slot, STEP, j] * self.columns[slot, j, i]
        for i in range(count):
            holds &= fabs(moves[i]) <= LONGEST_LAST_MOVE
            holds &= (2 * fabs(self.by_row(slot, CURVATURE)[i] * moves[i])
                      <= fabs(self.by_row(slot, SLOPE)[i]))
        return holds

    cdef void load(self, Py_ssize_t group, Py_ssize_t first, Py_ssize_t count,
                   int slot) noexcept nogil:
        cdef const Py_ssize_t* rows = &self.order[first]
        cdef double scale, centre
        cdef Py_ssize_t i, j
        for j in range(self.n):
            centre, scale = self.centre[group, j], self.scale[group, j]
            self.vectors[slot, SCALE, j] = scale
            self.vectors[slot, REFERENCE, j] = self.reference[group, j]
            for i in range(count):
                self.columns[slot, j, i] = (self.X[rows[i], j] - centre) * scale
        for i in range(count):
            self.by_row(slot, SIGN)[i] = self.y[rows[i], 0]
            self.by_row(slot, BOUND)[i] = self.C * weight_of(self, rows[i])
        memset(self.by_row(slot, BOUND) + count, 0, PADDING * sizeof(double))
        memset(&self.vectors[slot, THETA, 0], 0, self.width * sizeof(double))

    cdef double evaluate(self, Py_ssize_t count, int slot) noexcept nogil:
        """Return the objective, and leave the loss's two derivatives at each row."""
        cdef const double* theta = &self.vectors[slot, THETA, 0]
        cdef double* z = self.by_row(slot, SLOPE)  # which takes the place of the scores
        cdef double total = dot(theta, &self.vectors[slot, REFERENCE, 0], self.width) ** 2
        cdef Py_ssize_t i, j
        total *= self.intercept_penalty / 2
        memset(z, 0, padded(count) * sizeof(double))
        for j in range(self.width):
            total += (theta[j] * self.vectors[slot, SCALE, j]) ** 2 / 2
            for i in range(count):
                z[i] += theta[j] * self.columns[slot, j, i]
        return total + self.kernels.margin_loss(
            self.hinge, z, self.by_row(slot, SIGN), self.by_row(slot, BOUND),
            self.by_row(slot, CURVATURE), count)

    cdef bint find_step(self, Py_ssize_t count, int slot) noexcept nogil:
        """Solve the Hessian for the gradient. Return whether that can be trusted."""
        cdef Py_ssize_t i, j, k, width = self.width
        cdef const double* theta = &self.vectors[slot, THETA, 0]
        cdef const double* reference = &self.vectors[slot, REFERENCE, 0]
        cdef const double* x
        cdef double* unit = &self.vectors[slot, UNIT, 0]
        cdef double* weighted = self.by_row(slot, WEIGHTED)
        cdef double penalty, pull = self.intercept_penalty * dot(theta, reference, width)
        cdef System s = System(&self.systems[slot, 0, 0], &self.features[slot, 0], width, width,
                               width, width + 1, 1)
        for j in range(width):
            x, penalty = &self.columns[slot, j, 0], self.vectors[slot, SCALE, j] ** 2
            for i in range(count):
                weighted[i] = x[i] * self.by_row(slot, CURVATURE)[i]
            for k in range(j + 1):
                self.systems[slot, j, k] = (
                    dot(weighted, &self.columns[slot, k, 0], count) + penalty * (k == j)
                    + self.intercept_penalty * reference[j] * reference[k])
            s.features[j], unit[j] = j, 1 / sqrt(self.systems[slot, j, j])
            for k in range(j + 1):
                self.systems[slot, j, k] *= unit[j] * unit[k]
                self.systems[slot, k, j] = self.systems[slot, j, k]
            self.vectors[slot, GRADIENT, j] = (
                dot(x, self.by_row(slot, SLOPE), count) + penalty * theta[j] + pull * reference[j])
            self.systems[slot, width, j] = unit[j] * self.vectors[slot, GRADIENT, j]
        if eliminate(&s, SMALLEST_PIVOT) < width:
            return False
        x = back_substitute(&s, 0)
        for k in range(width):
            self.vectors[slot, STEP, s.features[k]] = x[k] * unit[s.features[k]]
        return True


def fit_newton(rows, centre, scale, reference, bint hinge, double C, intercept_penalty,
               Py_ssize_t most_rows, int threads):
    """Return each group's slopes, intercept and steps. A penalty of None means no intercept."""
    cdef NewtonPass work = NewtonPass(rows, most_rows, threads)
    groups, n, threads = work.groups, work.n, work.threads
    if not centre.shape == scale.shape == reference.shape == (groups, n) or work.targets != 1:
        raise ValueError("The rows do not match the groups' statistics.")
    width = work.width = n + (intercept_penalty is not None)
    work.hinge, work.C, work.intercept_penalty = hinge, C, intercept_penalty or 0
    work.kernels, work.centre, work.scale = active_kernels(), centre, scale
    work.reference = reference
    coef, intercept = np.zeros((groups, n)), np.full(groups, np.nan)
    steps = np.zeros(groups, np.longlong)
    work.coef, work.intercept, work.steps = coef, intercept, steps
    columns = work.matrices(width + ROW_VECTORS, padded(work.most_rows) + PADDING)
    vectors = work.matrices(UNKNOWN_VECTORS, n + 1)
    columns[:, :width + ROW_VECTORS] = 1  # the intercept's column stays so
    vectors[:, REFERENCE, n] = 1
    work.columns, work.vectors, work.systems = columns, vectors, work.matrices(width + 1, width)
    work.features = work.matrices(width, 1, np.intp).reshape(threads, -1)
    work.run()
    return coef, intercept, steps
