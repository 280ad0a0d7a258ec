"""A block's objective against NumPy, at sizes that end inside a tile and that fill every panel."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mlfast._kernel.formula import Gaussian
from mlfast._solvers.widths.adam import descend
from mlfast._solvers.widths.layout import Layout
from mlfast._solvers.widths.objective import EVEN_ROWS, Objective


def test_a_block_that_is_used_again_gives_the_sums_of_an_inverse(isa):
    rng = np.random.default_rng(0)
    places, y, weights = rng.random((128, 3)), rng.normal(size=(128, 2)), rng.uniform(1, 2, 128)
    objective = Objective(places, y, weights, np.ones(128), 128)
    layout = Layout(np.full((3, 1), 4.0), np.zeros((3, 1)), np.zeros(3, np.intp), False)
    state = np.zeros((3, 11))

    def expected(rows, alpha):
        K = np.exp(-0.7 * cdist(4 * places[rows], 4 * places[rows], "sqeuclidean"))
        A = np.linalg.inv(K + np.diag(alpha / weights[rows]))
        theta = A @ y[rows]
        squares = weights[rows] @ ((theta / A.diagonal()[:, None]) ** 2).sum(axis=1)
        of_process = np.log(np.vdot(theta, y[rows]) / len(rows))
        of_process -= np.linalg.slogdet(A)[1] / len(rows)
        return EVEN_ROWS / 2 * (np.log(squares / weights[rows].sum()) + of_process)

    for count in (128, 1, 5, 33, 101):
        rows = rng.permutation(128)[:count]
        steps = np.pad(rows, (0, 128 - count), constant_values=-1)[None, None]
        objective.pose(EVEN_ROWS, steps, Gaussian(0.7))
        _, gradient = descend(
            objective, layout, state, np.zeros((4, 11)), np.zeros(1), 0, 1, 0.1, 0, 1
        )
        assert 2 * objective.value == pytest.approx(expected(rows, 0.1))
        change = expected(rows, 0.1 * np.exp(1e-5)) - expected(rows, 0.1 * np.exp(-1e-5))
        assert 2 * gradient[0] == pytest.approx(change / 2e-5, rel=1e-6, abs=1e-6)
