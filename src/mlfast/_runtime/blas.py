"""Keep `fork` and BLAS apart.

OpenBLAS stops its threads before a fork, and hangs the process for ever if another thread is using
them. So every matrix product or `numpy.linalg` call that may be large runs in `with blas_call():`,
and a fork waits for those in progress. Each thread has its own lock, so calls never wait for one
another. The block must not wait for another thread: no `parallel_map` and no callback inside it.
"""

import os
import threading
import weakref
from contextlib import AbstractContextManager, ExitStack

_own = threading.local()
_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_registry = threading.RLock()
_held_for_fork = ExitStack()


def blas_call() -> AbstractContextManager[bool]:
    """Return a context, which may be nested, that no other thread's fork can interrupt."""
    try:
        lock: threading.RLock = _own.lock
    except AttributeError:
        lock = _own.lock = threading.RLock()
        with _registry:
            _locks.add(lock)
    return lock


def _before_fork() -> None:
    _registry.acquire()
    for lock in list(_locks):
        _held_for_fork.enter_context(lock)


def _after_fork() -> None:
    _held_for_fork.close()
    _registry.release()


if os.name == "posix":
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
