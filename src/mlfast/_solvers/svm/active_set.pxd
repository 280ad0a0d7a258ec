from libc.stdint cimport uint8_t

from mlfast._data.shortlist cimport Candidate


cdef enum:  # the bits of a row's state
    CAN_RISE = 1
    CAN_FALL = 2
    POSITIVE = 4
    NEGATIVE = 8
    CHOSEN = 16  # it is in the working set
    VERIFIED = 32  # its residual has been computed afresh in float64
    STATES = 64

# A search among `count` rows, `step` apart. They are cut into `groups` equal runs.
cdef struct Scan:
    Py_ssize_t first, step, count, groups


cdef class ActiveSet:
    cdef list arrays
    cdef Py_ssize_t count, capacity, fresh
    cdef int threads

    # By position.
    cdef Py_ssize_t* variables  # which coefficient is there
    cdef Py_ssize_t* rows  # its row of the kernel matrix
    cdef double* residuals
    cdef uint8_t* states

    # What a state adds to the residual to give the gain from rising, or the loss from falling.
    cdef double rise[STATES]
    cdef double fall[STATES]
    cdef double rise_outside[STATES]  # the same, with the working set barred
    cdef double fall_outside[STATES]
    cdef double top, bottom  # the largest gain and the smallest loss, at the last `select`
    cdef Py_ssize_t top_at, bottom_at  # their positions

    cdef Py_ssize_t* working  # positions, the newest last
    cdef Py_ssize_t working_count, selections, windows
    cdef Py_ssize_t sample_start, sample_end  # the run of positions that `next_sample` gave
    cdef Scan scan
    cdef Candidate* risers  # the best of each group
    cdef Candidate* fallers
    cdef Py_ssize_t found  # of each, at their front
    cdef Py_ssize_t* places  # scratch, as is `spare`
    cdef char* spare

    cdef void set_state(self, Py_ssize_t position, double coef, double lower,
                        double upper) noexcept nogil
    cdef void choose(self, Py_ssize_t position) noexcept nogil
    cdef void scan_groups(self, Py_ssize_t start) noexcept nogil
    cdef int find_worst(self, Py_ssize_t first, Py_ssize_t end, Py_ssize_t step,
                        Py_ssize_t wanted) except -1 nogil
    cdef void choose_worst(self) noexcept nogil
    cdef int select(self, Py_ssize_t active) except -1 nogil
    cdef int select_pair(self, Py_ssize_t active) except -1 nogil
    cdef bint is_sampled(self, Py_ssize_t active) noexcept nogil
    cdef int shortlist(self, Py_ssize_t active) except -1 nogil
    cdef void next_sample(self, Py_ssize_t active) noexcept nogil
    cdef int select_in_sample(self, Py_ssize_t full) except -1 nogil
    cdef void find_gap(self) noexcept nogil
    cdef const Py_ssize_t* in_order(self, Py_ssize_t active) noexcept nogil
    cdef void release(self, Py_ssize_t most) noexcept nogil
    cdef double share_near(self, Py_ssize_t active) noexcept nogil
    cdef Py_ssize_t gather_near(self, Py_ssize_t active, double margin, uint8_t barred,
                                Py_ssize_t most) noexcept nogil
    cdef Py_ssize_t gather_window(self, Py_ssize_t active, Py_ssize_t size) noexcept nogil
    cdef void gather_marked(self, Py_ssize_t front, Py_ssize_t active) noexcept nogil
    cdef void merge(self, Py_ssize_t front, Py_ssize_t active) noexcept nogil
    cdef void move_to_places(self, Py_ssize_t active) noexcept nogil
