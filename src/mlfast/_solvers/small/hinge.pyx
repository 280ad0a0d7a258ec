"""Linear machines under the hinge loss, by the steps of hinge/interior_point.py.

A table on which those steps jam, or whose duality gap is lost in rounding, is left to that solver.
"""

import numpy as np

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from mlfast._solvers.hinge import interior_point, problem

from mlfast._data.table cimport row_weight, source_row
from mlfast._runtime.memory cimport address
from mlfast._runtime.simd.micro_linear cimport PADDING
from mlfast._solvers.hinge.interior_rows cimport (
    ADVANCE, COMBINE, CORRECT, PREDICT, InteriorRows, Totals)
from mlfast._solvers.small.linear_classifier cimport (
    FAILED, ROW_WORK, SOLVED, STOPPED, Ending, SmallLinearClassifier)

cdef enum:
    USUAL_STEPS = 12
    MOST_STEPS = 60
    MOST_FEATURES = 100  # on a wider table, coordinate descent may be the quicker

# The multiply-adds of a pass for all machines, beyond which the general solver's overhead is lost.
cdef double MOST_WORK = 4e7

cdef double step_share = interior_point.STEP_SHARE, trusted_length = interior_point.TRUSTED_LENGTH
cdef double jitter = interior_point.JITTER


