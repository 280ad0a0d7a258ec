"""The support vector machines on a small table, posed as in svm/duals.py.

Copies of a row share one coefficient, as in svm/training_set.py, and the pairs of classes are
solved side by side.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from mlfast._solvers.svm import duals as general

from mlfast._data.repeats cimport Copies, few_copies_workspace, find_few_copies, share_of
from mlfast._data.table cimport dot, row_weight
from mlfast._kernel.direct cimport ENTRY_WORK
from mlfast._runtime.memory cimport address
from mlfast._runtime.pool cimport parallel_for
from mlfast._solvers.small.dual cimport Goal, SmallDual
from mlfast._solvers.small.fit cimport is_ordinary
from mlfast._solvers.small.kernel_fit cimport KernelFit
from mlfast._solvers.svm.posing cimport TargetFrame, fill_in_order, frame_targets

cdef enum:
    # In one dual problem. A hard one gains from the general solver's smaller working sets sooner.
    MOST_ROWS = 1024
    MOST_HARD_ROWS = 512
    MOST_CLASS_SHARE = 8  # all the classes may have this many times the rows of one problem

# The multiply-adds of a problem's entries, beyond which the operator's products are the quicker.
cdef double MOST_ENTRY_WORK = 4e7
# A problem with larger bounds than this counts as hard.
cdef double EASY_BOUND = 2
# Each thread that solves pairs of classes gets at least this many.
cdef double LEAST_THREAD_WORK = 2e6

cdef double entry_errors = general.ENTRY_ERRORS


cdef class SmallMachine(KernelFit):
    """The outputs are "dual", by row, and for each problem "intercept", "steps" and linear "coef".

    A single fit also gives "support", "vectors" and "counts", and "dual" is then for those vectors,
    all as `SupportVectors` has them. A row's bound is C times its weight.
    """

    cdef Goal goal
    cdef Py_ssize_t classes, rivals, problems, capacity
    cdef int threads
    cdef void** solvers
    cdef double* all_duals
    cdef double* intercepts
    cdef double* steps
    cdef double* slopes
    cdef double* bounds
    cdef double* labels
    cdef double* spare
    # The distinct rows: each one's total bound, and its coefficient against each rival class.
    cdef Copies copies
    cdef double* totals
    cdef double* coefs
    cdef double* centred  # all the rows, about their mean if the kernel is linear

    cdef int take_settings(self, choice, settings, double C, Py_ssize_t classes) except -1:
        self.take_kernel(choice)
        self.goal = Goal(0, settings.tol, 1, 1, settings.max_iter, self.kernel.is_linear)
        self.watcher = settings.watcher
        self.penalty = C
        self.classes = classes
        self.rivals = max(classes - 1, 1)
        self.problems = self.score_count = max(classes * (classes - 1) // 2, 1)
        return 0

    cdef Py_ssize_t problem_rows(self, Py_ssize_t n):
        cdef bint is_easy = self.penalty <= EASY_BOUND and not self.goal.is_linear
        if not is_ordinary(self.penalty):
            return 0
        return min(self.rows_within(MOST_ENTRY_WORK, n), MOST_ROWS if is_easy else MOST_HARD_ROWS)

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        return self.problem_rows(n) * min(max(self.classes, 2), 2 * MOST_CLASS_SHARE) // 2

    cdef double work(self):
        return 4.0 * self.table.n_rows * (self.table.n_rows + 50.0) * (self.n + ENTRY_WORK)

    cdef int prepare(self) except -1:
        cdef Py_ssize_t rows = self.table.n_weighted, slot
        if self.targets > 1:
            raise ValueError("The table has more than one target.")
        self.prepare_rows()
        self.capacity = min(rows, self.problem_rows(self.n))
        self.threads = <int>max(
            min(self.table.threads, self.problems, self.work() / 2 / LEAST_THREAD_WORK), 1)
        self.all_duals = self.by_row("dual", self.rivals)
        self.intercepts = self.by_group("intercept", (self.problems,))
        self.steps = self.by_group("steps", (self.problems,))
        if self.goal.is_linear:
            self.slopes = self.by_group("coef", (self.problems, self.n))
            self.centred = self.doubles(rows * self.n)
        self.bounds = self.doubles(
            rows * (5 + self.rivals) + few_copies_workspace(rows) + self.classes + self.threads)
        self.labels = self.bounds + rows
        self.totals = self.labels + rows
        self.copies.firsts = <Py_ssize_t*>(self.totals + rows)
        self.copies.groups = self.copies.firsts + rows
        self.solvers = <void**>(self.copies.groups + rows)
        self.coefs = <double*>(self.solvers + self.threads)
        self.spare = self.coefs + rows * self.rivals
        for slot in range(self.threads):
            solver = SmallDual(self.capacity, self.n)
            self.arrays.append(solver)
            self.solvers[slot] = <void*>solver
        return 0

    cdef double factor(self, double label) noexcept nogil:
        """Return what else multiplies the bound of a row with this target, or 0 if it is bad."""
        return 1

    cdef bint solve_distinct(self) except -1 nogil:
        """Set `coefs`, and pass each problem to `keep`."""
        return False

    cdef bint solve(self) except -1 nogil:
        if self.must_stop(0, INFINITY) or not (self.load() and self.merge_copies()):
            return False
        self.goal.largest = self.largest
        if self.goal.is_linear:
            self.centre_rows()
        else:
            self.centred = self.points
        memset(self.coefs, 0, self.copies.count * self.rivals * sizeof(double))
        if not self.solve_distinct():
            return False
        self.spread()
        self.must_stop(<long long>self.steps[self.group * self.problems], self.goal.tol)
        return True

    cdef bint merge_copies(self) noexcept nogil:
        """Find the distinct rows. Return whether all the targets and the bounds are ordinary."""
        cdef Py_ssize_t i
        for i in range(self.count):
            self.labels[i] = self.y[i] if self.targets else 0
            self.bounds[i] = self.penalty * (self.weights[i] * self.factor(self.labels[i]))
            if not (1e-100 < self.bounds[i] < 1e100 and is_ordinary(fabs(self.labels[i]))):
                return False
        find_few_copies(
            self.points, self.count, self.n, self.labels, <uint64_t*>self.spare, &self.copies)
        memset(self.totals, 0, self.copies.count * sizeof(double))
        for i in range(self.count):
            self.totals[self.copies.groups[i]] += self.bounds[i]
        return True

    cdef void centre_rows(self) noexcept nogil:
        """Coefficients that sum to 0 give the same model about any point."""
        cdef double* row
        cdef Py_ssize_t i, j
        self.goal.largest = 0
        for i in range(self.count):
            row = self.centred + i * self.n
            for j in range(self.n):
                row[j] = self.points[i * self.n + j] - self.columns[j].anchor
            self.goal.largest = max(self.goal.largest, dot(row, row, self.n))

    cdef inline const double* distinct_row(self, Py_ssize_t index) noexcept nogil:
        return self.centred + self.copies.firsts[index] * self.n

    cdef void keep(self, SmallDual dual, Py_ssize_t problem, double intercept) noexcept nogil:
        cdef Py_ssize_t place = self.group * self.problems + problem, j
        if self.goal.is_linear:
            memset(self.slopes + place * self.n, 0, self.n * sizeof(double))
            dual.add_slopes(self.slopes + place * self.n)
            for j in range(self.n):
                intercept -= self.slopes[place * self.n + j] * self.columns[j].anchor
        self.intercepts[place] = intercept
        self.steps[place] = dual.steps
        if self.held_count:
            self.score_held(dual, problem)

    cdef void score_held(self, SmallDual dual, Py_ssize_t problem) noexcept nogil:
        cdef double* out = self.held_scores + problem
        cdef Py_ssize_t n = self.n, i
        for i in range(self.held_count):
            out[i * self.problems] = self.intercepts[problem]
            if self.goal.is_linear:
                out[i * self.problems] += dot(self.held + i * n, self.slopes + problem * n, n)
        if not self.goal.is_linear:
            dual.add_scores(&self.entries, self.held, self.held_count, out, self.problems)

    cdef void spread(self) noexcept nogil:
        """Share out the coefficients among the copies, as `Repeats.spread` does."""
        cdef double* given = self.spare
        cdef double* out = self.all_duals + self.first_row * self.rivals
        cdef Py_ssize_t i, own, rival
        memset(given, 0, self.copies.count * sizeof(double))
        for i in range(self.count):
            own = self.copies.groups[i]
            for rival in range(self.rivals):
                out[i * self.rivals + rival] = share_of(
                    self.coefs[own * self.rivals + rival], self.totals[own], given[own],
                    self.bounds[i])
            given[own] += self.bounds[i]

    cdef dict result(self):
        """Gather the support vectors, class by class."""
        cdef Py_ssize_t classes = max(self.classes, 1), total = 0, row = 0, i, rival, place
        counts = np.empty(classes, np.intp)
        cdef Py_ssize_t* sizes = <Py_ssize_t*>address(counts)
        cdef Py_ssize_t* places = <Py_ssize_t*>self.spare
        cdef Py_ssize_t* own = self.copies.groups  # now each row's class, or -1 for no vector
        memset(sizes, 0, classes * sizeof(Py_ssize_t))
        for i in range(self.count):
            own[i] = -1
            for rival in range(self.rivals):
                if self.all_duals[i * self.rivals + rival]:
                    own[i] = <Py_ssize_t>self.labels[i] if self.classes else 0
            if own[i] >= 0:
                sizes[own[i]] += 1
        for i in range(classes):
            places[i] = total
            total += sizes[i]
        support, vectors = np.empty(total, np.intp), np.empty((total, self.n))
        dual = np.empty((self.rivals, total))
        cdef Py_ssize_t* rows = <Py_ssize_t*>address(support)
        cdef double* values = <double*>address(vectors)
        cdef double* coefs = <double*>address(dual)
        for i in range(self.count):
            while not row_weight(self.table, row):
                row += 1
            if own[i] >= 0:
                place = places[own[i]]
                places[own[i]] += 1
                rows[place] = row
                memcpy(values + place * self.n, self.points + i * self.n, self.n * sizeof(double))
                for rival in range(self.rivals):
                    coefs[rival * total + place] = self.all_duals[i * self.rivals + rival]
            row += 1
        return self.outputs | {
            "support": support, "vectors": vectors, "counts": counts, "dual": dual}


@cython.final
cdef class SmallSVC(SmallMachine):
    """The target holds the codes of the classes. `factors` has a row of theirs for each group."""

    cdef const double[:, ::1] factors
    cdef Py_ssize_t* members  # the distinct rows by class
    cdef Py_ssize_t* starts
    cdef Py_ssize_t* failed  # for each pair

    def __cinit__(self, choice, settings, double C, const double[:, ::1] factors not None):
        self.take_settings(choice, settings, C, factors.shape[1])
        self.factors = factors

    cdef int prepare(self) except -1:
        if self.classes < 2 or self.factors.shape[0] != max(self.groups, 1):
            raise ValueError("The factors do not match the classes.")
        self.starts = self.indices(self.classes + 2 + self.problems + self.table.n_weighted)
        self.failed = self.starts + self.classes + 2
        self.members = self.failed + self.problems
        return SmallMachine.prepare(self)

    cdef double factor(self, double label) noexcept nogil:
        return self.factors[self.group, <Py_ssize_t>label] if 0 <= label < self.classes else 0

    cdef inline Py_ssize_t class_of(self, Py_ssize_t index) noexcept nogil:
        return <Py_ssize_t>self.labels[self.copies.firsts[index]]

    cdef bint solve_distinct(self) except -1 nogil:
        cdef Py_ssize_t* starts = self.starts
        cdef Py_ssize_t largest = 0, i
        memset(starts, 0, (self.classes + 2) * sizeof(Py_ssize_t))
        for i in range(self.copies.count):
            starts[self.class_of(i) + 2] += 1
        for i in range(self.classes):
            if not starts[i + 2] or largest + starts[i + 2] > self.capacity:
                return False
            largest = max(largest, starts[i + 2])
            starts[i + 2] += starts[i + 1]
        for i in range(self.copies.count):
            self.members[starts[self.class_of(i) + 1]] = i
            starts[self.class_of(i) + 1] += 1
        parallel_for(separate_pair, <void*>self, self.problems, self.threads)
        for i in range(self.problems):
            if self.failed[i]:
                return False
        return True

    cdef void separate(self, Py_ssize_t pair, SmallDual dual) noexcept nogil:
        """With scikit-learn's signs: the first class is positive, unless there are only two."""
        cdef Py_ssize_t first = 0, second = pair + 1, size, i
        cdef double sign = 1 if self.classes > 2 else -1
        while second >= self.classes:
            first += 1
            second -= self.classes - 1 - first
        dual.count = 0
        self.add_class(dual, first, sign)
        size = dual.count
        self.add_class(dual, second, -sign)
        self.failed[pair] = not dual.solve(&self.entries, self.goal)
        for i in range(size):
            self.coefs[self.members[self.starts[first] + i] * self.rivals + second - 1] = (
                dual.smo.variables[i].coef)
        for i in range(dual.count - size):
            self.coefs[self.members[self.starts[second] + i] * self.rivals + first] = (
                dual.smo.variables[size + i].coef)
        self.keep(dual, pair, dual.intercept)

    cdef void add_class(self, SmallDual dual, Py_ssize_t label, double sign) noexcept nogil:
        cdef Py_ssize_t i
        cdef double bound
        for i in range(self.starts[label], self.starts[label + 1]):
            bound = sign * self.totals[self.members[i]]
            dual.add(self.distinct_row(self.members[i]), sign, min(bound, 0), max(bound, 0), 0)


