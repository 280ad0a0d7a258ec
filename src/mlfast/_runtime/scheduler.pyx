"""The pool's workers, and which job each of them helps with.

The thread that opens a job, its owner, always works on it, so no job waits for a worker and none
can deadlock. A task may open a job of its own. A worker joins a job only while a core is spare and
every enclosing job is below its number of threads. It takes the caller that has the fewest threads,
and of that caller's jobs the oldest, whose tasks are the largest. While it helps, it
runs on the cores that are open to that caller.
"""

import os

from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree, PyMem_RawMalloc
from libc.string cimport memset

from mlfast._runtime.atomics cimport spin_pause, word_add, word_load, word_swap
from mlfast._runtime.clock cimport now


cdef extern from "pythread.h" nogil:
    ctypedef void* Lock "PyThread_type_lock"
    Lock PyThread_allocate_lock()
    void PyThread_free_lock(Lock)
    bint PyThread_acquire_lock(Lock, bint wait)
    bint PyThread_acquire_lock_timed(Lock, long long microseconds, bint interruptible)
    void PyThread_release_lock(Lock)


cdef extern from "os_threads.h" nogil:
    """
    static THREAD_LOCAL void* innermost;
    static THREAD_LOCAL int occupations;
    Py_EXPORTED_SYMBOL int mlfast_scheduler = 1; /* threadpoolctl knows this library by it */
    """
    ctypedef struct os_thread:
        void (*run)(void*) noexcept nogil
    ctypedef struct core_mask:
        pass
    void read_mask(core_mask*)
    void adopt_mask(core_mask* own, const core_mask*)
    int count_mask(const core_mask*)
    bint start_thread(os_thread*)
    void join_thread(os_thread*)
    void* innermost  # the job that this thread is working on
    int occupations  # this thread's calls of `occupy` that have yet to end
    bint is_python_running "Py_IsInitialized"()


# A solver's serial phase between two jobs is shorter than this, and waking costs about 50 µs.
cdef double SPIN_SECONDS = 300e-6

cdef enum:
    LOCK_TRIES = 400  # about 20 µs, in which 64 workers can each take their turn
    NAP_MICROSECONDS = 20_000  # a sleeping owner looks for Ctrl-C this often
    # In a batch, a caller that leaves is back this soon. A worker on its core would be in its way.
    RETURN_MICROSECONDS = 500
    WAKES = 2  # by one thread at a time. Those wake others, so 64 are up after six steps.

cdef struct Worker:
    os_thread thread
    Lock wake
    bint retired
    core_mask mask
    Worker* next_asleep

cdef struct PlacedJob:
    Job job
    core_mask mask  # its owner's, when it was posted

cdef atomic_word cores = 1
cdef atomic_word cores_affinity = 0  # that of the caller who set `cores`
cdef atomic_word callers = 0  # the user's threads that are inside the library
cdef atomic_word running = 0  # callers and workers that hold a core
cdef atomic_word appeals = 0  # counts the times that a caller found no core for its share
cdef atomic_word expected_until = 0  # in microseconds: till then, one core is kept for a caller

# These change only under the lock.
cdef Lock mutex = PyThread_allocate_lock()
cdef Job* newest = NULL  # of the posted jobs
cdef Worker* asleep = NULL
cdef atomic_word posted = 0
cdef atomic_word searching = 0  # workers that are awake and have no job
cdef atomic_word vacancies = 0  # how many of them could have joined one, at the last `unlock`


def affinity():
    """Return how many cores this thread may run on, or 0 if threads do not differ in that."""
    cdef core_mask mask
    read_mask(&mask)
    return count_mask(&mask)


def set_cores(int count, int affinity):
    """Say how many cores all callers share, as counted by a caller with this `affinity`.

    A caller that is pinned to fewer cores takes none from others that are inside the library.
    """
    cdef bint is_alone = word_load(&callers) <= (occupations > 0)
    if affinity < word_load(&cores_affinity) and not is_alone:
        return
    if count != word_load(&cores) or affinity != word_load(&cores_affinity):
        word_swap(&cores, count)
        word_swap(&cores_affinity, affinity)


cdef void lock() noexcept nogil:
    for _ in range(LOCK_TRIES):
        if PyThread_acquire_lock(mutex, False):
            return
        spin_pause()
    PyThread_acquire_lock(mutex, True)


cdef void unlock() noexcept nogil:
    """Let go of the lock, and call workers for any vacancies."""
    global asleep
    cdef Worker* called[WAKES]
    cdef Job* job = newest
    cdef long long i, wanted = 0
    while job != NULL:
        wanted += max(min(workers_wanted(job), spare_cores(job) - wanted), 0)
        job = job.older
    if wanted != word_load(&vacancies):
        word_swap(&vacancies, wanted)
    wanted = min(wanted - word_load(&searching), WAKES)
    for i in range(wanted):
        word_add(&searching, 1)
        called[i] = asleep
        if asleep != NULL:
            asleep = asleep.next_asleep
    PyThread_release_lock(mutex)
    for i in range(wanted):
        if called[i] != NULL:
            PyThread_release_lock(called[i].wake)
        elif not start_worker():  # the jobs run on the threads that exist
            word_add(&searching, -1)


