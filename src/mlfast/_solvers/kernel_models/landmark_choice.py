"""Choose distinct rows that are spread over the data, to serve as landmarks.

They are the pivots of Chen, Epperly, Tropp and Webber, "Randomly pivoted Cholesky" (2022). They
are drawn by rejection while that accepts enough rows, and otherwise from a sample's whole factor.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.repeats import Repeats
from mlfast._data.rows import take_rows
from mlfast._data.types import FLOAT64, Doubles, Matrix
from mlfast._kernel.formula import Formula
from mlfast._kernel.low_rank import pivoted_cholesky, pivots_by_rejection
from mlfast._kernel.operator import KernelOperator
from mlfast._optim.control import Stopped

# Landmarks are chosen among this many times their number of rows, and never among very few.
SAMPLE_FACTOR = 5
SMALLEST_SAMPLE = 2000
# From so many landmarks, rejection is quicker even if it has to read this many times as many rows.
MANY, OFFERED_FACTOR = 1000, 8


def sample_size(count: int) -> int:
    """Return the number of rows among which `count` landmarks are chosen."""
    return max(SAMPLE_FACTOR * count, SMALLEST_SAMPLE)


def choose_landmarks(
    kernel: Formula,
    X: Matrix,
    count: int,
    rng: np.random.Generator,
    threads: int,
    weights: Doubles | None = None,
) -> NDArray[np.intp]:
    """Return the indices of `count` distinct rows, or of all if there are fewer.

    Rows of weight 0 are never chosen.
    """
    order = rng.permutation(X.shape[0] if weights is None else np.flatnonzero(weights))
    if kernel.is_radial and len(order) > count:
        offered = order[: OFFERED_FACTOR * count if count >= MANY else sample_size(count) // 2]
        with suppress(Stopped):
            drawn = pivots_by_rejection(kernel, X, offered, count, rng, threads, weights)
            if drawn is not None:
                return np.sort(drawn)
    sample, points = _distinct_rows(X, order, sample_size(count), threads)
    if len(sample) <= count:
        return np.sort(sample)
    shares = None if weights is None else weights[sample]
    operator = KernelOperator(kernel, points, threads)
    try:
        pivots = pivoted_cholesky(operator, count, rng, threads, shares).pivots
    except Stopped:
        pivots = np.empty(0, np.intp)
    # Once the pivots explain the whole sample, any other rows are as good as the best.
    spare = np.delete(sample, pivots)[: count - len(pivots)]
    return np.sort(np.concatenate([sample[pivots], spare]))


def _distinct_rows(
    X: Matrix, order: NDArray[np.intp], wanted: int, threads: int
) -> tuple[NDArray[np.intp], Matrix]:
    """Return the first `wanted` rows in `order` that repeat no earlier one, and their values."""
    size = wanted
    while True:
        rows: Any = take_rows(X, order[:size], threads, FLOAT64)
        if not isinstance(rows, np.ndarray):
            rows.eliminate_zeros()
        ones = np.ones(rows.shape[0])
        first = np.sort(Repeats(rows, ones, ones, 1).first)
        if len(first) >= wanted or size >= len(order):
            first = first[:wanted]
            return order[first], rows if len(first) == rows.shape[0] else rows[first]
        size *= 4
