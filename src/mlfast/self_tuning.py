"""Kernel models with nothing to tune. They take a table as people hold it."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import NDArray

from mlfast._data.source import Block, Rows
from mlfast._data.types import Doubles, Indices
from mlfast._estimator.base import Regressor, atomic_fit, atomic_update
from mlfast._estimator.class_weights import WeightedClasses
from mlfast._estimator.progress import caller_level
from mlfast._estimator.records import Report, SoftmaxClassifier
from mlfast._estimator.tuning.base import SelfTuningModel, calibration_weights, read_groups
from mlfast._estimator.tuning.intervals import fit_errors
from mlfast._kernel.formula import Gaussian
from mlfast._model.errors import ErrorModel, Predicted
from mlfast._model.state import State
from mlfast._model.terms import TermSum
from mlfast._runtime.threads import thread_count
from mlfast._solvers.probabilities import NEVER
from mlfast._solvers.svm.calibration import fit_softmax
from mlfast._solvers.tables.blend import as_rows
from mlfast._validation import (
    check_flag,
    check_levels,
    check_sample_weight,
    check_share,
    read_labels,
)
from mlfast._validation.schema import Roles

# An unknown cell is tried with the values of so many rows, which fix its effect to about a seventh.
DONORS = 24


class KernelRegressor(Regressor, SelfTuningModel):
    """Predict a quantity from a table, with intervals, and with nothing to tune.

    The columns may be numbers in any units, text, categories, flags or dates, and may have gaps.
    The model is a sum of an additive term and two kernel terms, whose widths it learns. A count or
    a skewed amount gets the log link, and an exposure is its sample weight.

    Parameters
    ----------
    kernel : "auto", "laplacian", "matern12", "matern32", "matern52" or "rbf", default="auto"
        "auto" averages the Laplacian with the best of the others. To name one halves the time.
    categorical_features : "from_dtype" or list, default="from_dtype"
        Further columns whose values are categories, such as integer codes: their names, their
        positions, or a flag for each column. Text and categorical types need no naming.
    landmarks : "auto", "all", int or table of shape (n_landmarks, n_features), default="auto"
        "auto" is exact up to 6,000 rows. Beyond that it adds exact local fits to a model on
        landmarks, in time linear in the rows. "all" is always exact. A count, or the points
        themselves, gives a small model over those landmarks alone.
    learning_steps : int, default=60
        The steps of gradient descent on the widths. Each looks at about 1,000 rows.
    tol : float, default=1e-3
        The `residual_` at which the last solves stop, or less if the target has little noise.
    max_iter : int, default=1000
        The most steps of each descent that learns the kernel, and of each solve.
    max_time : float, optional
        The most seconds to iterate for. Learning takes at most half of them.
    warm_start : bool, default=False
        Keep the kernels that the last fit learned, and only solve.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Makes the fit repeatable. It draws the rows to learn from, and the landmarks.
    n_jobs : int, optional
        The number of threads. None means every core.

    Attributes
    ----------
    kernel_ : str
        The kernel of the leading term, which has the most weight.
    sigma_ : array of shape (n_features,)
        Each column's typical width in that term, in its own units. It is infinite if not used.
    alpha_ : float
        That term's penalty under least squares, for weights whose mean is 1.
    feature_importances_ : array of shape (n_features,)
        How much the model depends on each column. They sum to 1.
    landmarks_ : array of shape (n_landmarks, n_model_features)
        The landmarks, or an exact model's rows that have weight. For an X of numbers with no gaps
        they are in its columns and units, and otherwise they are the features made from those.
    residual_ : float
        How far the last solves are from their optimum, as in `KernelRidge`.
    n_iter_ : int
        The steps of learning and the iterations of the solves.
    converged_ : bool
        Whether learning took all its steps, and `residual_` is within `tol`.
    n_features_in_ : int
        The number of columns at fit.
    feature_names_in_ : array of str
        Their names, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from mlfast import KernelRegressor
    >>> X = np.random.default_rng(0).uniform(0, 6, (300, 2)) * [1000, 1]
    >>> model = KernelRegressor(random_state=0).fit(X, np.sin(X[:, 0] / 1000))
    >>> model.predict([[1571, 3]]).round(1)
    array([1.])
    >>> model.feature_importances_.round(2)
    array([1., 0.])
    """

    def __init__(
        self,
        *,
        kernel: str = "auto",
        categorical_features: Any = "from_dtype",
        landmarks: Any = "auto",
        learning_steps: int = 60,
        tol: float = 1e-3,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        verbose: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.categorical_features = categorical_features
        self.landmarks = landmarks
        self.learning_steps = learning_steps
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the terms, and fit y. Only the ratios of the weights matter.

        Rows with one label in `groups` are held out together, so the intervals suit new groups.
        """
        codes, roles = self._read_fit_input(X)
        y = self._check_targets(y, len(codes))
        weights = check_sample_weight(sample_weight, len(codes))
        rows = Rows(Block(codes, y, weights, thread_count(self.n_jobs)))
        self._fit_rows(rows, roles, read_groups(groups, len(codes)))
        return self

    @atomic_update
    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Set the intervals from at least 20 rows that the fit did not see. `predict` stays."""
        self._calibration = None
        rows = self._predicted(X)
        weights = calibration_weights(sample_weight, len(rows.means))
        y, used = self._check_targets(y, len(weights)) - self._origin(), weights > 0
        rows = Predicted._make(values[used] for values in rows)
        ends = self._record().ends
        self._calibration = (
            self._error_model().calibrated(rows, y[used], weights[used], ends).state()
        )
        return self

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> Doubles: ...
    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[Doubles, Doubles]: ...
    def predict(self, X: Any, return_std: bool = False) -> Doubles | tuple[Doubles, Doubles]:
        """Return the means and, if asked, the standard deviation of a new observation."""
        if not check_flag(return_std, "return_std"):
            return self._means(self._codes(X)) + self._origin()
        rows = self._predicted(X)
        return rows.means + self._origin(), self._error_model().deviations(rows)

    def predict_quantiles(self, X: Any, quantiles: Any) -> Doubles:
        """Return the values below which these shares of new observations lie.

        The result has shape (n_rows, n_quantiles). A higher quantile never has a lower value.
        """
        levels = check_levels(quantiles, "quantiles")
        rows, errors = self._predicted(X), self._error_model()
        tail, least = min(levels.min(), 1 - levels.max()), errors.table.least_tail
        if len(errors.table.scores) and tail < least * (1 - 1e-9):
            warnings.warn(
                f"The held-out rows show no tail smaller than {least:.2g}, so one of {tail:.2g} is "
                "a guess that takes it to be normal. Fit or calibrate on more rows.",
                stacklevel=caller_level(),
            )
        return errors.quantiles(rows, levels) + self._origin()

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Doubles:
        """Return a lower and an upper bound for each row, as an array of shape (n_rows, 2).

        They hold that share of new observations, and miss as many below as above.
        """
        check_share(coverage, "coverage")
        tail = max((1 - float(coverage)) / 2, np.finfo(float).eps)
        return self.predict_quantiles(X, [tail, 1 - tail])

    def _origin(self) -> float:
        """Return the target from which the model's means and its errors are measured."""
        return self._cached("record", self._record).link.origin

    def _means(self, codes: Doubles) -> Doubles:
        return self._cached("record", self._record).link.mean(self._checked_scores(codes)[:, 0])

    def _error_model(self) -> ErrorModel:
        return ErrorModel.from_state(self._calibration or self._errors)

    def _predicted(self, X: Any) -> Predicted:
        codes, threads = self._codes(X), thread_count(self.n_jobs)
        record, errors = self._cached("record", self._record), self._error_model()
        term, F = record.terms[0], record.features(codes)
        process = self._cached("process", lambda: errors.anchors.process(term, threads))
        spreads = process.spreads(record.embed(F, threads), threads)
        doubts = self._doubts(codes, record.features.unknown(codes), errors.closed)
        return errors.predicted(F, self._means(codes), spreads, doubts)

    def _doubts(self, codes: Doubles, is_unknown: NDArray[np.bool_], closed: Indices) -> Doubles:
        """Return the deviation of each mean, as its unknown cells take training rows' values."""
        is_doubted = np.zeros_like(is_unknown)
        is_doubted[:, closed] = is_unknown[:, closed]
        doubts = np.zeros(len(codes))
        if len(rows := np.flatnonzero(is_doubted.any(axis=1))):
            filled = (np.where(is_doubted[rows], row, codes[rows]) for row in self._rows[:DONORS])
            means = np.array([*map(self._means, filled)])
            unit = abs(means).max() or 1
            doubts[rows] = unit * (means / unit).std(axis=0)
        return doubts

    def _fit_rows(self, rows: Rows, roles: Roles, groups: Indices | None = None) -> None:
        self._calibration = None
        tuned, data = self._tune(rows, roles, groups)
        last = self._error_model() if "_errors" in vars(self) else None
        self._errors = fit_errors(tuned, data, last, thread_count(self.n_jobs)).state()
        self._finish(tuned.record, tuned.report)

    @classmethod
    def _check_state(cls, state: State) -> None:
        features = cls._check_tuned(state, 1)
        ErrorModel.check(state, "_errors", features)
        if not state.is_none("_calibration"):
            ErrorModel.check(state, "_calibration", features)


