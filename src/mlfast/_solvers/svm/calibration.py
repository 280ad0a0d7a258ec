"""Probabilities from margins: softmax(slope · margin + bias), fitted on held-out rows.

For two classes this is Platt's sigmoid. For more, a class's margin is its decision against its
strongest rival, and there is one slope and a bias for each class. The slope is never negative, so
the probabilities keep the machine's ranking.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlfast._data.types import Doubles, Indices
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.probabilities import NEVER
from mlfast._solvers.svm.duals import fit_classes
from mlfast._solvers.svm.folds import (
    FOLDS,
    count_observations,
    held_out_shares,
    in_stable_order,
    sample_by_class,
)
from mlfast._solvers.svm.machine import Machine
from mlfast._solvers.svm.platt import fit_slope, fit_slope_and_biases, logits
from mlfast._solvers.svm.problem import Dual, DualSettings
from mlfast._solvers.svm.training_set import Trainer
from mlfast._solvers.svm.voting import margins

# With this many rows in every class, two of the folds hold enough to settle a slope and the biases.
AMPLE_ROWS = 200
# With no time to hold rows out, the training rows count as this many for each class. Platt's
# targets then keep a balanced table's probabilities near 0.9, however well the machine fits it.
IN_SAMPLE_ROWS = 10
# Margins are about 1 in size, so a smaller spread than this is rounding.
SMALLEST_SPREAD = 1e-9


class Calibration(NamedTuple):
    """The map from a machine's margins to scores for `probabilities`."""

    slope: float
    biases: Doubles
    log_weights: Doubles  # of the classes, which labels and decisions apply and probabilities omit

    def logits(self, scores: Doubles, weighted: bool) -> Doubles:
        biases = self.biases + self.log_weights if weighted else self.biases
        return logits(scores, self.slope, biases)

    def among(self, present: NDArray[np.bool_]) -> Calibration:
        """Return this map of the `present` classes as one of all.

        The rest lose by their margins. A fitted slope may be 0, so then they lose by a bias too.
        """
        is_fitted = len(self.biases) > 1
        biases = np.full(len(present), self.biases.min() + (NEVER if is_fitted else 0))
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
    rows = trainer.rows
    repeats = trainer.rows.repeats
    totals = repeats.totals(weights / weights.max())
    used = in_stable_order(trainer, codes, np.flatnonzero(totals))
    totals, first = totals[used], repeats.first[used]
    labels = np.unique(codes[first], return_inverse=True)[1]
    counts = count_observations(trainer, weights, used)
    class_totals = np.bincount(labels, totals)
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
    done = sorted(scored)
    evidence = counts.sum()
    if done and np.bincount(labels, shares[done].sum(axis=0)).all():
        held = np.concatenate([scored[fold][0] for fold in done])
        scores = np.concatenate([scored[fold][1] for fold in done])
        parts = np.concatenate([shares[fold, scored[fold][0]] for fold in done])
    else:
        held = sample
        scores = margins(reference)
        parts = np.ones(len(sample))
        evidence = min(evidence, IN_SAMPLE_ROWS * machine.classes)
    # Each class has the share of the evidence that it has of the data.
    masses = parts * totals[held]
    frequencies = class_totals / class_totals.sum()
    masses *= (evidence * frequencies / np.bincount(labels[held], masses))[labels[held]]
    spread = _unless_rounding(max(_spread(scores), _spread(margins(reference))))
    log_weights = np.log(class_weights)
    slope, biases = fit_slope_and_biases(scores / spread, labels[held], masses, -log_weights)
    return Calibration(slope / spread, biases, log_weights), duals


def fit_softmax(scores: Doubles, labels: Indices, weights: Doubles) -> tuple[float, Doubles]:
    """Return the slope and the biases for held-out scores whose largest names the class."""
    spread = _unless_rounding(_spread(scores))
    slope, biases = fit_slope_and_biases(
        scores / spread, labels, weights, np.zeros(scores.shape[1])
    )
    return slope / spread, biases


def fit_softmax_about(
    scores: Doubles, labels: Indices, weights: Doubles, shares: Doubles
) -> tuple[float, Doubles]:
    """Do as `fit_softmax`, for fits to the indicators of classes that have these `shares`.

    Scores that equal the shares give the shares, however few classes the held-out rows have.
    """
    spread = math.sqrt((shares * (1 - shares)).mean())  # that of the indicators themselves
    slope = fit_slope((scores - shares) / spread, labels, weights, np.log(shares)) / spread
    slope *= weights.sum() / (weights.sum() + 1)  # the kernel has seen these few rows' luck too
    return slope, np.log(shares) - slope * shares


def _unless_rounding(spread: float) -> float:
    """Return infinity for scores that say nothing, so that their slope is 0."""
    return spread if spread > SMALLEST_SPREAD else math.inf


def _spread(scores: Doubles) -> float:
    return float(np.sqrt(scores.var(axis=0).mean()))
