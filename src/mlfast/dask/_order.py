"""Decide whether the rows of X and those of y, or of the weights, are in the same order.

Two runs of a shuffle need not agree. Dask's local shuffle orders rows as they happen to arrive, and
the order from any shuffle depends on the number of partitions, which Dask's optimiser chooses anew
for each selection of columns. So rows are paired by position only if they pass through the same
shuffles in one graph. Otherwise an index must vouch for them.

A persisted frame has forgotten its graph, so two that were persisted apart may hide such runs. A
persisted array has no index either: only its name and its memory say where it came from.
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
# An array that was made from a frame. Every shuffle ends by selecting columns, as a filter does.
MAYBE_SHUFFLED_ARRAY = re.compile(r"getitem-(.*-)?values-")
# The last steps of sort_values, set_index and drop_duplicates. Other shuffles leave no such trace.
SHUFFLED = re.compile(r"getitem-(operation-(getitem|sort_index)|_call_with_list_arg)-")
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
    if _is_named(UNSHUFFLED, held | other):
        return False
    framed = is_frame(X) and is_frame(column)
    if any(map(_is_future, (held | other).values())):
        return framed  # on a cluster, shuffles into the same partitions repeat their order
    if not all(map(is_pandas, (held | other).values())):
        _check_persisted_arrays(held, other, name)
        return False
    if _share_indexes(held, other):
        return framed
    if _index_names_rows(X) if framed else _have_same_labels(held | other):
        return framed
    raise ValueError(
        f"X and {name} were persisted apart, and no index shows that their rows match. After a "
        f"shuffle or a merge, they need not be in the same order. {ADVICE}"
    )


def _check_persisted_arrays(held: dict[Any, Any], other: dict[Any, Any], name: str) -> None:
    """Refuse blocks that show two runs of a shuffle, and warn of those that look as if they may."""
    if _buffers(held).keys() & _buffers(other).keys():
        return
    shuffled = [_is_named(SHUFFLED, parts) for parts in (held, other)]
    selected = [
        _is_named(MAYBE_SHUFFLED_ARRAY, parts) or any(map(is_pandas, parts.values()))
        for parts in (held, other)
    ]
    if any(shuffled) or all(selected):
        raise ValueError(
            f"X and {name} were persisted apart, and a shuffle or a merge before that may have put "
            f"their rows in different orders. {ADVICE}"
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
    """Return the computed partitions or futures that a graph starts from, or else its arrays."""
    graph = dict(collection.__dask_graph__())
    frames = {key: part for key, part in graph.items() if is_pandas(part) or _is_future(part)}
    return frames or {key: part for key, part in graph.items() if isinstance(part, np.ndarray)}


def _is_named(pattern: re.Pattern[str], parts: dict[Any, Any]) -> bool:
    return any(pattern.match(_layer(key)) for key in parts)


def _buffers(parts: dict[Any, Any]) -> dict[int, Any]:
    """Return the arrays that own the blocks' memory, by identity. Two runs have none in common."""
    owners = {}
    for part in parts.values():
        columns = [c for _, c in part.items()] if isinstance(part, pd.DataFrame) else [part]
        for values in map(np.asarray, columns):
            owner = values if values.base is None else values.base
            if values.size:
                owners[id(owner)] = owner
    return owners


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


def _have_same_labels(parts: dict[Any, Any]) -> bool:
    """Tell whether persisted frames have one index, in which each label belongs to one row."""
    frames = defaultdict(list)
    for key in sorted(parts):
        frames[_layer(key)].append(parts[key])
    first, *rest = (
        blocks[0].index.append([block.index for block in blocks[1:]]) for blocks in frames.values()
    )
    return all(map(first.equals, rest)) and all(
        _labels_name_rows([*map(_lowest_labels, blocks)], known_divisions=False)
        for blocks in frames.values()
    )


def _index_names_rows(frame: Any) -> bool:
    """Tell whether each label belongs to one row, and not to a place, as after a merge."""
    blocks = frame.to_delayed(optimize_graph=False)
    lowest = delayed([*map(delayed(_lowest_labels), blocks)]).compute()
    return _labels_name_rows(lowest, frame.known_divisions)


def _labels_name_rows(lowest: list[Any], known_divisions: bool) -> bool:
    if any(labels is None for labels in lowest):
        return False
    numbered = [labels for labels in lowest if len(labels)]
    if known_divisions or not numbered:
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
