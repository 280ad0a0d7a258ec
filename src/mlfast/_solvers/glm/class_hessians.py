"""A Hessian for each class by itself, from a sample of the rows on which that class is in doubt."""

import numpy as np

from mlfast._data.rows import take_rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.glm.passes import Passes, margin_pass_of
from mlfast._solvers.glm.scaling import Scaling
from mlfast._solvers.glm.standard_rows import DenseRows

# A class takes at most this many rows for each coefficient.
ROWS_PER_COEFFICIENT = 3
# This share of its curvature goes to every feature, for the directions that those rows miss.
DAMPING = 0.1


class ClassHessians:
    """Dense rows that all have weight, under a loss with many scores."""

    def __init__(self, table: Table, scaling: Scaling, passes: Passes) -> None:
        self.table, self.scaling = table, scaling
        self.whole = margin_pass_of(scaling, passes._replace(blocks=0), table)
        self.keep_curvatures = self.whole.keep_curvatures
        self.hessian_times = self.whole.hessian_times
        self.hessian_moments = self.whole.hessian_moments
        self.dual_point = self.whole.dual_point

    def evaluate(
        self, theta: Doubles, hessian: bool, threshold: float
    ) -> tuple[float, float, float, Doubles, Doubles | None]:
        sums = self.whole.evaluate(theta, False, 0.0)[:-1]
        if not hessian:
            return *sums, None
        curvatures = np.zeros((self.table.n_rows, theta.shape[1]))
        self.whole.hessian_moments(theta, curvatures)
        blocks = np.empty((theta.shape[1], 1, len(theta), len(theta)))

        def fill(score: int) -> None:
            blocks[score] = self._block(curvatures[:, score])

        parallel_map(fill, range(len(blocks)), self.table.threads)
        return *sums, blocks

    def _block(self, curvatures: Doubles) -> Doubles:
        table, scaling = self.table, self.scaling
        rows, weights = _sample(curvatures, ROWS_PER_COEFFICIENT * (table.n_features + 1))
        some = Table(take_rows(table.X, rows, table.threads), None, None, table.threads)
        block = DenseRows(some, scaling.centre, scaling.scale, True).block(weights)
        features = np.arange(table.n_features)
        block[0, features, features] += DAMPING * curvatures.sum()
        return block


def _sample(curvatures: Doubles, size: float) -> tuple[Indices, Doubles]:
    """Take each row whose curvature is above a bar, and let one at the bar stand for the others."""
    if not (bar := curvatures.sum() / size) > 0:
        return np.zeros(1, np.intp), np.zeros(1)
    passed = np.floor(np.cumsum(np.minimum(curvatures / bar, 1)))
    rows = np.flatnonzero(np.diff(passed, prepend=0))
    return rows, np.maximum(curvatures[rows], bar)
