"""The process's one thread pool.

The caller always works on its own job, so a job never waits for the pool: when another job holds
it, the caller works alone. Workers sleep when idle, and a forked child starts with none.
"""

import contextvars
import os
import threading

from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport monotonic


cdef extern from "pythread.h" nogil:
    ctypedef void* Lock "PyThread_type_lock"
    Lock PyThread_allocate_lock()
    void PyThread_free_lock(Lock)
    bint PyThread_acquire_lock(Lock, bint wait)
    bint PyThread_acquire_lock_timed(Lock, long long microseconds, bint interruptible)
    void PyThread_release_lock(Lock)
    unsigned long PyThread_start_new_thread(void (*)(void*) noexcept nogil, void*)
    unsigned long PyThread_get_thread_ident()
    const unsigned long PYTHREAD_INVALID_THREAD_ID


cdef extern from "atomics.h" nogil:
    """
    static THREAD_LOCAL atomic_word* enclosing_cancelled;
    static THREAD_LOCAL int occupations;
    """
    ctypedef long long atomic_word
    long long word_load(atomic_word*)
    long long word_add(atomic_word*, long long)
    long long word_swap(atomic_word*, long long)
    bint word_replace(atomic_word*, long long old, long long value)
    void spin_pause()
    # The flag of the pooled job that this thread is working on, so that nested work stops with it.
    atomic_word* enclosing_cancelled
    int occupations  # this thread's calls of `occupy` that have yet to end


cdef enum:
    MAX_WORKERS = 1023

# A solver's serial phase between two jobs is shorter than this, and waking costs about 50 µs.
cdef double SPIN_SECONDS = 300e-6
# Looking for Ctrl-C takes the GIL, which a busy Python thread holds for up to 5 ms.
cdef double SIGNAL_SECONDS = 0.05

cdef enum State:
    SPINNING
    SLEEPING
    CALLED
    WORKING
    AWAITED  # working, and the caller sleeps on `finished`

cdef struct Job:
    Task task
    void* context
    Py_ssize_t chunks
    atomic_word next_chunk
    atomic_word cancelled

cdef struct Worker:
    atomic_word state
    Job* job
    Lock wake
    Lock finished
    bint awaited  # the caller has yet to collect a release of `finished`
    char own_cache_line[96]

cdef Worker workers[MAX_WORKERS]
cdef int started = 0  # changed only by the holder of `taken`
cdef atomic_word taken = 0
cdef atomic_word callers = 0
cdef unsigned long main_thread = threading.main_thread().ident
cdef double next_signal_check = 0


class _Cancelled(BaseException):
    """Unwinds a task whose job has failed on another thread. It never reaches the user."""


cdef int checkpoint() except -1 nogil:
    """Raise if Ctrl-C was pressed or the enclosing job has failed. Cheap enough for any loop."""
    global next_signal_check
    cdef double now
    if enclosing_cancelled != NULL and word_load(enclosing_cancelled):
        raise _Cancelled
    if PyThread_get_thread_ident() == main_thread:
        now = monotonic()
        if now > next_signal_check:
            next_signal_check = now + SIGNAL_SECONDS
            with gil:
                PyErr_CheckSignals()
    return 0


cdef inline bint run_chunk(Job* job, int slot) noexcept nogil:
    cdef Py_ssize_t chunk = word_add(&job.next_chunk, 1)
    if chunk >= job.chunks or word_load(&job.cancelled):
        return False
    job.task(job.context, chunk, slot)
    return True


cdef bint spin_while(Worker* worker, State state) noexcept nogil:
    """Return whether the worker left `state` within the spin time."""
    cdef double deadline = monotonic() + SPIN_SECONDS
    while word_load(&worker.state) == state:
        if monotonic() > deadline:
            return False
        spin_pause()
    return True


cdef void serve(void* argument) noexcept nogil:
    global enclosing_cancelled
    cdef Worker* worker = <Worker*>argument
    while True:
        if not spin_while(worker, SPINNING) and word_replace(&worker.state, SPINNING, SLEEPING):
            PyThread_acquire_lock(worker.wake, True)
        if word_replace(&worker.state, CALLED, WORKING):
            enclosing_cancelled = &worker.job.cancelled
            while run_chunk(worker.job, <int>(worker - workers) + 1):
                pass
            if word_swap(&worker.state, SPINNING) == AWAITED:
                PyThread_release_lock(worker.finished)


