"""Dask collections as matching blocks of rows, and reductions over those.

Every task is a pure function of its block, and results merge in a tree that depends only on the
number of blocks. So neither the workers nor the loss of one can change a result.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from dask.base import is_dask_collection
from dask.core import flatten
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from mlfast._data.source import Block, Summary
from mlfast._runtime.threads import thread_count
from mlfast._validation import (
    IN_PLACE,
    as_array,
    check_matrix,
    check_matrix_or_sparse,
    check_sample_weight,
    realigned,
)
from mlfast._validation.conversion import refuse_sparse
from mlfast._validation.raw_columns import read_table
from mlfast._validation.schema import Schema
from mlfast.dask._graph import SharedSteps, is_frame
from mlfast.dask._order import Labels, check_block_order, check_order, is_pandas

# Results merged by one task: few enough to hold in memory when each is landmarks by landmarks.
FAN_IN = 8
# A sample takes at least this many rows of each block.
FEWEST_SAMPLED = 20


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


def names_columns(value: Any, X: Any) -> bool:
    """Tell the name of a column, or a list of such names, from the values themselves."""
    if isinstance(value, list) and is_frame(X) and 0 < len(value) < len(X.columns):
        return all(isinstance(name, str) and name in X.columns for name in value)
    return isinstance(value, str)


class _Named(NamedTuple):
    """Columns that a task takes from its own block of the table, so that the rows must match."""

    columns: Any


class Reader(NamedTuple):
    """How a worker validates its block."""

    read_y: Callable[[Any, int], NDArray[Any]]  # given y and the number of rows
    finite: bool  # whether to refuse NaN and infinity in X
    n_jobs: int | None
    schema: Schema | None = None  # of a raw table, which is then read as its matrix of codes

    def read(self, X: Any, y: Any, weights: Any, number: int) -> Block:
        if self.schema is None:
            X = check_matrix_or_sparse(X, "X", **IN_PLACE | {"finite": self.finite})
        else:
            X = self.schema.code(read_table(X))
        weights = check_sample_weight(weights, X.shape[0], allow_all_zero=True)
        return Block(X, self.read_y(y, X.shape[0]), weights, thread_count(self.n_jobs), number)


class _Reduction(NamedTuple):
    """What all the tasks of one `reduce` share."""

    reader: Reader
    summarise: Callable[..., Any]
    args: tuple[Any, ...]
    merge: Callable[[list[Any]], Any]
    finish: Callable[[Any], Any] | None
    indexes: dict[str, Labels]


class DaskBlocks:
    """The `RemoteBlocks` of Dask collections. y and the weights may be None, or name columns."""

    def __init__(self, X: Any, y: Any, weights: Any, reader: Reader) -> None:
        self._reader = reader
        self._table = X = check_rows(X)
        self.labels = list(X.columns) if is_frame(X) else None
        self._steps = SharedSteps(X, y, weights)
        self._X, self._lengths = _split(X, self._steps), _known_lengths(X)
        self._indexes: dict[str, Labels] = {}  # what those of y and the weights must show
        self._y = self._align(y, "y")
        self._weights = self._align(weights, "sample_weight")
        self.n_features = int(X.shape[1]) if self.labels is None else len(self.labels)

    def reduce(
        self,
        summarise: Callable[..., Summary | None],
        args: tuple[Any, ...],
        merge: Callable[[list[Summary]], Summary],
        finish: Callable[[Summary], Summary] | None,
    ) -> Summary:
        """Do as `Rows.reduce`, over the blocks that have rows. One at least must give a summary."""
        reduction = _Reduction(self._reader, summarise, args, merge, finish, self._indexes)
        functions = shared(reduction)
        blocks = enumerate(zip(self._X, self._y, self._weights, strict=True))
        level = [delayed(_summarise)(functions, index, *block) for index, block in blocks]
        while len(level) > FAN_IN:
            groups = (level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN))
            level = [delayed(_merge)(functions, *group) for group in groups]
        summary: Summary = realigned(delayed(_merge_last)(functions, *level).compute())
        self._reader = self._reader._replace(finite=False)  # one pass has seen every value
        return summary

    def sample(self, size: int) -> Any:
        """Return up to about this many of X's rows as they are, as many from each block."""
        count = max(size // len(self._X), FEWEST_SAMPLED)
        pieces = [delayed(_some_rows)(block, count, self.labels) for block in self._X]
        return delayed(_join)(0, None, *pieces).compute()

    def read_by(self, schema: Schema) -> None:
        self._reader = self._reader._replace(schema=schema)

    def _take(self, columns: str | list[str], name: str) -> _Named:
        names = [columns] if isinstance(columns, str) else columns
        if self.labels is None or not {*names} <= {*self.labels}:
            raise ValueError(f"{name}={columns!r} is not among X's columns, {self.labels}.")
        self.labels = [label for label in self.labels if label not in names]
        return _Named(columns)

    def _align(self, column: Any, name: str) -> Sequence[Any]:
        if column is None or (isinstance(column, Real) and name == "sample_weight"):
            return [column] * len(self._X)
        if names_columns(column, self._table):
            return [self._take(column, name)] * len(self._X)
        lazy = is_dask_collection(column)
        self._indexes[name] = check_order(self._table, column, name)
        if isinstance(column, list | tuple) and any(isinstance(v, str) for v in column):
            column = np.array(column, object)  # NumPy would spell NaN "nan"
        if not (lazy or is_pandas(column) or isinstance(column, np.ndarray)):
            column = as_array(column, name)
        if column.ndim not in (1, 2):
            raise ValueError(f"{name} must have one or two dimensions, not {column.ndim}.")
        if lazy:
            column = check_rows(column, name) if column.ndim == 2 else column
            pieces, lengths = _split(column, self._steps), _known_lengths(column)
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
            return [getattr(column, "iloc", column)[start:stop] for start, stop in wanted]
        starts = np.cumsum([0, *lengths])
        return [_cut(pieces, starts, start, stop) for start, stop in wanted]


def _split(collection: Any, steps: SharedSteps) -> list[Any]:
    if steps.is_needed_for(collection):
        layer = f"mlfast-blocks-{uuid4().hex}"
        graph = HighLevelGraph({layer: steps.rewrite(collection)}, {layer: set()})
        keys = flatten(collection.__dask_keys__())  # type: ignore[no-untyped-call]
        return [Delayed(steps.rename(key), graph, layer=layer) for key in keys]  # type: ignore[no-untyped-call]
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


def _some_rows(block: Any, count: int, labels: list[Any] | None) -> Any:
    refuse_sparse(block, "X")
    rows = np.sort(np.random.default_rng(0).permutation(len(block))[:count])
    return block[rows] if labels is None else block.iloc[rows][labels]


def _join(start: int, stop: int | None, *pieces: Any) -> Any:
    present = [piece for piece in pieces if len(piece)] or pieces[:1]
    if is_pandas(present[0]):
        return pd.concat(present).iloc[start:stop]
    module: Any = np.ma if any(map(np.ma.isMaskedArray, present)) else np
    return module.concatenate(present)[start:stop]


def _summarise(functions: _Opaque, index: int, X: Any, y: Any, weights: Any) -> Any:
    if named := [part.columns for part in (y, weights) if isinstance(part, _Named)]:
        y, weights = (
            X[part.columns] if isinstance(part, _Named) else part for part in (y, weights)
        )
        X = X.drop(columns=np.hstack(named).tolist())
    for name, column in (("y", y), ("sample_weight", weights)):
        if np.ndim(column) and _length(column) != _length(X):
            raise ValueError(
                f"Block {index} of {name} has {_length(column)} rows, but that of X has "
                f"{_length(X)}. Take both from one frame, or give them known chunk sizes."
            )
        if name in functions.value.indexes:
            check_block_order(X, column, f"Block {index} of {name}", functions.value.indexes[name])
    if not _length(X):
        return None
    try:
        block = functions.value.reader.read(X, y, weights, index)
        return functions.value.summarise(block, *realigned(functions.value.args))
    except ValueError as error:
        raise ValueError(f"In block {index} of the rows: {error}") from error


def _merge(functions: _Opaque, *parts: Any) -> Any:
    present = [part for part in parts if part is not None]
    return functions.value.merge(present) if present else None


def _merge_last(functions: _Opaque, *parts: Any) -> Any:
    total = _merge(functions, *parts)
    if total is None:
        raise ValueError("X has no rows, or sample_weight is zero for every one.")
    return total if (finish := functions.value.finish) is None else finish(realigned(total))
