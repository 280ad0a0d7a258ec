"""Classes as targets of ±1, for least squares."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.source import Block, Rows
from mlfast._data.types import Doubles
from mlfast._estimator.base import Classifier
from mlfast._estimator.class_weights import WeightedClasses
from mlfast._estimator.linear_model import LinearScores
from mlfast._estimator.records import Report, ScoreClassifier
from mlfast._model.linear import LinearFunction
from mlfast._model.state import State
from mlfast._solvers.probabilities import NEVER, winners


class SignClassifier(ScoreClassifier[LinearFunction], LinearScores):
    """Base of RidgeClassifier and RidgeClassifierCV."""

    _first_on_tie = True

    @classmethod
    def _check_state(cls, state: State) -> None:
        LinearFunction.check(state, state.class_scores())

    def _keep_scores(
        self, coef: Doubles, intercept: Doubles, classes: WeightedClasses, advice: str | None
    ) -> None:
        """Without an intercept, a class of no weight could otherwise win somewhere."""
        coef, intercept = np.array(coef), np.array(intercept)
        if not classes.all_present and len(coef) > 1:
            coef[~classes.present] = coef[classes.present].mean(axis=0)
            intercept[~classes.present] = intercept[classes.present].mean() + NEVER
        elif not classes.all_present:
            coef[:], intercept[:] = 0, NEVER if classes.present[0] else -NEVER
        self._finish(LinearFunction(coef, intercept), Report(advice=advice, classes=classes.labels))


def with_signs(rows: Rows, classes: WeightedClasses) -> Rows:
    """Return rows of class codes with a column of ±1 for each score, and the classes' weights."""
    return rows.map(partial(_with_signs, classes))


def _with_signs(classes: WeightedClasses, block: Block) -> Block:
    count = len(classes.labels)
    signs = np.where(block.y[:, None] == np.arange(count == 2, count), 1.0, -1.0)
    return block._replace(y=signs, weights=classes.with_factors(block.y, block.weights))


class SignsAsClasses(Classifier):
    """Stands before a scorer for the classifier whose scores a regression predicts."""

    def __init__(self, regression: Any, labels: NDArray[Any]) -> None:
        self.regression = regression
        self.classes_ = labels
        if hasattr(regression, "coef_"):  # predictions for left-out rows come without one
            self.coef_, self.intercept_ = regression.coef_, regression.intercept_

    def decision_function(self, X: Any) -> Doubles:
        scores: Doubles = self.regression.predict(X)
        return scores if scores.shape[1] > 1 else scores[:, 0]

    def predict(self, X: Any) -> NDArray[Any]:
        return self.labels_of(self.regression.predict(X))

    def labels_of(self, scores: Doubles) -> NDArray[Any]:
        return self.classes_[winners(np.ascontiguousarray(scores), True)]
