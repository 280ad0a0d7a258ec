"""RidgeCV's search: by leaving out each row in turn, or on the folds of a splitter."""

import math
from typing import Any

import numpy as np

from mlfast._data.table import Table
from mlfast._data.types import Doubles
from mlfast._estimator.base import Regressor
from mlfast._estimator.linear_model import ILL_CONDITIONED, SOLVED, LinearModel
from mlfast._estimator.search.base import CrossValidated, Search, check_scorer, takes_weights
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._solvers.least_squares.direct import LeastSquares, solve_rows
from mlfast._solvers.least_squares.leave_one_out import leave_one_out
from mlfast._solvers.least_squares.tall import solve_moments
from mlfast._solvers.moments.covariance import Moments, require_finite_table
from mlfast._solvers.small.linear import leave_one_out_small, solve_small
from mlfast._validation import IN_PLACE, check_flag, check_option, check_vector


class RidgeSearch(CrossValidated[LinearFunction], LinearModel):
    """Base of RidgeCV."""

    alpha_: Any
    best_score_: Any

    def _search(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        alphas, intercept = self._alphas(), check_flag(self.fit_intercept, "fit_intercept")
        rows = self._check_fit_input(X, sparse=True, **IN_PLACE)
        table = self._table(rows, y, sample_weight)
        moments = None
        if self.cv is not None:
            ranks, scores = self._score_folds(X, table, intercept, alphas, groups)
        elif groups is None:
            ranks, scores, moments = self._score_rows(table, intercept, alphas)
        else:
            raise ValueError("groups needs a cv that uses them, such as GroupKFold().")
        best = [self._best_of(column) for column in ranks.T.tolist()]
        if len(best) == 1:
            self.alpha_, self.best_score_ = float(alphas[best[0]]), float(scores[best[0], 0])
        else:
            self.alpha_, self.best_score_ = alphas[best], scores[best, range(len(best))]
        problem = LeastSquares(intercept, self.alpha_, needs_rank=False)
        solution, _ = solve_small(table, problem) or solve_rows(table, problem, moments)
        self._keep_solution(solution, table.y.ndim == 1)

    def _best_of(self, ranks: list[float]) -> int:
        scored = [rank for rank in ranks if not math.isnan(rank)]
        if not scored:
            raise ValueError(f"No alpha has a score with this cv and scoring={self.scoring!r}.")
        return ranks.index(max(scored))

    @classmethod
    def _check_state(cls, state: State) -> None:
        targets = LinearFunction.check(state)
        for name in ("alpha_", "best_score_"):
            if isinstance(state.unchecked.get(name), np.ndarray):
                state.array(name, *targets, finite=False)
            else:
                state.instance(name, float)
        if "cv_results_" in state.unchecked:
            state.array("cv_results_", None, *targets, None, finite=False)

    def _alphas(self) -> Doubles:
        check_option(self.gcv_mode, "gcv_mode", [None, "auto", "svd", "eigen"])
        for name in ("store_cv_results", "alpha_per_target"):
            if check_flag(getattr(self, name), name) and self.cv is not None:
                raise ValueError(f"{name}=True needs cv=None.")
        alphas = check_vector(np.atleast_1d(self.alphas), "alphas")
        if not len(alphas) or alphas.min() < 0 or (self.cv is None and not alphas.all()):
            raise ValueError(f"alphas must be positive, or with a cv may be 0: {self.alphas!r}.")
        return alphas

    def _score_rows(
        self, table: Table, intercept: bool, alphas: Doubles
    ) -> tuple[Doubles, Doubles, Moments | None]:
        """Return what ranks the alphas and their scores, in one column or one for each target, and
        any moments that were measured."""
        scorer, y, weights = check_scorer(self.scoring), table.y, table.weights
        count = table.n_weighted
        if count < 2:  # with nothing to score, the first alpha stands
            return np.zeros((len(alphas), 1)), np.full((len(alphas), 1), np.nan), None
        keep = self.store_cv_results or scorer is not None
        problem = table, intercept, alphas, keep
        squares, unit, errors, moments = leave_one_out_small(*problem) or leave_one_out(*problem)
        if errors is not None:
            errors = errors.T.reshape(*y.shape, len(alphas))
            shares = 1 if weights is None else weights.reshape(-1, *[1] * y.ndim)
            results = np.square(errors) * shares if scorer is None else y[..., None] - errors
            if scorer is not None and weights is not None:
                results[weights == 0] = np.nan  # they have no error, so this would be their y
            if self.store_cv_results:
                self.cv_results_ = np.ascontiguousarray(results)
        if scorer is None:  # in the units of y the squares may be out of range, so they do not rank
            if not self.alpha_per_target and table.n_targets > 1:
                squares = (squares * np.square(unit / unit.max())).mean(axis=1, keepdims=True)
                unit = unit.max(keepdims=True)
            with np.errstate(over="ignore"):
                return -squares, -squares / count * unit * unit, moments
        used = slice(None) if weights is None else weights > 0
        weighted = weights is not None and takes_weights(scorer)
        options = {"sample_weight": weights[used]} if weights is not None and weighted else {}
        apart = self.alpha_per_target and y.ndim > 1
        scores = np.array(
            [
                [
                    scorer(_Given(), each[used][:, t], y[used][:, t], **options)
                    for t in range(table.n_targets)
                ]
                if apart
                else [scorer(_Given(), each[used], y[used], **options)]
                for each in np.moveaxis(results, -1, 0)
            ],
            float,
        )
        return scores, scores, moments

    def _score_folds(
        self, given: Any, table: Table, intercept: bool, alphas: Doubles, groups: Any
    ) -> tuple[Doubles, Doubles]:
        require_finite_table(table)
        search = Search(self, given, table.X, table.y, table.weights, groups)
        scores = np.zeros((len(alphas), 1))
        vector = table.y.ndim == 1
        for fold in range(len(search.folds)):
            rows = Table(table.X, table.y, search.training_weights(fold), table.threads)
            moments = None
            for index, alpha in enumerate(alphas.tolist()):
                if moments is None:
                    solution, moments = solve_rows(
                        rows, LeastSquares(intercept, alpha, needs_rank=False)
                    )
                else:
                    solution = solve_moments(
                        moments, rows.n_features, intercept, alpha, rows.threads
                    )
                report = SOLVED if solution.converged else ILL_CONDITIONED
                self._progress.conclude(self, report.converged, report.advice or "")
                record = LinearFunction.of_targets(solution.coef, solution.intercept, vector)
                model = self._candidate(record, report, alpha=alpha)
                scores[index] += search.score(model, fold) / len(search.folds)
        return scores, scores


class _Given(Regressor):
    """Stands before a scorer for a model whose predictions are already known."""

    def predict(self, predictions: Doubles) -> Doubles:
        return predictions
