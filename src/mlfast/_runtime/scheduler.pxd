from libc.stdint cimport uint8_t

from mlfast._runtime.atomics cimport atomic_word, word_load

ctypedef void (*Body)(void* context, Py_ssize_t chunk, int slot) noexcept nogil  # a `pool.Task`

cdef enum:
    MOST_THREADS = 1024  # in one job

# A job is on the heap: at exit Python ends a daemon thread wherever it next takes the GIL, and
# workers may then still be reading that thread's job.
cdef struct Job:
    Body task
    void* context
    Py_ssize_t chunks
    int width  # the most of its chunks that may run at once
    int threads  # the most threads that may be in it and in the jobs nested in it
    Job* parent  # the job of the task that opened it
    Job* root
    bint posted
    atomic_word cancelled
    # These change only under the scheduler's lock.
    atomic_word size  # threads in it and in the jobs nested in it
    atomic_word helpers
    Job* older  # in the list of posted jobs
    void* finished  # the lock that its owner sleeps on, if it does
    uint8_t slot_is_taken[MOST_THREADS]  # which also keeps the busy counter on its own cache line
    atomic_word next_chunk

cdef Job* open_job(Body task, void* context, Py_ssize_t chunks, int width,
                   int threads) except NULL nogil
cdef void offer(Job* job, bint always) noexcept nogil
cdef Py_ssize_t claim(Job* job) noexcept nogil
cdef bint await_helpers(Job* job) noexcept nogil
cdef void close_job(Job* job) noexcept nogil
cdef Job* current_job() noexcept nogil
cdef int core_count() noexcept nogil
cdef void occupy() noexcept nogil
cdef void vacate() noexcept nogil
cdef void halt_at_exit() noexcept nogil


cdef inline bint is_cancelled(Job* job) noexcept nogil:
    while job != NULL and not word_load(&job.cancelled):
        job = job.parent
    return job != NULL
