"""The outer level of the SVM solver: rounds of SMO, shrinking, and the final check in float64.

It minimises ½ βᵀKβ - targetᵀβ + ε‖β‖₁ over lower ≤ β ≤ upper, keeping Σβ. Each round's moves
update the residuals of the active rows. Shrinking is a recursion: solve for the rows that can still
violate, pass their moves on to the rest, and look again. So the solver ends only after it has seen
the gap over all rows.

With many active rows, the rounds overlap. A round's moves go first to the rows from which the next
working set comes. Its SMO, which is serial, then runs while they reach the others. That schedule
does not depend on the threads, so neither do the bits.

Under a narrow kernel the rows come in the order of a tree, and the same recursion runs on windows
of neighbours. Their working sets interact, so a round does more, and their tiles are few.
"""

cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from mlfast._kernel.gram cimport Gram
from mlfast._runtime.clock cimport now
from mlfast._runtime.memory cimport allocate
from mlfast._runtime.pool cimport Alarm, checkpoint, side_by_side, swap_alarm
from mlfast._solvers.svm.active_set cimport VERIFIED, ActiveSet
from mlfast._solvers.svm.smo cimport Round, Smo, Variable

# A round narrows its own gap by this factor. More would be undone by the rows outside it.
cdef double REDUCTION = 0.3
# When the free rows do not all fit in the working set, the rounds are block Gauss-Seidel steps that
# creep along a valley. They then solve more closely, and move too far, as in successive
# over-relaxation. Any factor below 2 still descends.
cdef double CROWDED_REDUCTION = 0.2
cdef double OVERSHOOT = 1.35
# A working set that holds every active row has no rows outside it, and narrows its gap by this
# factor. SMO works in units of the gap, and single precision keeps four more digits than that.
cdef double REDUCTION_ALONE = 1e-3
# A solve that is checked later aims at this share of the tolerance, so that most pass at once.
cdef double MARGIN = 0.9
# Shrinking must leave at most this share of the rows, to pay for moving them. That also bounds the
# depth of the recursion.
cdef double SHRINK_TO = 0.7
# Once this share of the rows support, half of the square costs less than their columns. It is above
# a half because a symmetric product sums each entry twice.
cdef double SYMMETRIC_SHARE = 0.7
# Single-precision residuals are good to about this, so a smaller gap is left to double precision.
cdef double SINGLE_GAP = 1e-4
# The largest error seen in some residuals, times this, is taken to bound the errors of the others.
cdef double ERROR_FACTOR = 4
# A watcher needs the GIL, for which it may wait 5 ms. So it is called only this often, and in each
# of the first rounds, so that a short fit reports too.
cdef double WATCH_SECONDS = 0.02

cdef enum:
    WATCHED_ROUNDS = 8
    # A window has a quarter of the active rows, and at least two working sets' worth. Smaller
    # ones spend more time on passing their moves on than they save in their rounds.
    WINDOW_SHARE = 4
    WINDOW_ROWS = 2048
    # Bounds on a round's steps, which end one that zigzags. A usual round takes one for each row.
    STEPS_PER_ROW = 10
    STEPS_PER_ROW_ALONE = 200

cdef struct Earlier:
    Py_ssize_t variable
    double coef

# Of the active rows, the last moves have reached only the sample. The `early` rows outside it hold
# estimates in the place of these `residuals`.
cdef struct Lag:
    void* gram
    Py_ssize_t active, early
    Py_ssize_t* positions
    double* residuals


class Stopped(Exception):
    """Unwinds a solve, from any depth, when its budget or its watcher ends it."""


cdef int watch_when_due(void* solver) except -1 nogil:
    return (<Decomposition>solver).report() if now() > (<Decomposition>solver).next_watch else 0


cdef int catch_up_step(void* solver) except -1 nogil:
    (<Decomposition>solver).catch_up()
    return (<Decomposition>solver).set.shortlist((<Decomposition>solver).lag.active)


cdef void smo_task(void* solver, Py_ssize_t chunk, int slot) noexcept nogil:
    (<Decomposition>solver).solve_round()


