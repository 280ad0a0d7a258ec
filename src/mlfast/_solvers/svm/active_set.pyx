"""The SVM solver's view of its rows: which violate the optimality conditions, and by how much.

With the residual r = target - Kβ, β is optimal when no gain from raising a coefficient exceeds any
loss from lowering one. The largest excess is the gap. Rows are held by position, with the active
ones first, so that every scan and every update runs over a prefix.
"""

cimport cython
from libc.math cimport INFINITY, isfinite
from libc.string cimport memcpy

from mlfast._runtime.memory cimport allocate
from mlfast._solvers.svm.shortlist cimport Shortlist, offer, trim

cdef enum:
    SCAN_RUN = 512  # rows offered to the shortlists between two looks at their length
    SAMPLE_ROWS = 256
    # The worst violators tend to be neighbours, and mending a few of them mends the rest. So they
    # get a quarter of the free room, and the worst of a thin sample of the rows get the remainder.
    # On eight public sets that cut the kernel entries by a sixth, and the rounds by up to half.
    WORST_SHARE = 4
    SAMPLE_FACTOR = 6  # rows in the sample for each fresh one

ctypedef fused Item:
    Py_ssize_t
    double
    uint8_t


cdef inline double gain(ActiveSet rows, Py_ssize_t position) noexcept nogil:
    return rows.residuals[position] + rows.rise[rows.states[position]]


cdef inline double loss(ActiveSet rows, Py_ssize_t position) noexcept nogil:
    return rows.residuals[position] + rows.fall[rows.states[position]]


cdef void scatter(Item* items, const Py_ssize_t* places, Py_ssize_t count,
                  char* spare) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        (<Item*>spare)[places[i]] = items[i]
    memcpy(items, spare, count * sizeof(Item))


