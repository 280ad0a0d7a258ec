"""Kernel models with nothing to tune. They take a table as people hold it."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal, Self, overload

import numpy as np

from mlfast._data.source import Block, Rows
from mlfast._data.types import Doubles, Indices
from mlfast._estimator.base import Regressor, atomic_fit
from mlfast._estimator.class_weights import WeightedClasses
from mlfast._estimator.records import Report, SoftmaxClassifier
from mlfast._estimator.self_tuning import PROBE_ROWS, SelfTuningModel
from mlfast._estimator.tuning import HeldOut, Tuned
from mlfast._kernel.formula import RADIAL_KERNELS, Gaussian
from mlfast._model.state import State
from mlfast._model.terms import TermSum
from mlfast._runtime.threads import thread_count
from mlfast._solvers.probabilities import NEVER
from mlfast._solvers.widths.uncertainty import PROCESS_ROWS, Errors, Process
from mlfast._validation import check_flag, check_real, check_sample_weight
from mlfast._validation.schema import Roles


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
    landmarks : "all", int or table of shape (n_landmarks, n_features), default="all"
        "all" gives the exact model, which suits up to about 100,000 rows. A count, or the points
        themselves, gives a model over those landmarks alone, in time linear in the rows.
    learning_steps : int, default=60
        The steps of gradient descent on the widths. Each looks at about 1,000 rows.
    tol : float, default=1e-3
        The `residual_` at which the last solves stop, or less if the target has little noise.
    max_iter : int, default=1000
        The most steps of each descent that learns the kernel, and of each solve.
    max_time : float, optional
        The most seconds to iterate for. Learning takes at most half of them.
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
    amplitude_ : float
        The variance of the Gaussian process behind `return_std`. Its noise is `alpha_` times that.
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
        landmarks: Any = "all",
        learning_steps: int = 60,
        tol: float = 1e-3,
        max_iter: int = 1000,
        max_time: float | None = None,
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
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the terms, and fit y. Only the ratios of the weights matter."""
        codes, roles = self._read_fit_input(X)
        y = self._check_targets(y, len(codes))
        weights = check_sample_weight(sample_weight, len(codes))
        self._fit_rows(Rows(Block(codes, y, weights, thread_count(self.n_jobs))), roles)
        return self

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> Doubles: ...
    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[Doubles, Doubles]: ...
    def predict(self, X: Any, return_std: bool = False) -> Doubles | tuple[Doubles, Doubles]:
        """Return the predictions and, if asked, the standard deviation of a new observation.

        That grows away from the training rows. The first call for it takes a second or two.
        """
        codes = self._codes(X)
        if not check_flag(return_std, "return_std"):
            return self._means(codes)
        return self._means(codes), self._spreads(codes) * self._errors().typical

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Doubles:
        """Return a lower and an upper bound for each row, as an array of shape (n_rows, 2).

        They hold that share of new observations, as measured on rows kept out of a fit.
        """
        if not 0 < check_real(coverage, "coverage") < 1:
            raise ValueError(f"coverage must lie between 0 and 1, not {coverage}.")
        codes = self._codes(X)
        reach = self._spreads(codes) * self._errors().bound(float(coverage))
        return self._means(codes)[:, None] + np.outer(reach, [-1, 1])

    @property
    def amplitude_(self) -> float:
        """The variance of the Gaussian process behind `return_std`."""
        self._require_fitted()
        return self._errors().typical * self._errors().typical

    def _means(self, codes: Doubles) -> Doubles:
        return self._cached("record", self._record).link.mean(self._checked_scores(codes)[:, 0])

    def _fit_rows(self, rows: Rows, roles: Roles) -> None:
        """Keep the process's rows first, and then any others that were held out."""
        tuned, data = self._tune(rows, roles)
        _, y, weights, all_folds = data.sample
        held, scores = tuned.held
        folds, errors = np.full(len(y), -1), np.zeros(len(y))
        folds[held] = all_folds[held]
        errors[held] = y[held] - data.link.mean(scores[:, 0])
        kept = (folds >= 0) | (np.arange(len(folds)) < PROCESS_ROWS)
        self._rows, self._weights = data.codes[kept], weights[kept]
        self._folds, self._held_errors = folds[kept], errors[kept]
        self._keep(tuned)

    @classmethod
    def _check_state(cls, state: State) -> None:
        rows = cls._check_tuned(state, 1)
        state.array("_held_errors", rows)
        state.require("_weights", (state.array("_weights", rows) > 0).all())
        folds = state.array("_folds", rows, kinds="i")
        state.require("_folds", folds.max() < 0 or np.ptp(folds[:PROCESS_ROWS]) > 0)

    def _process(self, rows: Indices | slice) -> Process:
        kernel = RADIAL_KERNELS[self.kernel_].of_unit_width()
        Z = self._embedded(self._rows[rows])
        return Process(kernel, Z, self._weights[rows], self.alpha_, thread_count(self.n_jobs))

    def _spreads(self, codes: Doubles) -> Doubles:
        process = self._cached("process", lambda: self._process(slice(PROCESS_ROWS)))
        return process.spreads(self._embedded(codes), thread_count(self.n_jobs))

    def _errors(self) -> Errors:
        def build() -> Errors:
            sizes, folds = abs(self._held_errors), self._folds
            for fold in np.unique(folds[folds >= 0]):
                process = self._process(np.flatnonzero(folds[:PROCESS_ROWS] != fold))
                Z = self._embedded(self._rows[folds == fold])
                sizes[folds == fold] /= process.spreads(Z, thread_count(self.n_jobs))
            return Errors(sizes[folds >= 0], self._weights[folds >= 0])

        return self._cached("errors", build)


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
    landmarks : "all", int or table of shape (n_landmarks, n_features), default="all"
        "all" gives the exact model, which suits up to about 100,000 rows. A count, or the points
        themselves, gives a model over those landmarks alone, in time linear in the rows.
    learning_steps : int, default=60
        The steps of gradient descent on the widths. Each looks at about 1,000 rows.
    tol : float, default=1e-3
        The `residual_` at which the last solves stop, or less if the target has little noise.
    max_iter : int, default=1000
        The most steps of each descent that learns the kernel, and of each solve.
    max_time : float, optional
        The most seconds to iterate for. Learning takes at most half of them.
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
        landmarks: Any = "all",
        learning_steps: int = 60,
        tol: float = 1e-3,
        max_iter: int = 1000,
        max_time: float | None = None,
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
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the terms, and fit the labels y. Only the ratios of the weights matter."""
        codes, roles = self._read_fit_input(X)
        block, classes = self._encode_classes(codes, y, sample_weight)
        self._fit_rows(Rows(block), classes, roles)
        return self

    def _decisions(self, X: Any) -> Doubles:
        return self._scores(X) + self._class_offsets()

    def _class_offsets(self) -> Doubles:
        """Return what the class weights add to z. An absent class has the least of the rest."""
        weights = self.class_weight_
        return _as_logits(np.log(np.maximum(weights, weights[weights > 0].min())))

    def _fit_rows(self, rows: Rows, classes: WeightedClasses, roles: Roles) -> None:
        """Fit rows whose y holds the codes of these classes. Only those present are tuned."""
        if classes.n_present > 1:
            tuned, data = self._tune(
                rows.map(partial(_renumber, classes)), roles, classes.n_present
            )
            self._rows = data.codes[:PROBE_ROWS].copy()
        else:
            record = TermSum.zero((self._tuner().kind or Gaussian).name)
            held = HeldOut(np.empty(0, np.intp), np.empty((0, 1)))
            tuned = Tuned(record, Report(n_iter=0), 1.0, np.full(1, np.inf), held)
            self._rows = np.zeros((1, self.n_features_in_))
        intercept = classes.widen(tuned.record.intercept, NEVER)
        record = tuned.record.with_scores(classes.widen, intercept)
        self.class_weight_: Doubles = classes.factors
        report = tuned.report._replace(classes=classes.labels)
        self._keep(tuned._replace(record=record, report=report))

    @classmethod
    def _check_state(cls, state: State) -> None:
        classes = state.classes()
        weights = state.array("class_weight_", classes)
        state.require("class_weight_", weights.min() >= 0 and weights.any())
        cls._check_tuned(state, classes if classes > 2 else 1)


def _renumber(classes: WeightedClasses, block: Block) -> Block:
    return block._replace(y=classes.renumber(block.y))


def _as_logits(values: Doubles) -> Doubles:
    """Turn a value for each class into the columns of z."""
    return values if values.shape[-1] > 2 else np.diff(values)
