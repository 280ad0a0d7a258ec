"""The fit of the models that tune themselves.

It learns the terms on a sample, and fits them without some of its rows. In this trial their scores
on those rows set their weights, and show the model's errors. The terms are then fitted to all rows.
Cells give both fits at once.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlfast._data.types import Doubles, Indices
from mlfast._estimator.landmark_parameter import Landmarks
from mlfast._estimator.tuning.assembly import assemble, in_units_of_y
from mlfast._estimator.tuning.cell_fits import CellFit, Layout
from mlfast._estimator.tuning.joint import Fitted, JointSolver, Task, embed
from mlfast._estimator.tuning.recipe import HeldOut, Recipe, TermRecipe, Tuned
from mlfast._estimator.tuning.refit import evidence_of, has_worsened, is_stale, purpose_of, suits
from mlfast._estimator.tuning.rows import TuningRows
from mlfast._estimator.tuning.stages import Stages
from mlfast._kernel.formula import RadialKernel
from mlfast._runtime.threads import thread_count
from mlfast._solvers.kernel_models.landmark_choice import choose_landmarks
from mlfast._solvers.svm.calibration import fit_softmax, fit_softmax_about
from mlfast._solvers.tables.additive import Additive, AdditiveProblem
from mlfast._solvers.tables.blend import as_rows, fit_blend
from mlfast._solvers.tables.folds import held_out_folds
from mlfast._solvers.tables.likelihood import Classes, scarcity_of
from mlfast._solvers.widths.learning import Learned, LearnedTerm, learn
from mlfast._solvers.widths.table import Table

# Beyond this many rows, cells are quicker than an exact fit and as good.
EXACT_ROWS = 6000
# Under cells there are this many landmarks for the root of the rows, and at most these.
LANDMARK_FACTOR, MOST_LANDMARKS = 5, 1000
# Classes are nearly separable if a kernel leaves less of their variance than this for each class.
SEPARABLE_ERROR, MOST_SEPARABLE_ERROR = 0.06, 0.5
# Under a weaker penalty than the first, the log loss is slow and gains nothing. Under the second,
# one Newton step of it overshoots in a cell.
WEAK_ALPHA, WEAK_CELL_ALPHA = 0.003, 0.1
# Classes have this scarcity at about 3.5 rows each.
SCARCE = 0.3


@dataclass(frozen=True)
class Tuner:
    """The checked parameters of one fit.

    With no `kind` of kernel, it has two joint terms. With no `landmarks`, the rows' number decides.
    """

    kind: type[RadialKernel] | None
    steps: int
    landmarks: Landmarks | None
    tol: float
    n_jobs: int | None
    stages: Stages

    def fit(self, data: TuningRows, rng: np.random.Generator, last: Tuned | None) -> Tuned:
        """Keep what the `last` fit learned, if it suits these rows."""
        return _Fit(self, data, rng).run(last)


class _Trial(NamedTuple):
    recipe: Recipe
    additive: Additive | None
    held: HeldOut | None
    # The recipe's terms as fitted to every row, with their cells' rows, if the trial gave them.
    finals: tuple[list[Fitted], Layout] | None = None


class _Fit:
    def __init__(self, tuner: Tuner, data: TuningRows, rng: np.random.Generator) -> None:
        self.tuner, self.data, self.rng = tuner, data, rng
        self.stages = tuner.stages
        self.threads = thread_count(tuner.n_jobs)
        self.sample = sample = data.sample
        self.likelihood, self.loss = data.likelihood, data.likelihood.loss
        self.targets, _ = self.loss.prepare(data.as_given(sample.y), sample.weights)
        self.learned_targets = data.likelihood.targets(sample.y)
        self.folds = held_out_folds(sample.folds, sample.groups)
        self.has_cells = tuner.landmarks is None and len(data.table.y) > EXACT_ROWS
        self.additive = AdditiveProblem(
            sample.features,
            data.encoding.features.sources,
            data.encoding.uses,
            self.targets,
            sample.weights,
            self.learned_targets,
            self.loss,
        )
        self.scarcity = scarcity_of(self.likelihood, len(sample.y))
        self.purpose = purpose_of(tuner.kind, tuner.landmarks, data)

    def run(self, last: Tuned | None) -> Tuned:
        if last is not None and not suits(last, self.purpose, self.data):
            last = None
        if last is None or self.has_cells or is_stale(last, self.data, self.threads):
            trial = self._try(last and last.recipe)
            may_learn = not self.stages.learning_control(self.threads).has_stopped()
            if last is not None and may_learn and has_worsened(trial.recipe.error, last.recipe):
                trial = self._try(None)
        else:
            self._choose_landmarks(last.recipe.terms[0].learned)
            trial = _Trial(last.recipe, None, None)
        recipe = trial.recipe
        self.stages.begin_last_solves(0 if trial.finals else len(recipe.terms))
        fits, layout = trial.finals or self._fit_all_rows(recipe)
        rows = np.arange(len(self.sample.y))
        control = self.stages.last_control(self.threads)
        additive = self.additive.fit(rows, control, trial.additive or recipe.variances)
        record = assemble(self.data, recipe, fits, layout, *self.additive.function(additive))
        report = self.stages.report_on([fit.report for fit in fits])
        if trial.additive:  # otherwise they would drift from the weights, a little at each refit
            recipe = recipe._replace(variances=additive.variances)
        return Tuned(record, recipe, report, trial.held)

    def _try(self, last: Recipe | None) -> _Trial:
        sample = self.sample
        training_sets = [np.flatnonzero(sample.folds != fold) for fold in self.folds]
        training_sets = training_sets or [np.arange(len(sample.y))]
        control = self.stages.learning_control(self.threads)
        start = last and last.variances
        additives = [self.additive.fit(rows, control, start) for rows in training_sets]
        if last is None:
            terms = self._learn(training_sets, self.additive.emphasis(additives[0], self.threads))
        else:
            count = len(training_sets)
            terms = [LearnedTerm(t.learned, t.widths, [t.learned] * count) for t in last.terms]
        del self.folds[len(terms[0].by_fold) :]
        self._choose_landmarks(terms[0].final)
        is_final = self.has_cells and len(self.folds) == 1
        self.stages.begin_trial(len(terms) * len(self.folds), is_final)

        held = [np.flatnonzero(sample.folds == fold) for fold in self.folds]
        parts = [np.empty((1 + len(terms), 0, len(self.loss.start())))]
        for number, rows in enumerate(held):
            tasks = [Task(each.by_fold[number], self._is_by_squares(each.final)) for each in terms]
            fits, layout = self._hold_out(self.folds[number], rows, tasks)
            ramps, intercept = self.additive.function(additives[number])
            additive = ramps(sample.features[rows]) + intercept
            parts.append(np.stack([additive, *(fit.held_sums for fit in fits)]))
        rows = np.concatenate([np.empty(0, np.intp), *held])
        scores = np.concatenate(parts, axis=1)
        recipe, order, scores = self._weigh(terms, rows, scores, is_ordered=last is not None)
        recipe = recipe._replace(learned_rows=last.learned_rows if last else len(sample.y))
        trial = _Trial(recipe, additives[0], HeldOut(rows, scores))
        if is_final:
            assert layout is not None
            trial = trial._replace(finals=([fits[index] for index in order], layout))
        return trial

    def _learn(self, training_sets: list[Indices], emphasis: Doubles) -> list[LearnedTerm]:
        features, _, weights, _, _ = self.sample
        targets = _standardised(self.learned_targets, weights)
        table = Table(features, targets, weights, self.data.originals, emphasis, self.scarcity)
        control = self.stages.learning_control(self.threads)
        kind, steps = self.tuner.kind, self.tuner.steps
        learning = learn(table, training_sets, kind, steps, self.has_cells, control, self.rng)
        self.stages.add_learning(learning)
        return learning.terms

    def _choose_landmarks(self, learned: Learned) -> None:
        count, given = self.tuner.landmarks or Landmarks()
        if self.has_cells:
            count = min(int(LANDMARK_FACTOR * math.sqrt(len(self.data.table.y))), MOST_LANDMARKS)
        features, _, weights, folds, _ = self.sample
        if self.has_cells and self.folds:  # a trial's cells could not mend a held-out landmark
            weights = weights * (folds != self.folds[0])
        points = None if given is None else self.data.encoding.features(np.asarray(given))
        if count is not None:
            Z = embed(learned.embedding, features)
            chosen = choose_landmarks(learned.kernel, Z, count, self.rng, self.threads, weights)
            points = features[chosen]
        self.solver = JointSolver(self.data, points, self.stages, self.threads)

    def _is_by_squares(self, learned: Learned) -> bool:
        """Tell whether a term is fitted to the classes' indicators, and then calibrated.

        Where classes are nearly separable, that makes fewer mistakes, in a fraction of the time.
        Where they are scarce, a held-out row would take much of its class's intercept with it.
        """
        if not (isinstance(self.likelihood, Classes) and self.folds):
            return False
        classes = len(self.likelihood.loss.totals)
        is_separable = learned.error < min(SEPARABLE_ERROR * classes, MOST_SEPARABLE_ERROR)
        is_weak = learned.alpha < (WEAK_CELL_ALPHA if self.has_cells else WEAK_ALPHA)
        return is_separable or is_weak or self.scarcity > SCARCE

    def _hold_out(
        self, fold: int, rows: Indices, tasks: list[Task]
    ) -> tuple[list[Fitted], Layout | None]:
        """Fit the terms without these rows, which are the sample's part of a fold."""
        table = self.data.table
        if self.has_cells:
            judged = self.data.order[rows]
            layout = Layout.of(table.features, np.isin(table.groups, table.groups[judged]))
            is_final = len(self.folds) == 1
            fits = (CellFit(self.solver, layout, task, judged).run(is_final) for task in tasks)
            return self.stages.each(fits), layout
        # An exact model gains from every row, so its trial has them.
        table = table if self.solver.landmarks is None else self.sample
        others, F = table.take(np.flatnonzero(table.folds != fold)), self.sample.features[rows]
        return self.stages.each(self.solver.without(others, task, F) for task in tasks), None

    def _weigh(
        self, terms: list[LearnedTerm], rows: Indices, scores: Doubles, is_ordered: bool
    ) -> tuple[Recipe, list[int], Doubles]:
        """Return the recipe, the places of its terms, and the blend of their held-out scores.

        Those scores are by term, row and score, with the additive term's first. The term with the
        most weight leads, unless they are ordered already.
        """
        recipes = []
        for term, sums in zip(terms, scores[1:], strict=True):
            is_by_squares = self._is_by_squares(term.final)
            slope, bias = 1.0, np.zeros(sums.shape[1])
            if is_by_squares:
                slope, bias = self._calibrate(rows, sums)
                sums[:] = slope * sums + bias
            recipes.append(TermRecipe(term.final, term.widths, is_by_squares, slope, bias, 0.0))
        held = self.targets[rows], self.sample.weights[rows]
        blend = fit_blend(scores, *held, self.loss, self.scarcity)
        additive, *weights = blend.weights.tolist()
        order = sorted(range(len(terms)), key=lambda index: 0 if is_ordered else -weights[index])
        order[1:] = [index for index in order[1:] if weights[index]]
        recipes = [recipes[index]._replace(weight=weights[index]) for index in order]
        z = in_units_of_y(self.likelihood, blend(scores))
        evidence = evidence_of(self.data, rows, z)
        recipe = Recipe(self.purpose, recipes, additive, blend.intercept, np.empty(0), *evidence)
        return recipe, order, z

    def _calibrate(self, rows: Indices, sums: Doubles) -> tuple[float, Doubles]:
        """Return the slope and the biases that turn fits to the indicators into logits."""
        is_pair = sums.shape[1] == 1
        by_class = np.hstack([1 - sums, sums]) if is_pair else sums
        labels, weights = self.sample.y[rows].astype(np.intp), as_rows(self.sample.weights[rows])
        assert isinstance(self.likelihood, Classes)
        totals = self.likelihood.loss.totals
        if self.scarcity > SCARCE or len(np.unique(labels)) < len(totals):
            slope, biases = fit_softmax_about(by_class, labels, weights, totals / totals.sum())
        else:
            slope, biases = fit_softmax(by_class, labels, weights)
        return (2 * slope, np.diff(biases) - slope) if is_pair else (slope, biases)

    def _fit_all_rows(self, recipe: Recipe) -> tuple[list[Fitted], Layout | None]:
        tasks = [term.task for term in recipe.terms]
        if self.has_cells:
            F, none = self.data.table.features, np.empty(0, np.intp)
            layout = Layout.of(F, np.zeros(len(F), bool))
            fits = (CellFit(self.solver, layout, task, none).run(True) for task in tasks)
            return self.stages.each(fits), layout
        return self.stages.each(self.solver.on_all_rows(t, self.tuner.tol) for t in tasks), None


def _standardised(targets: Doubles, weights: Doubles) -> Doubles:
    """Return the targets as centred columns, whose variances sum to 1 unless they are constant."""
    centred = targets - targets[0]
    centred = centred / (abs(centred).max() or 1)
    centred -= np.average(centred, axis=0, weights=weights)
    variance = np.average((centred**2).sum(axis=1), weights=weights)
    return np.asarray(centred / (variance**0.5 or 1))
