"""The moments of a sparse table, at a cost that follows its stored values and not its shape.

Only a column that is mostly stored can have a mean far beyond its spread. Those are centred first,
so the products lose no digits when the mean is taken out of them.
"""

from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from mlfast._data.centring import about, central_row
from mlfast._data.table import Table
from mlfast._data.types import FLOAT64, Doubles, Floats
from mlfast._solvers.moments.covariance import Moments, merge, rebased
from mlfast._solvers.moments.moment_pass import sum_sparse_products

# A block's few copies take about 100 MB.
BLOCK_VALUES = 1 << 21


def measure_sparse(table: Table) -> Moments:
    """Return the unrooted moments of a finite sparse table, from its stored values alone."""
    weights = np.ones(table.n_rows) if table.weights is None else table.weights
    used, y = np.flatnonzero(weights), table.y.reshape(table.n_rows, -1)
    blocks = np.array_split(used, min(1 + table.X.size // BLOCK_VALUES, len(used)))
    parts = (_measure_block(table.X[rows], y[rows], weights[rows]) for rows in blocks)
    return reduce(lambda total, part: merge([total, part], table.threads), parts)


def _measure_block(X: Any, y: Floats, weights: Doubles) -> Moments:
    columns: Any = sparse.hstack([sparse.csr_array(X), sparse.csr_array(y)], "csr", FLOAT64)
    peaks = np.zeros(columns.shape[1])
    np.maximum.at(peaks, columns.indices, abs(columns.data))
    unit = np.ldexp(0.5, np.frexp(peaks)[1])
    columns.data /= unit[columns.indices]
    origin = central_row(columns)
    if origin.any():
        columns = about(columns, origin)
    columns.sort_indices()
    offset, upper = sum_sparse_products(Table(columns, None, weights, 1))
    matrix = upper + np.triu(upper, 1).T - np.outer(offset, offset)
    np.fill_diagonal(matrix, matrix.diagonal().clip(0))
    total = float(weights.sum())
    return Moments(total, unit, *rebased(origin, offset), matrix, False, float(len(weights)))
