"""scikit-learn's encoders of categories as nodes.

Each finds a value's position among its column's levels, where one more position stands for any
unseen level, and looks that up in a table. An encoder that refuses unseen levels has no entry for
them, so the request fails, as `transform` does.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast.onnx._graph import DOUBLE, Graph, Tensor
from mlfast.onnx._table import Column, Table, columns_of, joined

# From here on, float64 takes neighbouring integers for one another.
INEXACT_INTEGER = 2**53
NO_COLUMN = -1


def one_hot(graph: Graph, encoder: Any, table: Table) -> Table:
    parts = []
    for j, column in enumerate(table):
        infrequent = _infrequent(encoder, j)
        codes = _codes(infrequent)
        width = codes.max() + 1
        if encoder.handle_unknown != "error":
            pooled = encoder.handle_unknown != "ignore" and infrequent.any()
            codes = np.append(codes, codes.max() if pooled else NO_COLUMN)
        kept = np.arange(width)
        if encoder.drop_idx_ is not None and encoder.drop_idx_[j] is not None:
            kept = np.delete(kept, codes[encoder.drop_idx_[j]])
        code = _look_up(graph, column, encoder.categories_[j], codes)
        parts.append(indicators(graph, code, kept))
    return columns_of(*parts)


def ordinal(graph: Graph, encoder: Any, table: Table) -> Table:
    parts = []
    for j, column in enumerate(table):
        levels = encoder.categories_[j]
        present = np.array([not _is_nan(level) for level in levels])
        codes = np.full(len(levels), encoder.encoded_missing_value, DOUBLE)
        codes[present] = _codes(_infrequent(encoder, j)[present])
        if encoder.handle_unknown != "error":
            codes = np.append(codes, encoder.unknown_value)
        parts.append(Tensor(_look_up(graph, column, levels, codes), (1,)))
    return columns_of(*parts)


def target(graph: Graph, encoder: Any, table: Table) -> Table:
    means = np.atleast_1d(encoder.target_mean_)  # one for each class, if there are over two
    parts = []
    for j, column in enumerate(table):
        own = encoder.encodings_[j * len(means) : (j + 1) * len(means)]
        entries = np.vstack([np.transpose(own), means]).astype(DOUBLE)
        found = _look_up(graph, column, encoder.categories_[j], entries)
        parts.append(Tensor(graph("Reshape", found, [-1, len(means)]), (len(means),)))
    return columns_of(*parts)


def indicators(graph: Graph, code: str, codes: NDArray[Any]) -> Tensor:
    """Return a column of flags for each of `codes`, from one column of integers."""
    return Tensor(graph("Equal", code, codes), (len(codes),), np.dtype(bool))


def _infrequent(encoder: Any, j: int) -> NDArray[np.bool_]:
    """Tell which of a column's levels share one code."""
    pooled = (
        encoder.infrequent_categories_[j] if hasattr(encoder, "infrequent_categories_") else None
    )
    names = set() if pooled is None else set(map(repr, pooled))
    return np.array([repr(level) in names for level in encoder.categories_[j]])


def _codes(infrequent: NDArray[np.bool_]) -> NDArray[Any]:
    """Number the frequent levels in order, and give the others the next number."""
    return np.where(infrequent, np.sum(~infrequent), np.cumsum(~infrequent) - 1)


def _is_nan(level: Any) -> bool:
    return isinstance(level, float | np.floating) and bool(np.isnan(level))


def _look_up(graph: Graph, column: Column, levels: NDArray[Any], entries: NDArray[Any]) -> str:
    """Return each value's entry. One entry more than there are levels is for the unseen ones."""
    column.expect(levels)
    x = joined(graph, [column]).name
    unseen: Any
    if column.is_text:
        keys = [str(level) for level in levels]
        _require_distinct(keys)
        position = graph.find_text(keys, x)
        examples = list(levels)
        unseen = max(keys) + "?" if isinstance(levels[0], str) else levels[0]
    else:
        values = _as_numbers(levels)
        _require_distinct([str(value) for value in values])
        position = find_number(graph, values, x)
        examples = [None if level is None else float(level) for level in levels]
        unseen = 2 * np.nanmax(np.abs(values), initial=0) + 1
    column.note_levels([*examples, unseen] if len(entries) > len(levels) else examples)
    name = (column.source or column).tensor.name
    return graph("Gather", entries, position, note=f"an unseen level in {name}")


def _as_numbers(levels: NDArray[Any]) -> NDArray[np.float64]:
    for level in levels:
        if isinstance(level, str):
            raise TypeError(f"it has the level {level!r}, but the sample has numbers there.")
        if isinstance(level, int | np.integer) and abs(int(level)) >= INEXACT_INTEGER:
            raise TypeError(
                f"float64 cannot tell its level {level} from the next. Convert the column to text."
            )
    return levels.astype(DOUBLE)


def _require_distinct(keys: list[str]) -> None:
    names, counts = np.unique(np.array(keys, object), return_counts=True)
    if counts.max() > 1:
        raise TypeError(f"two of its levels would both be sent as {names[counts.argmax()]!r}.")


def find_number(graph: Graph, levels: NDArray[np.float64], x: str) -> str:
    """Return each value's position among the levels, or their number if it is not one."""
    order = np.argsort(levels)  # NaN comes last
    unseen = len(levels)
    rank = graph.search_sorted(levels[order], x)
    nearest = graph("Gather", np.append(np.nan, levels[order]), rank)
    position = graph("Gather", np.append(unseen, order), rank)
    position = graph("Where", graph("Equal", x, nearest), position, unseen)
    if np.isnan(levels).any():
        position = graph("Where", graph.is_nan(x), order[-1], position)
    return position
