"""The input and the fitted attributes that the two linear classifiers share."""

from abc import abstractmethod
from typing import Any

import numpy as np

from mlfast._data.finite import require_finite
from mlfast._data.source import Block
from mlfast._estimator.class_weights import WeightedClasses
from mlfast._estimator.linear_model import LinearScores
from mlfast._estimator.records import Report, ScoreClassifier
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._optim.control import Control
from mlfast._solvers.glm.classifiers import Fitted
from mlfast._solvers.probabilities import NEVER
from mlfast._solvers.small.fit import SmallFit
from mlfast._validation import check_seed


class LinearClassifier(ScoreClassifier[LinearFunction], LinearScores):
    """Base of LogisticRegression and LinearSVC."""

    _first_on_tie = True
    _split: float  # the share of two classes' one score that each has, among more classes

    @abstractmethod
    def _loss_weight(self) -> float:
        """Return C."""

    @abstractmethod
    def _small_solver(self, classes: int, control: Control) -> SmallFit | None:
        """Check the parameters, and return the solver of a small table, if there is one."""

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
        return super()._control()

    def _check_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Block, WeightedClasses]:
        X = self._check_resumable_input(X)
        block, classes = self._encode_classes(X, y, sample_weight)
        if classes.n_present == 1:  # no solver will read X
            require_finite(X, n_jobs=self.n_jobs)
        return block, classes

    def _lone_class(self) -> Fitted:
        """Return the fit when only one class has weight, and there is nothing to solve."""
        coef = np.zeros((1, self.n_features_in_))
        return Fitted(coef, np.zeros(1), n_iter=0, residual=0.0, converged=True)

    def _keep_fit(self, fit: Fitted, classes: WeightedClasses, control: Control) -> None:
        advice = self._advice(fit, control, "lower C")
        if advice and fit.separable:
            advice = (
                "The classes are separable, wholly or in part, so without a penalty the "
                "coefficients grow for ever. Give C a finite value."
            )
        report = Report(fit.n_iter, fit.residual, advice, classes.labels)
        self._finish(self._widened(fit, classes), report)

    def _widened(self, fit: Fitted, classes: WeightedClasses) -> LinearFunction:
        """Give the absent classes their scores."""
        coef = classes.widen(fit.coef, split=self._split)
        return LinearFunction(coef, classes.widen(fit.intercept, NEVER, self._split))
