"""The input and the fitted attributes that the two linear classifiers share."""

from abc import abstractmethod
from typing import Any

import numpy as np

from mlfast._data.finite import is_finite, require_finite
from mlfast._data.source import Block
from mlfast._estimator.class_weights import WeightedClasses
from mlfast._estimator.linear_model import LinearScores
from mlfast._estimator.records import Report, ScoreClassifier
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._optim.control import Control
from mlfast._runtime.threads import thread_count
from mlfast._solvers.glm.classifiers import Fitted
from mlfast._solvers.probabilities import NEVER
from mlfast._solvers.small.fit import SmallFit
from mlfast._validation import (
    IN_PLACE,
    check_integer,
    check_real,
    check_seed,
)


class LinearClassifier(ScoreClassifier[LinearFunction], LinearScores):
    """Base of LogisticRegression and LinearSVC."""

    _first_on_tie = True
    _split: float  # the share of two classes' one score that each has, among more classes

    @abstractmethod
    def _loss_weight(self) -> float:
        """Return C."""

    @abstractmethod
    def _small_solver(self, classes: int, control: Control) -> SmallFit:
        """Check the parameters, and return the solver of a small table."""

    def _adopt(self, record: LinearFunction, report: Report) -> None:
        super()._adopt(record, report)
        self.n_iter_ = report.n_iter
        self.converged_ = report.converged

    @classmethod
    def _check_state(cls, state: State) -> None:
        LinearFunction.check(state, state.class_scores())
        state.instance("converged_", bool)

    def _control(self) -> Control:
        check_seed(self.random_state)
        return Control(
            tol=min(check_real(self.tol, "tol", at_least=0), 1e100),  # it gets squared
            max_iter=check_integer(self.max_iter, "max_iter", at_least=1),
            threads=thread_count(self.n_jobs),
            watcher=self._progress.watcher,
        )

    def _check_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Block, WeightedClasses]:
        X = self._check_fit_input(X, sparse=True, **IN_PLACE)
        block, classes = self._encode_classes(X, y, sample_weight)
        if classes.n_present == 1:  # no solver will read X
            require_finite(X, n_jobs=self.n_jobs)
        return block, classes

    def _lone_class(self) -> Fitted:
        """Return the fit when only one class has weight, and there is nothing to solve."""
        coef = np.zeros((1, self.n_features_in_))
        return Fitted(coef, np.zeros(1), n_iter=0, residual=0.0, converged=True)

    def _keep_fit(self, fit: Fitted, classes: WeightedClasses, control: Control) -> None:
        if not (is_finite(fit.coef) and is_finite(fit.intercept)):
            raise ValueError("The coefficients are too large for float64: rescale X, or lower C.")
        advice = None
        if not fit.converged and fit.separable:
            advice = (
                "The classes are separable, wholly or in part, so without a penalty the "
                "coefficients grow for ever. Give C a finite value."
            )
        elif not fit.converged and fit.extreme_column is not None and fit.n_iter < control.max_iter:
            labels = self._column_labels
            column = fit.extreme_column if labels is None else repr(labels[fit.extreme_column])
            advice = (
                f"Column {column} of X has values so far from its others that float64 cannot hold "
                "both. If they stand for missing data, impute them; otherwise clip them."
            )
        elif not fit.converged:
            limit = "max_iter" if fit.n_iter >= control.max_iter else "tol"
            advice = (
                f"Lower C, or raise {limit}. It also helps to replace nearly equal columns of X by "
                "their differences, and to clip extreme values."
            )
        coef = classes.widen(fit.coef, split=self._split)
        record = LinearFunction(coef, classes.widen(fit.intercept, NEVER, self._split))
        self._finish(record, Report(fit.n_iter, fit.residual, advice, classes.labels))
