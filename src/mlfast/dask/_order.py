"""Decide whether the rows of X and those of y, or of the weights, are in the same order.

Two runs of a shuffle need not agree. Dask's local shuffle orders rows as they happen to arrive, and
the order from any shuffle depends on the number of partitions, which Dask's optimiser chooses anew
for each selection of columns. So rows are paired by position only if they pass through the same
shuffles in one graph. Otherwise an index must vouch for them.

A persisted frame has forgotten its graph, so two that were persisted apart may hide such runs.
"""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from dask.base import is_dask_collection
from dask.core import flatten, get_dependencies
from dask.delayed import delayed

# The last layer of each of Dask's shuffles of a frame. Those of an array keep a stated order.
SHUFFLE = re.compile(r"(^|-)((disk|p2p|task|simple)shuffle|hashjoinp2p|broadcastjoin)-")
# A persisted frame is named after its last run of blockwise steps. These start at the source.
UNSHUFFLED = re.compile(r"read[-_]|frompandas-")
# An array that was made from a frame. Every shuffle ends by selecting its columns.
MAYBE_SHUFFLED_ARRAY = re.compile(r"getitem-(.*-)?values-")
# Blocks that were each numbered from 0 share some of their lowest labels, even after a filter.
LABELS_COMPARED = 1000
ADVICE = (
    "Keep them in one frame, persist that if any, and give the column's name, as in "
    "fit(model, table, y='price')."
)


def is_frame(collection: Any) -> bool:
    """Tell a Dask data frame or series from a Dask array."""
    return hasattr(collection, "map_partitions")


def is_pandas(block: Any) -> bool:
    return isinstance(block, pd.Series | pd.DataFrame)


def check_order(X: Any, column: Any, name: str) -> bool:
    """Refuse a column whose rows may have parted from X's. Tell whether the indexes must agree."""
    ours = _shuffles(X)
    theirs = _shuffles(column) if is_dask_collection(column) else set()
    if ours != theirs:
        if is_frame(X) and is_frame(column) and _index_names_rows(column if ours else X):
            return True
        raise ValueError(
            f"X and {name} do not come from one run of a shuffle, so their rows need not be in "
            f"the same order. {ADVICE}"
        )
    return is_dask_collection(column) and _check_persisted(X, column, name)


def _check_persisted(X: Any, column: Any, name: str) -> bool:
    """Do as `check_order`, for the shuffles that persisted partitions may have been through."""
    held, other = _persisted(X), _persisted(column)
    if not held or not other or held.keys() & other.keys():
        return False
    if any(UNSHUFFLED.match(_layer(key)) for key in held | other):
        return False
    framed = is_frame(X) and is_frame(column)
    if any(map(_is_future, (held | other).values())):
        return framed  # on a cluster, shuffles into the same partitions repeat their order
    if framed and (_share_indexes(held, other) or _index_names_rows(X)):
        return True
    raise ValueError(
        f"X and {name} were persisted apart, and have no index that tells the rows apart. After a "
        f"shuffle or a merge, they need not be in the same order. {ADVICE}"
    )


def check_block_order(X: Any, column: Any, name: str, same_index: bool) -> None:
    """Refuse a block that has X's labels in another order or, with `same_index`, other labels."""
    if not (is_pandas(X) and is_pandas(column)) or X.index.equals(column.index):
        return
    ours, theirs = X.index, column.index
    permuted = ours.dtype == theirs.dtype and ours.isin(theirs).all() and theirs.isin(ours).all()
    if same_index or permuted:
        raise ValueError(
            f"{name} has its rows in another order than X, as after two runs of a shuffle. {ADVICE}"
        )


def _layer(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _shuffles(collection: Any) -> set[str]:
    """Return the layers that reorder a collection's rows."""
    graph = collection.__dask_graph__()
    layers = defaultdict(list)
    for key in graph:
        layers[_layer(key)].append(key)
    suspects = {*filter(SHUFFLE.search, layers)} | _reordering_merges(collection)
    if not suspects:
        return suspects
    graph = dict(graph)
    found: set[str] = set()
    seen: set[str] = set()
    pending = {*map(_layer, flatten(collection.__dask_keys__()))}  # type: ignore[no-untyped-call]
    while pending:
        seen.add(layer := pending.pop())
        inputs = _row_inputs(graph, layer, layers[layer]) - {layer}
        # A persisted result keeps the shuffle's name, for its data and for an alias of that.
        is_persisted = not inputs or type(graph[layers[layer][0]]).__name__ == "Alias"
        if layer in suspects and not is_persisted:
            found.add(layer)
        pending |= (inputs & layers.keys()) - seen
    return found


def _row_inputs(graph: dict[Any, Any], layer: str, keys: list[Any]) -> set[str]:
    """Return the layers that give a layer its rows, and not a value for all, such as a mean."""
    inputs = [get_dependencies(graph, key) for key in keys]
    every = set.union(*inputs)
    by_block = every - set.intersection(*inputs)
    return {*map(_layer, by_block if by_block and "merge" not in layer else every)}


def _reordering_merges(collection: Any) -> set[str]:
    """Return the merges that need no shuffle, but sort each partition by a small table's order."""
    if not is_frame(collection):
        return set()
    return {
        step._name
        for step in collection.expr.lower_completely().walk()
        if type(step).__name__ == "BlockwiseMerge"
        and step.how == "inner"
        and step.left.npartitions == 1 < step.right.npartitions
    }


def _persisted(collection: Any) -> dict[Any, Any]:
    """Return the computed partitions of frames, or their futures, that a graph starts from."""
    graph = collection.__dask_graph__()
    if is_frame(collection):
        return {key: part for key, part in graph.items() if is_pandas(part) or _is_future(part)}
    parts = {key: graph[key] for key in graph if MAYBE_SHUFFLED_ARRAY.match(_layer(key))}
    return {key: part for key, part in parts.items() if isinstance(part, np.ndarray)}


def _is_future(value: Any) -> bool:
    return type(value).__name__ == "Future"


def _share_indexes(held: dict[Any, Any], other: dict[Any, Any]) -> bool:
    """Tell whether two sets of partitions have the very same indexes, and so are of one run."""
    if len(held) != len(other):
        return False
    pairs = zip(*([parts[key] for key in sorted(parts)] for parts in (held, other)), strict=True)
    return all(
        a.index.is_(b.index) or np.may_share_memory(a.index, b.index) for a, b in pairs if len(a)
    )


def _index_names_rows(frame: Any) -> bool:
    """Tell whether each label belongs to one row, and not to a place, as after a merge."""
    blocks = frame.to_delayed(optimize_graph=False)
    lowest = delayed([*map(delayed(_lowest_labels), blocks)]).compute()
    if any(labels is None for labels in lowest):
        return False
    numbered = [labels for labels in lowest if len(labels)]
    if frame.known_divisions or not numbered:
        return True
    return len(numbered) > 1 and bool(pd.Index(np.concatenate(numbered)).is_unique)


def _lowest_labels(block: Any) -> Any:
    """Return None if labels repeat, and otherwise the lowest of any that may be row numbers."""
    index = block.index
    if not index.is_unique:
        return None
    if index.name is not None or index.dtype != np.int64:
        return np.empty(0, np.int64)
    return np.sort(index)[:LABELS_COMPARED].copy()
