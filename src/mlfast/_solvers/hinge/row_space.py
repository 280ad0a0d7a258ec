"""The dual of the squared hinge from the products of a table's rows, if few are near a margin.

Each round solves for the β of the rows that seem to be within their margins, and then lets go of
those with the wrong sign and takes in those that fall short: the primal-dual active set of
Hintermüller, Ito and Kunisch (2002). Its rounds do not depend on the scale of the columns.
"""

from collections.abc import Callable

import numpy as np

from mlfast._data.rows import as_doubles, squared_norms, take_rows
from mlfast._data.table import Table
from mlfast._data.types import FLOAT64, Doubles
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import product
from mlfast._linalg.multiply import row_products
from mlfast._runtime.lazy import Lazy
from mlfast._solvers.glm.classifiers import MAX_HESSIAN_SIZE
from mlfast._solvers.hinge.problem import HingeProblem

MOST_ROUNDS, MOST_NEAR_ROUNDS = 40, 12
# A row is near if it is within this of its margin.
REACH = 0.1
# With more near rows, a Hessian of the features costs less.
NEAR_ROWS_PER_FEATURE = 2


class RowSpace:
    """What the machines on one table share: the lengths of its rows, and their products."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.is_whole = table.n_rows <= min(table.n_features, MAX_HESSIAN_SIZE)

    @Lazy
    def squares(self) -> Doubles:
        return squared_norms(self.table.X)

    @Lazy
    def _gram(self) -> Doubles:
        return row_products(as_doubles(self.table.X, self.table.threads), self.table.threads)

    def solve(
        self, problem: HingeProblem, constant: float, start: Doubles, scores: Callable[[], Doubles]
    ) -> Doubles | None:
        """Return β, or None if that is too costly or the rounds do not settle.

        `constant` is added to each product. Of many rows, only those that are near their margins
        under the `scores` of `start` take part.
        """
        table, signs, ridge = self.table, problem.target, problem.ridge
        assert ridge is not None
        if self.is_whole:
            return _active_set(
                self._gram, constant, signs, ridge, start, MOST_ROUNDS, table.threads
            )
        most = min(NEAR_ROWS_PER_FEATURE * table.n_features, MAX_HESSIAN_SIZE)
        if np.count_nonzero(start) > most:
            return None
        margins = np.where(start != 0, -np.inf, signs * scores())
        near = np.sort(margins.argsort()[: min(np.count_nonzero(margins < 1 + REACH), most)])
        gram = row_products(take_rows(table.X, near, table.threads, FLOAT64), table.threads)
        given = signs[near], ridge[near], start[near]
        if (found := _active_set(gram, constant, *given, MOST_NEAR_ROUNDS, table.threads)) is None:
            return None
        beta = np.zeros(len(signs))
        beta[near] = found
        return beta


def _active_set(
    gram: Doubles,
    constant: float,
    signs: Doubles,
    ridge: Doubles,
    start: Doubles,
    rounds: int,
    threads: int,
) -> Doubles | None:
    is_active = start != 0
    for _ in range(rounds):
        active = np.flatnonzero(is_active)
        system = gram[np.ix_(active, active)] + constant
        system.flat[:: len(active) + 1] += ridge[active]
        factor = Cholesky(system, np.zeros(len(active)), threads)
        if not factor.complete:
            return None
        beta = np.zeros(len(signs))
        beta[active] = factor.solve(signs[active, None])[:, 0]
        margins = signs * (product(gram, beta[:, None], threads)[:, 0] + constant * beta.sum())
        wanted = np.where(is_active, signs * beta > 0, margins < 1)
        if (wanted == is_active).all():
            return beta
        is_active = wanted
    return None
