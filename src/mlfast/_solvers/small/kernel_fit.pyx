"""What the small kernel solvers share: their rows in float64, and the kernel for those rows."""

import numpy as np

from libc.math cimport fabs, isfinite, pow, sqrt

from mlfast._data import outliers
from mlfast._kernel import direct

from mlfast._data.table cimport Table, dot
from mlfast._kernel.direct cimport ENTRY_WORK, entries_of, set_gamma
from mlfast._runtime.memory cimport address
from mlfast._runtime.pool cimport checkpoint
from mlfast._runtime.turns cimport await_turn, end_turn
from mlfast._solvers.small.fit cimport are_ordinary, is_ordinary

cdef enum:
    MOST_FEATURES = 4096  # a wider table may be sparse, and its dense panels would be large

cdef double far = outliers.FAR, largest_gamma = direct.LARGEST_GAMMA
# Rows can only be outliers if the far ones hold half of the variance. This allows for rounding.
cdef double OUTLYING_SHARE = 0.49


cdef inline bint are_finite(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if not isfinite(values[i]):
            return False
    return True


cdef class KernelFit(SmallFit):
    """Its outputs are "gamma", and the rows that have weight as "points"."""

    def score_path(self, Table table not None, const double[::1] penalties not None,
                   const double[:, ::1] rows not None):
        """Fit with each penalty, and return the rows' scores by penalty, row and score.

        The solver is made for the hardest penalty. None means that the general one must go on.
        """
        cdef Py_ssize_t solved = 0, size
        if not (len(rows) and rows.shape[1] == table.n_features and self.takes(table)):
            return None
        self.held = &rows[0, 0]
        self.held_count = rows.shape[0]
        self.attach(table, {})
        size = self.held_count * self.score_count
        scores = np.empty((penalties.shape[0], self.held_count, self.score_count))
        cdef double* out = <double*>address(scores)
        with nogil:
            end_turn()
            while solved < penalties.shape[0]:
                self.penalty = penalties[solved]
                self.held_scores = out + solved * size
                if not (is_ordinary(self.penalty) and self.solve_if_ordinary()
                        and are_finite(self.held_scores, size)):
                    break
                solved += 1
                checkpoint()
            await_turn()
        return scores if solved == penalties.shape[0] else None

    cdef int take_kernel(self, choice) except -1:
        """`choice` is a `KernelChoice` of a formula."""
        self.kernel = choice.kernel
        self.rule = POOLED if choice.is_pooled else BY_COLUMNS if choice.needs_rows else GIVEN
        self.choice = choice
        return 0

    cdef Py_ssize_t rows_within(self, double work, Py_ssize_t n):
        """Return the most rows whose matrix takes no more than this many multiply-adds."""
        if n > MOST_FEATURES or (self.rule == GIVEN and not direct.has_ordinary_gamma(self.kernel)):
            return 0
        return <Py_ssize_t>sqrt(work / (n + ENTRY_WORK))

    cdef int prepare_rows(self) except -1:
        cdef Py_ssize_t rows = self.table.n_weighted
        self.entries = entries_of(self.kernel, self.n, self.arrays)
        self.statistics = StatisticsPass(self.table)
        self.gammas = self.by_group("gamma", ())
        self.all_points = self.by_row("points", self.n)
        self.weights = self.doubles(rows * (1 + self.targets))
        self.y = self.weights + rows
        return 0

    cdef bint load(self) except -1 nogil:
        """Copy the rows, and set the kernel's γ. Return whether all of that is ordinary."""
        cdef Py_ssize_t n = self.n, rows = self.table.n_rows, i, j
        cdef double variance = 0, total = 0, far_total = 0, norm = 0, squares, gamma
        cdef const double* row
        self.points = self.all_points + self.first_row * n
        self.count = self.table.load(0, rows, 0, n, self.points, n, 1, self.weights)
        if self.targets:
            self.table.load(0, rows, n, n + self.targets, self.y, self.targets, 1, self.weights)
        self.columns = self.statistics.summarise()
        if self.count != self.table.n_weighted or not are_ordinary(self.columns, n):
            return False
        for j in range(n):
            variance += self.columns[j].std ** 2
        for i in range(self.count):
            row = self.points + i * n
            self.weights[i] /= self.table.weight_scale
            squares = 0
            for j in range(n):
                squares += (row[j] - self.columns[j].anchor) ** 2
            total += self.weights[i] * squares
            if squares > far * variance:
                far_total += self.weights[i] * squares
            if not self.entries.is_radial:
                norm = max(norm, dot(row, row, n))
        if not isfinite(total):  # the statistics pass over NaN
            return False
        self.gammas[self.group] = 1
        if self.rule != GIVEN:
            gamma = self.gammas[self.group] = self.choose_gamma(far_total / total if total else 0)
            if not 1 / largest_gamma < gamma < largest_gamma:
                return False
            set_gamma(&self.entries, gamma)
        self.largest = 1
        if not self.entries.is_radial:
            self.largest = pow(
                self.entries.formula.scale * norm + fabs(self.entries.formula.offset),
                self.entries.formula.degree)
        return self.largest < 1e50

    cdef double choose_gamma(self, double far_share) except? -1 nogil:
        """Return the γ of `KernelChoice`. Only a table that may have outliers needs Python."""
        cdef const Column* columns = self.columns
        cdef double spread = 0, grand_mean = 0
        cdef Py_ssize_t j
        if self.rule == BY_COLUMNS and far_share > OUTLYING_SHARE:
            return self.gamma_without_outliers()
        for j in range(self.n):
            grand_mean += (columns[j].anchor + columns[j].offset) / self.n
        for j in range(self.n):
            if self.rule == POOLED:
                spread += (columns[j].anchor + columns[j].offset - grand_mean) ** 2
            if self.rule == BY_COLUMNS and self.entries.is_absolute:
                spread += columns[j].std
            else:
                spread += columns[j].std ** 2
        if self.rule == POOLED and self.entries.is_absolute:
            spread = sqrt(self.n * spread)
        return 1 / spread if spread else 1

    cdef double gamma_without_outliers(self) except? -1 with gil:
        points = np.array(<double[:self.count, :self.n]>self.points)
        return self.choice.gamma_of(points, np.array(<double[:self.count]>self.weights))
