"""Read the steps in a Dask graph, and undo the fusion that would run a shared step twice.

Dask optimises each array that it takes from a frame at once, and so fuses a copy of the frame's
steps into each. The copies keep their keys. As tasks of their own they are one task again.
"""

import sys
import time
from collections import Counter, defaultdict
from itertools import chain
from typing import Any
from uuid import uuid4

from dask._task_spec import convert_legacy_graph
from dask.base import get_scheduler, is_dask_collection
from dask.core import flatten
from dask.task_spec import Alias, Task, TaskRef

from mlfast.dask._functions import involves_user, on_copies, user_function

Graph = dict[Any, Any]


class SharedSteps:
    """The fused steps that some collections have in common, as tasks that run once for all."""

    def __init__(self, *collections: Any) -> None:
        self._suffix = uuid4().hex
        self.tasks: Graph = {}
        lazy = [*filter(is_dask_collection, collections)]
        graphs = map(graph_of, lazy) if len(lazy) > 1 else ()
        pieces = [[unfuse(*item) for item in graph.items()] for graph in graphs]
        uses = Counter(key for tasks in pieces for key in set().union(*tasks))
        for steps in chain(*pieces):
            if len(steps) > 1 and any(uses[key] > 1 for key in steps):
                self.tasks |= steps

    def is_needed_for(self, collection: Any) -> bool:
        """Tell whether the collection's own graph would not do."""
        tasks = convert_legacy_graph(graph_of(collection))
        return bool(self.tasks) or any(map(involves_user, tasks.values()))

    def rename(self, key: Any) -> Any:
        name = f"{layer_of(key)}-{self._suffix}"
        return (name, *key[1:]) if isinstance(key, tuple) else name

    def rewrite(self, collection: Any) -> Graph:
        """Return a collection's graph with the shared tasks, and under new keys.

        A scheduler that still knows an old key would run the fused task that it had for it.
        """
        graph = graph_of(collection) | self.tasks
        tasks = convert_legacy_graph(graph)
        names = {
            key: self.rename(key)
            for key, task in tasks.items()
            # A shuffle on a cluster finds its barrier by name.
            if isinstance(task, Task | Alias) and not layer_of(key).startswith("shuffle-barrier-")
        }
        for key, task in tasks.items():
            if isinstance(task, Task | Alias):
                del graph[key]
                graph[names.get(key, key)] = renamed(task, key, names)
        for key in flatten(collection.__dask_keys__()):  # type: ignore[no-untyped-call]
            graph.setdefault(self.rename(key), Alias(self.rename(key), key))
        return graph


def renamed(task: Any, key: Any, names: dict[Any, Any]) -> Any:
    """Return a task under any new names, in a form that may run more than once."""
    inputs = {old: names[old] for old in task.dependencies if old in names}
    return on_copies(task.substitute(inputs, key=names.get(key, key)))


def is_frame(collection: Any) -> bool:
    """Tell a Dask data frame or series from a Dask array."""
    return hasattr(collection, "map_partitions")


def wait_for_scheduler(*collections: Any) -> None:
    """Let a cluster's scheduler take in the graphs sent so far, before any frame is looked at.

    Before Python 3.12, each `cached_property` has one lock for all instances. A scheduler in this
    process takes those of Dask's expressions in another order than we do, and both would hang.
    It reads a client's graphs in turn, so it has finished once it knows a task that is sent now.
    """
    if sys.version_info >= (3, 12) or not any(map(is_frame, collections)):
        return
    client: Any = getattr(get_scheduler(), "__self__", None)  # type: ignore[no-untyped-call]
    if hasattr(client, "run_on_scheduler") and not client.asynchronous:
        marker = client.submit(int, pure=False)  # it need not run: the workers may be busy
        while not (marker.done() or client.run_on_scheduler(_is_known, marker.key)):
            time.sleep(0.005)


def _is_known(key: str, dask_scheduler: Any) -> bool:
    return key in dask_scheduler.tasks


def graph_of(collection: Any) -> Graph:
    return dict(collection.__dask_graph__()) if is_dask_collection(collection) else {}


def layer_of(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def steps_of(key: Any, task: Any) -> list[tuple[Any, Any]]:
    """Return the keys and the tasks of the steps that Dask's optimiser has made into one task."""
    if _is_fused(task):
        return [step for inner in task.args[0].items() for step in steps_of(*inner)]
    return [(key, task)]


def user_calls(graph: Graph) -> dict[Any, dict[str, bool]]:
    """Return the layers that call each function of the user's, and whether each was fused."""
    calls: dict[Any, dict[str, bool]] = defaultdict(dict)
    for key, task in graph.items():
        for piece in unfuse(key, task).items():
            for _, step in steps_of(*piece):
                # A reader counts only if `from_map` calls it anew for each selection of columns.
                function = user_function(step)
                if function and (step.dependencies or "columns" in step.kwargs):
                    calls[function][layer_of(piece[0])] = _is_fused(task)
    return calls


def earlier_layers(blocks: Graph) -> set[str]:
    """Return the layers that made blocks on a cluster. Its scheduler keeps them, to recompute."""
    futures: list[Any] = [block for block in blocks.values() if isinstance(block, TaskRef)]
    if not futures or not getattr(futures[0], "client", None):
        return set()
    futures[0].exception()  # waits, since the scheduler may not have the graph yet
    return set(futures[0].client.run_on_scheduler(_ancestors, [block.key for block in futures]))


def _ancestors(keys: list[Any], dask_scheduler: Any) -> list[str]:
    pending = {dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks}
    seen = set()
    while pending:
        seen |= pending
        pending = {earlier for task in pending for earlier in task.dependencies} - seen
    return list({layer_of(task.key) for task in seen})


def _is_fused(task: Any) -> bool:
    return isinstance(task, Task) and task.has_subgraph()


def unfuse(key: Any, task: Any) -> Graph:
    """Return a fused task as a graph, if each of its steps has kept the key of its own block."""
    if not _is_fused(task):
        return {key: task}
    steps, last, inputs = task.args[:3]
    if {*inputs} != task.dependencies or not all(isinstance(step, tuple) for step in steps):
        return {key: task}
    graph: Graph = {key: Alias(key, last)}
    for step in steps.items():
        graph |= unfuse(*step)
    return graph