cdef void separate_pair(void* machine, Py_ssize_t pair, int slot) noexcept nogil:
    (<SmallSVC>machine).separate(pair, <SmallDual>(<SmallSVC>machine).solvers[slot])


@cython.final
cdef class SmallSVR(SmallMachine):
    def __cinit__(self, choice, settings, double C, double epsilon):
        self.take_settings(choice, settings, C, 0)
        self.goal.epsilon = epsilon

    cdef bint solve_distinct(self) except -1 nogil:
        return self.regress(<SmallDual>self.solvers[0])

    cdef bint regress(self, SmallDual dual) noexcept nogil:
        cdef Py_ssize_t count = self.copies.count, i
        cdef double* y = self.spare
        cdef Goal goal = self.goal
        for i in range(count):
            y[i] = self.labels[self.copies.firsts[i]]
        cdef TargetFrame frame = frame_targets(y, self.totals, count, goal.epsilon, y + count)
        goal.scale = frame.scale
        dual.count = 0
        for i in range(count):
            dual.add(self.distinct_row(i), y[i] - frame.offset, -self.totals[i], self.totals[i], 0)
        if not dual.solve(&self.entries, goal):
            return False
        for i in range(count):
            self.coefs[i] = dual.smo.variables[i].coef
        self.keep(dual, 0, dual.intercept + frame.offset)
        return True


