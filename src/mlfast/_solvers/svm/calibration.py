"""Probabilities from margins: softmax(slope · margin + bias), fitted on held-out rows.

For two classes this is Platt's sigmoid. For more, a class's margin is its decision against its
strongest rival, and there is one slope and a bias for each class. The slope is always positive, so
the probabilities keep the machine's ranking.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles, Indices
from mlfast._runtime.blas import blas_call
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.probabilities import log_softmax
from mlfast._solvers.svm.duals import fit_classes
from mlfast._solvers.svm.folds import (
    FOLDS,
    count_observations,
    held_out_shares,
    in_stable_order,
    sample_by_class,
)
from mlfast._solvers.svm.machine import Machine
from mlfast._solvers.svm.problem import Dual, DualSettings
from mlfast._solvers.svm.training_set import Trainer
from mlfast._solvers.svm.voting import margins

# With this many rows in every class, two of the folds hold enough to settle a slope and the biases.
AMPLE_ROWS = 200
# With no time to hold rows out, the training rows count as this many for each class. Platt's
# targets then keep a balanced table's probabilities near 0.9, however well the machine fits it.
IN_SAMPLE_ROWS = 10
# The slope's prior is s exp(-s / SLOPE_SCALE), for margins of unit spread. Well separated classes
# have a slope of about this, so the prior matters only where the rows say next to nothing.
SLOPE_SCALE = 5.0
# Margins are about 1 in size, so a smaller spread than this is rounding.
SMALLEST_SPREAD = 1e-9
# Newton's method takes about ten steps. Forty halvings leave none of a step.
NEWTON_STEPS, HALVINGS = 100, 40


class Calibration(NamedTuple):
    """The map from a machine's margins to scores for `probabilities`."""

    slope: float
    biases: Doubles
    log_weights: Doubles  # of the classes, which labels and decisions apply and probabilities omit

    def logits(self, scores: Doubles, weighted: bool) -> Doubles:
        return _logits(scores, self.slope, self.biases + weighted * self.log_weights)

    def among(self, present: NDArray[np.bool_]) -> Calibration:
        """Return this map of the `present` classes as one of all. The rest lose by margins."""
        biases = np.full(len(present), self.biases.min())
        biases[present] = self.biases
        log_weights = np.full(len(present), self.log_weights.min())
        log_weights[present] = self.log_weights
        return Calibration(self.slope, biases, log_weights)


def calibrate(
    trainer: Trainer,
    machine: Machine,
    codes: Indices,
    weights: Doubles,
    bounds: Doubles,
    class_weights: Doubles,
    settings: DualSettings,
    seed: int,
) -> tuple[Calibration, list[Dual]]:
    """Calibrate `machine`, the fit to all rows, and return the solves that it took.

    `weights` leave out the class weights, which `bounds` include. A row of weight 0 has no part.
    """
    rows, repeats = trainer.rows, trainer.rows.repeats
    totals = repeats.totals(weights / weights.max())
    used = in_stable_order(trainer, codes, np.flatnonzero(totals))
    totals, first = totals[used], repeats.first[used]
    labels = np.unique(codes[first], return_inverse=True)[1]
    counts, class_totals = count_observations(trainer, weights, used), np.bincount(labels, totals)
    shares = held_out_shares(labels, counts, np.random.default_rng(seed))
    folds = range(2 if np.bincount(labels, counts).min() >= AMPLE_ROWS else FOLDS)
    sample = sample_by_class(labels)
    reference = machine.decide(rows.X[first[sample]], settings.threads)
    settings = settings.shared_by(len(folds)).but(keeps_interrupted=False)
    scored: dict[int, tuple[Indices, Doubles]] = {}
    interrupted: list[int] = []

    def score(fold: int) -> list[Dual]:
        if interrupted or not len(held := np.flatnonzero(shares[fold])):
            return []
        kept = 1 - shares[fold]
        kept[np.bincount(labels, kept)[labels] == 0] = 1  # a class of one row cannot be left out
        # The rest of a class makes up its weight, so that this machine is as like the full one as
        # can be. At a small C, the least imbalance would decide every row.
        factors = np.zeros(len(repeats.first))
        factors[used] = kept * (class_totals / np.bincount(labels, kept * totals))[labels]
        solution, duals = fit_classes(trainer, codes, bounds * factors[repeats.group], settings)
        if any(dual.interrupted for dual in duals):
            interrupted.append(fold)
            return duals
        # Where few rows lie on the margin, the intercepts wander by more than the decisions vary.
        partial = Machine(trainer.kernel, solution)
        drift = (partial.decide(rows.X[first[sample]], settings.threads) - reference).mean(axis=0)
        X = rows.X[first[held]]
        scored[fold] = held, partial.decide(X, settings.threads, lambda z: margins(z - drift))
        return duals

    duals = [dual for solves in parallel_map(score, folds, settings.threads) for dual in solves]
    done, evidence = sorted(scored), counts.sum()
    if done and np.bincount(labels, shares[done].sum(axis=0)).all():
        held = np.concatenate([scored[fold][0] for fold in done])
        scores = np.concatenate([scored[fold][1] for fold in done])
        parts = np.concatenate([shares[fold, scored[fold][0]] for fold in done])
    else:
        held, scores, parts = sample, margins(reference), np.ones(len(sample))
        evidence = min(evidence, IN_SAMPLE_ROWS * machine.classes)
    # Each class has the share of the evidence that it has of the data.
    masses = parts * totals[held]
    frequencies = class_totals / class_totals.sum()
    masses *= (evidence * frequencies / np.bincount(labels[held], masses))[labels[held]]
    spread = max(_spread(scores), _spread(margins(reference)), SMALLEST_SPREAD)
    log_weights = np.log(class_weights)
    slope, biases = _fit(scores / spread, labels[held], masses, -log_weights)
    return Calibration(slope / spread, biases, log_weights), duals


