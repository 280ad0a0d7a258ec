"""Pair the rows of X with those of y, or of the weights, only on evidence that they share an order.

Two runs of a shuffle need not agree. Dask's local shuffle orders rows as they happen to arrive, and
the order from any shuffle depends on the number of partitions, which Dask's optimiser chooses anew
for each selection of columns. Persisted blocks have forgotten their graph, so they may hide such a
run. Two collections share an order if their rows have the same origins: the same shuffles and the
same persisted blocks, or none. Failing that, their memory, values or indexes must show it.
A function of the user's may be random, so X and y must not each run a copy of their own. If only
one of them runs it, two runs of it must agree.
"""

import re
import sys
from collections import defaultdict
from enum import IntEnum
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from dask.base import is_dask_collection
from dask.core import flatten, get_dependencies
from dask.delayed import delayed
from dask.task_spec import Alias, DataNode, Task

from mlfast.dask._graph import (
    Graph,
    earlier_layers,
    graph_of,
    is_frame,
    layer_of,
    steps_of,
    user_calls,
)
from mlfast.dask._repeatable import is_repeatable

# The last layer of each of Dask's shuffles of a frame. Those of an array keep a stated order.
SHUFFLE = re.compile(r"(^|-)((disk|p2p|task|simple)shuffle|hashjoinp2p|broadcastjoin)-")
# Blocks whose name spells out every step since their source. Dask shortens a longer list, as in
# "read_parquet-fused-values", and a shuffled table has that name too after a merge with a file.
FROM_SOURCE = re.compile(
    r"(array|from-zarr|mlfast_unshuffled"
    r"|frompandas|fromarray|read|read_parquet|read_parquet-fused(?=-\w+$))"
    r"(-(getitem|values|astype|dropna|fillna|_to_string_dtype))*"
    r"-([0-9a-f]{32}|[0-9a-f]{8}-[0-9a-f-]{27})"
)
# The step that makes an array of a frame.
FROM_FRAME = re.compile(r"(^|-)values-")
# The arrays of one call of `persist` have names that start alike.
RUN = re.compile(r"mlfast_run_[0-9a-f]+")
ADVICE = (
    "Keep them in one frame, persist that if any, and give the column's name, as in "
    "fit(model, table, y='price'). For arrays that come from no frame, make both Dask arrays, "
    "and persist them only in one call: X, y = mlfast.dask.persist(X, y)."
)

# The shuffles and persisted layers that decide the order of some rows, each with any blocks that it
# holds, by key. Blocks that are known to be in their source's order go under SOURCE.
Origins = dict[str, dict[Any, Any]]
SOURCE = "source"


class Labels(IntEnum):
    """How many of two indexes that differ must only number their rows, for them to be paired."""

    IN_MEMORY = 1
    LAZY = 2
    MUST_AGREE = 3


def is_pandas(block: Any) -> bool:
    return isinstance(block, pd.Series | pd.DataFrame)


def check_order(X: Any, column: Any, name: str) -> Labels:
    """Refuse a column whose rows may have parted from X's. Say what its index must show."""
    our_graph, their_graph = graph_of(X), graph_of(column)
    _check_functions(our_graph, their_graph, name)
    ours, theirs = _origins(X, our_graph), _origins(column, their_graph)
    cause = (
        "Two runs of a shuffle or a merge need not agree, and what was persisted apart may hide "
        "one."
    )
    if _are_same(ours, theirs) or _share_memory(ours, theirs):
        if is_repeatable(X, their_graph) and is_repeatable(column, our_graph):
            return Labels.LAZY if is_dask_collection(column) else Labels.IN_MEMORY
        cause = "One of them calls a function that gives other rows each time it runs."
    if is_frame(X) and is_pandas(column) and _equals_persisted_column(X, ours, column):
        return Labels.LAZY
    if is_frame(X) and (is_frame(column) or is_pandas(column)) and _index_names_rows(X):
        return Labels.MUST_AGREE
    raise ValueError(
        f"Nothing shows that X and {name} have their rows in the same order. {cause} {ADVICE}"
    )


