"""The input, the state and the predictions that the linear models share."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from mlfast._data.finite import is_finite
from mlfast._data.source import Block, Rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Matrix
from mlfast._estimator.base import Regressor, atomic_fit, atomic_update
from mlfast._estimator.records import RecordModel, Report
from mlfast._linalg.hypothesis import hypothesis
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._optim.control import Control
from mlfast._runtime.threads import thread_count
from mlfast._solvers.glm.classifiers import Fitted
from mlfast._solvers.least_squares.direct import (
    LeastSquares,
    solve_directly,
    solve_rows,
    solve_summary,
)
from mlfast._solvers.least_squares.summary import (
    KeptRows,
    LinearSummary,
    RowCount,
    heaviest_weight,
    merge_summaries,
    summarise,
    without_rows,
)
from mlfast._solvers.moments.covariance import Moments, require_finite_table
from mlfast._solvers.moments.standard_form import LinearSolution
from mlfast._solvers.small.linear import solve_small
from mlfast._validation import (
    IN_PLACE,
    check_flag,
    check_integer,
    check_matrix,
    check_real,
    check_sample_weight,
    check_vector,
)

# The moments of this many columns take 0.8 GB, and a pass holds several.
MAX_STREAMED_COLUMNS = 10_000
NOTHING_KEPT = (
    "fit keeps no rows, and so keeps nothing of a wide table, a large sparse one, or one with only "
    "one or two distinct rows, or with nearly all its weight on one."
)
SOLVED = Report()
ILL_CONDITIONED = Report(advice="This large X is ill-conditioned: use Ridge with a larger alpha.")


class LinearScores(RecordModel[LinearFunction]):
    """Base of the linear regressions and the linear classifiers."""

    fit_intercept: bool
    coef_: Doubles
    intercept_: Doubles | float

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _record(self) -> LinearFunction:
        return LinearFunction(self.coef_, self.intercept_)

    def _adopt(self, record: LinearFunction, report: Report) -> None:
        self.coef_ = record.coef
        self.intercept_ = record.intercept

    def _scores(self, X: Any) -> Doubles:
        X = self._check_input(X, sparse=True, **IN_PLACE)
        # As the record does. To build one would add a twentieth to the time for one row.
        return hypothesis(X, self.coef_.T, self.intercept_, "X", self.n_jobs)

    def _summary(self, rows: Rows, measure: Callable[[Table], Moments | KeptRows]) -> LinearSummary:
        """Read the rows once."""
        check_streamed_width(rows.n_features)
        summary: LinearSummary = rows.reduce(
            _summarise_block, partial(_merge, self.n_jobs), measure
        )
        return summary

    def _least_squares(self, rows: Rows, problem: LeastSquares) -> LinearSolution:
        """Solve for rows wherever they are held, and keep nothing of them."""
        if (block := rows.in_memory()) is not None:
            table = table_of(block)
            return (solve_small(table, problem) or solve_rows(table, problem))[0]
        content = self._summary(rows, summarise).content
        return solve_summary(content, rows.n_features, problem, thread_count(self.n_jobs))[0]

    def _control(self) -> Control:
        return Control(
            tol=min(check_real(self.tol, "tol", at_least=0), 1e100),  # it gets squared
            max_iter=check_integer(self.max_iter, "max_iter", at_least=1),
            threads=thread_count(self.n_jobs),
            watcher=self._progress.watcher,
        )

    def _advice(self, fit: Fitted, control: Control, cure: str) -> str | None:
        """Check a fit by Newton's method, and say what to do if it has not converged.

        `cure` is how to strengthen the penalty.
        """
        if not (is_finite(fit.coef) and is_finite(fit.intercept)):
            raise ValueError(f"The coefficients are too large for float64: rescale X, or {cure}.")
        if fit.converged:
            return None
        if fit.extreme_column is not None and fit.n_iter < control.max_iter:
            labels = self._column_labels
            column = fit.extreme_column if labels is None else repr(labels[fit.extreme_column])
            return (
                f"Column {column} of X has values so far from its others that float64 cannot hold "
                "both. If they stand for missing data, impute them; otherwise clip them."
            )
        limit = "max_iter" if fit.n_iter >= control.max_iter else "tol"
        return (
            f"{cure[0].upper()}{cure[1:]}, or raise {limit}. It also helps to replace nearly equal "
            "columns of X by their differences, and to clip extreme values."
        )

    def _finish_regression(self, fit: Fitted, vector: bool, advice: str | None) -> None:
        """End an iterative fit. `vector` is whether y was one."""
        self.n_iter_: Any = fit.n_iter
        self.converged_ = advice is None
        record = LinearFunction.of_targets(fit.coef, fit.intercept, vector)
        self._finish(record, Report(advice=advice))

    def _fit_directly(self, rows: Rows, problem: LeastSquares) -> tuple[Fitted, str | None]:
        """Return the fit and any advice, for parameters that leave only least squares."""
        coef, intercept, _, converged = self._least_squares(rows, problem)
        advice = None if converged else ILL_CONDITIONED.advice
        return Fitted(coef, intercept, 1, 0.0, converged), advice

    def _resumes(self) -> bool:
        is_warm = check_flag(getattr(self, "warm_start", False), "warm_start")
        return is_warm and "coef_" in vars(self)

    def _check_resumable_input(self, X: Any) -> Any:
        """Return X for a fit, which has the last one's columns if it resumes from that."""
        has_columns = self._resumes() and "_column_labels" in vars(self)  # not if coef_ was given
        check = self._check_input if has_columns else self._check_fit_input
        return check(X, sparse=True, **IN_PLACE)

    def _warm_start(self, n_scores: int, scored: str) -> tuple[Doubles, Doubles]:
        """Return the coefficients of the last fit, or those that the user has set."""
        coef = check_matrix(np.atleast_2d(self.coef_), "coef_")
        given = vars(self).get("intercept_", np.zeros(n_scores))
        intercept = check_vector(np.atleast_1d(given), "intercept_")
        if coef.shape != (n_scores, self.n_features_in_) or len(intercept) != n_scores:
            raise ValueError(f"warm_start needs as many features and {scored} as the last fit.")
        return coef, intercept


