"""A proximal Newton step of one score, from a QR factor of the rows in place of their Hessian."""

import numpy as np

from mlfast._data.source import Block, Rows
from mlfast._data.table import Table
from mlfast._data.types import EPSILON, Doubles, Indices
from mlfast._linalg.householder import triangular_root
from mlfast._linalg.pseudoinverse import rounding_floor
from mlfast._linalg.vectors import inner
from mlfast._loss import by_row
from mlfast._loss.losses import Loss
from mlfast._runtime import costs
from mlfast._solvers.glm.hessian import weighted_bands
from mlfast._solvers.glm.scaling import Scaling
from mlfast._solvers.lasso.objective import LassoObjective
from mlfast._solvers.lasso.on_root import minimise_on_root
from mlfast._solvers.lasso.penalty import ElasticPenalty

# A factor has at most so many columns. That of sparse rows may cost as much as these products.
MOST_COLUMNS, MOST_SPARSE_PRODUCTS = 2000, 1e10


def can_take_root(objective: LassoObjective, columns: int) -> bool:
    table = objective.table
    products = costs.gram(table.n_rows, columns) * table.sparse if isinstance(table, Table) else 0
    is_affordable = columns <= MOST_COLUMNS and products <= MOST_SPARSE_PRODUCTS
    return objective.loss.scores == 1 and is_affordable


def end_of_step(
    objective: LassoObjective,
    working: Indices,
    penalty: ElasticPenalty,
    theta: Doubles,
    damping: float,
    threads: int,
) -> Doubles:
    """Return the least of the loss's model about θ, plus the penalty and ½ damping ‖step‖².

    The vector θ is that of the `working` columns, and last the intercept.
    """
    table, scaling = objective.part(working)
    if isinstance(table, Table):
        table = Rows(Block(table.X, table.y, table.weights, table.threads))
    given = scaling, objective.loss, objective.weight, objective.intercept, theta
    n = len(theta)
    root = _merged([table.reduce(_root_of, _merged, *given), damping**0.5 * np.eye(n, n + 1)])
    lengths = np.sqrt(np.einsum("ij,ij->j", root, root))[:-1]
    last_bits = EPSILON * abs(np.append(scaling.centre * scaling.scale, 0)) * lengths[-1]
    noise = np.maximum(rounding_floor(n) * lengths, last_bits)
    root[:, -1] += np.einsum("ij,j->i", root[:, :-1], theta)
    end = theta.copy()
    if not scaling.penalty.intercept:
        minimise_on_root(root, penalty, noise, end, threads)
        return end
    # A free intercept is eliminated.
    first = _merged([root[:, np.r_[n - 1, : n - 1, n]]])
    slopes = penalty._replace(lasso=penalty.lasso[:-1], ridge=penalty.ridge[:-1])
    minimise_on_root(first[1:, 1:], slopes, noise[:-1], end[:-1], threads)
    if first[0, 0]:
        end[-1] = (first[0, -1] - inner(first[0, 1:-1], end[:-1])) / first[0, 0]
    return end


def _root_of(
    block: Block, scaling: Scaling, loss: Loss, weight: float, intercept: bool, theta: Doubles
) -> Doubles | None:
    """Return the factor of the weighted features, beside the wanted change in the scores."""
    if not block.has_weight():
        return None
    block = block.weighted_rows()
    table, weights = block.table(), block.all_weights() / weight
    bands = weighted_bands(table, np.ones(len(weights)), scaling, np.ones((len(weights), 1)))
    scores = np.concatenate([np.einsum("ij,j->i", band, theta) for band in bands])[:, None]
    _, slopes, curvatures = by_row.evaluate(loss, scores, table.y[:, None], weights, block.threads)
    curvatures = np.maximum(curvatures, EPSILON * abs(slopes))
    more = np.hstack(
        [np.full(scores.shape, float(intercept)), -slopes / np.maximum(curvatures, 1e-300)]
    )
    return triangular_root(weighted_bands(table, curvatures[:, 0], scaling, more), len(theta) + 1)


def _merged(roots: list[Doubles]) -> Doubles:
    return triangular_root(roots, roots[0].shape[1])
