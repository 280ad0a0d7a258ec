"""Tell whether the user's functions in a Dask graph give the same rows each time, by two runs."""

from typing import Any
from uuid import uuid4

import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.base import tokenize
from dask.core import flatten
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task

from mlfast.dask._functions import involves_user
from mlfast.dask._graph import Graph, graph_of, renamed, unfuse

# A random order of this many rows never comes twice.
PROBED_ROWS = 20


def is_repeatable(collection: Any, other: Graph) -> bool:
    """Compare two runs of the blocks at each end. A step that `other` has too runs only once."""
    tasks, shared = _steps(graph_of(collection)), _steps(other)
    if not any(involves_user(task) for key, task in tasks.items() if key not in shared):
        return True
    # Every key is new, or a scheduler would reuse a result that it still has.
    common = uuid4().hex
    graph: Graph = {key: task for key, task in tasks.items() if not isinstance(task, Task | Alias)}
    runs = [
        {key: (common if key in shared else suffix, str(key)) for key in tasks if key not in graph}
        for suffix in (uuid4().hex, uuid4().hex)
    ]
    for names in runs:
        graph |= {name: renamed(tasks[key], key, names) for key, name in names.items()}
    layers = HighLevelGraph({common: graph}, {common: set()})
    keys = [*flatten(collection.__dask_keys__())]  # type: ignore[no-untyped-call]
    ends = [keys, keys[:0:-1]]
    return all(_first_rows_agree(end, runs, layers, common) for end in ends)


def _first_rows_agree(keys: list[Any], runs: list[Graph], graph: Any, layer: str) -> bool:
    rows = 0
    for key in keys:
        blocks = [Delayed(names.get(key, key), graph, layer=layer) for names in runs]  # type: ignore[no-untyped-call]
        are_equal, count = delayed(_compare)(*blocks).compute()
        rows += count
        if not are_equal or rows >= PROBED_ROWS:
            return bool(are_equal)
    return True


def _steps(graph: Graph) -> Graph:
    tasks = convert_legacy_graph(graph)
    return {key: step for item in tasks.items() for key, step in unfuse(*item).items()}


def _compare(first: Any, second: Any) -> tuple[bool, int]:
    """Return whether two blocks are equal, and their rows."""
    # The bytes of a long double include padding.
    if hasattr(first, "equals"):
        return first.equals(second), len(first)
    if type(first) is np.ndarray and first.dtype == np.longdouble:
        return np.array_equal(first, second, equal_nan=True), len(first)
    return tokenize(first) == tokenize(second), first.shape[0]
