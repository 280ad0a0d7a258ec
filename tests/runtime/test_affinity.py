"""A caller that is pinned to some cores affects no other caller."""

import os

import pytest

from tests.runtime.test_threads import run_script

pytestmark = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2,
    reason="it pins a thread to one of several cores",
)

PRELUDE = """
        import os, threading, time, joblib
        from concurrent.futures import ThreadPoolExecutor
        from mlfast._runtime.pool import parallel_map
        from mlfast._runtime.threads import thread_count
        everywhere = os.sched_getaffinity(0)
        joblib.cpu_count = lambda: len(os.sched_getaffinity(0))
        for name in ("MLFAST_NUM_THREADS", "OMP_NUM_THREADS"):
            os.environ.pop(name, None)
        pinned = ThreadPoolExecutor(1, "", os.sched_setaffinity, (0, {min(everywhere)}))
"""


def test_each_caller_counts_its_own_cores():
    code = """
        time.monotonic = lambda: 0.0  # all within one second
        for _ in range(2):
            print(pinned.submit(thread_count, None).result(), thread_count(None) == len(everywhere))
    """
    assert run_script(PRELUDE + code) == ["1", "True"] * 2


def test_a_worker_runs_on_the_cores_of_the_caller_that_it_helps():
    code = """
        def masks():
            both = threading.Barrier(2)
            return parallel_map(lambda _: (both.wait(20), os.sched_getaffinity(0))[1], range(2), 2)

        for _ in range(2):  # the pinned caller starts the worker
            print(pinned.submit(masks).result() == [{min(everywhere)}] * 2)
            print(masks() == [everywhere] * 2)
    """
    assert run_script(PRELUDE + code) == ["True"] * 4
