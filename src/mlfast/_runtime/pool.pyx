"""The process's one thread pool: parallel loops over native tasks and over Python items.

Any number of threads may run loops at once, and a task may run a loop of its own. The `threads` of
a loop bound it together with all the loops inside it. `scheduler` shares out the cores.
"""

import contextvars
import os
import threading

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from libc.math cimport INFINITY

from mlfast._runtime.atomics cimport atomic_word, spin_pause, word_add, word_load, word_swap
from mlfast._runtime.clock cimport now
from mlfast._runtime.scheduler cimport (
    Job,
    await_helpers,
    claim,
    close_job,
    current_job,
    halt_at_exit,
    is_cancelled,
    occupy,
    offer,
    open_job,
    vacate,
)
from mlfast._runtime.turns cimport end_turn


cdef extern from "pythread.h" nogil:
    """
    static THREAD_LOCAL void *alarm_check, *alarm_context;
    """
    unsigned long PyThread_get_thread_ident()
    void* alarm_check
    void* alarm_context


# Looking for Ctrl-C takes the GIL, which a busy Python thread holds for up to 5 ms.
cdef double SIGNAL_SECONDS = 0.05

cdef unsigned long main_thread = threading.main_thread().ident
cdef double next_signal_check = 0


class _Cancelled(BaseException):
    """Unwinds a task whose job has failed on another thread. It never reaches the user."""


cdef int heed_interpreter() except -1 nogil:
    """On the main thread, raise if Ctrl-C was pressed. On any other, halt if Python is exiting."""
    global next_signal_check
    if PyThread_get_thread_ident() != main_thread:
        halt_at_exit()
    elif now() > next_signal_check:
        next_signal_check = now() + SIGNAL_SECONDS
        with gil:
            PyErr_CheckSignals()
    return 0


cdef int checkpoint() except -1 nogil:
    """Raise if Ctrl-C was pressed or an enclosing job has failed. Cheap enough for any loop."""
    heed_interpreter()
    if is_cancelled(current_job()):
        raise _Cancelled
    return sound_alarm()


cdef inline int sound_alarm() except -1 nogil:
    return 0 if alarm_check == NULL else (<Step>alarm_check)(alarm_context)


cdef Alarm swap_alarm(Alarm alarm) noexcept nogil:
    """Set what this thread's checkpoints also call, and return the last setting, to be put back.

    Every loop ends with a checkpoint, so an alarm that raises can stop a long product part way.
    """
    global alarm_check, alarm_context
    cdef Alarm last = Alarm(<Step>alarm_check, alarm_context)
    alarm_check, alarm_context = <void*>alarm.check, alarm.context
    return last


cdef class _TimedCheck:
    cdef object check
    cdef double due

    cdef int call(self) except -1 with gil:
        self.due = INFINITY  # the check may itself use the pool
        try:
            self.check()
        finally:
            self.due = now() + SIGNAL_SECONDS
        return 0


cdef int check_when_due(void* timed) except -1 nogil:
    return (<_TimedCheck>timed).call() if now() > (<_TimedCheck>timed).due else 0


def with_alarm(check, function, *args):
    """Return `function(*args)`. Meanwhile this thread's loops call `check()` about every 50 ms.

    An exception from `check` ends the loop part way, and passes up through `function`. The call
    comes at the end of a loop, and between its chunks on the main thread or with no helpers.
    """
    cdef _TimedCheck timed = _TimedCheck()
    timed.check = check
    timed.due = now() + SIGNAL_SECONDS
    cdef Alarm outer = swap_alarm(Alarm(check_when_due, <void*>timed))
    try:
        return function(*args)
    finally:
        swap_alarm(outer)


cdef inline int run_chunk(Task task, Step first, void* context, Py_ssize_t chunk) except -1 nogil:
    if chunk == 0 and first != NULL:
        return first(context)
    task(context, chunk, 0)
    return 0


cdef int run_job(Task task, void* context, Py_ssize_t chunks, int width, int threads,
                 bint has_long_tasks, Step first=NULL) except -1 nogil:
    """Run up to `width` chunks at once. This thread takes chunk 0, or `first` in its place."""
    cdef Py_ssize_t chunk = 0
    cdef Job* job = open_job(task, context, chunks, width, threads)
    try:
        while chunk >= 0:
            offer(job, has_long_tasks)
            run_chunk(task, first, context, chunk)
            heed_interpreter()
            # An alarm may take the GIL, where any other thread can be ended: see `Job`.
            if not job.posted or PyThread_get_thread_ident() == main_thread:
                sound_alarm()
            chunk = claim(job)
        while not await_helpers(job):
            heed_interpreter()
    finally:
        close_job(job)
    # Raising takes the GIL, so it waits until no worker can be reading this thread's stack.
    return checkpoint()


cdef int parallel_for(Task task, void* context, Py_ssize_t chunks, int threads) except -1 nogil:
    """Call `task` once for each chunk, on at most `threads` threads.

    The calling thread takes chunk 0, and the others start in order.
    """
    cdef Py_ssize_t chunk
    end_turn()
    if chunks > 1 and threads > 1:
        if recording:
            return run_recorded(task, context, chunks, threads, threads)
        return run_job(task, context, chunks, threads, threads, False)
    occupy()
    try:
        for chunk in range(chunks):
            task(context, chunk, 0)
            checkpoint()
    finally:
        vacate()
    return 0