cdef bint start_worker() noexcept with gil:
    """Add a worker. If the system refuses, the job runs on those that exist."""
    global started
    cdef Worker* worker = &workers[started]
    worker.state = SPINNING
    worker.awaited = False
    worker.wake = PyThread_allocate_lock()
    worker.finished = PyThread_allocate_lock()
    if worker.wake != NULL and worker.finished != NULL:
        PyThread_acquire_lock(worker.wake, False)
        PyThread_acquire_lock(worker.finished, False)
        if PyThread_start_new_thread(serve, worker) != PYTHREAD_INVALID_THREAD_ID:
            started += 1
            return True
    PyThread_free_lock(worker.wake)
    PyThread_free_lock(worker.finished)
    return False


cdef int dismiss(Worker* worker, bint interruptible) except -1 nogil:
    """Return once the worker has let go of its job. After an interrupt, call it again."""
    if not word_replace(&worker.state, CALLED, SPINNING):
        spin_while(worker, WORKING)
        if word_replace(&worker.state, WORKING, AWAITED):
            worker.awaited = True
        if worker.awaited:
            while not PyThread_acquire_lock_timed(worker.finished, 20_000, False):
                if interruptible:
                    checkpoint()
            worker.awaited = False
    return 0


cdef int run_on_pool(Job* job, int helpers) except -1 nogil:
    """Run the job with up to `helpers` workers, and give the pool back."""
    global enclosing_cancelled
    cdef int i
    cdef bint completed = False
    while started < min(helpers, MAX_WORKERS) and start_worker():
        pass
    helpers = min(helpers, started)
    for i in range(helpers):
        workers[i].job = job
        if word_swap(&workers[i].state, CALLED) == SLEEPING:
            PyThread_release_lock(workers[i].wake)
    enclosing_cancelled = &job.cancelled
    try:
        while run_chunk(job, 0):
            checkpoint()
        enclosing_cancelled = NULL
        for i in range(helpers):
            dismiss(&workers[i], True)
        completed = True
    finally:
        enclosing_cancelled = NULL
        if not completed:
            word_swap(&job.cancelled, 1)
            for i in range(helpers):
                dismiss(&workers[i], False)
        word_swap(&taken, 0)
    return 0


cdef long long occupy() noexcept nogil:
    """Count this thread as using a core until `vacate`. Return how many other callers are."""
    global occupations
    occupations += 1
    return word_add(&callers, 1) if occupations == 1 else word_load(&callers) - 1


cdef void vacate() noexcept nogil:
    global occupations
    occupations -= 1
    if occupations == 0:
        word_add(&callers, -1)


def on_own_core(function, tuple args, dict kwargs):
    """Return `function(*args, **kwargs)`. Meanwhile the pool leaves this thread its core.

    Much of a small fit is serial, and a worker that helped another caller would only displace it.
    """
    occupy()
    try:
        return function(*args, **kwargs)
    finally:
        vacate()


cdef int parallel_for(Task task, void* context, Py_ssize_t chunks, int threads) except -1 nogil:
    """Call `task` once for each chunk, on at most `threads` threads."""
    cdef Job job = Job(task, context, chunks, 0, 0)
    cdef int helpers = <int>min(threads - 1 - occupy(), chunks - 1)
    try:
        if helpers > 0 and word_replace(&taken, 0, 1):
            run_on_pool(&job, helpers)
        else:
            while run_chunk(&job, 0):
                checkpoint()
    finally:
        vacate()
    return 0


cdef class _Map:
    cdef object function, context
    cdef list items, results, errors

    cdef void run(self, Py_ssize_t index) noexcept:
        if self.errors:
            return
        try:
            self.results[index] = self.context.copy().run(self.function, self.items[index])
        except BaseException as error:
            self.errors.append(error)
            if enclosing_cancelled != NULL:
                word_swap(enclosing_cancelled, 1)


cdef void run_item(void* context, Py_ssize_t index, int slot) noexcept with gil:
    (<_Map>context).run(index)


def parallel_map(function, items, int threads):
    """Return `[function(item) for item in items]`, computed on the pool.

    It gains time only where `function` releases the GIL. The first exception stops the other
    items and is raised here.
    """
    cdef _Map work = _Map()
    work.items = list(items)
    cdef Py_ssize_t count = len(work.items)
    if count < 2 or threads < 2 or enclosing_cancelled != NULL:
        return [function(item) for item in work.items]
    work.function = function
    work.context = contextvars.copy_context()
    work.results = [None] * count
    work.errors = []
    try:
        with nogil:
            parallel_for(run_item, <void*>work, count, threads)
    except _Cancelled:
        pass
    if work.errors:
        del work.errors[1:]
        raise work.errors.pop()
    return work.results


def _forget_workers():
    """Only the forking thread lives on in a child, and it becomes the main thread."""
    global started, taken, callers, main_thread
    started = taken = 0
    callers = occupations > 0
    main_thread = PyThread_get_thread_ident()


if os.name == "posix":
    os.register_at_fork(after_in_child=_forget_workers)
