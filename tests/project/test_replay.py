"""The benchmarks' model of many cores, against schedules that can be worked out by hand."""

import sys
from pathlib import Path

import pytest

from mlfast._runtime.pool import parallel_map, record

if not (Path(__file__).parents[2] / "bench").exists():
    pytest.skip("needs the benchmarks", allow_module_level=True)
sys.path.insert(0, str(Path(__file__).parents[2]))

from bench.replay import HandOff, Loop, Replay, parse


def flat(count, threads):
    return Loop(threads, threads, [[1.0] for _ in range(count)])


@pytest.mark.parametrize(
    ("steps", "cores", "seconds"),
    [
        ([2.0, flat(8, 4), 1.0], 4, 5),
        ([flat(9, 4)], 4, 3),
        ([flat(8, 2)], 4, 4),
        ([Loop(8, 8, [[1.0, flat(8, 8)], [1.0, flat(8, 8)]])], 8, 3),
        ([Loop(2, 2, [[flat(8, 8)], [flat(8, 8)]])], 8, 8),
        ([Loop(2, 2, [[1.0], [2.0, flat(8, 2)]])], 2, 6),
    ],
)
def test_a_replay_takes_the_time_of_the_best_schedule(steps, cores, seconds):
    assert Replay(cores, HandOff(0, 0)).run(steps) == seconds


def test_a_record_has_the_shape_of_the_loops():
    def inner(count):
        parallel_map(abs, range(count), 3)

    events = [event[1:] for event in record(lambda: parallel_map(inner, [0, 4], 5, at_once=2))]
    [[_, outer, _]] = parse([0.0] * (len(events) - 1), events).tasks
    [[_], [_, nested, _]] = outer.tasks
    assert (outer.width, outer.threads, nested.threads, len(nested.tasks)) == (2, 5, 3, 4)
