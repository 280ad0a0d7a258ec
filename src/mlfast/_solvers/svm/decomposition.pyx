"""The outer level of the SVM solver: rounds of SMO, shrinking, and the final check in float64.

It minimises ½ βᵀKβ - targetᵀβ + ε‖β‖₁ over lower ≤ β ≤ upper, keeping Σβ. The residuals of the
active rows are always up to date. Shrinking is a recursion: solve for the rows that can still
violate, pass their moves on to the rest, and look again. So the solver ends only after it has seen
the gap over all rows.
"""

cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.time cimport monotonic
from libc.math cimport fabs, sqrt
from libc.string cimport memcpy

from mlfast._kernel.gram cimport Gram
from mlfast._runtime.memory cimport allocate
from mlfast._runtime.pool cimport checkpoint
from mlfast._solvers.svm.active_set cimport VERIFIED, ActiveSet
from mlfast._solvers.svm.smo cimport Smo, Variable

# A round narrows its own gap by this factor. More would be undone by the rows outside it.
cdef double REDUCTION = 0.3
# When the free rows do not all fit in the working set, the rounds creep along a valley. They then
# solve more closely, and move this much too far, as in successive over-relaxation.
cdef double CROWDED_REDUCTION = 0.2
cdef double OVERSHOOT = 1.35
# Shrinking must leave at most this share of the rows, which also bounds the recursion.
cdef double SHRINK_TO = 0.7
# Among rows of which this share support, half of the square is less than their columns.
cdef double SYMMETRIC_SHARE = 0.7
# float32 residuals are good to about this.
cdef double ROUGH_GAP = 1e-4
# A watcher needs the GIL, so after the first rounds it is called only this often.
cdef double WATCH_SECONDS = 0.02

cdef enum:
    WATCHED_ROUNDS = 8
    STEPS_PER_ROW = 10  # in a round, unless the working set holds every active row
    STEPS_PER_ROW_ALONE = 200

cdef struct Earlier:
    Py_ssize_t variable
    double coef