def check_block_order(X: Any, column: Any, name: str, labels: Labels) -> None:
    """Refuse a block whose index shows, or may show, that it holds other rows than X's."""
    if not (is_pandas(X) and is_pandas(column)):
        return
    ours, theirs = X.index, column.index
    if ours.equals(theirs) and (ours.names == theirs.names or labels is Labels.IN_MEMORY):
        return
    permuted = ours.dtype == theirs.dtype and ours.isin(theirs).all() and theirs.isin(ours).all()
    numbered = sum(isinstance(index, pd.RangeIndex) for index in (ours, theirs))
    if permuted or numbered < labels:
        raise ValueError(
            f"{name} has its rows in another order than X, to judge by its index: as after a "
            f"shuffle, or the sort in from_pandas. {ADVICE}"
        )


def name_for_order(X: Any) -> str:
    """Return a start for the names of arrays in X's order, which will show it once they persist."""
    graph = graph_of(X)
    repeatable = _origins(X, graph).keys() <= {SOURCE} and not user_calls(graph)
    return "mlfast_unshuffled" if repeatable else f"mlfast_run_{uuid4().hex}"


def _check_functions(our_graph: Graph, their_graph: Graph, name: str) -> None:
    """Refuse copies of a user's function that Dask has optimised apart, too far to be one again."""
    theirs = user_calls(their_graph)
    ours = user_calls(our_graph) if theirs else {}
    for function in ours.keys() & theirs.keys():
        _, function_name = function
        first, second = ours[function].keys(), theirs[function].keys()
        if first - second and second - first and any((ours[function] | theirs[function]).values()):
            raise ValueError(
                f"X and {name} each run their own copy of {function_name}, and nothing shows "
                f"that it orders the rows alike each time. {ADVICE}"
            )


def _origins(collection: Any, graph: Graph) -> Origins:
    """Follow the rows back through the graph, as far as a shuffle, persisted blocks or a source."""
    if not graph:
        return {}
    layers = defaultdict(list)
    for key in graph:
        layers[layer_of(key)].append(key)
    origins: Origins = {}
    persisted: Origins = defaultdict(dict)
    seen = set()
    pending = {*map(layer_of, flatten(collection.__dask_keys__()))}  # type: ignore[no-untyped-call]
    while pending:
        layer = pending.pop()
        seen.add(layer)
        steps = [step for key in layers[layer] for step in steps_of(key, graph[key])]
        shuffles = {layer_of(key) for key, task in steps if _reorders(key, task)}
        if shuffles:
            origins |= {shuffle: {} for shuffle in shuffles}
            continue
        inputs = _row_inputs(graph, layer, layers[layer])
        held = {key: task for key, task in steps if not isinstance(task, Task | Alias | tuple)}
        held |= dict.fromkeys(inputs - graph.keys())  # futures, which the optimiser leaves out
        for key, block in held.items():
            # A block, and not an argument that the caller gave, nor the model of `transform`.
            if isinstance(key, tuple) and not layer_of(key).startswith("mlfast-shared-"):
                value = block.value if isinstance(block, DataNode) else block
                persisted[layer_of(key)][key] = value
        pending |= (set(map(layer_of, inputs)) & layers.keys()) - seen
    for layer, blocks in persisted.items():
        origins.setdefault(_origin_of_blocks(layer, blocks), {}).update(blocks)
    return origins


def _reorders(key: Any, task: Any) -> bool:
    """Tell a shuffle, or a merge that sorts each partition by the order of a small left table."""
    if isinstance(task, Task) and getattr(task.func, "__name__", "") == "merge_chunk":
        left = task.args[0].key
        return bool(task.kwargs["how"] == "inner" and left[-1] != key[-1])
    # A persisted result keeps the shuffle's name, for its data and for an alias of that.
    return isinstance(task, Task | tuple) and bool(SHUFFLE.search(layer_of(key)))


def _origin_of_blocks(layer: str, blocks: Graph) -> str:
    if run := RUN.match(layer):
        return run[0]
    return SOURCE if _keep_source_order(layer, blocks) else f"persisted {layer}"


