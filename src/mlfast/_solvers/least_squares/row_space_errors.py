"""Ridge regression's leave-one-out errors, in the space of the rows.

With G = (XXᵀ + alpha W⁻¹)⁻¹, less its part along the intercept, the error on row i is (Gy)ᵢ / Gᵢᵢ.
Where that system is well conditioned, a few alphas get a Cholesky factor each, and more share one
eigendecomposition. Elsewhere, elimination first sorts the directions by size, so that none is lost
beside a larger one.
"""

from typing import Any

import numpy as np
from scipy import sparse

from mlfast._data.centring import about, central_row
from mlfast._data.rows import as_dense
from mlfast._data.types import FLOAT64, Doubles, Matrix, is_sparse
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import add_product, invert_triangle, product, substitute
from mlfast._linalg.eigen import eigh
from mlfast._linalg.elimination import eliminate
from mlfast._linalg.multiply import row_products
from mlfast._runtime import costs

# Up to this condition number, either leaves eight digits of each error.
MAX_CONDITION = 1e8
# Rows enter it times the roots of their weights, so this ratio of weights costs six digits.
MAX_WEIGHT_RATIO = 1e12
# Elimination takes the largest columns: this many values, or twice the rows. The others only go
# through matrix products, in blocks of this size.
ELIMINATED_VALUES = 1 << 20
# A row with a value this far beyond the rest of its column gives a pivot only if no other comes
# within this ratio. As the pivot of another column, it would spread that value over every row.
OUTLIER_RATIO = 100
# After elimination, a pivot below this would leave fewer than four digits.
SMALLEST_PIVOT = 1e-12


def row_space_errors(
    X: Matrix, y: Doubles, weights: Doubles, intercept: bool, alphas: Doubles, threads: int
) -> Doubles:
    """Return the errors by alpha, target and row. y is a matrix, and every weight is positive."""
    X = X.astype(FLOAT64, copy=False)
    if intercept:
        X = about(X, central_row(X))
        y = y - central_row(y)
    errors, trusted = _by_products(X, y, weights, intercept, alphas, threads)
    if not trusted.all():
        ones = np.full(len(y), float(intercept))
        errors[~trusted] = errors_by_elimination(X, y, weights, ones, alphas[~trusted], threads)
    return errors


def _by_products(
    X: Any, y: Doubles, weights: Doubles, intercept: bool, alphas: Doubles, threads: int
) -> tuple[Doubles, Any]:
    """Return the errors, and whether each alpha's are accurate."""
    roots = np.sqrt(weights[:, None])
    with np.errstate(over="ignore", invalid="ignore"):
        gram = row_products(X, threads)
        gram *= roots * roots.T
        norm = abs(gram).sum(axis=1).max() + alphas.min()  # above every eigenvalue
    if not norm < 1e300 or weights.max() / MAX_WEIGHT_RATIO > weights.min():
        return np.empty((len(alphas), *y.T.shape)), np.zeros(len(alphas), bool)
    ones = roots / np.sqrt(weights.sum()) * intercept
    with np.errstate(all="ignore"):
        # The intercept frees one direction. It gets an eigenvalue apart, and is then taken out.
        gram -= ones * product(gram.T, ones, threads).T
        gram += (2 * norm * ones - product(gram, ones, threads)) * ones.T
        m, k = y.shape
        has_few = len(alphas) * costs.inverse(m, k) < costs.eigenvectors(m, k * len(alphas))
        solve = _by_factors if has_few else _by_eigenvalues
        errors, least = solve(gram, ones, y * roots, alphas, threads)
        return errors / roots.T, norm / MAX_CONDITION < least


def _by_factors(
    gram: Doubles, ones: Doubles, y: Doubles, alphas: Doubles, threads: int
) -> tuple[Doubles, Doubles]:
    """Return the errors, and about the least eigenvalue of each alpha's system."""
    errors, least = np.zeros((len(alphas), *y.T.shape)), np.zeros(len(alphas))
    system = np.empty_like(gram)
    for index, alpha in enumerate(alphas):
        unit = gram.diagonal().max() + alpha
        np.divide(gram, unit, out=system)
        system.flat[:: len(y) + 1] += alpha / unit
        if (factor := Cholesky(system, np.zeros(len(y)), threads)).complete:
            least[index] = unit / factor.condition()
            root = invert_triangle(system, threads)
            add_product(product(root, ones, threads), ones.T, root, threads, scale=-1)
            solved = product(root.T, product(root, y, threads), threads)
            errors[index] = solved.T / np.einsum("ij,ij->j", root, root)
    return errors, least


def _by_eigenvalues(
    gram: Doubles, ones: Doubles, y: Doubles, alphas: Doubles, threads: int
) -> tuple[Doubles, Doubles]:
    """Do as `_by_factors`."""
    values, vectors = eigh(gram, threads)
    vectors -= ones * product(vectors.T, ones, threads).T
    damped = values.clip(0) + alphas[:, None]
    inverses = damped[:, :1] / damped  # a factor for each alpha cancels below
    shrunk = inverses[:, None] * product(y.T, vectors, threads)
    solved = product(shrunk.reshape(-1, len(y)), vectors.T, threads).reshape(shrunk.shape)
    return solved / product(inverses, np.square(vectors).T, threads)[:, None], damped[:, 0]


