# `slot` is below `threads`, and no two running tasks share one: it indexes per-thread scratch.
ctypedef void (*Task)(void* context, Py_ssize_t chunk, int slot) noexcept nogil
# Work on the calling thread, which may therefore raise.
ctypedef int (*Step)(void* context) except -1 nogil

cdef enum:
    # So many multiply-adds take about 10 µs. Where other threads wait for the GIL, handing it over
    # takes longer than that.
    BRIEF_WORK = 200_000

cdef struct Alarm:
    Step check
    void* context

cdef int parallel_for(Task task, void* context, Py_ssize_t chunks, int threads) except -1 nogil
cdef int parallel_for_with_gil(Task task, void* context, Py_ssize_t chunks, int threads) except -1
cdef int side_by_side(Step step, Task task, void* context, int threads) except -1 nogil
cdef int checkpoint() except -1 nogil
cdef Alarm swap_alarm(Alarm alarm) noexcept nogil