def _keep_source_order(layer: str, blocks: Graph) -> bool:
    """Judge by the name of some blocks, unless their memory or their history belies it."""
    source = FROM_SOURCE.fullmatch(layer)
    if source and source[1] != "array":
        return source[1] == "mlfast_unshuffled" or not any(
            map(SHUFFLE.search, earlier_layers(blocks))
        )
    # Only frames are shuffled, so a program without them may persist its arrays as it likes.
    if "dask.dataframe" in sys.modules and not (source and _could_be_slices(blocks)):
        return False
    # But another process may have made them.
    history = {layer, *earlier_layers(blocks)}
    return not any(SHUFFLE.search(step) or FROM_FRAME.search(step) for step in history)


def _could_be_slices(blocks: Graph) -> bool:
    """Tell the blocks of `from_array` from those of `map_blocks(np.array)`, of the same name."""
    arrays = [block for block in blocks.values() if type(block) is np.ndarray]
    return len({id(array if array.base is None else array.base) for array in arrays}) <= 1


def _row_inputs(graph: Graph, layer: str, keys: list[Any]) -> set[Any]:
    """Return the keys that give a layer its rows, and not a value for all, such as a mean."""
    # `get_dependencies` reads tasks that are tuples, but omits keys that are not in the graph.
    inputs = [
        {*getattr(graph[key], "dependencies", ()), *get_dependencies(graph, key)} for key in keys
    ]
    every = set.union(*inputs)
    by_block = every - set.intersection(*inputs)
    return by_block if by_block and "merge" not in layer else every


def _are_same(ours: Origins, theirs: Origins) -> bool:
    """Compare the names, and then the blocks: a frame that is persisted twice has one name."""
    names = ours.keys() - {SOURCE}
    return names == theirs.keys() - {SOURCE} and all(
        ours[name][key] is theirs[name][key] or not _is_in_memory(ours[name][key])
        for name in names
        for key in ours[name].keys() & theirs[name].keys()
    )


def _is_in_memory(block: Any) -> bool:
    return isinstance(block, np.ndarray) or is_pandas(block)


def _share_memory(ours: Origins, theirs: Origins) -> bool:
    """Tell whether two sets of persisted blocks are views of the same blocks, and so of one run."""
    if len(ours) != 1 or len(theirs) != 1:
        return False
    first, second = _by_row_block(ours), _by_row_block(theirs)
    if not first or first.keys() != second.keys():
        return False
    return all(_are_views(first[number], second[number]) for number in first)


def _by_row_block(origins: Origins) -> dict[Any, Any]:
    return {key[1:2]: block for blocks in origins.values() for key, block in blocks.items()}


def _are_views(a: Any, b: Any) -> bool:
    if not (_is_in_memory(a) and _is_in_memory(b)):
        return False
    if not len(a) and not len(b):
        return True
    if is_pandas(a) and is_pandas(b) and a.index.is_(b.index):
        return True
    return not _buffers(a).keys().isdisjoint(_buffers(b))


def _buffers(block: Any) -> dict[int, Any]:
    """Return the arrays that own a block's memory, by identity."""
    columns = (
        [column for _, column in block.items()] if isinstance(block, pd.DataFrame) else [block]
    )
    owners = [array if array.base is None else array.base for array in map(np.asarray, columns)]
    return {id(owner): owner for owner in owners}


def _equals_persisted_column(X: Any, ours: Origins, column: Any) -> bool:
    """Tell whether a pandas column equals its namesake in the persisted table that X comes from.

    Its index alone would not do: two runs of a merge number different rows alike.
    """
    # Not at the top, since it matters whether the program itself has imported Dask's frames.
    from dask.dataframe.dask_expr import new_collection  # type: ignore[attr-defined]
    from dask.dataframe.dask_expr.io import FromGraph

    names = [*pd.DataFrame(column).columns]
    for table in map(new_collection, X.expr.find_operations(FromGraph)):
        if table.ndim == 2 and {*names} <= {*table.columns}:
            namesake = table[names]
            same_order = _are_same(ours, _origins(namesake, graph_of(namesake)))
            if same_order and namesake.compute().equals(pd.DataFrame(column)):
                return True
    return False


def _index_names_rows(frame: Any) -> bool:
    """Tell whether each label belongs to one row. A number may belong to a place instead."""
    if frame._meta.index.dtype.kind in "iuf":
        return False
    blocks = frame.to_delayed(optimize_graph=False)
    return all(delayed([block.index.is_unique for block in blocks]).compute())