class LinearModel(Regressor, LinearScores):
    """Base of the linear regressions."""

    def predict(self, X: Any) -> Doubles:
        """Return `X @ coef_.T + intercept_`, in float64.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        return self._scores(X)

    def _block(self, X: Matrix, y: Any, weights: Doubles | None) -> Block:
        y = self._check_targets(y, X.shape[0], multi_output=True, **IN_PLACE)
        return Block(X, y, weights, thread_count(self.n_jobs))

    def _table(self, X: Matrix, y: Any, sample_weight: Any) -> Table:
        weights = check_sample_weight(sample_weight, X.shape[0])
        y = self._check_targets(y, X.shape[0], multi_output=True, **IN_PLACE)
        table = Table(X, y, weights, thread_count(self.n_jobs))
        return table if weights is None else _with_unread_rows_checked(table)

    def _keep_solution(self, solution: LinearSolution, vector: bool) -> None:
        record = LinearFunction.of_targets(solution.coef, solution.intercept, vector)
        self._finish(record, SOLVED if solution.converged else ILL_CONDITIONED)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class DirectModel(LinearModel):
    """A model keeps `_moments`. If those are None, `partial_fit` keeps `_rows`, and `fit` only
    `_row_count`. An old model may have neither."""

    copy_X: bool
    tol: float
    positive: bool
    _moments: dict[str, Any] | None
    _rows: dict[str, Any]
    _row_count: int
    rank_: int | None

    def _objective(self) -> LeastSquares:
        """Check the parameters, and return the problem that they pose."""
        check_flag(self.copy_X, "copy_X")
        check_real(self.tol, "tol", at_least=0)
        intercept = check_flag(self.fit_intercept, "fit_intercept")
        return LeastSquares(intercept, self._alpha(), check_flag(self.positive, "positive"))

    def _alpha(self) -> float | Doubles:
        return 0.0

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve for the coefficients. The model keeps no row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The training rows. A float32 or float64 array is read in place.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        objective = self._objective()
        X = self._check_fit_input(X, sparse=True, **IN_PLACE)
        table = self._table(X, y, sample_weight)
        solution, content = solve_small(table, objective) or solve_directly(table, objective)
        return self._keep(solution, content, table.y.ndim == 1)

    @atomic_update
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to those already seen. Any split into chunks gives the model of the whole.

        The rows are read once, into a QR factor, so the answer is not refined as `fit`'s is. While
        the rows take less room than that factor would, the model keeps a copy of them instead.

        It goes on from `fit` too, unless that could keep nothing but rows: on a wide table, a
        large sparse one of over 1,000 columns, one or two rows, or rows that are all equal.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            More training rows.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_rows,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        fitted = self.__sklearn_is_fitted__()
        X = (self._check_input if fitted else self._check_fit_input)(X, sparse=True, **IN_PLACE)
        weights = check_sample_weight(sample_weight, X.shape[0], allow_all_zero=fitted)
        if not X.shape[0]:
            return self
        summary = _summarise_block(self._block(X, y, weights), summarise)
        if summary is None:
            return self
        if not fitted:
            return self._update(summary)
        targets, before = 1 if summary.vector else np.shape(y)[1], np.size(self.intercept_)
        if targets != before:
            raise ValueError(f"y has {targets} target(s), but earlier y had {before}.")
        if (kept := self._kept()) is None:
            raise ValueError(
                f"partial_fit cannot go on from this model. {NOTHING_KEPT} Use partial_fit from "
                "the start, in place of fit."
            )
        earlier = LinearSummary(kept, self.coef_.ndim == 1)
        return self._update(_merge(self.n_jobs, [earlier, summary]))

    @classmethod
    def _check_state(cls, state: State) -> None:
        targets = LinearFunction.check(state)
        if not state.is_none("rank_"):
            state.require("rank_", state.count("rank_") <= state.n)
        if not state.is_none("_moments"):
            width = state.n + math.prod(targets)
            state.fields("_moments")
            state.require("_moments", state.number("_moments.weight") > 0)
            state.require("_moments", (state.array("_moments.unit", width) > 0).all())
            state.array("_moments.origin", width)
            state.array("_moments.offset", width)
            state.array("_moments.matrix", state.n + 1, width)
            state.instance("_moments.rooted", bool)
            n_rows = state.instance("_moments.n_rows", float)
            state.require("_moments", math.isnan(n_rows) or 1 <= n_rows < math.inf)
        elif "_row_count" in state.unchecked:
            state.count("_row_count")
        elif "_rows" in state.unchecked:
            state.fields("_rows")
            rows = state.array("_rows.X", None, state.n, sparse=True).shape[0]
            state.require("_rows", len(state.array("_rows.y", rows, math.prod(targets))))
            if not state.is_none("_rows.weights"):
                weights = state.array("_rows.weights", rows)
                state.require("_rows", weights.min() >= 0 and weights.any())

    def _fit_rows(self, rows: Rows) -> Self:
        """Read the rows once, so without the refinement that `fit` makes in a second pass."""
        objective = self._objective()
        content, vector, heaviest = self._summary(rows, summarise)
        threads = thread_count(self.n_jobs)
        if isinstance(content, KeptRows):
            return self._keep(*solve_directly(Table(*content, threads), objective), vector)
        solution, _ = solve_summary(content, rows.n_features, objective, threads)
        return self._keep(solution, without_rows(content, rows.n_features, heaviest), vector)

    def _update(self, summary: LinearSummary) -> Self:
        """Solve, and keep all that `partial_fit` needs in order to go on."""
        n, threads = self.n_features_in_, thread_count(self.n_jobs)
        solved = solve_summary(summary.content, n, self._objective(), threads)
        return self._keep(*solved, summary.vector)

    def _keep(
        self, solution: LinearSolution, content: Moments | KeptRows | RowCount, vector: bool
    ) -> Self:
        self._keep_solution(solution, vector)
        self.rank_ = solution.rank
        self._moments = None
        if isinstance(content, Moments):
            self._moments = content._asdict()
            self.__dict__.pop("_rows", None)
        elif isinstance(content, KeptRows):
            self._rows = content._asdict()
        else:
            self._row_count = content.n_rows
        return self

    def _kept(self) -> Moments | KeptRows | None:
        if self._moments is not None:
            return Moments(**self._moments)
        return KeptRows(**self._rows) if "_rows" in vars(self) else None


def table_of(block: Block) -> Table:
    return _with_unread_rows_checked(block.table())


def _with_unread_rows_checked(table: Table) -> Table:
    if table.n_weighted < table.n_rows:  # the solvers never read those rows
        require_finite_table(table)
    return table


def _summarise_block(
    block: Block, measure: Callable[[Table], Moments | KeptRows]
) -> LinearSummary | None:
    table = table_of(block)
    if not block.has_weight():
        return None
    return LinearSummary(measure(table), block.y.ndim == 1, heaviest_weight(table))


def _merge(n_jobs: int | None, parts: Sequence[LinearSummary]) -> LinearSummary:
    content = merge_summaries([part.content for part in parts], thread_count(n_jobs))
    return LinearSummary(content, parts[0].vector, max(part.heaviest for part in parts))


def check_streamed_width(n_features: int, user: str = "a fit in chunks") -> None:
    """Refuse a table whose moments are too large to be kept."""
    if n_features > MAX_STREAMED_COLUMNS:
        raise ValueError(
            f"X has {n_features:,} features, but {user} keeps a square matrix of them and takes at "
            f"most {MAX_STREAMED_COLUMNS:,}. Call fit on all the rows instead, or drop features."
        )
