"""Dask collections as matching blocks of rows, and reductions over those.

Every task is a pure function of its block, and results merge in a tree that depends only on the
number of blocks. So neither the workers nor the loss of one can change a result.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any
from uuid import uuid4

import numpy as np
from dask.base import is_dask_collection
from dask.delayed import delayed

from mlfast._validation import check_matrix

# Results merged by one task: few enough to hold in memory when each is landmarks by landmarks.
FAN_IN = 8


def is_frame(collection: Any) -> bool:
    """Tell a Dask data frame or series from a Dask array."""
    return hasattr(collection, "map_partitions")


def check_rows(X: Any, name: str = "X") -> Any:
    """Return a Dask matrix or data frame whose blocks hold whole rows."""
    if not is_dask_collection(X) or not hasattr(X, "to_delayed") or not hasattr(X, "ndim"):
        raise TypeError(
            f"{name} must be a Dask array or data frame, not {type(X).__name__}. For data in "
            "memory, use the ordinary function or method."
        )
    if X.ndim != 2:
        check_matrix(np.empty((0,) * X.ndim), name)
    if is_frame(X):
        return X
    if np.isnan(X.shape[1]):
        raise ValueError(f"{name} has an unknown number of columns: call compute_chunk_sizes().")
    return X.rechunk({1: -1})


def shared(value: object) -> Any:
    """Return `value` as one node of the graph, which a worker fetches once for all its tasks."""
    return delayed(_Opaque(value), name=f"mlfast-shared-{uuid4().hex}")


class _Opaque:
    """Keeps Dask from looking inside tuples, and from mistaking a model for a task."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Blocks:
    """X, y and the weights, cut at the same rows. The last two may be None."""

    def __init__(self, X: Any, y: Any, weights: Any) -> None:
        X = check_rows(X)
        self.n_features = int(X.shape[1])
        self.labels = list(X.columns) if is_frame(X) else None
        self._X, self._lengths = _split(X), _known_lengths(X)
        self._y = self._align(y, "y")
        self._weights = self._align(weights, "sample_weight")

    def reduce(self, summarise: Callable[..., Any], merge: Callable[[list[Any]], Any]) -> Any:
        """Return the lazy merge of `summarise(index, X, y, weights)` over the blocks with rows.

        A summary of None counts for nothing. The result is an error if there is no other.
        """
        functions = shared((summarise, merge))
        blocks = enumerate(zip(self._X, self._y, self._weights, strict=True))
        level = [delayed(_summarise)(functions, index, *block) for index, block in blocks]
        while len(level) > FAN_IN:
            groups = (level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN))
            level = [delayed(_merge)(functions, *group) for group in groups]
        return delayed(_merge_last)(functions, *level)

    def _align(self, column: Any, name: str) -> Sequence[Any]:
        if column is None or (isinstance(column, Real) and name == "sample_weight"):
            return [column] * len(self._X)
        lazy = is_dask_collection(column)
        column = column if lazy else np.asarray(column)
        if column.ndim not in (1, 2):
            raise ValueError(f"{name} must have one or two dimensions, not {column.ndim}.")
        if lazy:
            column = check_rows(column, name) if column.ndim == 2 else column
            pieces, lengths = _split(column), _known_lengths(column)
            unknown = lengths is None or self._lengths is None
            if len(pieces) == len(self._X) and (unknown or lengths == self._lengths):
                return pieces
        else:
            pieces, lengths = [], [len(column)]
        self._lengths, lengths = self._lengths or _count(self._X), lengths or _count(pieces)
        if sum(lengths) != sum(self._lengths):
            raise ValueError(f"{name} has {sum(lengths)} rows, but X has {sum(self._lengths)}.")
        wanted = pairwise([0, *accumulate(self._lengths)])
        if not lazy:
            return [column[start:stop] for start, stop in wanted]
        starts = np.cumsum([0, *lengths])
        return [_cut(pieces, starts, start, stop) for start, stop in wanted]


def _split(collection: Any) -> list[Any]:
    # Optimised apart, X and y of one frame would be read twice, and partitioned differently.
    blocks = collection.to_delayed(optimize_graph=False)
    return list(blocks if is_frame(collection) else blocks.ravel())


def _known_lengths(collection: Any) -> list[int] | None:
    known = not is_frame(collection) and not np.isnan(collection.chunks[0]).any()
    return list(collection.chunks[0]) if known else None


def _count(blocks: list[Any]) -> list[int]:
    return list(delayed([*map(delayed(_length), blocks)]).compute())


def _length(block: Any) -> int:
    return int(block.shape[0])


def _cut(pieces: list[Any], starts: Any, start: int, stop: int) -> Any:
    """Return rows `start` to `stop` of the pieces, lazily."""
    if start == stop:
        return np.empty(0)
    first, last = np.searchsorted(starts, [start, stop - 1], "right") - 1
    return delayed(_join)(start - starts[first], stop - starts[first], *pieces[first : last + 1])


def _join(start: int, stop: int, *pieces: Any) -> Any:
    return np.concatenate([np.asarray(piece) for piece in pieces if len(piece)])[start:stop]


def _summarise(functions: _Opaque, index: int, X: Any, y: Any, weights: Any) -> Any:
    for name, column in (("y", y), ("sample_weight", weights)):
        if np.ndim(column) and _length(column) != _length(X):
            raise ValueError(
                f"Block {index} of {name} has {_length(column)} rows, but that of X has "
                f"{_length(X)}. Take both from one frame, or give them known chunk sizes."
            )
    try:
        return functions.value[0](index, X, y, weights) if _length(X) else None
    except ValueError as error:
        raise ValueError(f"In block {index} of the rows: {error}") from error


def _merge(functions: _Opaque, *parts: Any) -> Any:
    present = [part for part in parts if part is not None]
    return functions.value[1](present) if present else None


def _merge_last(functions: _Opaque, *parts: Any) -> Any:
    total = _merge(functions, *parts)
    if total is None:
        raise ValueError("X has no rows, or sample_weight is zero for every one.")
    return total
