"""The cost model by which the solvers choose among their routes.

Its unit is the time of one multiply-add in a large matrix product. A cost depends only on the
table, never on the threads or the processor, so that the same table always takes the same route.
"""

from typing import Any

import numpy as np

# To read a value from memory, and to read a stored one and look up its column.
DENSE_VALUE, SPARSE_VALUE = 16, 60
# A multiply-add with a row of a matrix that a stored value has picked.
ROW_TERM = 10
# To read an entry of a stored kernel matrix, in the units of an operator's `entry_cost`.
STORED_ENTRY = 48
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
    return SCIPY_STEP + stored_products(products, size, targets)


def stored_products(products: float, size: int, targets: int = 0) -> float:
    """Sum so many products of stored values, exactly, into a matrix of this size."""
    return SPARSE_VALUE * (2 * products + size * (size + targets))


def factor(size: int, targets: int = 0) -> float:
    """Take a Cholesky factor, and solve with it."""
    return size * size * (size / 4 + 2 * DENSE_VALUE + targets)


def inverse(size: int, targets: int = 0) -> float:
    """Take a Cholesky factor, invert it, and multiply by both halves of the inverse."""
    return 4 * PYTHON_STEP + size * size * (size / 2 + 20 * DENSE_VALUE + 2 * targets)


def eigenvectors(size: int, targets: int = 0) -> float:
    """Decompose a symmetric matrix, and multiply by its vectors."""
    return 4 * PYTHON_STEP + size * size * (6 * size + 150 * DENSE_VALUE + targets)


def kernel_iterations(rows: int, entry_cost: int, targets: int) -> float:
    """Build a preconditioner, and take about ten products. Costly entries are stored."""
    return rows * rows * (525 + 7.5 * min(entry_cost, 2 * STORED_ENTRY) + 10 * targets)
