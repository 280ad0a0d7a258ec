"""The weights of the terms, against a general optimiser."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax

from mlfast._solvers.kernel_models.losses import LogisticLoss, SquaredLoss, TweedieLoss
from mlfast._solvers.tables.blend import fit_blend

ROWS = 20_000  # beside which the priors are slight
rng = np.random.default_rng(0)
SQUARES = SquaredLoss(np.zeros(1), np.ones(1), ROWS)


def test_classes_get_the_weights_of_the_most_likelihood():
    scores = rng.normal(size=(3, ROWS, 4))
    noisy = np.tensordot([0.2, 0.3, 0.6], scores, 1) + rng.gumbel(size=(ROWS, 4))
    codes = noisy.argmax(axis=1)
    loss = LogisticLoss(np.ones(4), np.bincount(codes) * 1.0)
    blend = fit_blend(scores, *loss.prepare(codes, np.ones(ROWS)), loss)

    def log_loss(weights):
        return -log_softmax(np.tensordot(weights, scores, 1), axis=1)[np.arange(ROWS), codes].sum()

    assert_allclose(blend.weights, minimize(log_loss, np.zeros(3)).x, atol=0.01)


@pytest.mark.parametrize("truth", [[0.3, -0.4, 0.8], [-1, -1, -1]])
def test_a_term_that_harms_is_left_out(truth):
    scores = rng.normal(size=(3, ROWS, 1))
    y = np.tensordot(truth, scores, 1) + 0.1 * rng.normal(size=(ROWS, 1))
    blend = fit_blend(scores, y, np.ones(ROWS), SQUARES)
    assert_allclose(blend.weights, np.maximum(truth, 0), atol=0.02)
    assert blend(scores).mean() == pytest.approx(y.mean(), abs=0.02)


def test_one_large_amount_among_tiny_means_leaves_the_weights():
    rng = np.random.default_rng(0)
    z = rng.normal(-1, 1.5, 3000)
    y, scores = rng.poisson(np.exp(z)).astype(float), z + rng.normal(0, 0.1, (3, 3000))
    y[z.argmin()] = 100
    blend = fit_blend(scores[..., None], y[:, None], np.ones(3000), TweedieLoss(1.0, 3000.0))
    assert abs(blend.weights.sum() - 1) < 0.05