@cython.final
cdef class SmallHinge(SmallLinearClassifier):
    """It solves the problem of the mean loss, whose corners have moved as in `with_margin`."""

    cdef InteriorRows betas
    cdef double corner
    # These have an entry for each row that has weight, and room for so many.
    cdef Py_ssize_t room
    cdef Py_ssize_t* weighted
    cdef double* target
    cdef double* lower
    cdef double* ranges
    cdef double* pull  # Σ β a, if a step moved no score

    def __cinit__(self, Py_ssize_t classes, positives not None, objective, control):
        self.take_settings(classes, positives, objective, control)
        self.corner = 1 + problem.margin_share(self.tol)

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        if n > MOST_FEATURES or self.tol < sqrt(DBL_EPSILON) or not self.has_ordinary_penalty():
            return 0
        return <Py_ssize_t>(MOST_WORK / self.machines / ((n + 8.0) ** 2 + ROW_WORK))

    cdef double work(self):
        return USUAL_STEPS * self.machines * self.table.n_rows * (self.n * self.n + ROW_WORK)

    cdef int prepare(self) except -1:
        cdef Py_ssize_t rows = self.table.n_weighted
        self.room = rows
        arrays = np.empty((3, 1, rows))
        self.target = <double*>address(arrays)
        self.lower = self.target + rows
        self.ranges = self.lower + rows
        self.betas = InteriorRows.__new__(InteriorRows)
        self.betas.attach(self.table, None, None, arrays[0], arrays[1], arrays[2])
        self.weighted = self.indices(rows)
        self.pull = self.doubles(self.n + 1)
        return self.prepare_model(self.betas)

    cdef bint solve(self) except -1 nogil:
        """The passes take no row of weight 0."""
        cdef const Py_ssize_t* selected = self.table.selected
        cdef Py_ssize_t rows = self.table.n_rows, count = 0, i
        for i in range(rows):
            if row_weight(self.table, i) > 0 and count < self.room:
                self.weighted[count] = source_row(self.table, i)
                count += 1
        if count == rows:
            return SmallLinearClassifier.solve(self)
        self.table.select(self.weighted, count)
        try:
            return SmallLinearClassifier.solve(self)
        finally:
            self.table.select(selected, rows)

    cdef Ending fit_machine(self, Py_ssize_t machine) except? FAILED nogil:
        cdef double infeasible = 1, length, gap
        cdef bint must_stop
        self.pose(self.positives[machine])
        cdef Totals totals = self.advance(0)[0]
        self.n_iter = 0
        while self.n_iter < MOST_STEPS:
            if not self.find_step(totals.products, &length):
                return FAILED
            totals = self.advance(length)[0]
            self.n_iter += 1
            infeasible *= 1 - length
            gap = max(totals.products, infeasible) / (totals.loss + self.penalise())
            must_stop = self.must_stop(self.n_iter, sqrt(gap)) or self.n_iter >= self.max_iter
            if must_stop or gap <= self.tol * self.tol:
                self.judge()
                if self.residual <= self.tol:
                    return SOLVED
                if must_stop:
                    return STOPPED if isfinite(self.residual) else FAILED
            if not gap > DBL_EPSILON:
                return FAILED
        return FAILED

    cdef void pose(self, double positive) noexcept nogil:
        cdef Py_ssize_t rows = self.table.n_rows, i
        self.table.copy_rows(0, rows, self.n, self.n + 1, self.target, 1, 0)
        for i in range(rows):
            self.ranges[i] = row_weight(self.table, i) / self.weight
            self.lower[i] = 0 if self.target[i] == positive else -self.ranges[i]
            self.target[i] = self.corner if self.target[i] == positive else -self.corner
        self.strength = 1
        memset(self.theta, 0, self.size * sizeof(double))
        self.betas.begin(NULL, 1)

    cdef Totals* advance(self, double length) except NULL nogil:
        cdef Py_ssize_t j
        if length:
            for j in range(self.size):
                self.theta[j] += length * self.step[j]
        self.betas.length = length
        cdef Totals* totals = self.betas.sweep(ADVANCE)
        memcpy(self.pull, self.sums(0), self.size * sizeof(double))
        self.assemble_hessian()
        return totals

    cdef bint find_step(self, double products, double* length) except -1 nogil:
        """Find the predictor and then the corrector. Return whether rounding has spared them."""
        cdef const Totals* totals
        cdef double trial, left
        cdef Py_ssize_t j
        if not self.factorise(jitter):
            return False
        self.penalise()
        for j in range(self.size):
            self.gradient[j] -= self.pull[j]
        self.solve_for_step()
        self.aim(self.step)
        totals = self.betas.sweep(PREDICT)
        trial = 1 / max(totals.steepest, 1)
        left = min(max(1 - trial + trial * trial * totals.products / products, 0), 1e10)
        self.betas.product = left * left * left * products / 2
        self.betas.trust = 1 if trial > trusted_length else trial
        for j in range(self.size):
            self.gradient[j] += (
                self.betas.trust * self.sums(1)[j] - self.betas.product * self.sums(0)[j])
        self.solve_for_step()
        self.aim(self.step)
        totals = self.betas.sweep(CORRECT)
        length[0] = step_share / max(totals.steepest, step_share)
        return isfinite(totals.products)

    cdef int judge(self) except -1 nogil:
        """Set the residual of the duality gap, from scores that are computed afresh."""
        cdef double objective = self.penalise(), slack = 0, mass = 0, error, beta
        cdef Py_ssize_t i, j
        self.aim(self.theta)
        self.betas.sweep(COMBINE)
        for j in range(self.size):
            self.gradient[j] -= self.sums(0)[j]
        for i in range(self.table.n_rows):
            error = 1 - self.betas.score_moves[i] * (1 if self.target[i] > 0 else -1)
            beta = fabs(self.betas.value(0, i))
            objective += self.ranges[i] * max(error, 0)
            slack += fabs(error * (self.ranges[i] - beta if error > 0 else beta))
            mass += beta
        self.residual = sqrt((slack + self.penalty_gap(DBL_EPSILON * mass)) / objective)
        return 0

    cdef inline void aim(self, const double* vector) noexcept nogil:
        """Give the next pass the vector that it multiplies the rows by."""
        memcpy(&self.betas.direction[0, 0], vector, self.size * sizeof(double))

    cdef inline const double* sums(self, Py_ssize_t vector) noexcept nogil:
        return &self.rows.sums[0, PADDING + vector * self.rows.stride]
