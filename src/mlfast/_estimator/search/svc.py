"""SVCCV's search. A path is one γ on one fold. Each fit starts from that of the next smaller C."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import numpy as np

from mlfast._data.rows import values_per_row
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Matrix
from mlfast._estimator.class_weights import WeightedClasses, weigh_classes
from mlfast._estimator.kernel_parameters import KernelChoice
from mlfast._estimator.search.base import Search, TunedModel
from mlfast._estimator.search.grids import GammaGrid, centre_outward, check_grid
from mlfast._estimator.svm import advice_on, bounds_of
from mlfast._estimator.svm_classifier import (
    SupportVectorClassifier,
    fit_machine,
    fit_table,
    small_svc,
)
from mlfast._kernel.formula import FORMULAS, Kernel, kernel_named
from mlfast._model.pairwise import PairwiseMachine
from mlfast._runtime.budget import budget
from mlfast._runtime.pool import parallel_map
from mlfast._solvers.svm.duals import Start
from mlfast._solvers.svm.problem import Dual
from mlfast._solvers.svm.training_set import Trainer, TrainingSet

# Two decades on each side of 10, which suits a bounded kernel on most tables.
SMALLEST_C, LARGEST_C = 0.1, 1000.0
# A fit holds up to three copies of X. More than a few run side by side only if those take 1 GB.
ROW_COPIES, FEW_PATHS, COPIED_VALUES = 3, 4, 125_000_000
# Every γ has the same folds. With more than these, their weights could take much memory.
KEPT_FOLDS = 20


class SupportVectorSearch(TunedModel[PairwiseMachine], SupportVectorClassifier):
    """Base of SVCCV."""

    def _search(self, given: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        kernel_named(self.kernel, FORMULAS)
        settings = self._settings()
        Cs = check_grid(self.Cs, "Cs", SMALLEST_C, LARGEST_C)
        X, given_weights = self._check_rows(given, sample_weight)
        weights = np.ones(X.shape[0]) if given_weights is None else given_weights
        labels, codes = self._check_labels(y, X.shape[0])
        classes = weigh_classes(self.class_weight, labels, codes, weights)
        whole = classes.with_factors(codes, weights)
        used = classes.without_absent(codes, weights)
        grid = GammaGrid(self.gammas, partial(self._kernel_with, X, threads=settings.threads), used)
        targets = classes.renumber(codes).astype(float)
        rows = TrainingSet(X, targets, used, grid.kernels[0], settings.threads)
        costs = None
        if self.class_weight is not None:  # or the search would choose the C that undoes them
            costs = whole / np.where(weights > 0, weights, 1) * (weights.sum() / whole.sum())
        search = Search(self, given, X, labels[codes], given_weights, groups, costs)
        for fold, (train, _) in enumerate(search.folds):
            if not whole[train].any():
                raise ValueError(f"Fold {fold} of cv has no weight on any training row.")
        seed = self._calibration_seed()
        scores = np.full((len(Cs), len(grid.entries), len(search.folds)), np.nan)
        shared = settings.but(watcher=search.watcher, keeps_interrupted=False)
        shared = shared.shared_by(scores[0].size)
        timed = self.max_time is not None
        latest: dict[tuple[int, int], tuple[list[Dual], float]] = {}

        @lru_cache(KEPT_FOLDS)
        def rows_of(fold: int) -> tuple[Doubles, WeightedClasses, Table]:
            trained = search.training_weights(fold)
            classes = weigh_classes(self.class_weight, labels, codes, trained)
            counted = classes.without_absent(codes, trained)
            targets = classes.renumber(codes).astype(float)
            return trained, classes, Table(X, targets, counted, shared.threads)

        def walk(steps: dict[int, list[int]], path: tuple[int, int]) -> list[Dual]:
            """Score a stage's values of C on one path, and return the solves that failed."""
            if search.stopped:
                return []
            g, fold = path
            trained, fold_classes, table = rows_of(fold)
            kernel = grid.in_fold(g, table.weights)
            # Small fits are quicker from a cold start than the general ones are from a warm one.
            solver = small_svc(KernelChoice(kernel), shared, max(Cs), fold_classes.factors[None])
            if solver is not None and seed is None and fold_classes.all_present:
                z = search.scores_on_path(solver, table, [Cs[c] for c in steps[g]], fold)
                if z is not None:
                    picks = self._picks(z.reshape(-1, z.shape[2])).reshape(z.shape[:2])
                    scores[steps[g], g, fold] = search.score_predictions(labels[picks], fold)
                    return []
            trainer = Trainer(rows, kernel, shared.threads)
            duals, previous = latest.pop(path, ([], 1.0))
            failed = []
            for c in steps[g]:
                bounds = bounds_of(Cs[c], fold_classes.with_factors(codes, trained))
                start = Start(duals, Cs[c] / previous) if duals else None
                record, report, duals = fit_machine(
                    trainer, fold_classes, codes, trained, bounds, shared, seed, start
                )
                if search.stopped:
                    break
                model = self._candidate(record, report, C=Cs[c], gamma=grid.entries[g])
                scores[c, g, fold] = search.score(model, fold)
                previous = Cs[c]
                failed += [dual for dual in duals if not dual.converged]
            if timed:  # a later stage carries on from here
                latest[path] = duals, previous
            return failed

        failed: list[Dual] = []
        for stage, steps in enumerate(_stages(Cs, grid.values, timed)):
            paths = [(g, fold) for g in steps for fold in range(len(search.folds))]
            for duals in parallel_map(partial(walk, steps), paths, settings.threads, _at_once(X)):
                failed += duals
            if timed and search.stopped and stage == 0:
                scores[:] = np.nan  # the small values of C on the way to the centre prove nothing
        search.record("C", Cs, grid, scores)
        kernel, C = grid.named(self.best_params_["gamma"]), self.best_params_["C"]
        table = Table(X, targets, used, settings.threads)
        choice = KernelChoice[Kernel](kernel)
        fit = fit_table(table, choice, classes, codes, C, settings, seed)
        advice = search.advice or advice_on(failed + fit.duals, settings)
        self._finish(fit.record, fit.report._replace(advice=advice))


def _at_once(X: Matrix) -> int:
    """Return how many paths have room to run side by side."""
    copied = ROW_COPIES * X.shape[0] * values_per_row(X)
    return max(budget(COPIED_VALUES) // copied, min(budget(FEW_PATHS), FEW_PATHS), 1)


def _stages(Cs: list[float], gammas: list[float], timed: bool) -> list[dict[int, list[int]]]:
    """Return, for each stage of a search, the indices of C to try with each index of γ.

    Every γ meets the values of C in rising order, so the stages change no fit.
    """
    rising = np.argsort(Cs, kind="stable").tolist()
    if not timed:  # a large γ takes longest, so it goes first and the threads finish together
        return [dict.fromkeys(np.argsort(gammas)[::-1].tolist(), rising)]
    outward, centre = centre_outward(gammas), (len(Cs) - 1) // 2
    stages, reached = [], dict.fromkeys(outward, 0)
    for radius in range(max(len(Cs), len(gammas)) // 2 + 1):
        end = centre + radius + 1
        steps = {g: rising[reached[g] : end] for g in outward[: 2 * radius + 1]}
        reached |= dict.fromkeys(steps, end)
        stages.append({g: indices for g, indices in steps.items() if indices})
    return stages
