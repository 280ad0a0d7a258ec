"""Let the threads of a batch of small fits take turns with the GIL, without going to sleep.

A thread that finds the GIL taken sleeps, and waking it takes longer than a small fit's native work.
By then the other thread has the GIL again, so a second thread would gain nothing. But that thread
will soon let go for its next fit. So one thread whose work is done may spin until then.
"""

from mlfast._runtime.atomics cimport atomic_word, spin_pause, word_load, word_swap
from mlfast._runtime.clock cimport now
from mlfast._runtime.scheduler cimport core_count


cdef extern from "pythread.h" nogil:
    """
    #ifdef Py_GIL_DISABLED
    #define HAS_GIL 0
    #else
    #define HAS_GIL 1
    #endif
    """
    bint HAS_GIL
    unsigned long PyThread_get_thread_ident()


# The Python between two small fits takes less than this. It is also the longest wait.
cdef long long TURN_MICROSECONDS = 200

# These are only hints, so a race between them costs no more than one wait.
cdef atomic_word taker = 0  # the thread that last went to take the GIL
cdef atomic_word taken_until = 0
cdef atomic_word spinning_until = 0


cdef inline long long microseconds() noexcept nogil:
    return <long long>(1e6 * now())


cdef void end_turn() noexcept nogil:
    """Say that this thread has let go of the GIL."""
    if word_load(&taker) == <long long>PyThread_get_thread_ident():
        word_swap(&taken_until, 0)


cdef void await_turn() noexcept nogil:
    """Wait while another thread is likely to let go of the GIL soon. The caller then takes it."""
    if not HAS_GIL or core_count() < 2:
        return
    cdef long long time = microseconds(), latest = time + TURN_MICROSECONDS
    if word_load(&spinning_until) <= time < word_load(&taken_until):
        word_swap(&spinning_until, latest)
        while time < min(word_load(&taken_until), latest):
            spin_pause()
            time = microseconds()
        word_swap(&spinning_until, 0)
    word_swap(&taker, <long long>PyThread_get_thread_ident())
    word_swap(&taken_until, time + TURN_MICROSECONDS)