@cython.final
cdef class SmallOneClass(SmallMachine):
    cdef double nu

    def __cinit__(self, choice, settings, double nu):
        self.take_settings(choice, settings, 1, 0)
        self.nu = nu

    cpdef Py_ssize_t most_rows(self, Py_ssize_t n, Py_ssize_t targets):
        """Its coefficients do not sum to 0, so a linear kernel could not be centred."""
        if self.goal.is_linear or not is_ordinary(self.nu):
            return 0
        return self.problem_rows(n) * 3 // 4  # the general solver computes fewer of its entries

    cdef bint solve_distinct(self) except -1 nogil:
        return self.enclose(<SmallDual>self.solvers[0])

    cdef bint enclose(self, SmallDual dual) noexcept nogil:
        """The boundary moves out past the last row on the margin, as in `fit_one_class`."""
        cdef Py_ssize_t count = self.copies.count, i
        cdef double outside = fill_in_order(self.totals, count, self.nu, self.coefs), edge
        cdef Goal goal = self.goal
        goal.scale = min(outside, 1)
        dual.count = 0
        for i in range(count):
            dual.add(self.distinct_row(i), 0, 0, self.totals[i], self.coefs[i])
        if not dual.solve(&self.entries, goal):
            return False
        edge = dual.intercept
        for i in range(count):
            self.coefs[i] = dual.smo.variables[i].coef
            if self.coefs[i] < self.totals[i]:
                edge = max(edge, dual.smo.variables[i].residual)
        self.keep(dual, 0, edge + entry_errors * self.largest * outside)
        return True
