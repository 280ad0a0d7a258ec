"""What a linear model keeps of its rows so that more can be added: their moments, or the rows.

Moments grow with the square of the columns, so in `partial_fit` the rows stand in for them while
they are smaller. `fit` keeps neither rows, nor moments from which they could be read.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mlfast._data.table import Table
from mlfast._data.types import Doubles, Floats, Matrix, is_sparse
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.moments.covariance import Moments, measure, merge, require_finite_table

# Up to this many columns, their covariance is cheap however few the rows are.
FEW_COLUMNS = 64
# One row is its own mean, and two lie on either side of it by their root.
FEWEST_HIDDEN_ROWS = 3
# If the other rows have less than this share of the weight, the mean has half of one row's digits.
LEAST_HIDING_SHARE = 1e-8
# A task copies a huge page, so that no two wait for the same one.
COPIED_VALUES = 1 << 18


class KeptRows(NamedTuple):
    """A copy of a table, with a column of y for each target."""

    X: Matrix
    y: Floats
    weights: Doubles | None


class RowCount(NamedTuple):
    """All that remains of rows whose moments are not kept."""

    n_rows: int


class LinearSummary(NamedTuple):
    """Some rows, whether their y was a vector, and the largest of their weights if known."""

    content: Moments | KeptRows
    vector: bool
    heaviest: float = 0.0


def heaviest_weight(table: Table) -> float:
    return 1.0 if table.weights is None else float(table.weights.max())


def without_rows(moments: Moments, n: int, heaviest: float) -> Moments | RowCount:
    """Return what `fit` may keep of the moments of `n` features and their targets."""
    too_few = moments.n_rows < (FEWEST_HIDDEN_ROWS if n <= FEW_COLUMNS else n + 1)
    all_equal = not (moments.matrix[0, 0] or moments.matrix[:, :n].any())
    outweighed = heaviest > (1 - LEAST_HIDING_SHARE) * moments.weight
    return RowCount(int(moments.n_rows)) if too_few or all_equal or outweighed else moments


def copy_rows(table: Table) -> KeptRows:
    """Copy the rows that have weight."""
    X: Any = table.X
    if table.weights is not None and not table.weights.all():
        used = np.flatnonzero(table.weights)
        return KeptRows(X[used], table.y.reshape(table.n_rows, -1)[used], table.weights[used])
    weights = None if table.weights is None else table.weights.copy()
    copy = X.copy() if table.sparse else np.empty(X.shape, X.dtype)
    if not table.sparse:
        step = 1 + COPIED_VALUES // table.n_features
        blocks = [slice(start, start + step) for start in range(0, table.n_rows, step)]
        parallel_map(lambda rows: np.copyto(copy[rows], X[rows]), blocks, table.threads)
    return KeptRows(copy, table.y.reshape(table.n_rows, -1).copy(), weights)


def summarise(table: Table) -> Moments | KeptRows:
    n = table.n_features
    if n > FEW_COLUMNS and max(table.X.size, table.n_rows) <= n * n:
        require_finite_table(table)
        return copy_rows(table)
    return measure(table, rooted=True)


def merge_summaries(parts: Sequence[Moments | KeptRows], threads: int) -> Moments | KeptRows:
    moments = [part for part in parts if isinstance(part, Moments)]
    if rows := [part for part in parts if isinstance(part, KeptRows)]:
        X: Any
        blocks: list[Any] = [part.X for part in rows]
        if any(map(is_sparse, blocks)):
            X = sparse.vstack([sparse.csr_array(block) for block in blocks], "csr")
        else:
            X = np.vstack(blocks)
        weights = np.concatenate([np.ones(len(y)) if w is None else w for _, y, w in rows])
        table = Table(X, np.vstack([part.y for part in rows]), weights, threads)
        if not moments:
            return summarise(table)
        moments.append(measure(table, rooted=True))
    return merge(moments, threads)