cdef int parallel_for_with_gil(Task task, void* context, Py_ssize_t chunks, int threads) except -1:
    """Do as `parallel_for`, and let go of the GIL unless there is one chunk, which must be short.

    Where other threads wait for the GIL, handing it over takes longer than such a chunk.
    """
    if chunks == 1:
        task(context, 0, 0)
        return 0
    with nogil:
        return parallel_for(task, context, chunks, threads)


cdef int side_by_side(Step step, Task task, void* context, int threads) except -1 nogil:
    """Call `step` on this thread, and `task` meanwhile on a spare one, or else afterwards.

    The loops in `step` get the other threads. If it raises, `task` has ended or will never start.
    """
    if recording and threads > 1:
        return run_recorded(task, context, 2, 2, threads, step)
    return run_job(task, context, 2, 2, threads, False, step)


def on_own_core(function, tuple args, dict kwargs):
    """Return `function(*args, **kwargs)`. Meanwhile the pool leaves this thread its core.

    Much of a small fit is serial, and a worker that helped another caller would only displace it.
    """
    occupy()
    try:
        return function(*args, **kwargs)
    finally:
        vacate()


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
            if current_job() != NULL:
                word_swap(&current_job().cancelled, 1)


cdef void run_item(void* context, Py_ssize_t index, int slot) noexcept with gil:
    (<_Map>context).run(index)


def parallel_map(function, items, int threads, at_once=None):
    """Return `[function(item) for item in items]`, computed on the pool.

    The items and the loops inside them share the `threads`; one thread makes it a plain loop, which
    bounds nothing. No more than `at_once` items are in progress, for when each takes much memory.

    It gains time only where `function` releases the GIL. The first exception stops the other
    items and is raised here.
    """
    cdef _Map work = _Map()
    work.items = list(items)
    cdef Py_ssize_t count = len(work.items)
    cdef int width = threads if at_once is None else max(min(at_once, threads), 1)
    if count == 0 or threads < 2:
        return [function(item) for item in work.items]
    work.function = function
    work.context = contextvars.copy_context()
    work.results = [None] * count
    work.errors = []
    if recording:
        run_recorded(run_item, <void*>work, count, width, threads)
    elif count == 1:  # letting go of the GIL could lose it to another thread for milliseconds
        run_job(run_item, <void*>work, count, width, threads, True)
    else:
        with nogil:
            run_job(run_item, <void*>work, count, width, threads, True)
    if work.errors:
        del work.errors[1:]
        raise work.errors.pop()
    return work.results


# Recording, from which the benchmarks model machines with more cores.

cdef struct Event:
    double time
    Py_ssize_t chunks  # of the job that starts here, or 0 at the end of a task
    int width, threads

cdef bint recording = False
cdef Event* events = NULL
cdef Py_ssize_t event_count = 0, event_capacity = 0


cdef int note(Py_ssize_t chunks, int width, int threads) except -1 nogil:
    global events, event_count, event_capacity
    cdef void* grown
    if event_count == event_capacity:
        grown = PyMem_RawRealloc(events, (2 * event_count + 1) * sizeof(Event))
        if grown == NULL:
            raise MemoryError
        events = <Event*>grown
        event_capacity = 2 * event_count + 1
    events[event_count] = Event(now(), chunks, width, threads)
    event_count += 1
    return 0


cdef int run_recorded(Task task, void* context, Py_ssize_t chunks, int width, int threads,
                      Step first=NULL) except -1 nogil:
    cdef Py_ssize_t chunk
    note(chunks, width, threads)
    for chunk in range(chunks):
        run_chunk(task, first, context, chunk)
        note(0, 0, 0)
        checkpoint()
    return 0


def record(function):
    """Call `function` with every loop on this thread, and return when its jobs and tasks ran.

    An event is `(time, chunks, width, threads)`. It starts a job, or with no chunks it ends a task.
    The call itself is the first job, of one task. No other thread may use the library meanwhile.
    """
    global recording, events, event_count, event_capacity
    recording = True
    try:
        note(1, 1, 2**31 - 1)
        function()
        note(0, 0, 0)
        return [(event.time, event.chunks, event.width, event.threads)
                for event in events[:event_count]]
    finally:
        PyMem_RawFree(events)
        recording = False
        events = NULL
        event_count = 0
        event_capacity = 0


cdef void meet(void* arrivals, Py_ssize_t chunk, int slot) noexcept nogil:
    cdef double deadline = now() + SIGNAL_SECONDS
    word_add(<atomic_word*>arrivals, 1)
    while word_load(<atomic_word*>arrivals) < 2 and now() < deadline:
        spin_pause()


def time_hand_off():
    """Return the seconds that it takes to hand a worker an empty task, and to see it done."""
    cdef atomic_word arrivals = 0
    cdef double start = now()
    parallel_for(meet, <void*>&arrivals, 2, 2)
    return now() - start


def _become_main_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


if os.name == "posix":
    os.register_at_fork(after_in_child=_become_main_thread)
