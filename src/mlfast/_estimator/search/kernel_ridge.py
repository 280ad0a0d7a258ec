"""KernelRidgeCV's search. The folds and the alphas of one γ share their kernel products."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from mlfast._data.rows import as_doubles
from mlfast._data.source import Block, Rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Matrix
from mlfast._estimator.kernel_fits import report_on, ridge_expansion, squared_loss
from mlfast._estimator.kernel_model import RidgeModel
from mlfast._estimator.kernel_parameters import KernelChoice
from mlfast._estimator.landmark_parameter import Landmarks
from mlfast._estimator.search.base import Search, TunedModel
from mlfast._estimator.search.grids import GammaGrid, centre_outward, check_grid
from mlfast._kernel.formula import Formula
from mlfast._kernel.operator import KernelOperator
from mlfast._model.expansion import KernelExpansion
from mlfast._optim.control import Stopped
from mlfast._runtime.pool import parallel_map
from mlfast._runtime.threads import thread_count
from mlfast._solvers.kernel_models.folds import (
    exact_fits,
    exact_searches_at_once,
    landmark_fits,
    landmark_searches_at_once,
)
from mlfast._solvers.small.kernel_ridge import SmallKernelRidge
from mlfast._validation import check_random_state, check_sample_weight

# alpha is about the noise's share of the variance of y, so this runs from clean data to noise.
SMALLEST_ALPHA, LARGEST_ALPHA = 1e-3, 10.0
# A fold's fit needs only the digits that its score shows: this many times the last fit's `tol`.
SEARCH_TOL = 100


class KernelRidgeSearch(TunedModel[KernelExpansion], RidgeModel):
    """Base of KernelRidgeCV."""

    _stronger_penalty = "Raise the smallest of alphas"

    def _penalty(self) -> float:
        return float(self.best_params_["alpha"])

    def _search(self, given: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        alphas = check_grid(self.alphas, "alphas", SMALLEST_ALPHA, LARGEST_ALPHA)
        X = as_doubles(self._check_fit_input(given, sparse=True)).copy()
        y = self._check_targets(y, X.shape[0], multi_output=True)
        block = Block(X, y, check_sample_weight(sample_weight, len(y)), thread_count(self.n_jobs))
        wanted = self._wanted_landmarks()

        def kernel_with(weights: Doubles | None, **width: Any) -> Formula:
            return self._kernel_with(Rows(block._replace(weights=weights)), **width)

        grid = GammaGrid(self.gammas, kernel_with, block.weights)
        search = Search(self, given, X, y, block.weights, groups)
        seed = int(check_random_state(self.random_state).integers(2**63))
        unfinished = self._score_grid(search, block, alphas, grid, wanted, seed)
        kernel = grid.named(self.best_params_["gamma"])
        record, report = self._problem(Rows(block), kernel, seed).fit_ridge()
        self._finish(record, report._replace(advice=search.advice or unfinished or report.advice))

    def _score_grid(
        self,
        search: Search,
        rows: Block,
        alphas: list[float],
        grid: GammaGrid,
        wanted: Landmarks,
        seed: int,
    ) -> str | None:
        """Record every candidate's scores. If a fit fell short of `tol`, return what to do."""
        settings = self._settings(min(alphas))
        tol = max(min(SEARCH_TOL * settings.tol, 1e-3), settings.tol)
        settings = settings.but(tol=tol, watcher=search.watcher)
        unreported = settings.unreported()
        loss = squared_loss(Rows(rows), settings.fit_intercept)
        n_folds = len(search.folds)
        scores = np.full((len(alphas), len(grid.entries), n_folds), np.nan)
        solved = np.zeros(scores.shape, bool)
        unfinished: dict[int, str] = {}

        def try_gamma(g: int) -> None:
            points = wanted.among(Rows(rows), grid.kernels[g], seed, self._progress.watcher)
            if grid.is_rule(g):  # each fold has a kernel of its own, so they share no products
                for fold in range(n_folds):
                    try_kernel(g, grid.in_fold(g, search.training_weights(fold)), points, [fold])
            else:
                try_kernel(g, grid.kernels[g], points, range(n_folds))

        def try_small(g: int, kernel: Formula, fold: int) -> bool:
            """Score every alpha in one native call, if the fold is small."""
            if not wanted.is_exact or kernel.is_linear:
                return False
            solver = SmallKernelRidge(KernelChoice(kernel), unreported)
            table = Table(rows.X, rows.y, search.training_weights(fold), settings.threads)
            predictions = search.scores_on_path(solver, table, alphas, fold)
            if predictions is None:
                return False
            if settings.has_stopped():
                raise Stopped
            scores[:, g, fold] = search.score_predictions(predictions, fold)
            solved[:, g, fold] = True
            settings.must_stop(1, 0.0)
            return True

        def try_kernel(g: int, kernel: Formula, points: Matrix, folds: Sequence[int]) -> None:
            """The folds that are not small share their products."""
            folds = [fold for fold in folds if not try_small(g, kernel, fold)]
            if not folds:
                return
            given = kernel, rows, loss, map(search.training_weights, folds), alphas, settings
            fits = exact_fits(*given) if wanted.is_exact else landmark_fits(*given, points)
            for a, place, solution in fits:
                fold = folds[place]
                record = ridge_expansion(kernel, points, solution, loss)
                n_iter, residual = solution.n_iter, solution.residual
                if settings.has_stopped():
                    raise Stopped
                report = report_on(n_iter, residual, settings, self._stronger_penalty)
                model = self._candidate(record, report, alpha=alphas[a], gamma=grid.entries[g])
                scores[a, g, fold] = search.score(model, fold)
                solved[a, g, fold] = True
                if report.advice is not None:
                    unfinished.setdefault(g, report.advice)
                # A direct solution reports no iterations, so each fit is reported as well.
                settings.must_stop(n_iter, residual)

        order = centre_outward(grid.values)
        if search.watcher:  # it may be stopped, and then the first values of γ should be complete
            at_once = 1
        elif wanted.is_exact:
            at_once = exact_searches_at_once(
                KernelOperator(grid.kernels[order[0]], rows.X, settings.threads),
                rows.y[0].size,
                len(alphas) * n_folds,
            )
        else:
            count = wanted.number if wanted.points is None else wanted.points.shape[0]
            at_once = landmark_searches_at_once(rows.X, count or 1, len(alphas))
        with suppress(Stopped):
            parallel_map(partial(settings.run, try_gamma), order, settings.threads, at_once)
        if not (search.stopped or solved.all(axis=2).any()):
            raise ValueError("Every candidate is too near singular. Raise alphas, or scale X.")
        search.record("alpha", alphas, grid, scores)
        return unfinished[min(unfinished)] if unfinished else None
