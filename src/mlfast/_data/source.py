"""The source of rows that a fit reads: one block in memory, or many blocks on other machines.

A solver that only calls `map`, `reduce` and `sum` serves both. The functions that it passes must be
pure and picklable, and neither their arguments nor their results may grow with the rows. For what
only memory allows, it asks `in_memory` for the one block.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from mlfast._data.rows import as_doubles, take_rows, values_per_row
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Matrix

Summary = TypeVar("Summary")
Step: TypeAlias = Callable[["Block"], "Block"]
Sums: TypeAlias = tuple[Any, ...]

# A batch is long enough to hide Python's overhead, and its copies take at most 32 MB each.
BATCH_ROWS = 1 << 15
BATCH_VALUES = 1 << 22


class Block(NamedTuple):
    """Validated rows in this process. X is in its own precision and layout, and may hold NaN."""

    X: Matrix
    y: NDArray[Any]
    weights: Doubles | None
    threads: int  # that work on these rows may use
    number: int = 0  # its place among the blocks
    first_row: int = 0  # where it starts in that block, if it is a batch of one

    def table(self) -> Table:
        return Table(self.X, self.y, self.weights, self.threads)

    def all_weights(self) -> Doubles:
        return np.ones(len(self.y)) if self.weights is None else np.ascontiguousarray(self.weights)

    def has_weight(self) -> bool:
        return len(self.y) > 0 and (self.weights is None or bool(self.weights.any()))

    def weighted_rows(self) -> Block:
        """Leave out the rows of weight 0."""
        if self.weights is None or self.weights.all():
            return self
        kept = np.flatnonzero(self.weights)
        X = take_rows(self.X, kept, self.threads)
        return self._replace(X=X, y=self.y[kept], weights=self.weights[kept])


class RemoteBlocks(Protocol):
    """Blocks that are held elsewhere, such as on a cluster."""

    n_features: int

    def reduce(
        self,
        summarise: Callable[..., Summary | None],
        args: tuple[Any, ...],
        merge: Callable[[list[Summary]], Summary],
        finish: Callable[[Summary], Summary] | None,
    ) -> Summary:
        """Do as `Rows.reduce`."""


@dataclass(slots=True)
class Rows:
    """Blocks of rows, and the steps that each passes through when it is read."""

    blocks: Block | RemoteBlocks
    steps: tuple[Step, ...] = ()

    @classmethod
    def unlabelled(cls, X: Matrix, weights: Doubles | None, threads: int) -> Rows:
        """Return rows in memory whose y has no columns."""
        return cls(Block(X, np.empty((X.shape[0], 0)), weights, threads))

    @property
    def n_features(self) -> int:
        blocks = self.blocks
        return int(blocks.X.shape[1]) if isinstance(blocks, Block) else blocks.n_features

    def in_memory(self) -> Block | None:
        """Return all the rows as one block, unless they are held elsewhere."""
        if not isinstance(self.blocks, Block):
            return None
        return _apply(self.steps, self.blocks) if self.steps else self.blocks

    def map(self, step: Step) -> Rows:
        """Return these rows, to be read through a step that treats each alone.

        Nothing is computed yet, and `n_features` stays that of the blocks.
        """
        return Rows(self.blocks, (*self.steps, step))

    def cached(self) -> Rows:
        """Return the same rows. In memory, their steps are taken now, and not in every pass."""
        block = self.in_memory()
        return self if block is None else Rows(block)

    def reduce(
        self,
        summarise: Callable[..., Summary | None],
        merge: Callable[[list[Summary]], Summary],
        *args: Any,
        finish: Callable[[Summary], Summary] | None = None,
    ) -> Summary:
        """Return the merge of `summarise(block, *args)` over the blocks, in one pass.

        A block with no weight may give None. `finish` is applied to the result before it travels.
        """
        if not isinstance(self.blocks, Block):
            return self.blocks.reduce(_summarise, (self.steps, summarise, args), merge, finish)
        summary = summarise(_apply(self.steps, self.blocks), *args)
        assert summary is not None  # validation has refused rows with no weight at all
        return summary if finish is None else finish(summary)

    def sum(self, function: Callable[..., Sums], *args: Any) -> Sums:
        """Return the sum, item by item, of `function(batch, *args)`. An item may be None.

        A batch is a short block in contiguous float64, with no row of weight 0. The steps are
        taken a batch at a time, so no copy of a whole block is made.
        """
        return Rows(self.blocks).reduce(_sum_batches, _add_all, self.steps, function, args)


def rows_per_batch(X: Matrix) -> int:
    return min(BATCH_ROWS, BATCH_VALUES // values_per_row(X) + 1)


def _apply(steps: tuple[Step, ...], block: Block) -> Block:
    for step in steps:
        if len(block.y):  # an earlier step may have left no rows
            block = step(block)
    return block


def _summarise(
    block: Block, steps: tuple[Step, ...], summarise: Callable[..., Summary], args: tuple[Any, ...]
) -> Summary:
    return summarise(_apply(steps, block), *args)


def _sum_batches(
    block: Block, steps: tuple[Step, ...], function: Callable[..., Sums], args: tuple[Any, ...]
) -> Sums | None:
    X, y, weights, threads, number, _ = block
    size = rows_per_batch(X)
    total = None
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        own_weights = None if weights is None else weights[rows]
        batch = Block(X[rows], y[rows], own_weights, threads, number, start)
        batch = _apply(steps, batch).weighted_rows()
        if len(batch.y):
            sums = function(batch._replace(X=as_doubles(batch.X, threads)), *args)
            total = sums if total is None else _add(total, sums)
    return total


def _add(a: Sums, b: Sums) -> Sums:
    return tuple(None if p is None or q is None else p + q for p, q in zip(a, b, strict=True))


def _add_all(parts: list[Sums]) -> Sums:
    return functools.reduce(_add, parts)
