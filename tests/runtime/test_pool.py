"""The thread pool on a machine with more cores than this one: shares, nesting, limits and exit."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from mlfast import SVC, SVCCV, gaussian_kernel_dot
from mlfast._data.rows import as_doubles, take_rows
from mlfast._runtime import threads
from mlfast._runtime.pool import parallel_map, record, with_alarm
from mlfast._runtime.threads import thread_count
from tests.catalogue import NAMES
from tests.runtime.test_threads import pooled_job, posix, run_script
from tests.solvers.routes import general_solvers

PATIENCE = 20  # seconds, after which a wait has failed


@contextmanager
def cores(count):
    try:
        with patch.object(threads, "_open_cores", lambda: count):
            threads._cores.cache_clear()
            yield thread_count(None)
    finally:
        threads._cores.cache_clear()
        thread_count(None)


class Census:
    """Counts the tasks in progress, by key."""

    def __init__(self):
        self.now, self.most, self.lock = Counter(), 0, threading.Lock()

    def task(self, key=None):
        with self.lock:
            self.now[key] += 1
            self.most = max(self.most, self.now.total())
        time.sleep(0.005)
        with self.lock:
            self.now[key] -= 1


@pytest.mark.parametrize("name", NAMES)
def test_same_bits_on_any_number_of_cores(name):
    expected = pooled_job(name, 1)
    for count in (2, 7, 16, 64):
        with cores(count):
            assert_array_equal(pooled_job(name), expected)


def test_copies_on_the_pool_equal_numpys():
    rng = np.random.default_rng(0)
    X, rows = rng.normal(size=(50_001, 13)).astype(np.float32), rng.integers(50_001, size=30_000)
    with cores(7):
        assert_array_equal(take_rows(X, rows, 7), X[rows], strict=True)
        assert_array_equal(take_rows(X, rows, 7, np.float64), X[rows].astype(float), strict=True)
        assert_array_equal(as_doubles(X[::-1, ::2], 7), X[::-1, ::2].astype(float), strict=True)


@pytest.mark.parametrize(
    ("asked", "shares"),
    [([4] * 4, [4] * 4), ([16] * 4, [4] * 4), ([16, 16], [8, 8]), ([16, 2, 2], [12, 2, 2])],
)
def test_callers_share_the_cores_by_need(asked, shares):
    census, done = Census(), threading.Event()

    def call(key):
        time.sleep(0.03 * key)  # the first caller has taken every core by then
        parallel_map(lambda _: done.is_set() or census.task(key), range(20_000), asked[key])

    with cores(16), ThreadPoolExecutor(len(asked)) as callers:
        calls = callers.map(call, range(len(asked)))
        deadline, streak = time.monotonic() + PATIENCE, 0
        while streak < 5 and time.monotonic() < deadline:
            time.sleep(0.003)
            streak = streak + 1 if [census.now[key] for key in range(len(asked))] == shares else 0
        done.set()
        list(calls)
    assert streak == 5


@pytest.mark.parametrize("outer", [1, 2, 4])
def test_nested_loops_use_every_idle_core(outer):
    everyone = threading.Barrier(16)

    def inner(_):
        return parallel_map(lambda _: everyone.wait(PATIENCE), range(16 // outer), 16)

    with cores(16):
        arrivals = parallel_map(inner, range(outer), 16)
    assert sorted(place for group in arrivals for place in group) == list(range(16))


def test_a_waiting_caller_lends_its_core():
    started, both = threading.Barrier(2), threading.Barrier(2)

    def item(index):
        started.wait(PATIENCE)
        return index and sorted(parallel_map(lambda _: both.wait(PATIENCE), range(2), 2))

    with cores(2):
        assert parallel_map(item, range(2), 2) == [0, [0, 1]]


@pytest.mark.parametrize(("outer", "inner", "most"), [(3, 7, 3), (7, 7, 7), (7, 2, 7)])
def test_nested_loops_keep_within_the_outer_threads(outer, inner, most):
    census = Census()

    def nest(depth):
        return parallel_map(nest, [depth - 1] * 4, inner) if depth else census.task()

    with cores(7):
        parallel_map(nest, [2] * 5, outer)
    assert 1 < census.most <= most


def test_at_once_bounds_the_items_but_not_their_loops():
    census, four = Census(), threading.Barrier(4)

    def item(_):
        census.task()
        parallel_map(lambda _: four.wait(PATIENCE), range(4), 8)

    with cores(8):
        parallel_map(item, range(3), 8, at_once=1)
    assert census.most == 1


def test_an_error_in_a_nested_loop_stops_all_the_others():
    census = Census()

    def leaf(number):
        census.task()
        return 1 / (number - 5)

    def branch(first):
        return parallel_map(leaf, range(first, first + 100_000), 7)

    with cores(7), pytest.raises(ZeroDivisionError):
        parallel_map(branch, [10, 10, 0, 10], 7)
    assert census.now.total() == 0


@pytest.mark.parametrize("count", [1, 4])
def test_an_alarm_stops_a_long_loop_part_way(count):
    X = np.random.default_rng(0).normal(size=(1_000_000, 2))
    calls = []

    def check():
        calls.append(time.monotonic())
        if len(calls) == 2:
            raise TimeoutError

    with cores(count), pytest.raises(TimeoutError):
        with_alarm(check, lambda Y: gaussian_kernel_dot(X, Y, Y[:, 0], gamma=1e-3), X[:100_000])
    assert calls[1] - calls[0] > 0.04
    time.sleep(0.06)
    assert with_alarm(check, parallel_map, abs, [-1, -2], 2) == [1, 2]
    assert len(calls) == 2


@pytest.mark.parametrize(("model", "classes", "fits"), [(SVC(), 10, 45), (SVCCV(), 2, 25)])
def test_fits_run_side_by_side_when_there_are_more_cores_than_fits(model, classes, fits):
    X = np.random.default_rng(0).normal(size=(100, 3))
    with cores(fits + 1), general_solvers():
        events = record(lambda: model.fit(X, np.arange(100) % classes))
    assert any(chunks == fits <= width for _, chunks, width, _ in events)


def test_the_clock_resolves_a_workers_spin():
    times = [event[0] for event in record(lambda: parallel_map(abs, range(10_000), 2))]
    assert min(step for step in np.diff(times) if step > 0) < 30e-6


def test_threadpoolctl_lists_and_limits_the_pool():
    def listed():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "mlfast"]

    with cores(16):
        assert listed() == [16]
        with threadpool_limits(3, user_api="mlfast"):
            assert (listed(), thread_count(8), thread_count(-2)) == ([3], 3, 2)
    with cores(64):
        assert listed() == [64]


def test_a_limit_set_before_the_first_use_holds():
    code = """
        import joblib, mlfast, threadpoolctl
        joblib.cpu_count = lambda: 16
        with threadpoolctl.threadpool_limits(1):
            mlfast.show_config()
    """
    words = run_script(code)
    assert words[words.index("threads:") + 1] == "1"


@posix
def test_no_idle_worker_is_alive_at_a_fork():
    code = """
        import os, threading, time, psutil
        from mlfast._runtime.pool import parallel_map
        count, eight = psutil.Process().num_threads, threading.Barrier(8)
        os.waitpid(os.fork() or os._exit(0), 0)  # it ends the threads of BLAS, but no emulator's
        time.sleep(0.05)
        others = count()
        os.register_at_fork(after_in_parent=lambda: time.sleep(0.05) or print(count() - others))
        for pause in (0, 0.01):  # they are spinning, or asleep
            parallel_map(lambda _: eight.wait(20), range(8), 8)
            time.sleep(pause)
            if not os.fork():
                os._exit(0)
    """
    assert run_script(code) == ["0", "0"]


@posix
def test_exit_while_a_daemon_thread_is_fitting():
    code = """
        import os, sys, threading, time
        import joblib, numpy as np
        from mlfast import SVCCV
        joblib.cpu_count = lambda: 16
        X = np.random.default_rng(0).normal(size=(3000, 8))

        def keep_fitting():
            while True:
                SVCCV().fit(X, X[:, 0] * X[:, 1] > 0)

        for pause in np.linspace(0.05, 0.2, 4):
            if not (child := os.fork()):
                threading.Thread(target=keep_fitting, daemon=True).start()
                time.sleep(pause)
                sys.exit()
            print(os.waitpid(child, 0)[1], flush=True)
    """
    assert run_script(code) == ["0"] * 4
