"""The elastic net from a square root of the covariance, for columns that are nearly dependent.

Its dual is a least-distance problem, which non-negative least squares solves with no condition
number squared (Lawson and Hanson, 1974, chapter 23).
"""

import numpy as np

from mlfast._data.types import Doubles
from mlfast._linalg.active_set import solve_non_negative
from mlfast._solvers.lasso.penalty import ElasticPenalty


def minimise_on_root(root: Doubles, penalty: ElasticPenalty, threads: int) -> Doubles:
    """Return the θ that minimises ½ ‖root (θ, −1)‖² plus the penalty.

    No column of the root is longer than 1, so a lasso of 1 or more leaves its coefficient at 0.
    """
    used = np.flatnonzero(penalty.lasso < 1)
    columns = root[:, used]
    linear = np.einsum("ij,i->j", columns, root[:, -1])
    if penalty.ridge.any():
        columns = np.vstack([columns, np.diag(np.sqrt(penalty.ridge[used]))])
    # A coefficient is its positive part less its negative part, and each part is an unknown.
    signs = np.array([1.0] if penalty.positive else [1.0, -1.0])
    gains = (signs[:, None] * linear - penalty.lasso[used]).ravel()
    system = np.vstack([np.hstack([sign * columns for sign in signs]), gains])
    target = np.append(np.zeros(len(columns)), 1.0)
    parts, _ = solve_non_negative(system, target, threads)
    parts /= 1 - (gains * parts).sum()
    theta = np.zeros(len(penalty.lasso))
    theta[used] = (signs[:, None] * parts.reshape(len(signs), -1)).sum(axis=0)
    return theta
