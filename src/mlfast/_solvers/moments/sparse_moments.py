"""The moments of a sparse table, at a cost that follows its stored values and not its shape.

Only a column that is mostly stored can have a mean far beyond its spread. Those are centred first,
so the products lose no digits when the mean is taken out of them.
"""

from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from mlfast._data.centring import about, central_row
from mlfast._data.rows import in_waves
from mlfast._data.table import Table
from mlfast._data.types import FLOAT64, Doubles, Floats
from mlfast._linalg.dense import add_product
from mlfast._linalg.stored_products import mean_products
from mlfast._runtime import costs
from mlfast._solvers.moments.covariance import (
    Moments,
    measure,
    merge,
    rebased,
    require_finite_table,
)

# A block's few copies take about 10 MB, unless its moments are larger.
BLOCK_VALUES = 1 << 18


def measure_covariance(table: Table) -> Moments:
    """Do as `measure` for unrooted moments, from the stored values if that is cheaper."""
    m, n, k = table.n_rows, table.n_features, table.n_targets
    if table.sparse and costs.sparse_gram(table.X, k) < costs.gram(m, n, k):
        require_finite_table(table)
        return _measure_sparse(table)
    return measure(table, rooted=False)


def _measure_sparse(table: Table) -> Moments:
    """Return the unrooted moments of a finite sparse table, from its stored values alone."""
    weights = np.ones(table.n_rows) if table.weights is None else table.weights
    used, y = np.flatnonzero(weights), table.y.reshape(table.n_rows, -1)
    size = max(BLOCK_VALUES, table.n_features * (table.n_features + table.n_targets))
    blocks = np.array_split(used, min(1 + (table.X.size + y.size) // size, len(used)))
    parts = in_waves(
        lambda rows: _measure_block(table.X[rows], y[rows], weights[rows]), blocks, table.threads
    )
    return reduce(lambda total, part: merge([total, part], table.threads), parts)


def _measure_block(X: Any, y: Floats, weights: Doubles) -> Moments:
    """X is a copy, which this overwrites."""
    n, total = X.shape[1], float(weights.sum())
    features: Any = sparse.csr_array(X, dtype=FLOAT64)
    columns = features.indices.astype(np.intp)
    sizes = np.append(np.bincount(columns, abs(features.data), n), abs(y).max(axis=0))
    unit = np.ldexp(0.5, np.frexp(sizes.clip(0, 1e308))[1].clip(-1000))  # whose inverse is finite
    features.data /= unit.take(columns)
    targets = y / unit[n:]
    origin = np.append(central_row(features), central_row(targets))
    if origin[:n].any():
        features = about(features, origin[:n])
    features.sort_indices()
    targets -= origin[n:]
    offset, matrix = mean_products(Table(features, targets, weights, 1))
    add_product(offset[:n, None], offset[None], matrix[:n], 1, scale=-1)
    np.fill_diagonal(matrix, matrix.diagonal().clip(0))
    matrix[n, n:] = (matrix[n, n:] - np.square(offset[n:])).clip(0)
    return Moments(total, unit, *rebased(origin, offset), matrix, False, float(len(weights)))
