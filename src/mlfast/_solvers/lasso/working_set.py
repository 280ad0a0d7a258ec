"""The columns on which an L1 fit is solved, until the others' pulls show that none is wanted."""

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices

# Up to this many coefficients, every column is in the working set.
FEW_COEFFICIENTS = 200
# Its Hessian and that one's factor take 1 GB at this many.
MOST_COEFFICIENTS = 8000
# It grows by at least this many columns, among those whose pull is over this share of their lasso.
FEWEST_ADDED, NEAR = 64, 0.8


def grown(working: Indices, shares: Doubles, scores: int = 1) -> Indices:
    """Add the columns whose pulls are the largest `shares` of their lasso."""
    shares[working] = 0
    near = np.flatnonzero(shares > NEAR)
    require_room(len(working) + bool((shares > 1).any()), scores)
    room = MOST_COEFFICIENTS // scores - 1 - len(working)
    count = min(max(FEWEST_ADDED // scores + 1, len(working)), room)
    return np.union1d(working, near[(-shares[near]).argsort(kind="stable")[:count]])


def take_columns(table: Table, columns: Indices) -> Table:
    X = table.X.take(columns, axis=1) if isinstance(table.X, np.ndarray) else table.X[:, columns]
    return Table(X, table.y, table.weights, table.threads)


def has_room(columns: int, scores: int = 1) -> bool:
    return (columns + 1) * scores <= MOST_COEFFICIENTS


def require_room(columns: int, scores: int = 1) -> None:
    if not has_room(columns, scores):
        raise ValueError(
            f"This fit has to solve for over {MOST_COEFFICIENTS:,} coefficients at once. "
            "Strengthen the L1 penalty, or drop columns."
        )