@cython.final
cdef class Decomposition:
    """One solve over these rows of a kernel matrix. It improves the feasible `coefs` in place.

    A working set has up to `width` rows, of which `fresh` are new in each round.
    """

    cdef readonly double bound, largest_target  # in magnitude
    cdef readonly long long steps
    cdef readonly bint stopped  # by the budget or the watcher
    cdef readonly bint stalled  # no step can be represented in this precision
    cdef const Py_ssize_t[::1] row_of
    cdef const double[::1] target, lower, upper
    cdef double[::1] coefs
    cdef double epsilon, next_watch
    cdef bint shrinking, crowded
    cdef long long budget, rounds
    cdef object watch
    cdef Smo smo
    cdef ActiveSet set
    cdef list arrays
    # The terms of a product with the kernel matrix.
    cdef Py_ssize_t* columns
    cdef double* weights
    cdef Py_ssize_t terms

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
        self.columns = <Py_ssize_t*>allocate(self.arrays, count * sizeof(Py_ssize_t))
        self.weights = <double*>allocate(self.arrays, count * sizeof(double))
        for i in range(count):
            self.set.set_state(i, coefs[i], lower[i], upper[i])
            self.bound = max(self.bound, upper[i], -lower[i])
            self.largest_target = max(self.largest_target, fabs(target[i]))

    def run(self, Gram rough, Gram exact not None, double tolerance,
            double[::1] residuals not None, bint known):
        """Solve with `rough` if there is one, and finish with `exact`.

        Set `residuals`, which are `known` if they already hold those of the start, to float32's
        accuracy. Return the intercept, and how far rounding may have moved a residual.
        """
        cdef Py_ssize_t i, count = self.set.count
        cdef Py_ssize_t size = exact.count if rough is None else min(exact.count, rough.count)
        cdef bint twice = rough is not None
        if residuals.shape[0] != count:
            raise ValueError("The problem's vectors differ in length.")
        for i in range(count):
            self.set.residuals[i] = residuals[i]
            if not 0 <= self.row_of[i] < size:
                raise ValueError("The problem's rows are not those of its kernel matrix.")
        with nogil:
            if twice:
                if not known:
                    self.recompute(rough, count)
                # The margin lets most problems pass the check without another step.
                self.descend(rough, count, max(0.9 * tolerance, ROUGH_GAP))
                self.verify(exact, self.rounding(rough), tolerance)
            else:
                self.recompute(exact, count)
                self.descend(exact, count, tolerance)
            for i in range(count):
                residuals[self.set.variables[i]] = self.set.residuals[i]
        return self.set.intercept(), self.rounding(exact)

    cdef int descend(self, Gram gram, Py_ssize_t active, double tolerance) except -1 nogil:
        """Narrow the gap among the first `active` rows to `tolerance`, if it can."""
        cdef Py_ssize_t front, most = <Py_ssize_t>(SHRINK_TO * active)
        while not self.stopped and not self.stalled:
            self.set.select(active)
            if not self.set.top - self.set.bottom > tolerance:
                break
            if self.steps >= self.budget or self.is_told_to_stop():
                self.stopped = True
                break
            front = active
            if (self.shrinking and active > self.smo.capacity
                    and self.set.share_near(active) < SHRINK_TO):
                front = self.set.gather_near(active, 0, 0, most)
            if front <= most:
                self.descend_on_front(gram, front, active, tolerance)
            else:
                self.run_round(gram, active, tolerance)
        self.set.release(0)
        return 0

    cdef int run_round(self, Gram gram, Py_ssize_t active, double tolerance) except -1 nogil:
        """Run SMO on the working set, and pass its moves on to the active residuals."""
        cdef Py_ssize_t i, variable, count = self.set.working_count
        cdef const Py_ssize_t* working = self.set.working
        cdef double gap = self.set.top - self.set.bottom, middle = self.set.bottom + gap / 2
        cdef bint alone = count == active, crowded = self.crowded and not alone
        cdef double scale = OVERSHOOT if crowded else 1  # of the slopes that SMO is shown
        cdef double goal = (max(0.9 * tolerance, 1e-3 * gap) if alone else
                            max(tolerance / 2, (CROWDED_REDUCTION if crowded else REDUCTION) * gap))
        cdef Variable* local = self.smo.variables
        for i in range(count):
            variable = self.set.variables[working[i]]
            self.columns[i] = self.row_of[variable]
            local[i] = Variable(self.coefs[variable], self.lower[variable], self.upper[variable],
                                scale * (self.set.residuals[working[i]] - middle))
        gram.block(self.columns, count, self.smo.block, self.smo.stride)
        self.steps += self.smo.solve(
            count, gram.single, scale * self.epsilon, scale * gap, scale * goal,
            min(self.budget - self.steps,
                count * (STEPS_PER_ROW_ALONE if alone else STEPS_PER_ROW)))
        self.rounds += 1
        for i in range(count):
            variable = self.set.variables[working[i]]
            self.add_term(variable, self.coefs[variable] - local[i].coef)
            self.coefs[variable] = local[i].coef
            self.set.set_state(working[i], local[i].coef, local[i].lower, local[i].upper)
        self.stalled = self.terms == 0
        self.apply_terms(gram, 0, active)
        # Without the free rows of the last set, the rounds zigzag and take several times as long.
        self.set.release(self.set.capacity - self.set.fresh)
        self.crowded = self.set.working_count == self.set.capacity - self.set.fresh
        return 0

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
            if self.stopped:
                return 0
            for i in range(front):
                variable = earlier[i].variable
                self.add_term(variable, earlier[i].coef - self.coefs[variable])
        finally:
            PyMem_RawFree(earlier)
        return self.apply_terms(gram, front, active)

    cdef int verify(self, Gram exact, double doubt, double tolerance) except -1 nogil:
        """Finish in float64, from residuals that may be wrong by `doubt`.

        Only a row within that doubt of violating needs its residual computed afresh. Those rows
        also measure the error, and widen the doubt if it was too small.
        """
        cdef Py_ssize_t i, front
        cdef double* rough = <double*>self.set.spare
        if self.stalled:
            self.stalled = False
            self.set.select(self.set.count)
        while not self.stopped and not self.stalled:
            front = self.set.gather_near(self.set.count, doubt, VERIFIED, self.set.count)
            if front == 0 and not self.set.top - self.set.bottom > tolerance:
                break
            memcpy(rough, self.set.residuals, front * sizeof(double))
            self.recompute(exact, front)
            for i in range(front):
                self.set.states[i] = self.set.states[i] | VERIFIED
                doubt = max(doubt, 4 * fabs(self.set.residuals[i] - rough[i]))
            self.descend(exact, self.set.count, tolerance)
        return 0

    cdef double rounding(self, Gram gram) noexcept nogil:
        """Estimate the most that the entries' errors, which are independent, move a residual."""
        cdef Py_ssize_t i
        cdef double largest = 0, squares = 0
        for i in range(self.set.count):
            largest = max(largest, fabs(self.coefs[i]))
        for i in range(self.set.count if largest else 0):
            squares += (self.coefs[i] / largest) ** 2
        return 2 * gram.error * largest * sqrt(squares)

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

    cdef int apply_terms(self, Gram gram, Py_ssize_t first, Py_ssize_t last) except -1 nogil:
        """Add the terms, times their columns of K, to the residuals at these positions."""
        cdef Py_ssize_t terms = self.terms
        self.terms = 0
        return gram.add_product(self.set.rows + first, last - first, self.columns, self.weights,
                                terms, self.set.residuals + first)

    cdef int is_told_to_stop(self) except -1 nogil:
        checkpoint()
        if self.watch is None or (self.rounds > WATCHED_ROUNDS and monotonic() < self.next_watch):
            return False
        self.next_watch = monotonic() + WATCH_SECONDS
        with gil:
            return bool(self.watch(self.steps, self.set.top - self.set.bottom))
