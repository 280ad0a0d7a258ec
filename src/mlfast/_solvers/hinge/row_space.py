"""The dual of the squared hinge on a wide table, from the products of its rows.

Each round solves for the β of the rows that seem to be within their margins, and then lets go of
those with the wrong sign and takes in those that fall short: the primal-dual active set of
Hintermüller, Ito and Kunisch (2002). Its rounds do not depend on the scale of the columns.
"""

import numpy as np

from mlfast._data.types import Doubles
from mlfast._linalg.cholesky import Cholesky
from mlfast._linalg.dense import product
from mlfast._solvers.hinge.problem import HingeProblem

MOST_ROUNDS = 40


def solve_by_active_set(
    gram: Doubles, constant: float, problem: HingeProblem, start: Doubles, threads: int
) -> Doubles | None:
    """Return β, or None if the rounds do not settle. `constant` is added to each product."""
    signs, ridge = problem.target, problem.ridge
    assert ridge is not None
    is_active = start != 0
    for _ in range(MOST_ROUNDS):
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
