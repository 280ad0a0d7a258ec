"""The batches of classifiers, for a table with two classes. They keep scores z."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from mlfast._data.types import Doubles, Floats
from mlfast._estimator.constant import ConstantClassifier
from mlfast._estimator.grouping.batches import Arrays, Batch
from mlfast._estimator.grouping.kernel_batches import KernelBatch, SupportVectorBatch
from mlfast._estimator.linear_classifier import LinearClassifier
from mlfast._estimator.records import Report
from mlfast._estimator.svm_classifier import SupportVectorClassifier, small_svc
from mlfast._model.linear import LinearStack
from mlfast._model.state import State
from mlfast._solvers.groups.rows import GroupedRows
from mlfast._solvers.probabilities import NEVER, probabilities, winners
from mlfast._solvers.small.fit import SmallFit
from mlfast._validation import check_class_weight


class TwoClassBatch(Batch):
    """A group with one class has a constant score, which gives that class all the probability."""

    first_on_tie = False  # whether a score of exactly 0 gives the first class
    _factors: Doubles = np.ones((1, 2))  # of the classes, in each group

    def serves(self, rows: GroupedRows) -> bool:
        others = rows.y[rows.y != rows.y[0]]
        return bool((others == others[0]).all()) and super().serves(rows)

    def fit(self, rows: GroupedRows) -> Arrays:
        classes = np.sort(rows.y[[0, (rows.y != rows.y[0]).argmax()]])
        second = rows.y == classes[1]
        cells = 2 * rows.codes + second
        totals = np.bincount(cells, rows.weights, 2 * rows.count).reshape(-1, 2)
        if isinstance(given := self.template.class_weight, str) and given == "balanced":
            factors = totals.mean(axis=1, keepdims=True) / np.where(totals, totals, np.inf)
        else:
            factors = np.tile(check_class_weight(given, classes, cells, None), (rows.count, 1))
        self._factors = factors
        state = self._fit_codes(replace(rows, y=second.astype(float)))
        is_constant = np.minimum(totals[:, 0], totals[:, 1]) == 0
        if is_constant.any():
            state["intercept"][is_constant] = np.where(totals[is_constant, :1], NEVER, -NEVER)
            is_constant[rows.codes[~np.isfinite(rows.X).all(axis=1)]] = False
        return state | {
            "solved": state["solved"] | is_constant,
            "classes": classes,
            "factors": factors,
        }

    @abstractmethod
    def _fit_codes(self, rows: GroupedRows) -> Arrays:
        """Return the state for a y of 0 and 1, with no slopes in a group that it has not solved."""

    def model(self, group: int, n: int) -> Any:
        intercept = self.state["intercept"][group, 0]
        if abs(intercept) != -NEVER:  # which marks a group of one class
            return super().model(group, n)
        label = self.state["classes"][[int(intercept > 0)]]
        return ConstantClassifier(numeric=True).fit(np.zeros((1, n)), label)

    def output(self, z: Floats, method: str) -> Any:
        scores = np.asarray(z[:, None], float)
        if method == "predict":
            return self.state["classes"][winners(scores, self.first_on_tie)]
        if method == "decision_function":
            return z
        return probabilities(scores, method == "predict_log_proba", self.first_on_tie)

    @staticmethod
    def _check_classes(state: State, name: str, groups: int) -> None:
        state.array(f"{name}.classes", 2, kinds="biufSUTOmM")
        state.array(f"{name}.factors", groups, 2)


class LinearClassifierBatch(TwoClassBatch):
    """`LogisticRegression` and `LinearSVC`."""

    first_on_tie = True

    def _solver(self, rows: GroupedRows) -> SmallFit | None:
        solver: SmallFit | None = self.template._small_solver(2, self.template._control())
        return solver

    def _fit_codes(self, rows: GroupedRows) -> Arrays:
        if self.template.class_weight is not None:
            factors = self._factors.ravel().take(2 * rows.codes + (rows.y > 0))
            rows = replace(
                rows, weights=factors if rows.weights is None else factors * rows.weights
            )
        found: Arrays = {}
        solved = self._solve(rows, found)
        return {
            "solved": solved,
            "coef": np.where(solved[:, None], found["coef"][:, 0], 0),
            "intercept": np.where(solved[:, None], found["intercept"], 0),
            "steps": np.where(solved, found["report"][:, 0], 0).astype(np.int64),
        }

    def apply(self, rows: GroupedRows) -> tuple[Floats, Any]:
        z, again = self._linear_scores(self._stack(), rows)
        return z[:, 0], again

    def _stack(self) -> LinearStack:
        return LinearStack(self.state["coef"][:, None], self.state["intercept"])

    def _fill(self, model: LinearClassifier, group: int) -> None:
        steps = max(int(self.state["steps"][group]), 1)
        report = Report(steps, classes=self.state["classes"].copy())
        model._adopt(self._stack().member(group, vector=False), report)

    @staticmethod
    def check(state: State, name: str, groups: int, n: int) -> None:
        TwoClassBatch._check_classes(state, name, groups)
        state.array(f"{name}.solved", groups, kinds="b")
        state.array(f"{name}.steps", groups, kinds="i")
        state.array(f"{name}.coef", groups, n)
        state.array(f"{name}.intercept", groups, 1)


class SVCBatch(TwoClassBatch, SupportVectorBatch):
    """`SVC` without probabilities."""

    def _solver(self, rows: GroupedRows) -> SmallFit | None:
        template, choice = self.template, self._choice(rows.X.shape[1])
        if template._wants_probabilities():
            return None
        return small_svc(choice, template._settings(), template.C, self._factors)

    def _fit_codes(self, rows: GroupedRows) -> Arrays:
        return KernelBatch.fit(self, rows)

    def _fill(self, model: SupportVectorClassifier, group: int) -> None:
        machine = self._machine(group)
        arrays = machine.arrays
        second = arrays.dual[0] > 0
        order = second.argsort(kind="stable")  # a classifier's vectors come class by class
        arrays = arrays._replace(
            support=arrays.support[order],
            vectors=arrays.vectors[order],
            counts=np.bincount(second, minlength=2),
            dual=arrays.dual[:, order],
        )
        report = Report(
            n_iter=np.array([int(self.state["figure"][group])]),
            classes=self.state["classes"].copy(),
            class_weights=self.state["factors"][group].copy(),
        )
        model._adopt(machine._replace(arrays=arrays), report)

    @staticmethod
    def check(state: State, name: str, groups: int, n: int) -> None:
        TwoClassBatch._check_classes(state, name, groups)
        KernelBatch.check(state, name, groups, n)
