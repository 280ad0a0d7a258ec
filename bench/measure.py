"""Time one call and find its peak memory.

Every measurement has a forked process to itself, and the parent runs no library under test. So no
OpenMP, TBB or BLAS thread that one library leaves spinning can slow the next, and the peak
resident size belongs to that call alone. This needs Linux.
"""

import ctypes
import math
import multiprocessing
import os
import resource
import signal
import time
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

# A first call also loads code and starts threads. That must not count against a time limit.
WARM_UP_SECONDS = 0.3
# A call shorter than this runs at least twice, so that its best time excludes the warm-up.
LONG_SECONDS = 2.0


@dataclass(frozen=True)
class Measurement:
    """The best time of a call. NaN stands for one that was not made."""

    seconds: float = math.nan
    megabytes: float = math.nan  # peak resident size beyond the input, output included
    value: object = math.nan  # what `check` made of the result
    stopped: bool = False  # it ran past its limit, so `seconds` is a lower bound

    def times(self, factor):
        """Return the time of a job that repeats this one's work `factor` times."""
        return Measurement(self.seconds * factor, stopped=self.stopped)


def measure(call, *, check=None, before=None, limit=None, repeat_for=0.4):
    """Return the best of as many runs of `call()` as fit in `repeat_for` seconds.

    `before()` and `check(result)` run untimed in the same process. A first run that takes more
    than `limit` seconds is stopped.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(sender, call, check, before, repeat_for))
    child.start()
    os.setpgid(child.pid, child.pid)
    sender.close()
    try:
        receiver.recv()
        if not receiver.poll(None if limit is None else limit + WARM_UP_SECONDS):
            return Measurement(limit, stopped=True)
        megabytes = receiver.recv()
        seconds, value = receiver.recv()
        return Measurement(seconds, megabytes, value)
    except EOFError:
        raise ChildProcessError("the measured call failed") from None
    finally:
        # The group includes any joblib workers that the call started.
        os.killpg(child.pid, signal.SIGTERM)
        child.join()


def measure_in_turns(calls, turns, **options):
    """Return the best of each call. A machine's speed drifts by more than close rivals differ."""
    rounds = [[measure(call, **options) for call in calls] for _ in range(turns)]
    return [min(times, key=attrgetter("seconds")) for times in zip(*rounds, strict=True)]


def _child(sender, call, check, before, repeat_for):
    # joblib's tracker tidies up after the workers that `measure` ends, and would warn of it.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    if before:
        before()
    # Give back free heap, whose reuse would not show, and forget the peak so far.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    sender.send("started")
    resident = _peak_megabytes()
    best, result = _timed(call)
    sender.send(_peak_megabytes() - resident)
    deadline = time.perf_counter() + repeat_for
    while best < LONG_SECONDS and time.perf_counter() < deadline:
        del result
        seconds, result = _timed(call)
        best = min(best, seconds)
    sender.send((best, check(result) if check else math.nan))
    time.sleep(60)  # until the parent kills it, unless that has itself been killed


def _timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