def extent(const double[::1] target not None, const double[::1] lower not None,
           const double[::1] upper not None):
    """Return the largest bound and the largest target in magnitude, and keep the GIL meanwhile."""
    cdef double bound = 0, largest = 0
    cdef Py_ssize_t i
    for i in range(min(target.shape[0], lower.shape[0], upper.shape[0])):
        bound, largest = max(bound, upper[i], -lower[i]), max(largest, fabs(target[i]))
    return bound, largest


@cython.final
cdef class Decomposition:
    """One solve over these rows of a kernel matrix. It improves the feasible `coefs` in place.

    A working set has up to `width` rows, of which `fresh` are new in each round.
    """

    cdef readonly long long steps
    cdef readonly bint stalled  # no step can be represented in this precision
    cdef const Py_ssize_t[::1] row_of
    cdef const double[::1] target, lower, upper
    cdef double[::1] coefs
    cdef double epsilon, next_watch
    cdef bint shrinking, crowded
    cdef bint local  # neighbours are consecutive rows, and products skip what is far apart
    cdef long long budget, rounds
    cdef object watch
    cdef Smo smo
    cdef ActiveSet set
    cdef list arrays
    # The terms of a product with the kernel matrix.
    cdef Py_ssize_t* columns
    cdef double* weights
    cdef Py_ssize_t terms
    cdef Lag lag
    # The working set as SMO has it: its positions, and its rows of K.
    cdef const Py_ssize_t* posed
    cdef Py_ssize_t* block_rows
    cdef double* sums
    cdef Round round
    cdef long long round_steps

    def __init__(self, const Py_ssize_t[::1] rows not None, const double[::1] target not None,
                 const double[::1] lower not None, const double[::1] upper not None,
                 double[::1] coefs not None, double epsilon, Py_ssize_t width, Py_ssize_t fresh,
                 bint shrinking, long long budget, watch):
        cdef Py_ssize_t i, count = rows.shape[0]
        if not count == target.shape[0] == lower.shape[0] == upper.shape[0] == coefs.shape[0]:
            raise ValueError("The problem's vectors differ in length.")
        self.row_of, self.target, self.coefs = rows, target, coefs
        self.lower, self.upper, self.epsilon = lower, upper, epsilon
        self.shrinking, self.budget, self.watch = shrinking, budget, watch
        self.smo = Smo(width)
        self.set = ActiveSet(rows, self.smo.capacity, fresh, epsilon)
        self.arrays = []
        self.columns = <Py_ssize_t*>allocate(self.arrays, (count + 3 * width) * sizeof(Py_ssize_t))
        self.weights = <double*>allocate(self.arrays, (count + 3 * width) * sizeof(double))
        self.block_rows, self.sums = self.columns + count, self.weights + count
        self.lag.positions, self.lag.residuals = self.block_rows + width, self.sums + width
        for i in range(count):
            self.set.set_state(i, coefs[i], lower[i], upper[i])

    def run(self, Gram single, Gram exact not None, double tolerance,
            double[::1] residuals not None, bint known):
        """Solve in `single` precision if there is such a matrix, and finish with `exact`.

        Set `residuals`, which are `known` if they already hold those of the start, to single
        precision. Return the intercept, and how far rounding may have moved a residual. The
        budget and the watcher raise `Stopped`, which leaves the coefficients feasible.
        """
        cdef Py_ssize_t i, count = self.set.count
        cdef Py_ssize_t size = exact.count if single is None else min(exact.count, single.count)
        cdef bint twice = single is not None
        if residuals.shape[0] != count:
            raise ValueError("The problem's vectors differ in length.")
        for i in range(count):
            self.set.residuals[i] = residuals[i]
            if not 0 <= self.row_of[i] < size:
                raise ValueError("The problem's rows are not those of its kernel matrix.")
        self.set.threads, self.local = exact.threads, (single or exact).cutoff > 0
        self.set.top, self.set.bottom = INFINITY, -INFINITY
        self.next_watch = INFINITY if self.watch is None else now() + WATCH_SECONDS
        cdef Alarm outer = swap_alarm(Alarm(watch_when_due, <void*>self))
        try:
            with nogil:
                if twice:
                    if not known:
                        self.recompute(single, count)
                    self.descend(single, count, max(MARGIN * tolerance, SINGLE_GAP))
                    self.verify(exact, self.rounding(single), tolerance)
                else:
                    self.recompute(exact, count)
                    self.descend(exact, count, tolerance)
        finally:
            swap_alarm(outer)
        for i in range(count):
            residuals[self.set.variables[i]] = self.set.residuals[i]
        return self.set.intercept(), self.rounding(exact)

    cdef int descend(self, Gram gram, Py_ssize_t active, double tolerance) except -1 nogil:
        """Narrow the gap among the first `active` rows to `tolerance`, if it can."""
        cdef Py_ssize_t front, most = <Py_ssize_t>(SHRINK_TO * active)
        cdef double goal
        cdef bint by_windows = self.local and active > 2 * WINDOW_ROWS
        while not self.stalled:
            if by_windows:
                self.set.select_pair(active)
            else:
                self.set.select(active)
            if not self.set.top - self.set.bottom > tolerance:
                break
            self.heed_limits()
            front = self.set.gather_near(active, 0, 0, most) if self.may_shrink(active) else active
            if front <= most:
                self.descend_on_front(gram, front, active, tolerance)
            elif by_windows:
                goal = max(MARGIN * tolerance, REDUCTION * (self.set.top - self.set.bottom))
                front = self.set.gather_window(active, max(WINDOW_ROWS, active // WINDOW_SHARE))
                self.descend_on_front(gram, front, active, goal)
            elif gram.splits and self.set.is_sampled(active) and self.round_steps > self.set.fresh:
                # After fewer steps there is little to hide, and stale rows cost a tenth more work.
                self.overlap_rounds(gram, active, tolerance)
            else:
                self.pose_round(gram, active, tolerance)
                self.solve_round()
                self.end_round()
                self.apply_terms(gram, 0, active)
                self.keep_free_rows()
        self.set.release(0)
        return 0

    cdef int heed_limits(self) except -1 nogil:
        if self.steps >= self.budget:
            raise Stopped
        if self.rounds <= WATCHED_ROUNDS and self.watch is not None:
            self.report()
        return checkpoint()

    cdef bint may_shrink(self, Py_ssize_t active) noexcept nogil:
        return (self.shrinking and active > self.smo.capacity
                and self.set.share_near(active) < SHRINK_TO)

    cdef int overlap_rounds(self, Gram gram, Py_ssize_t active, double tolerance) except -1 nogil:
        """Run rounds until the rows seem solved or ready to shrink. The caller then makes sure."""
        self.lag.gram, self.lag.active, self.lag.early = <void*>gram, active, 0
        self.set.sample_start = self.set.sample_end = 0
        while True:
            self.pose_round(gram, active, tolerance)
            side_by_side(catch_up_step, smo_task, <void*>self, gram.threads)
            self.end_round()
            self.lead(gram)
            if (self.stalled or not self.set.top - self.set.bottom > tolerance
                    or self.steps >= self.budget or self.may_shrink(active)):
                break
            self.heed_limits()
        self.catch_up()
        self.set.release(self.set.capacity - self.set.fresh)
        return 0

    cdef int lead(self, Gram gram) except -1 nogil:
        """Select the next working set, with the last moves passed on to its candidates alone.

        The worst rows were found before those moves. Were the sample as stale, a fit would take a
        third more rounds.
        """
        cdef Py_ssize_t i, kept, worst
        self.set.next_sample(self.lag.active)
        self.add_terms_to(gram, self.set.sample_start, self.set.sample_end)
        self.lag.early = 0
        for i in range(self.set.working_count):
            self.estimate(self.posed[i], self.smo.variables[i].change)
        self.keep_free_rows()
        kept = self.set.working_count
        self.set.choose_worst()
        worst = self.set.working_count - kept
        for i in range(worst):
            self.block_rows[i], self.sums[i] = self.set.rows[self.set.working[kept + i]], 0
        gram.add_product(self.block_rows, worst, self.columns, self.weights, self.terms, self.sums)
        for i in range(worst):
            self.estimate(self.set.working[kept + i], self.sums[i])
        return self.set.select_in_sample(kept + self.set.fresh)

    cdef void estimate(self, Py_ssize_t position, double change) noexcept nogil:
        if not self.set.sample_start <= position < self.set.sample_end:
            self.lag.positions[self.lag.early] = position
            self.lag.residuals[self.lag.early] = self.set.residuals[position]
            self.lag.early += 1
            self.set.residuals[position] = self.set.residuals[position] + change

    cdef int catch_up(self) except -1 nogil:
        """Pass the last moves on to the active rows outside the sample."""
        cdef Py_ssize_t i
        for i in range(self.lag.early):
            self.set.residuals[self.lag.positions[i]] = self.lag.residuals[i]
        self.add_terms_to(<Gram>self.lag.gram, 0, self.set.sample_start)
        return self.apply_terms(<Gram>self.lag.gram, self.set.sample_end, self.lag.active)

    cdef int pose_round(self, Gram gram, Py_ssize_t active, double tolerance) except -1 nogil:
        """Hand the working set to SMO."""
        cdef Py_ssize_t i, variable, count = self.set.working_count
        cdef const Py_ssize_t* working = (self.set.in_order(active) if self.local
                                          else self.set.working)
        cdef double gap = self.set.top - self.set.bottom, middle = self.set.bottom + gap / 2
        cdef bint alone = count == active, crowded = self.crowded and not alone
        cdef double scale = OVERSHOOT if crowded else 1  # of the slopes that SMO is shown
        cdef double goal = (max(MARGIN * tolerance, REDUCTION_ALONE * gap) if alone else
                            max(tolerance / 2, (CROWDED_REDUCTION if crowded else REDUCTION) * gap))
        cdef Variable* local = self.smo.variables
        for i in range(count):
            variable = self.set.variables[working[i]]
            self.block_rows[i] = self.row_of[variable]
            local[i].coef = self.coefs[variable]
            local[i].lower, local[i].upper = self.lower[variable], self.upper[variable]
            local[i].residual = scale * (self.set.residuals[working[i]] - middle)
        self.round = Round(
            count, gram.single, scale * self.epsilon, scale * gap, scale * goal,
            min(self.budget - self.steps,
                count * (STEPS_PER_ROW_ALONE if alone else STEPS_PER_ROW)))
        self.posed = working
        return gram.block(self.block_rows, count, self.smo.block, self.smo.stride)

    cdef void solve_round(self) noexcept nogil:
        self.round_steps = self.smo.solve(self.round)

    cdef void end_round(self) noexcept nogil:
        """Take SMO's coefficients, and make their moves the terms."""
        cdef Py_ssize_t i, variable, count = self.set.working_count
        cdef const Py_ssize_t* working = self.posed
        cdef const Variable* local = self.smo.variables
        self.steps += self.round_steps
        self.rounds += 1
        for i in range(count):
            variable = self.set.variables[working[i]]
            self.add_term(variable, self.coefs[variable] - local[i].coef)
            self.coefs[variable] = local[i].coef
            self.set.set_state(working[i], local[i].coef, local[i].lower, local[i].upper)
        self.stalled = self.terms == 0

    cdef void keep_free_rows(self) noexcept nogil:
        """Without the free rows of the last set, rounds zigzag and take several times as long."""
        self.set.release(self.set.capacity - self.set.fresh)
        self.crowded = self.set.working_count == self.set.capacity - self.set.fresh

    cdef int descend_on_front(self, Gram gram, Py_ssize_t front, Py_ssize_t active,
                              double tolerance) except -1 nogil:
        """Solve for the first `front` rows alone, then bring the other active ones up to date."""
        cdef Py_ssize_t i, variable
        cdef Earlier* earlier = <Earlier*>PyMem_RawMalloc(front * sizeof(Earlier))
        if earlier == NULL:
            raise MemoryError
        try:
            for i in range(front):
                earlier[i] = Earlier(self.set.variables[i], self.coefs[self.set.variables[i]])
            self.descend(gram, front, tolerance)
            for i in range(front):
                variable = earlier[i].variable
                self.add_term(variable, earlier[i].coef - self.coefs[variable])
        finally:
            PyMem_RawFree(earlier)
        self.apply_terms(gram, front, active)
        if self.local:
            self.set.merge(front, active)
        return 0

    cdef int verify(self, Gram exact, double error, double tolerance) except -1 nogil:
        """Finish in float64, from residuals that may be wrong by `error`.

        Only a row within that error of violating needs its residual computed afresh. Those rows
        also measure the error, and raise the bound if it was too small.
        """
        cdef Py_ssize_t i, front
        cdef double* before = <double*>self.set.spare
        if self.stalled:
            self.stalled = False
            self.set.select(self.set.count)
        while not self.stalled:
            front = self.set.gather_near(self.set.count, error, VERIFIED, self.set.count)
            if front == 0 and not self.set.top - self.set.bottom > tolerance:
                break
            memcpy(before, self.set.residuals, front * sizeof(double))
            self.recompute(exact, front)
            for i in range(front):
                self.set.states[i] = self.set.states[i] | VERIFIED
                error = max(error, ERROR_FACTOR * fabs(self.set.residuals[i] - before[i]))
            if self.local:
                self.set.merge(front, self.set.count)
            self.descend(exact, self.set.count, tolerance)
        return 0

    cdef double rounding(self, Gram gram) noexcept nogil:
        """Estimate the most that the entries' errors move a residual.

        Rounding errors are independent. Those of skipped entries are not, so they are summed.
        """
        cdef Py_ssize_t i
        cdef double largest = 0, squares = 0, total = 0
        for i in range(self.set.count):
            largest = max(largest, fabs(self.coefs[i]))
            total += fabs(self.coefs[i])
        for i in range(self.set.count if largest else 0):
            squares += (self.coefs[i] / largest) ** 2
        return 2 * gram.error * largest * sqrt(squares) + gram.cutoff * total

    cdef int recompute(self, Gram gram, Py_ssize_t count) except -1 nogil:
        """Set the first `count` residuals to target - Kβ."""
        cdef Py_ssize_t i, done = 0, supporting = 0
        for i in range(count):
            self.set.residuals[i] = self.target[self.set.variables[i]]
            self.weights[i] = -self.coefs[self.set.variables[i]]
            supporting += self.weights[i] != 0
        if supporting > SYMMETRIC_SHARE * count and gram.gains_by_symmetry(count):
            gram.add_own_product(self.set.rows, count, self.weights, self.set.residuals)
            done = count
        for i in range(done, self.set.count):
            self.add_term(self.set.variables[i], -self.coefs[self.set.variables[i]])
        return self.apply_terms(gram, 0, count)

    cdef inline void add_term(self, Py_ssize_t variable, double weight) noexcept nogil:
        self.columns[self.terms], self.weights[self.terms] = self.row_of[variable], weight
        self.terms += weight != 0

    cdef int add_terms_to(self, Gram gram, Py_ssize_t first, Py_ssize_t last) except -1 nogil:
        """Add the terms, times their columns of K, to the residuals at these positions."""
        return gram.add_product(self.set.rows + first, last - first, self.columns, self.weights,
                                self.terms, self.set.residuals + first)

    cdef int apply_terms(self, Gram gram, Py_ssize_t first, Py_ssize_t last) except -1 nogil:
        """Do that for the last rows that need them, and drop the terms."""
        self.add_terms_to(gram, first, last)
        self.terms = 0
        return 0

    cdef int report(self) except -1 with gil:
        """Tell the watcher how far the solve has come, and stop if it says so."""
        self.next_watch = INFINITY  # the watcher may itself use the pool
        if self.watch(self.steps, self.set.top - self.set.bottom):
            raise Stopped
        self.next_watch = now() + WATCH_SECONDS
        return 0