@cython.final
cdef class ActiveSet:
    """These rows of a kernel matrix, and a working set of up to `capacity` of them.

    The caller sets the states and the residuals.
    """

    def __init__(self, const Py_ssize_t[::1] rows not None, Py_ssize_t capacity, Py_ssize_t fresh,
                 double epsilon):
        cdef Py_ssize_t i, count = rows.shape[0]
        if capacity < count and not 2 * WORST_SHARE <= fresh <= capacity:
            raise ValueError("A working set needs room for its fresh rows.")
        self.count, self.capacity, self.fresh, self.arrays = count, capacity, fresh, []
        self.variables = <Py_ssize_t*>allocate(
            self.arrays, (3 * count + capacity) * sizeof(Py_ssize_t))
        self.rows, self.places = self.variables + count, self.variables + 2 * count
        self.working = self.variables + 3 * count
        self.residuals = <double*>allocate(self.arrays, 2 * count * sizeof(double) + count)
        self.spare = <char*>(self.residuals + count)
        self.states = <uint8_t*>(self.residuals + 2 * count)
        self.candidates = <Candidate*>allocate(
            self.arrays, 2 * (2 * capacity + SCAN_RUN) * sizeof(Candidate))
        for i in range(STATES):
            self.rise[i] = (epsilon if i & NEGATIVE else -epsilon) if i & CAN_RISE else -INFINITY
            self.fall[i] = (-epsilon if i & POSITIVE else epsilon) if i & CAN_FALL else INFINITY
        for i in range(count):
            self.variables[i], self.rows[i], self.states[i] = i, rows[i], 0

    cdef void set_state(self, Py_ssize_t position, double coef, double lower,
                        double upper) noexcept nogil:
        self.states[position] = (
            self.states[position] & (CHOSEN | VERIFIED) | (coef < upper) * CAN_RISE
            | (coef > lower) * CAN_FALL | (coef > 0) * POSITIVE | (coef < 0) * NEGATIVE)

    cdef void choose(self, Py_ssize_t position) noexcept nogil:
        if not self.states[position] & CHOSEN:
            self.states[position] |= CHOSEN
            self.working[self.working_count] = position
            self.working_count += 1

    cdef void choose_worst(self, Py_ssize_t first, Py_ssize_t active, Py_ssize_t step,
                           Py_ssize_t wanted) noexcept nogil:
        """Add the `wanted` best risers, and as many fallers, among every `step`th active row."""
        cdef Shortlist risers = Shortlist(self.candidates, 0, -INFINITY)
        cdef Shortlist fallers = Shortlist(
            self.candidates + 2 * self.capacity + SCAN_RUN, 0, -INFINITY)
        cdef const double* residuals = self.residuals
        cdef const uint8_t* states = self.states
        cdef Py_ssize_t end, i = first
        cdef double up, down
        while i < active:
            end = min(i + step * SCAN_RUN, active)
            while i < end:
                up = residuals[i] + self.rise[states[i]]
                down = -(residuals[i] + self.fall[states[i]])
                if (up > risers.threshold) | (down > fallers.threshold) and not states[i] & CHOSEN:
                    offer(&risers, up, i)
                    offer(&fallers, down, i)
                i += step
            if risers.count > 3 * wanted or i >= active:
                trim(&risers, wanted)
            if fallers.count > 3 * wanted or i >= active:
                trim(&fallers, wanted)
        for i in range(risers.count):
            self.choose(risers.items[i].position)
        for i in range(fallers.count):
            self.choose(fallers.items[i].position)

    cdef void select(self, Py_ssize_t active) noexcept nogil:
        """Add the fresh rows to the working set, and find the gap."""
        cdef Py_ssize_t i, step = active // (SAMPLE_FACTOR * self.fresh)
        cdef Py_ssize_t full = self.working_count + self.fresh
        self.selections += 1
        if active <= self.capacity:
            for i in range(active):
                self.choose(i)
        elif step < 2:
            self.choose_worst(0, active, 1, self.fresh // 2)
        else:
            self.choose_worst(0, active, 1, self.fresh // 2 // WORST_SHARE)
            self.choose_worst(self.selections % step, active, step,
                              (full - self.working_count) // 2)
        self.top, self.bottom = -INFINITY, INFINITY
        for i in range(self.working_count):
            self.top = max(self.top, gain(self, self.working[i]))
            self.bottom = min(self.bottom, loss(self, self.working[i]))

    cdef void release(self, Py_ssize_t most) noexcept nogil:
        """Empty the working set, but for the newest `most` rows that lie between their bounds."""
        cdef Py_ssize_t i, position, kept = 0
        for i in reversed(range(self.working_count)):
            position = self.working[i]
            if kept < most and gain(self, position) == loss(self, position):
                self.places[kept] = position
                kept += 1
            else:
                self.states[position] &= ~CHOSEN
        for i in range(kept):
            self.working[i] = self.places[kept - 1 - i]
        self.working_count = kept

    cdef double share_near(self, Py_ssize_t active) noexcept nogil:
        """Estimate from a sample what share of the active rows could be in a violating pair."""
        cdef Py_ssize_t k, i, near = 0
        for k in range(SAMPLE_ROWS):
            i = k * active // SAMPLE_ROWS
            near += (gain(self, i) >= self.bottom) | (loss(self, i) <= self.top)
        return near / <double>SAMPLE_ROWS

    cdef Py_ssize_t gather_near(self, Py_ssize_t active, double margin, uint8_t barred,
                                Py_ssize_t most) noexcept nogil:
        """Count the active rows, without the `barred` state, that are within `margin` of violating.

        If there are at most `most`, move them to the front and empty the working set.
        """
        cdef double low = min(self.top, self.bottom) - margin
        cdef double high = max(self.top, self.bottom) + margin
        cdef Py_ssize_t i, near, back, front = 0
        for i in range(active):
            self.spare[i] = (((gain(self, i) >= low) | (loss(self, i) <= high))
                             & (self.states[i] & barred == 0))
            front += self.spare[i]
        if front > most:
            return front
        self.release(0)
        back, front = front, 0
        for i in range(active):
            near = self.spare[i]
            self.places[i] = front if near else back
            front += near
            back += 1 - near
        scatter(self.variables, self.places, active, self.spare)
        scatter(self.rows, self.places, active, self.spare)
        scatter(self.residuals, self.places, active, self.spare)
        scatter(self.states, self.places, active, self.spare)
        return front

    cdef double intercept(self) noexcept nogil:
        """Return the mean residual between the bounds, or else the middle of what is allowed."""
        cdef Py_ssize_t i, free = 0
        cdef double total = 0
        for i in range(self.count):
            if gain(self, i) == loss(self, i):
                total += gain(self, i)
                free += 1
        if free:
            return total / free
        if isfinite(self.top) and isfinite(self.bottom):
            return (self.top + self.bottom) / 2
        return self.top if isfinite(self.top) else self.bottom
