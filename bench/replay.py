"""Model a call on more cores than this machine has.

The call runs on one thread, with its work cut as for that many cores, and the pool records how long
each task takes and what lies between the jobs. The record is then replayed by the scheduler's
rules, with the measured cost of handing work to another thread.

The model ignores memory bandwidth, shared caches and the GIL. It counts BLAS calls as serial.
"""

import heapq
import itertools
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from mlfast._runtime import threads
from mlfast._runtime.pool import record, time_hand_off

SPIN_SECONDS = 300e-6  # as in the scheduler: a thread that has waited longer is asleep
# A call is recorded several times, so that an interruption does not pass for a long task.
REPEATS = 4


class HandOff(NamedTuple):
    """The seconds until another thread starts on a task."""

    spinning: float
    asleep: float

    def after(self, idle_seconds):
        return self.spinning if idle_seconds < SPIN_SECONDS else self.asleep


def model(call, cores):
    """Return the seconds of `call()` on this many cores, and those of the same tasks on one.

    The call must leave `n_jobs` at its default. Timing a hand-off needs two idle cores.
    """
    gaps, events = recording(call, cores)
    (steps,) = parse(gaps, events).tasks
    return Replay(cores, hand_off()).run(steps), sum(gaps)


@contextmanager
def pretend(cores):
    """Make mlfast see this many cores."""
    try:
        with patch.object(threads, "_open_cores", lambda: cores):
            threads._cores.cache_clear()
            yield
    finally:
        threads._cores.cache_clear()


def recording(call, cores):
    """Return the seconds between events, each the least of a few runs, and the events."""
    with threadpool_limits(1, user_api="blas"), pretend(cores):
        runs = [np.array(record(call)) for _ in range(REPEATS)]
    # A first run may have filled a cache, and so have other jobs.
    alike = [run[:, 0] for run in runs if np.array_equal(run[:, 1:], runs[-1][:, 1:])]
    return np.diff(alike).min(axis=0).tolist(), runs[-1][:, 1:].astype(int).tolist()


@cache
def hand_off():
    """Measure the cost of a hand-off on this machine."""

    def after(pause):
        if pause:
            time.sleep(pause)
        return time_hand_off()

    with pretend(2):
        threads.thread_count(None)
        delays = [[after(pause) for _ in range(100)] for pause in (0, 3 * SPIN_SECONDS)]
    return HandOff(*np.quantile(delays, 0.25, axis=1).tolist())


@dataclass
class Loop:
    """A job. Each of its tasks is a list of steps: seconds of work, and the jobs in between."""

    width: int
    threads: int
    tasks: list
    # Its state in a replay.
    parent: "Loop | None" = None
    claimed: int = 0
    helpers: int = 0
    size: int = 1
    waiting: list = field(default_factory=list)

    def lineage(self):
        return [self, *self.parent.lineage()] if self.parent else [self]

    def has_room(self):
        return self.helpers + 1 < self.width and all(
            loop.size < loop.threads for loop in self.lineage()
        )


def parse(gaps, events):
    """Return the tree of jobs that the events describe."""
    stream = zip(gaps, events[1:], strict=True)

    def task():
        steps = []
        for gap, event in stream:
            steps.append(gap)
            if not event[0]:
                break
            steps.append(loop(*event))
        return steps

    def loop(chunks, width, threads):
        return Loop(width, threads, [task() for _ in range(chunks)])

    return loop(*events[0])


class Replay:
    """A simulation of the pool. A thread is a generator, which yields the seconds that it takes."""

    def __init__(self, cores, hand_off):
        self.hand_off = hand_off
        self.idle_since = [-np.inf] * (cores - 1)
        self.open = []  # the jobs with unclaimed tasks, oldest first
        self.clock, self.queue, self.order, self.thread = 0.0, [], itertools.count(), None

    def run(self, steps):
        """Return the seconds that the steps take."""
        self.resume(self.perform(steps, None), 0)
        while self.queue:
            self.clock, _, self.thread = heapq.heappop(self.queue)
            if (seconds := next(self.thread, None)) is not None:
                self.resume(self.thread, seconds)
        return self.clock

    def resume(self, thread, seconds):
        heapq.heappush(self.queue, (self.clock + seconds, next(self.order), thread))

    def perform(self, steps, parent):
        for step in steps:
            if isinstance(step, Loop):
                yield from self.own(step, parent)
            else:
                yield step

    def own(self, loop, parent):
        loop.parent = parent
        self.open.append(loop)
        yield from self.work(loop, is_owner=True)
        if loop.helpers:
            loop.waiting = [self.thread, self.clock]
            self.free_core(loop)
            yield None

    def work(self, loop, is_owner=False):
        while loop.claimed < len(loop.tasks):
            loop.claimed += 1
            if loop.claimed == len(loop.tasks):
                self.open = [other for other in self.open if other is not loop]
            if is_owner and loop.claimed == 1:
                self.call_workers()
            yield from self.perform(loop.tasks[loop.claimed - 1], loop)

    def help(self, loop):
        yield from self.work(loop)
        loop.helpers -= 1
        if loop.waiting and not loop.helpers:
            owner, since = loop.waiting
            self.resume(owner, self.hand_off.after(self.clock - since))
        else:
            self.free_core(loop)

    def free_core(self, loop):
        for each in loop.lineage():
            each.size -= 1
        self.idle_since.append(self.clock)
        self.call_workers()

    def call_workers(self):
        for loop in self.open:
            while self.idle_since and loop.has_room() and loop.helpers + 1 < len(loop.tasks):
                loop.helpers += 1
                for each in loop.lineage():
                    each.size += 1
                self.resume(
                    self.help(loop), self.hand_off.after(self.clock - self.idle_since.pop())
                )
