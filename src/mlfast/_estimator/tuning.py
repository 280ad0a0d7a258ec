"""The fit of the models that tune themselves.

It learns the terms on a sample, and fits them without some of its rows. Their scores on those rows
set their weights, and show the model's errors. The terms are then fitted to all rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mlfast._data.ramps import Ramps
from mlfast._data.source import Block, Rows
from mlfast._data.types import Doubles, Indices
from mlfast._estimator.kernel_fits import KernelProblem, report_on, squared_loss
from mlfast._estimator.landmark_parameter import Landmarks
from mlfast._estimator.records import Report
from mlfast._estimator.tuning_rows import TuningRows
from mlfast._estimator.tuning_stages import Stages
from mlfast._kernel.formula import RadialKernel
from mlfast._model.terms import JointTerm, TermSum
from mlfast._runtime.threads import thread_count
from mlfast._solvers.kernel_models.landmark_choice import choose_landmarks
from mlfast._solvers.kernel_models.losses import SquaredLoss
from mlfast._solvers.kernel_models.solution import SolverSettings
from mlfast._solvers.svm.calibration import fit_softmax
from mlfast._solvers.tables.additive import Additive, AdditiveProblem
from mlfast._solvers.tables.blend import Blend, as_rows, fit_blend
from mlfast._solvers.tables.folds import held_out_folds
from mlfast._solvers.tables.likelihood import Amount, Classes, Likelihood, Quantity
from mlfast._solvers.widths.embedding import Embedding
from mlfast._solvers.widths.learning import Learned, LearnedTerm, learn
from mlfast._solvers.widths.objective import Table
from mlfast._validation import check_matrix

# A hold-out fit only measures errors, which need few digits.
HOLD_OUT_TOL = 1e-2
# Nor does any solve stop before its residual is this share of the noise.
NOISE_SHARE = 0.1
# Classes are nearly separable if a kernel leaves less of their variance than this for each class.
SEPARABLE_ERROR, MOST_SEPARABLE_ERROR = 0.06, 0.5


class HeldOut(NamedTuple):
    """Rows of the sample, and the scores of a model that did not see them."""

    rows: Indices
    scores: Doubles


class Tuned(NamedTuple):
    """A fitted model, the penalty and the widths of its first term, and its held-out scores."""

    record: TermSum
    report: Report
    alpha: float
    widths: Doubles
    held: HeldOut


class Calibration(NamedTuple):
    """From the sum of a term that was fitted by least squares to a score under the likelihood."""

    slope: float = 1.0
    bias: Doubles | float = 0.0

    def __call__(self, sums: Doubles) -> Doubles:
        return self.slope * sums + self.bias

    def of_term(self, term: JointTerm, weight: float) -> JointTerm:
        theta, intercept = self.slope * term.theta, self.slope * term.intercept + self.bias
        return JointTerm(term.kernel, term.embedding, theta, intercept, weight)


@dataclass(frozen=True)
class Tuner:
    """The checked parameters of one fit. With no `kind` of kernel, it has two joint terms."""

    kind: type[RadialKernel] | None
    steps: int
    landmarks: Landmarks
    tol: float
    n_jobs: int | None
    stages: Stages

    def fit(self, data: TuningRows, rng: np.random.Generator) -> Tuned:
        return _Fit(self, data, rng).run()


class _Fit:
    def __init__(self, tuner: Tuner, data: TuningRows, rng: np.random.Generator) -> None:
        self.tuner, self.data, self.rng = tuner, data, rng
        self.stages = tuner.stages
        self.threads = thread_count(tuner.n_jobs)
        self.sample = sample = data.sample
        self.likelihood: Likelihood = data.likelihood
        self.loss = data.likelihood.loss
        self.targets, _ = self.loss.prepare(self._as_given(sample.y), sample.weights)
        self.learned_targets = data.likelihood.targets(sample.y)
        self.folds = held_out_folds(sample.folds, data.originals)
        self.additive = AdditiveProblem(
            sample.features,
            data.encoding.features.sources,
            data.encoding.uses,
            self.targets,
            sample.weights,
            self.learned_targets,
            self.loss,
        )
        self.points: Doubles | None = None  # the landmarks, unless they are all the rows

    def run(self) -> Tuned:
        sample = self.sample
        training_sets = [np.flatnonzero(sample.folds != fold) for fold in self.folds]
        training_sets = training_sets or [np.arange(len(sample.y))]
        control = self.stages.learning_control(self.threads)
        additives = [self.additive.fit(rows, control) for rows in training_sets]
        terms = self._learn(training_sets, self.additive.emphasis(additives[0], self.threads))
        del self.folds[len(terms[0].by_fold) :]
        self._choose_landmarks(terms[0].final)
        by_squares = [self._is_by_squares(index, terms) for index in range(len(terms))]
        held, scores = self._hold_out(additives, terms, by_squares)
        calibrations = [Calibration()] * len(terms)
        for index in np.flatnonzero(by_squares):
            calibrations[index] = self._calibrate(held, scores[1 + index])
            scores[1 + index] = calibrations[index](scores[1 + index])
        blend = fit_blend(scores, self.targets[held], sample.weights[held], self.loss)

        self.stages.begin_last_solve()
        order = np.argsort(-blend.weights[1:], kind="stable").tolist()
        order[1:] = [index for index in order[1:] if blend.weights[1 + index]]
        joint, reports = [], []
        for index in order:
            learned = terms[index].final
            term, report = self._solve(self.data.rows, learned, by_squares[index], self.tuner.tol)
            joint.append(calibrations[index].of_term(term, float(blend.weights[1 + index])))
            reports.append(report)
        record = self._sum(joint, additives[0], blend)
        report = self.stages.report_on(reports)
        leading = terms[order[0]]
        held_out = HeldOut(held, self._in_units_of_y(blend(scores)))
        return Tuned(record, report, leading.final.alpha, leading.widths, held_out)

    def _learn(self, training_sets: list[Indices], emphasis: Doubles) -> list[LearnedTerm]:
        features, _, weights, _ = self.sample
        targets = _standardised(self.learned_targets, weights)
        table = Table(features, targets, weights, self.data.originals, emphasis)
        control = self.stages.learning_control(self.threads)
        learning = learn(table, training_sets, self.tuner.kind, self.tuner.steps, control, self.rng)
        self.stages.add_learning(learning)
        return learning.terms

    def _choose_landmarks(self, learned: Learned) -> None:
        count, given = self.tuner.landmarks
        features, _, weights, _ = self.sample
        if given is not None:
            self.points = self.data.encoding.features(np.asarray(given))
        elif count is not None:
            Z = _embed(learned.embedding, features)
            chosen = choose_landmarks(learned.kernel, Z, count, self.rng, self.threads, weights)
            self.points = features[chosen]

    def _is_by_squares(self, index: int, terms: list[LearnedTerm]) -> bool:
        """Tell whether a term is fitted to the targets that it learned from, and then calibrated.

        Where classes are nearly separable, a fit to their indicators makes fewer mistakes, in a
        fraction of the time.
        """
        if isinstance(self.likelihood, Classes):
            classes = len(self.likelihood.loss.totals)
            return terms[index].final.error < min(SEPARABLE_ERROR * classes, MOST_SEPARABLE_ERROR)
        return False

    def _calibrate(self, held: Indices, scores: Doubles) -> Calibration:
        weights = self.sample.weights[held]
        is_pair = scores.shape[1] == 1
        by_class = np.hstack([1 - scores, scores]) if is_pair else scores
        slope, biases = fit_softmax(by_class, self.sample.y[held].astype(np.intp), as_rows(weights))
        return (
            Calibration(2 * slope, np.diff(biases) - slope)
            if is_pair
            else Calibration(slope, biases)
        )

    def _hold_out(
        self, additives: list[Additive], terms: list[LearnedTerm], by_squares: list[bool]
    ) -> tuple[Indices, Doubles]:
        """Return the held-out rows, and their scores by term: the additive one, then the others."""
        # An exact model gains from every row, so its hold-out fits have them.
        table = self.data.table if self.points is None else self.sample
        rows = [np.empty(0, np.intp)]
        parts = [np.empty((1 + len(terms), 0, len(self.loss.start())))]
        for number, fold in enumerate(self.folds):
            rows.append(np.flatnonzero(self.sample.folds == fold))
            F = self.sample.features[rows[-1]]
            others = table.take(np.flatnonzero(table.folds != fold))
            training = Rows(Block(others.features, others.y, others.weights, self.threads))
            landmarks = others.features if self.points is None else self.points
            ramps, intercept = self.additive.function(additives[number])
            scores = [ramps(F) + intercept]
            for each, is_by_squares in zip(terms, by_squares, strict=True):
                term, _ = self._solve(training, each.by_fold[number], is_by_squares, HOLD_OUT_TOL)
                scorer = term.expansion(landmarks, self.threads).scorer(self.threads)
                scores.append(scorer(_embed(term.embedding, F), self.threads))
            parts.append(np.stack(scores))
        return np.concatenate(rows), np.concatenate(parts, axis=1)

    def _solve(
        self, rows: Rows, learned: Learned, is_by_squares: bool, tol: float
    ) -> tuple[JointTerm, Report]:
        """Fit one joint term to rows of features."""
        settings = SolverSettings(
            penalty=learned.alpha,
            fit_intercept=True,
            tol=min(tol, NOISE_SHARE * math.sqrt(learned.alpha)),
            max_iter=self.stages.max_iter,
            threads=self.threads,
            watcher=self.stages.watcher,
        )
        read_y = self.likelihood.targets if is_by_squares else self._as_given
        rows = rows.map(partial(_as_solved, learned.embedding, read_y)).cached()
        if self.points is None:
            block = rows.in_memory()
            assert block is not None
            landmarks = block.X
        else:
            landmarks = _embed(learned.embedding, self.points)
        loss = squared_loss(rows, True) if is_by_squares else self.loss
        if not is_by_squares:
            settings = settings.but(penalty=self.likelihood.penalty(learned.alpha, learned.error))
        problem = KernelProblem(rows, learned.kernel, landmarks, self.points is None, settings)
        theta, intercept, n_iter, residual, _ = problem.solve(loss)
        if is_by_squares:
            assert isinstance(loss, SquaredLoss)
            theta, intercept = theta * loss.scale, intercept * loss.scale + loss.centre
        term = JointTerm(learned.kernel.name, learned.embedding, theta, intercept, 1.0)
        return term, self.stages.add_solve(report_on(n_iter, residual, settings.but(tol=tol), ""))

    @property
    def _as_given(self) -> partial[Doubles]:
        """What turns y into the type that the loss takes."""
        return partial(np.asarray, dtype=np.intp if self.loss.function.is_log_loss else float)

    def _sum(self, joint: list[JointTerm], start: Additive, blend: Blend) -> TermSum:
        """Finish the additive term, and put the terms together in the units of y."""
        control = self.stages.last_control(self.threads)
        fit = self.additive.fit(np.arange(len(self.sample.y)), control, start)
        ramps, intercept = self.additive.function(fit)
        trend = self.additive.trend(ramps).times(min(float(blend.weights.sum()), 1))
        # Among the training rows the trend is constant, and it is to add nothing there.
        intercept = blend.intercept + blend.weights[0] * intercept
        intercept -= trend(self.sample.features[:1])[0]
        additive: Ramps = ramps.times(float(blend.weights[0])).plus(trend)
        if isinstance(self.likelihood, Quantity):
            scale = float(self.likelihood.loss.scale)
            additive = additive.times(scale)
            joint = [term._replace(weight=term.weight * scale) for term in joint]
        landmarks = self.data.table.features if self.points is None else self.points
        features, link = self.data.encoding.features, self.data.link
        return TermSum(features, additive, landmarks, joint, self._in_units_of_y(intercept), link)

    def _in_units_of_y(self, z: Doubles) -> Doubles:
        if isinstance(self.likelihood, Quantity):
            return np.asarray(z * self.likelihood.loss.scale + self.likelihood.loss.centre)
        if isinstance(self.likelihood, Amount):
            return z + math.log(self.likelihood.loss.scale)
        return z


def _as_solved(embedding: Embedding, read_y: Callable[[Doubles], Doubles], block: Block) -> Block:
    return block._replace(X=_embed(embedding, np.asarray(block.X)), y=read_y(block.y))


def _standardised(targets: Doubles, weights: Doubles) -> Doubles:
    """Return the targets as centred columns, whose variances sum to 1 unless they are constant."""
    centred = targets - targets[0]
    centred = centred / (abs(centred).max() or 1)
    centred -= np.average(centred, axis=0, weights=weights)
    standard: Doubles = centred / (
        np.average((centred**2).sum(axis=1), weights=weights) ** 0.5 or 1
    )
    return standard


def _embed(embedding: Embedding, F: Doubles) -> Doubles:
    """Return embedded rows that a solver may trust. A far outlier could overflow."""
    return check_matrix(embedding(F), "X")
