"""How many threads a call may use: never more than the cores open to its thread."""

import os
import time
from functools import lru_cache
from numbers import Integral

import threadpoolctl

from mlfast._runtime.scheduler import affinity, set_cores
from mlfast._runtime.version import __version__


class PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets threadpoolctl list the pool and limit it. As with BLAS, a limit is process-wide."""

    user_api = internal_api = "mlfast"
    filename_prefixes = ("scheduler.",)
    check_symbols = ("mlfast_scheduler",)
    limit: int | None = None

    def get_num_threads(self) -> int:
        return thread_count(None)

    def set_num_threads(self, num_threads: int) -> None:
        # threadpoolctl ends a limit by setting the count that it found, which must not stick.
        PoolController.limit = num_threads if 0 < num_threads < _open_cores() else None
        _cores.cache_clear()
        thread_count(None)

    def get_version(self) -> str:
        return __version__


@lru_cache
def _cores(second: int, allowed: int) -> int:
    """Count the cores of a thread that is `allowed` on so many.

    Quotas can change and asking takes 0.1 ms, so a count serves for one `second`.
    """
    cores = _open_cores()
    return min(cores, PoolController.limit or cores)


def _open_cores() -> int:
    from joblib import cpu_count

    cores = int(cpu_count())
    if own := os.environ.get("MLFAST_NUM_THREADS"):
        if not own.isdecimal() or int(own) < 1:
            raise ValueError(f"MLFAST_NUM_THREADS must be a positive integer, not {own!r}.")
        return min(cores, int(own))
    # OpenMP allows a list, one count for each level of nesting.
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(outermost) or cores) if outermost.isdecimal() else cores


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None and -1 are every core, -2 is all but one, and so on."""
    allowed = affinity()
    cores = _cores(int(time.monotonic()), allowed)
    set_cores(cores, allowed)
    if n_jobs is None:
        return cores
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, int | Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    return min(int(n_jobs), cores) if n_jobs > 0 else max(cores + 1 + int(n_jobs), 1)


threadpoolctl.register(PoolController)
if os.name == "posix":
    os.register_at_fork(after_in_child=_cores.cache_clear)
