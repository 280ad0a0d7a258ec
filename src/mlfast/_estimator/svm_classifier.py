"""How SVC and SVCCV finish a fit, and turn decisions into labels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.metaestimators import available_if

from mlfast._data.table import Table
from mlfast._data.types import Doubles, Indices
from mlfast._estimator.base import Classifier
from mlfast._estimator.class_weights import WeightedClasses
from mlfast._estimator.kernel_parameters import KernelChoice
from mlfast._estimator.records import Report
from mlfast._estimator.small_kernel_fits import fit_small_machine
from mlfast._estimator.svm import (
    SupportVectorMachine,
    advice_on,
    bounds_of,
    trainer_for,
    weights_of,
)
from mlfast._kernel.formula import Formula, Kernel
from mlfast._model.pairwise import PairwiseMachine
from mlfast._model.state import State
from mlfast._sklearn.protocol import unless_unset
from mlfast._solvers.probabilities import NEVER, probabilities, winners
from mlfast._solvers.small.svm import SmallSVC
from mlfast._solvers.svm import voting
from mlfast._solvers.svm.calibration import Calibration, calibrate
from mlfast._solvers.svm.duals import Start, fit_classes
from mlfast._solvers.svm.machine import Machine
from mlfast._solvers.svm.problem import Dual, DualSettings
from mlfast._solvers.svm.training_set import Trainer
from mlfast._validation import check_flag, check_option, check_random_state, check_real, check_seed

# Probabilities follow each class's least margin, so its margin over an absent class must exceed any
# real one. This does, and leaves seven digits in an ensemble's mean of the log-probabilities.
BEYOND_ANY_MARGIN = 1e9


def _has_probabilities(model: SupportVectorClassifier) -> bool:
    if model.__sklearn_is_fitted__():
        return model._calibration is not None
    return bool(unless_unset(model.probability, False))


class SupportVectorClassifier(Classifier, SupportVectorMachine):
    """Base of SVC and SVCCV."""

    classes_: NDArray[Any]
    _calibration: dict[str, Any] | None

    def decision_function(self, X: Any) -> Doubles:
        """Return z = θ₀ + Σ θᵢ k(x, xᵢ) for each row. With two classes, z ≥ 0 picks the second.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The rows to score.

        Returns
        -------
        ndarray
            Of shape (m,) for two classes. For more, a column for each class, or for each pair
            under `decision_function_shape="ovo"`. After a fit with `probability=True`, the
            log-odds for two classes, and the log-probabilities for more, with the class weights
            applied.
        """
        self._require_fitted()
        if len(self.classes_) == 2:
            return (self._scores(X) if self._calibration is None else self._logits(X))[:, 0]
        if self._calibration is not None:
            return probabilities(self._logits(X), log=True)
        return self._scores(X, voting.one_against_rest if self._shape() == "ovr" else None)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The rows to classify.

        Returns
        -------
        ndarray of shape (m,)
            The class that wins the most pairs. After a fit with `probability=True`, the one whose
            probability times its class weight is largest.
        """
        self._require_fitted()
        if self._calibration is not None:
            picks = winners(self._logits(X))
        elif len(self.classes_) == 2:
            picks = winners(self._scores(X, signs=True))
        else:
            self._shape()
            picks = self._scores(X, self._picks, not self.break_ties)
        return self.classes_[picks]

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Doubles:
        """Return the probability of each class. It needs a fit with `probability=True`.

        These are the frequencies in the data, whatever `class_weight` is.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The rows to classify.

        Returns
        -------
        ndarray of shape (m, classes)
            In the order of `classes_`.
        """
        return probabilities(self._logits(X, weighted=False))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Doubles:
        """Return the logarithm of `predict_proba`, which is finite even where that rounds to 0.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (m, n)
            The rows to classify.

        Returns
        -------
        ndarray of shape (m, classes)
            In the order of `classes_`.
        """
        return probabilities(self._logits(X, weighted=False), log=True)

    def _picks(self, z: Doubles) -> Indices:
        """Return the class that each row's decisions favour."""
        if z.shape[1] == 1:
            return winners(z)
        return winners(voting.one_against_rest(z) if self.break_ties else voting.votes(z))

    def _logits(self, X: Any, weighted: bool = True) -> Doubles:
        scores = self._scores(X, voting.margins)
        assert self._calibration is not None
        return Calibration(**self._calibration).logits(scores, weighted)

    @classmethod
    def _check_state(cls, state: State) -> None:
        classes = state.classes()
        PairwiseMachine.check(state, classes)
        state.array("class_weight_", classes)
        state.array("n_iter_", classes * (classes - 1) // 2, kinds="i")
        cls._check_status(state)

    def _record(self) -> PairwiseMachine:
        calibration = None if self._calibration is None else Calibration(**self._calibration)
        return super()._record()._replace(calibration=calibration)

    def _adopt(self, record: PairwiseMachine, report: Report) -> None:
        super()._adopt(record, report)
        assert report.classes is not None
        self.classes_ = report.classes
        self.class_weight_ = report.class_weights
        self._calibration = None if record.calibration is None else record.calibration._asdict()

    def _shape(self) -> str:
        shape = check_option(
            self.decision_function_shape, "decision_function_shape", ("ovr", "ovo")
        )
        if check_flag(self.break_ties, "break_ties") and shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        return shape

    def _wants_probabilities(self) -> bool:
        """Check that parameter, and the seed that goes with it."""
        check_seed(self.random_state)
        return check_flag(unless_unset(self.probability, False), "probability")

    def _calibration_seed(self) -> int | None:
        """Draw the one seed that all of a fit's calibrations use, on whichever thread."""
        if not self._wants_probabilities():
            return None
        return int(check_random_state(self.random_state).integers(2**63))

    def _settings(self) -> DualSettings:
        check_option(self.decision_function_shape, "decision_function_shape", ("ovr", "ovo"))
        check_flag(self.break_ties, "break_ties")
        return super()._settings()


class ClassFit(NamedTuple):
    """A machine, its report, and every solve that it took, the pairs' first."""

    record: PairwiseMachine
    report: Report
    duals: list[Dual]


def fit_machine(
    trainer: Trainer,
    classes: WeightedClasses,
    codes: Indices,
    weights: Doubles,
    bounds: Doubles,
    settings: DualSettings,
    seed: int | None,
    start: Start | None = None,
    small: tuple[PairwiseMachine, Indices] | None = None,
) -> ClassFit:
    """Separate each pair of classes, unless a `small` fit has, and given a seed, calibrate."""
    calibration = None
    margin = -NEVER
    duals: list[Dual] = []
    more: list[Dual] = []
    if classes.n_present == 1:  # it has no pair to separate
        arrays = trainer.solution(np.empty(0, np.intp), np.zeros(1, np.intp), np.empty((0, 0)), [])
        if seed is not None:  # its margin and a rival's lie twice `margin` apart
            calibration = Calibration(0.5, np.zeros(1), np.zeros(1))
    else:
        if small is None:
            arrays, duals = fit_classes(trainer, codes, bounds, settings, start)
        else:
            arrays = small[0].arrays
        if seed is not None:
            machine = Machine(trainer.kernel, arrays)
            weights = np.where(bounds > 0, weights, 0)
            factors = classes.present_values(classes.factors)
            calibration, more = calibrate(
                trainer, machine, codes, weights, bounds, factors, settings, seed
            )
            margin = BEYOND_ANY_MARGIN
    record = PairwiseMachine(trainer.kernel, arrays, len(codes), calibration)
    steps = np.array([dual.steps for dual in duals], int) if small is None else small[1]
    return _among_all(classes, record, steps, margin, duals + more, settings)


def fit_small_classes(
    table: Table,
    choice: KernelChoice[Kernel],
    classes: WeightedClasses,
    C: object,
    settings: DualSettings,
) -> tuple[PairwiseMachine, Indices] | None:
    if classes.n_present == 1:
        return None
    solver = small_svc(choice, settings, C, classes.present_values(classes.factors)[None])
    return fit_small_machine(solver, table)


def fit_table(
    table: Table,
    choice: KernelChoice[Kernel],
    classes: WeightedClasses,
    codes: Indices,
    C: object,
    settings: DualSettings,
    seed: int | None,
) -> ClassFit:
    """Fit a table whose y holds the codes among the present classes, which alone have weight."""
    small = fit_small_classes(table, choice, classes, C, settings)
    if small is not None and seed is None:
        return _among_all(classes, *small, -NEVER, [], settings)
    weights = weights_of(table)
    bounds = bounds_of(C, classes.with_factors(codes, weights))
    trainer = trainer_for(table, choice if small is None else KernelChoice(small[0].kernel))
    return fit_machine(trainer, classes, codes, weights, bounds, settings, seed, small=small)


def small_svc(
    choice: KernelChoice[Kernel], settings: DualSettings, C: object, factors: Doubles
) -> SmallSVC | None:
    if not isinstance(choice.kernel, Formula):
        return None
    return SmallSVC(choice, settings, check_real(C, "C", above=0), factors)


def _among_all(
    classes: WeightedClasses,
    record: PairwiseMachine,
    steps: NDArray[Any],
    margin: float,
    duals: list[Dual],
    settings: DualSettings,
) -> ClassFit:
    """Complete the fit of the present classes with those that are absent."""
    if not classes.all_present:
        record = record.among(classes.present, margin)
        steps = _by_pair(steps, classes.present)
    report = Report(steps, 0.0, advice_on(duals, settings), classes.labels, classes.factors)
    return ClassFit(record, report, duals)


def _by_pair(steps: NDArray[Any], present: NDArray[np.bool_]) -> NDArray[Any]:
    """Return the steps for every pair of classes, from those for the pairs of present ones."""
    first, second = np.triu_indices(len(present), 1)
    every = np.zeros(len(first), steps.dtype)
    every[present[first] & present[second]] = steps
    return every