def fit_softmax(scores: Doubles, labels: Indices, weights: Doubles) -> tuple[float, Doubles]:
    """Return the slope and the biases for held-out scores whose largest names the class."""
    spread = max(_spread(scores), SMALLEST_SPREAD)
    slope, biases = _fit(scores / spread, labels, weights, np.zeros(scores.shape[1]))
    return slope / spread, biases


def _logits(scores: Doubles, slope: float, biases: Doubles) -> Doubles:
    z = slope * scores + biases
    return z if z.shape[1] > 2 else z[:, 1:] - z[:, :1]


def _spread(scores: Doubles) -> float:
    return float(np.sqrt(scores.var(axis=0).mean()))


def _fit(
    scores: Doubles, labels: Indices, weights: Doubles, own_biases: Doubles
) -> tuple[float, Doubles]:
    """Return the slope and the biases. With `own_biases`, the labels are the machine's own.

    Biases that are fitted to a few rows are mostly noise. So, as in James and Stein's estimator,
    they move from the machine's own only as far as the fall in the loss exceeds chance.
    """
    count, classes = scores.shape
    # Platt's targets: one row's worth of smoothing for each class keeps separable data finite.
    smoothing = 1 / (np.bincount(labels, weights)[labels] + 2)
    targets = np.repeat((weights * smoothing / (classes - 1))[:, None], classes, axis=1)
    targets[np.arange(count), labels] = weights * (1 - smoothing)
    start = np.r_[1 / np.sqrt(np.mean(scores**2) + 1), own_biases]
    own, own_loss = _minimise(scores, targets, weights, start, free=1)
    centre = scores.mean(axis=0)
    start = np.r_[1, np.log(targets.sum(axis=0))]
    best, loss = _minimise(scores - centre, targets, weights, start, free=classes)
    best[1:] -= best[0] * centre
    chance = classes - 1  # twice the fall that this many biases give on noise
    blend = best + (own - best) * chance / max(own_loss - loss, chance)
    return float(blend[0]), blend[1:]


def _minimise(
    scores: Doubles, targets: Doubles, weights: Doubles, parameters: Doubles, free: int
) -> tuple[Doubles, float]:
    """Minimise the log loss and the slope's prior over the first `free` of (slope, *biases)."""

    def evaluate(parameters: Doubles) -> tuple[float, Doubles]:
        slope = parameters[0]
        logs = log_softmax(_logits(scores, slope, parameters[1:]))
        return slope / SLOPE_SCALE - np.log(slope) - np.einsum("ic,ic->", targets, logs), logs

    wanted = np.r_[np.einsum("ic,ic->", targets, scores), targets.sum(axis=0)]
    loss, logs = evaluate(parameters)
    step = np.zeros(len(parameters))
    for _ in range(NEWTON_STEPS):
        p = np.exp(logs)
        weighted = p * weights[:, None]
        deviations = scores - np.einsum("ic,ic->i", p, scores)[:, None]
        mass, moved = np.einsum("ic->c", weighted), weighted * deviations
        gradient = np.r_[np.einsum("ic,ic->", weighted, scores), mass] - wanted
        gradient[0] += 1 / SLOPE_SCALE - 1 / parameters[0]
        hessian = np.diag(
            np.r_[np.einsum("ic,ic->", moved, deviations) + parameters[0] ** -2, mass]
        )
        if free > 1:
            hessian[0, 1:] = hessian[1:, 0] = np.einsum("ic->c", moved)
            hessian[1:, 1:] -= np.einsum("ic,id->cd", weighted, p)
            hessian[1:, 1:] += 1e-12 * weights.sum() * np.eye(len(mass))  # for a p that rounds to 0
        with blas_call():
            step[:free] = np.linalg.solve(hessian[:free, :free], gradient[:free])
        if gradient @ step < 1e-9 * weights.sum():
            break
        for length in 0.5 ** np.arange(HALVINGS):
            trial = parameters - length * step
            if trial[0] > 0 and (outcome := evaluate(trial))[0] < loss:
                parameters, (loss, logs) = trial, outcome
                break
        else:
            break
    return parameters, loss