class KernelClassifier(SoftmaxClassifier[TermSum], SelfTuningModel):
    """Predict a class from a table, with calibrated probabilities, and with nothing to tune.

    The columns may be numbers in any units, text, categories, flags or dates, and may have gaps.
    The logits are a sum of an additive term and two kernel terms, whose widths it learns. Held-out
    rows set the terms' weights, which calibrates the probabilities.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        How much each class counts in `predict` and `decision_function`. "balanced" gives every
        class the same total. The probabilities leave it out, and so stay calibrated.
    kernel : "auto", "laplacian", "matern12", "matern32", "matern52" or "rbf", default="auto"
        "auto" averages the Laplacian with the best of the others. To name one halves the time.
    categorical_features : "from_dtype" or list, default="from_dtype"
        Further columns whose values are categories, such as integer codes: their names, their
        positions, or a flag for each column. Text and categorical types need no naming.
    landmarks : "auto", "all", int or table of shape (n_landmarks, n_features), default="auto"
        "auto" is exact up to 6,000 rows. Beyond that it adds exact local fits to a model on
        landmarks, in time linear in the rows. "all" is always exact. A count, or the points
        themselves, gives a small model over those landmarks alone.
    learning_steps : int, default=60
        The steps of gradient descent on the widths. Each looks at about 1,000 rows.
    tol : float, default=1e-3
        The `residual_` at which the last solves stop, or less if the target has little noise.
    max_iter : int, default=1000
        The most steps of each descent that learns the kernel, and of each solve.
    max_time : float, optional
        The most seconds to iterate for. Learning takes at most half of them.
    warm_start : bool, default=False
        Keep the kernels that the last fit learned, and only solve.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator or RandomState, optional
        Makes the fit repeatable. It draws the rows to learn from, and the landmarks.
    n_jobs : int, optional
        The number of threads. None means every core.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels. A class whose weights are all 0 is never predicted.
    class_weight_ : array of shape (n_classes,)
        The weight of each class. It is 0 for one whose rows have no weight.
    kernel_ : str
        The kernel of the leading term, which has the most weight.
    sigma_ : array of shape (n_features,)
        Each column's typical width in that term, in its own units. It is infinite if not used.
    alpha_ : float
        That term's penalty under least squares, for weights whose mean is 1.
    feature_importances_ : array of shape (n_features,)
        How much the model depends on each column. They sum to 1.
    landmarks_ : array of shape (n_landmarks, n_model_features)
        The landmarks, or an exact model's rows that have weight. For an X of numbers with no gaps
        they are in its columns and units, and otherwise they are the features made from those.
    residual_ : float
        How far the last solves are from their optimum, as in `KernelRidge`.
    n_iter_ : int
        The steps of learning and the iterations of the solves.
    converged_ : bool
        Whether learning took all its steps, and `residual_` is within `tol`.
    n_features_in_ : int
        The number of columns at fit.
    feature_names_in_ : array of str
        Their names, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from mlfast import KernelClassifier
    >>> X = np.random.default_rng(0).normal(size=(300, 2)) * [1000, 1]
    >>> y = np.where(X[:, 0] * X[:, 1] > 0, "same", "differ")
    >>> model = KernelClassifier(random_state=0).fit(X, y)
    >>> model.predict([[900, -1], [-900, -1]]).tolist()
    ['differ', 'same']
    """

    def __init__(
        self,
        *,
        class_weight: Any = None,
        kernel: str = "auto",
        categorical_features: Any = "from_dtype",
        landmarks: Any = "auto",
        learning_steps: int = 60,
        tol: float = 1e-3,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        verbose: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.class_weight = class_weight
        self.kernel = kernel
        self.categorical_features = categorical_features
        self.landmarks = landmarks
        self.learning_steps = learning_steps
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the terms, and fit the labels y. Only the ratios of the weights matter.

        Rows with one label in `groups` are held out together, so the probabilities suit new groups.
        """
        codes, roles = self._read_fit_input(X)
        block, classes = self._encode_classes(codes, y, sample_weight)
        self._fit_rows(Rows(block), classes, roles, read_groups(groups, len(codes)))
        return self

    @atomic_update
    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Set the probabilities from at least 20 rows that the fit did not see.

        That fits a slope and each class's bias, so it also follows a change in the classes' shares.
        """
        codes, threads = self._codes(X), thread_count(self.n_jobs)
        weights = calibration_weights(sample_weight, len(codes))
        self._check_y_given(y, single=True)
        used, present = weights > 0, self.class_weight_ > 0
        labels = _places(read_labels(y, len(codes))[used], self.classes_[present])
        z = super()._record().scorer(threads)(codes[used], threads)
        by_class = z if z.shape[1] > 1 else np.hstack([-z, z]) / 2
        slope, found = fit_softmax(by_class[:, present], labels, as_rows(weights[used]))
        biases = np.full(len(present), found.min() + NEVER)
        biases[present] = found
        self._calibration = {"slope": slope, "biases": _as_logits(biases)}
        return self

    def _record(self) -> TermSum:
        record = super()._record()
        if self._calibration is None:
            return record
        slope, biases = self._calibration["slope"], self._calibration["biases"]
        return record.with_scores(lambda values: slope * values, slope * record.intercept + biases)

    def _decisions(self, X: Any) -> Doubles:
        return self._scores(X) + self._class_offsets()

    def _class_offsets(self) -> Doubles:
        """Return what the class weights add to z. An absent class has the least of the rest."""
        weights = self.class_weight_
        return _as_logits(np.log(np.maximum(weights, weights[weights > 0].min())))

    def _fit_rows(
        self, rows: Rows, classes: WeightedClasses, roles: Roles, groups: Indices | None = None
    ) -> None:
        """Fit rows whose y holds the codes of these classes. Only those present are tuned."""
        self._calibration = None
        if classes.n_present > 1:
            rows = rows.map(partial(_renumber, classes))
            record, _, report, _ = self._tune(rows, roles, groups, classes.n_present)[0]
        else:
            record, report = TermSum.zero((self._tuner().kind or Gaussian).name), Report(n_iter=0)
            self._rows, self._recipe = np.zeros((1, self.n_features_in_)), None
            self.alpha_, self.sigma_ = 1.0, np.full(self.n_features_in_, np.inf)
        self.class_weight_: Doubles = classes.factors
        record = record.with_scores(classes.widen, classes.widen(record.intercept, NEVER))
        self._finish(record, report._replace(classes=classes.labels))

    @classmethod
    def _check_state(cls, state: State) -> None:
        classes = state.classes()
        weights = state.array("class_weight_", classes)
        state.require("class_weight_", weights.min() >= 0 and weights.any())
        scores = classes if classes > 2 else 1
        cls._check_tuned(state, scores)
        if not state.is_none("_calibration"):
            state.fields("_calibration")
            state.number("_calibration.slope")
            state.array("_calibration.biases", scores)


def _places(labels: NDArray[Any], classes: NDArray[Any]) -> Indices:
    """Return each label's place among the classes, of which it must show at least two."""
    distinct, places = np.unique(labels, return_inverse=True)
    known = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in distinct.tolist() if label not in known]:
        raise ValueError(f"y has {unknown[0]!r}, which is not a class that the fit saw.")
    if len(distinct) < 2:
        raise ValueError(f"calibrate needs at least two classes, but y has only {distinct[0]}.")
    return np.array([known[label] for label in distinct.tolist()])[places]


def _renumber(classes: WeightedClasses, block: Block) -> Block:
    return block._replace(y=classes.renumber(block.y))


def _as_logits(values: Doubles) -> Doubles:
    """Turn a value for each class into the columns of z."""
    return values if values.shape[-1] > 2 else np.diff(values)
