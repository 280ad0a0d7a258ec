"""Probabilities from margins: softmax(slope · margin + bias), fitted on held-out rows.

For two classes this is Platt's sigmoid. For more, a class's margin is its decision against its
strongest rival, and there is one slope and a bias for each class.
"""

from __future__ import annotations

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._runtime.blas import blas_call
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.probabilities import log_softmax
from mlfast._solvers.svm.duals import Dual, DualSettings, fit_classes
from mlfast._solvers.svm.machine import Machine
from mlfast._solvers.svm.training_set import Trainer
from mlfast._solvers.svm.voting import margins

# Four fits on three quarters of the rows cost a little over two on all of them.
FOLDS = 4
# With this many rows in every class, two of the folds hold enough to settle a slope and the biases.
AMPLE_ROWS = 200
NEWTON_STEPS = 100


def calibrate(
    trainer: Trainer,
    codes: Indices,
    bounds: Doubles,
    machine: Machine,
    settings: DualSettings,
    seed: int,
) -> tuple[Doubles, list[Dual]]:
    """Return the slope followed by the biases, and the solves that it took.

    `machine` is the fit to all rows. Copies of a row are held out together.
    """
    rows = trainer.rows
    labels = codes[rows.repeats.first]
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    folds = np.empty_like(labels)
    folds[shuffled[labels[shuffled].argsort(kind="stable")]] = np.arange(len(labels)) % FOLDS
    # A class of one row cannot be held out, so the full machine scores it.
    class_sizes = np.bincount(labels)[labels]
    folds[class_sizes == 1] = FOLDS
    used = [0, 1] if class_sizes.min() >= AMPLE_ROWS else list(range(FOLDS + 1))
    held_out = np.empty((len(labels), machine.classes))
    at_once, settings = settings.shared_by(len(used))

    def score(fold: int) -> list[Dual]:
        held, scorer = folds == fold, machine
        duals: list[Dual] = []
        if fold < FOLDS and held.any():
            rest = np.where(held[rows.repeats.group], 0, bounds)
            solution, duals = fit_classes(trainer, codes, rest, settings)
            scorer = Machine(trainer.kernel, solution)
        held_out[held] = scorer.decide(rows.X[rows.repeats.first[held]], settings.threads, margins)
        return duals

    solves = parallel_map(score, used, at_once)
    weights = rows.repeats.totals(bounds) / bounds.max()
    weights *= np.count_nonzero(bounds) / weights.sum()
    classes = np.unique(labels, return_inverse=True)[1]
    scored = np.isin(folds, used)
    parameters = _fit_softmax(held_out[scored].T.copy(), classes[scored], weights[scored])
    return parameters, [dual for duals in solves for dual in duals]


def logits(scores: Doubles, calibration: Doubles) -> Doubles:
    """Return the scores whose softmax gives the probabilities, from a row of margins."""
    z: Doubles = calibration[0] * scores + calibration[1:]
    return z if z.shape[1] > 2 else np.diff(z)


def _fit_softmax(scores: Doubles, labels: Indices, weights: Doubles) -> Doubles:
    """Minimise the log loss by damped Newton steps."""
    classes, count = scores.shape
    unit = float(np.sqrt(np.mean(scores**2))) or 1.0
    scores = scores / unit
    # Platt's targets: one row's worth of doubt for each class keeps separable data finite.
    doubt = 1 / (np.bincount(labels, weights)[labels] + 2)
    targets = np.tile(weights * doubt / (classes - 1), (classes, 1))
    targets[labels, np.arange(count)] = weights * (1 - doubt)
    wanted = np.r_[np.einsum("ci,ci->", targets, scores), targets.sum(axis=1)]
    priors: Doubles = np.r_[0, np.log(wanted[1:])]
    parameters, logs = priors, log_softmax(logits(scores.T, priors)).T
    loss = -np.einsum("ci,ci->", targets, logs)
    for _ in range(NEWTON_STEPS):
        probabilities = np.exp(logs)
        weighted = probabilities * weights
        deviations = scores - np.einsum("ci,ci->i", probabilities, scores)
        moved = weighted * deviations
        mass = weighted.sum(axis=1)
        gradient = np.r_[np.einsum("ci,ci->", weighted, scores), mass] - wanted
        hessian = np.diag(np.r_[np.einsum("ci,ci->", moved, deviations), mass])
        hessian[0, 1:] = hessian[1:, 0] = moved.sum(axis=1)
        hessian[1:, 1:] -= np.einsum("ci,di->cd", weighted, probabilities)
        # The ridge settles the biases' common level, which the loss does not see.
        with blas_call():
            step = np.linalg.solve(hessian + 1e-9 * weights.sum() * np.eye(classes + 1), gradient)
        if gradient @ step < 1e-8 * loss:
            break
        for length in 0.5 ** np.arange(40):
            logs = log_softmax(logits(scores.T, parameters - length * step)).T
            if (trial := -np.einsum("ci,ci->", targets, logs)) < loss:
                break
        parameters, loss = parameters - length * step, trial
    # A negative slope would reverse the machine on the strength of noise.
    return np.r_[parameters[0] / unit, parameters[1:]] if parameters[0] > 0 else priors