cdef inline long long spare_cores(const Job* job) noexcept nogil:
    return max(word_load(&cores), job.root.threads) - word_load(&running)


cdef long long workers_wanted(Job* job) noexcept nogil:
    """Return how many more workers the job could use, were there cores for them."""
    cdef long long wanted = min(job.chunks - word_load(&job.next_chunk),
                                job.width - 1 - word_load(&job.helpers))
    while job != NULL and wanted > 0:
        if word_load(&job.cancelled):
            return 0
        wanted = min(wanted, job.threads - word_load(&job.size))
        job = job.parent
    return max(wanted, 0)


cdef inline bint exceeds_share(long long threads, int expected) noexcept nogil:
    return threads * (word_load(&callers) + expected) > word_load(&cores)


cdef void count_thread(Job* job, int change) noexcept nogil:
    word_add(&running, change)
    while job != NULL:
        word_add(&job.size, change)
        job = job.parent


# What a worker does.

cdef Job* neediest() noexcept nogil:
    cdef Job* best = NULL
    cdef Job* job = newest
    while job != NULL:
        if workers_wanted(job) and spare_cores(job) > 0 and (
                best == NULL or word_load(&job.root.size) <= word_load(&best.root.size)):
            best = job
        job = job.older
    return best


cdef void help_with(Worker* worker, Job* job) noexcept nogil:
    """Run chunks until there are none, or another caller needs the core. Hold the lock around."""
    global innermost
    cdef long long appeals_seen = word_load(&appeals)
    cdef Py_ssize_t chunk
    cdef int slot = 1
    while job.slot_is_taken[slot]:
        slot += 1
    job.slot_is_taken[slot] = True
    word_add(&searching, -1)
    word_add(&job.helpers, 1)
    count_thread(job, 1)
    unlock()

    adopt_mask(&worker.mask, &(<PlacedJob*>job).mask)
    innermost = job
    while word_load(&appeals) == appeals_seen or not exceeds_share(word_load(&job.root.size), 0):
        halt_at_exit()
        chunk = claim(job)
        if chunk < 0:
            break
        job.task(job.context, chunk, slot)
    innermost = NULL

    lock()
    job.slot_is_taken[slot] = False
    word_add(&searching, 1)
    if word_add(&job.helpers, -1) == 1 and job.finished != NULL:
        PyThread_release_lock(job.finished)  # the owner takes over this thread's core
    else:
        count_thread(job, -1)


cdef bint spin_for_vacancy(double deadline) noexcept nogil:
    while not word_load(&vacancies):
        if now() > deadline or word_load(&running) >= word_load(&cores):
            return False
        spin_pause()
    return True


cdef void serve(void* argument) noexcept nogil:
    global asleep, occupations
    cdef Worker* worker = <Worker*>argument
    cdef Job* job
    cdef double deadline = now() + SPIN_SECONDS
    cdef bint stays_awake = True
    occupations = 1  # its core is counted when it joins a job
    lock()
    while True:
        job = neediest()
        if job != NULL:
            help_with(worker, job)
            deadline = now() + SPIN_SECONDS
            stays_awake = True
        elif stays_awake:
            unlock()
            stays_awake = spin_for_vacancy(deadline)
            lock()
        else:
            worker.next_asleep = asleep
            asleep = worker
            word_add(&searching, -1)
            unlock()
            PyThread_acquire_lock(worker.wake, True)
            if worker.retired:
                return
            deadline = now() + SPIN_SECONDS
            stays_awake = True
            lock()


cdef Lock held_lock() noexcept nogil:
    """Return a lock to sleep on, or NULL if there is no memory for one."""
    cdef Lock held = PyThread_allocate_lock()
    if held != NULL:
        PyThread_acquire_lock(held, False)
    return held


cdef bint start_worker() noexcept nogil:
    cdef Worker* worker = <Worker*>PyMem_RawCalloc(1, sizeof(Worker))
    if worker == NULL:
        return False
    worker.thread.run = serve
    worker.wake = held_lock()
    if worker.wake != NULL:
        if start_thread(&worker.thread):
            return True
        PyThread_free_lock(worker.wake)
    PyMem_RawFree(worker)
    return False


# What an owner does: open, then offer and claim in turn, then close.

cdef Job* open_job(Body task, void* context, Py_ssize_t chunks, int width,
                   int threads) except NULL nogil:
    """Return a job, of which this thread has claimed the first chunk."""
    global innermost
    cdef Job* job = <Job*>PyMem_RawMalloc(sizeof(PlacedJob))
    if job == NULL:
        with gil:
            raise MemoryError
    job.task = task
    job.context = context
    job.chunks = chunks
    job.next_chunk = 1
    job.width = <int>min(width, threads, chunks, MOST_THREADS)
    job.threads = threads
    job.parent = <Job*>innermost
    job.root = job if job.parent == NULL else job.parent.root
    job.posted = False
    job.cancelled = 0
    job.size = 1
    job.helpers = 0
    job.finished = NULL
    memset(job.slot_is_taken, 0, job.width)
    innermost = job
    occupy()
    return job


