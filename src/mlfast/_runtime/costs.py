"""The cost model by which the solvers choose among their routes.

Its unit is the time of one multiply-add in a large matrix product. A cost depends only on the
table, never on the threads or the processor, so that the same table always takes the same route.
"""

from typing import Any

import numpy as np

# To read a value from memory, and to read a stored one and look up its column.
DENSE_VALUE, SPARSE_VALUE = 16, 60
# A Python step of a solver, with its few calls to NumPy, and the same with calls to scipy.sparse.
PYTHON_STEP, SCIPY_STEP = 1e6, 2e7


def one_pass(rows: int, n: int, values: int, scores: int = 1) -> float:
    """Read the rows, score them and sum them: one gradient."""
    return values * ((SPARSE_VALUE if values < rows * n else DENSE_VALUE) + 4 * scores) + (
        DENSE_VALUE * rows * scores
    )


def gram(rows: float, n: int, targets: int = 0) -> float:
    """Sum the products of dense columns with each other, and with the targets."""
    return rows * (n * (n / 2 + targets) + DENSE_VALUE * (n + targets))


def sparse_gram(X: Any, targets: int = 0) -> float:
    """Do as `gram` from stored values: for the columns of CSR, or for the rows of CSC."""
    counts = np.diff(X.indptr).astype(float)
    size: int = X.shape[1] if X.format == "csr" else X.shape[0]
    products = float((counts * (counts / 2 + targets + 10)).sum()) + len(counts) * (3 + 2 * targets)
    return SCIPY_STEP + SPARSE_VALUE * (2 * products + size * (size + targets))


def factor(size: int, targets: int = 0) -> float:
    """Take a Cholesky factor, and solve with it."""
    return size * size * (size / 4 + 2 * DENSE_VALUE + targets)