def errors_by_elimination(
    X: Matrix, y: Doubles, weights: Doubles, ones: Doubles, alphas: Doubles, threads: int
) -> Doubles:
    """Do as `row_space_errors`, however the rows, columns and weights differ in size.

    `ones` is the column that the intercept multiplies, or zeros. Row operations T turn the system
    into (TX)(TX)ᵀ + alpha T W⁻¹ Tᵀ, which is well conditioned once its diagonal is scaled to 1.
    """
    m, roots = len(y), np.sqrt(weights)
    large, others = _split_by_size(X)
    pivoted = np.hstack([large, _folded(others)])
    matrix = np.ascontiguousarray(np.column_stack([pivoted, np.eye(m), ones, y]))
    importance = np.where(_has_outlier(large), roots / OUTLIER_RATIO, roots)
    eliminate(matrix, pivoted.shape[1], importance, threads)
    echelon, carried = np.hsplit(matrix, [pivoted.shape[1]])
    operations = carried[:, :m]

    # Each row is divided by its size before any product, so that no square is out of range.
    noise = operations / roots
    noise_sizes = abs(noise).max(axis=1)
    noise /= noise_sizes[:, None]
    noise_gram = product(noise, noise.T, threads)
    sizes = np.maximum(abs(echelon).max(axis=1), np.sqrt(alphas.min()) * noise_sizes)
    block = echelon[:, : large.shape[1]] / sizes[:, None]
    gram = product(block, block.T, threads)
    step = max(ELIMINATED_VALUES // m, m)
    for start in range(0, others.shape[1], step):
        block = product(operations, as_dense(others[:, start : start + step]), threads)
        block /= sizes[:, None]
        add_product(block, block.T, gram, threads, lower=True)

    errors = np.empty((len(alphas), y.shape[1], m))
    for index, alpha in enumerate(alphas):
        damping = np.sqrt(alpha) * noise_sizes
        lengths = np.hypot(
            sizes * np.sqrt(gram.diagonal()), damping * np.sqrt(noise_gram.diagonal())
        )
        system = _scaled(gram, sizes / lengths) + _scaled(noise_gram, damping / lengths)
        if not Cholesky(system, np.full(m, SMALLEST_PIVOT), threads).complete:
            raise ValueError(
                f"alpha={alpha:g} is too small beside X to leave out each row: pass cv=5."
            )
        whitened = carried / lengths[:, None]
        substitute(system, whitened, threads)
        whitened = _without_column(whitened, m, threads)
        inverse_root, targets = whitened[:, :m], whitened[:, m + 1 :]  # G is the first's Gram
        with np.errstate(all="ignore"):
            peaks = abs(inverse_root).max(axis=0)
            inverse_root /= peaks
            diagonal = np.einsum("ij,ij->j", inverse_root, inverse_root)
            errors[index] = product(targets.T, inverse_root, threads) / diagonal / peaks
    return errors


def _split_by_size(X: Any) -> tuple[Doubles, Any]:
    """Return the largest columns, dense, and those of the others that are not all 0."""
    if is_sparse(X):
        X = sparse.csc_array(X)
    peaks = abs(X).max(axis=0)
    peaks = peaks.toarray().ravel() if is_sparse(X) else peaks
    order = np.argsort(-peaks, kind="stable")[: max(np.count_nonzero(peaks), 1)]
    count = max(2 * X.shape[0], ELIMINATED_VALUES // X.shape[0])
    return as_dense(X[:, order[:count]]), X[:, order[count:]]


def _has_outlier(X: Doubles) -> Any:
    """Mark the rows with a value that is far beyond the rest of its column."""
    sizes = abs(X)
    second = np.partition(sizes, -2, axis=0)[-2]
    return ((sizes / OUTLIER_RATIO > second) & (second > 0)).any(axis=1)


def _folded(X: Any) -> Doubles:
    """Sum the columns into a few, in which rows depend on each other much as they do in X."""
    m, n = X.shape
    columns = np.arange(n)
    factors = np.sin(1.0 + columns * columns)  # which follow no pattern that data has
    folding = sparse.csr_array((factors, (columns, columns % (2 * m))), shape=(n, min(n, 2 * m)))
    return as_dense(X @ folding)


def _scaled(matrix: Doubles, factors: Doubles) -> Doubles:
    scaled: Doubles = matrix * factors * factors[:, None]
    return scaled


def _without_column(matrix: Doubles, column: int, threads: int) -> Doubles:
    """Return the columns' coordinates at right angles to one of them, unless that is 0.

    The reflection is onto that column's largest entry, so it changes small rows by small amounts.
    """
    pivot = abs(matrix[:, column]).argmax()
    if not matrix[pivot, column]:
        return matrix
    mirror = matrix[:, [column]] / matrix[pivot, column]
    mirror /= np.sqrt(np.square(mirror).sum())
    mirror[pivot] += 1
    overlaps = product(mirror.T, matrix, threads) / mirror[pivot]
    reflected: Doubles = np.delete(matrix - mirror * overlaps, pivot, axis=0)
    return reflected