cdef void offer(Job* job, bint always) noexcept nogil:
    """Post the job for workers to join.

    Unless `always`, do so only if one could come now. On a full machine a job then costs no lock.
    """
    global newest
    if job.posted or job.width < 2 or not is_python_running():
        return
    cdef bint expected = 1e6 * now() < word_load(&expected_until)
    cdef long long wanted = workers_wanted(job)
    cdef long long spare = spare_cores(job) - expected
    cdef bint is_owed = (
        wanted > spare and not exceeds_share(word_load(&job.root.size) + 1, expected))
    if always or is_owed or (wanted and spare > 0):
        read_mask(&(<PlacedJob*>job).mask)
        lock()
        job.older = newest
        newest = job
        job.posted = True
        word_add(&posted, 1)
        if is_owed and word_load(&callers) > 1:
            word_add(&appeals, 1)
        unlock()


cdef Py_ssize_t claim(Job* job) noexcept nogil:
    """Return the next chunk, or -1 if there is none or this job or an enclosing one has failed."""
    cdef Py_ssize_t chunk = word_add(&job.next_chunk, 1)
    return -1 if chunk >= job.chunks or is_cancelled(job) else chunk


cdef bint await_helpers(Job* job) noexcept nogil:
    """Wait a while for the last chunks, and return whether they are done.

    An owner that falls asleep gives up its core, to the jobs nested in those chunks for example.
    """
    global newest
    cdef double deadline
    cdef Job** link = &newest
    if not job.posted:
        return True
    if job.finished == NULL:
        deadline = now() + SPIN_SECONDS
        while word_load(&job.helpers) and now() < deadline:
            spin_pause()
    elif not PyThread_acquire_lock_timed(job.finished, NAP_MICROSECONDS, False):
        return False
    lock()
    if word_load(&job.helpers):
        job.finished = held_lock()
        if job.finished != NULL:
            count_thread(job, -1)
    else:
        while link[0] != job:
            link = &link[0].older
        link[0] = job.older
        job.posted = False
        word_add(&posted, -1)
    unlock()
    return not job.posted


cdef void close_job(Job* job) noexcept nogil:
    """Free the job. If it is unfinished, cancel it first and wait for its workers to leave."""
    global innermost
    if job.posted:
        word_swap(&job.cancelled, 1)
        while not await_helpers(job):
            pass
    if job.finished != NULL:
        PyThread_free_lock(job.finished)
    innermost = job.parent
    PyMem_RawFree(job)
    vacate()


cdef Job* current_job() noexcept nogil:
    return <Job*>innermost


cdef int core_count() noexcept nogil:
    return <int>word_load(&cores)


cdef void occupy() noexcept nogil:
    """Count this thread as a caller, which holds a core, until `vacate`."""
    global occupations
    occupations += 1
    if occupations == 1:
        word_add(&callers, 1)
        if word_add(&running, 1) >= word_load(&cores):
            word_add(&appeals, 1)


cdef void vacate() noexcept nogil:
    global occupations
    occupations -= 1
    if occupations == 0:
        if word_add(&callers, -1) > 1:
            word_swap(&expected_until, <long long>(1e6 * now()) + RETURN_MICROSECONDS)
        word_add(&running, -1)
        if word_load(&posted):
            lock()
            unlock()


# The end of the process, and forks.

cdef void halt_at_exit() noexcept nogil:
    """Stop this thread for good if Python is shutting down, when taking the GIL could crash."""
    cdef Lock for_ever
    while not is_python_running():
        for_ever = held_lock()
        if for_ever != NULL:
            PyThread_acquire_lock(for_ever, True)


def _retire_idle_workers():
    """End them before a fork, which Python warns of in a process that has other threads."""
    global asleep
    cdef Worker* worker
    cdef Worker* others
    with nogil:
        while word_load(&searching) and not word_load(&posted):  # they are about to fall asleep
            spin_pause()
        lock()
        others = asleep
        asleep = NULL
        unlock()
        while others != NULL:
            worker = others
            others = others.next_asleep
            worker.retired = True
            PyThread_release_lock(worker.wake)
            join_thread(&worker.thread)
            PyThread_free_lock(worker.wake)
            PyMem_RawFree(worker)


def _forget_other_threads():
    """Only the forking thread lives on in a child, and another may have held the lock."""
    global mutex, newest, asleep, innermost, posted, searching, vacancies, callers, running
    mutex = PyThread_allocate_lock()
    newest = NULL
    asleep = NULL
    innermost = NULL
    posted = searching = vacancies = 0
    callers = running = occupations > 0


if os.name == "posix":
    os.register_at_fork(before=_retire_idle_workers, after_in_child=_forget_other_threads)
