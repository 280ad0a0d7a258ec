"""The parameters, fitted attributes and predictions that the support vector estimators share."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.rows import as_dense
from mlfast._data.source import Rows
from mlfast._data.table import Table
from mlfast._data.types import Doubles, Matrix, is_sparse
from mlfast._estimator.kernel_parameters import KernelChoice, choose_kernel
from mlfast._estimator.records import RecordModel, Report
from mlfast._estimator.small_kernel_fits import fit_small_machine
from mlfast._kernel.formula import (
    NAMED_KERNELS,
    Kernel,
    Precomputed,
    UserFunction,
    kernel_from_state,
    kernel_named,
)
from mlfast._model.pairwise import PairwiseMachine
from mlfast._model.state import State
from mlfast._runtime.threads import thread_count
from mlfast._solvers.small.svm import SmallMachine
from mlfast._solvers.svm.duals import Fit
from mlfast._solvers.svm.machine import Reduction, SupportVectors
from mlfast._solvers.svm.problem import Dual, DualSettings
from mlfast._solvers.svm.training_set import Trainer, TrainingSet
from mlfast._validation import (
    check_flag,
    check_integer,
    check_matrix,
    check_matrix_or_sparse,
    check_real,
    check_sample_weight,
)


class SupportVectorMachine(RecordModel[PairwiseMachine]):
    """Base of SVC, SVR, OneClassSVM and SVCCV."""

    support_: NDArray[Any]
    support_vectors_: Matrix
    n_support_: NDArray[Any]
    dual_coef_: Matrix
    intercept_: Doubles
    coef_: Matrix
    shape_fit_: tuple[int, int]
    _kernel: dict[str, Any]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == Precomputed.name
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    @classmethod
    def _check_state(cls, state: State) -> None:
        PairwiseMachine.check(state)
        state.count("n_iter_")
        cls._check_status(state)

    @staticmethod
    def _check_status(state: State) -> None:
        converged = state.instance("converged_", bool)
        state.require("fit_status_", state.count("fit_status_") != converged)

    def _check_rows(self, X: Any, sample_weight: Any) -> tuple[Matrix, Doubles | None]:
        is_given = isinstance(self.kernel, str) and self._kernel_kind() is Precomputed
        is_formula = not (is_given or callable(self.kernel))
        X = self._check_fit_input(X, sparse=not is_given, keep_float32=is_formula)
        return X, check_sample_weight(sample_weight, X.shape[0])

    def _kernel_kind(self) -> Callable[..., Kernel]:
        if callable(self.kernel):
            return partial(UserFunction, function=self.kernel)
        return kernel_named(self.kernel, NAMED_KERNELS)

    def _settings(self) -> DualSettings:
        return DualSettings(
            tol=check_real(self.tol, "tol", above=0),
            max_iter=check_integer(self.max_iter, "max_iter", at_least=-1),
            shrinking=check_flag(self.shrinking, "shrinking"),
            cache_bytes=int(min(check_real(self.cache_size, "cache_size", above=0), 2**40) * 2**20),
            threads=thread_count(self.n_jobs),
            watcher=self._progress.watcher,
        )

    def _choose_kernel(self, n_features: int, **width: Any) -> KernelChoice[Kernel]:
        """Check the kernel that `gamma` and `sigma` in `width` give."""
        kind = self._kernel_kind()
        return choose_kernel(kind, n_features, degree=self.degree, coef0=self.coef0, **width)

    def _own_kernel(self, n_features: int, labels: list[Any] | None) -> KernelChoice[Kernel]:
        return self._choose_kernel(n_features, gamma=self.gamma, sigma=self.sigma, columns=labels)

    def _kernel_with(self, X: Matrix, weights: Doubles, threads: int, **width: Any) -> Kernel:
        return self._choose_kernel(X.shape[1], **width).on(Rows.unlabelled(X, weights, threads))

    def _record(self) -> PairwiseMachine:
        kernel = kernel_from_state(self._kernel)
        vectors = self.support_vectors_
        if kernel.takes_rows:
            vectors = check_matrix_or_sparse(vectors, "support_vectors_", allow_empty=True)
        dual = as_dense(self.dual_coef_)
        dual = check_matrix(dual, "dual_coef_") if dual.size else np.zeros(dual.shape)
        coef = check_matrix_or_sparse(self.coef_, "coef_") if kernel.is_linear else None
        arrays = SupportVectors(
            self.support_, vectors, self.n_support_, dual, self.intercept_, coef
        )
        return PairwiseMachine(kernel, arrays, self.shape_fit_[0])

    def _adopt(self, record: PairwiseMachine, report: Report) -> None:
        """As in scikit-learn, sparse rows give sparse coefficients."""
        kernel, arrays, n_rows, _ = record
        like_rows: Any = type(arrays.vectors) if is_sparse(arrays.vectors) else np.asarray
        self._kernel = kernel.as_state()
        self.gamma_ = kernel.gamma
        self.shape_fit_ = n_rows, self.n_features_in_
        self.support_ = arrays.support.astype(np.int32 if n_rows < 2**31 else np.int64)
        self.support_vectors_ = arrays.vectors
        self.n_support_ = arrays.counts.astype(self.support_.dtype)
        self.dual_coef_ = like_rows(arrays.dual)
        self.intercept_ = arrays.intercepts
        if arrays.coef is not None:
            self.coef_ = like_rows(arrays.coef)
        self.n_iter_ = report.n_iter
        self.converged_ = report.converged
        self.fit_status_ = int(not report.converged)

    def _finish_small(self, solver: SmallMachine | None, table: Table) -> bool:
        """End a fit of one decision, if the small solver can. Return whether it has."""
        if small := fit_small_machine(solver, table):
            record, steps = small
            self._finish(record, Report(int(steps[0])))
        return bool(small)

    def _finish_one_decision(self, trainer: Trainer, fit: Fit, settings: DualSettings) -> None:
        record = PairwiseMachine(trainer.kernel, fit.solution, trainer.rows.X.shape[0])
        self._finish(record, Report(fit.duals[0].steps, advice=advice_on(fit.duals, settings)))

    def _scores(self, X: Any, reduce: Reduction | None = None, signs: bool = False) -> NDArray[Any]:
        self._require_fitted()
        machine = self._cached("machine", lambda: self._record().scorer())
        single = not isinstance(machine.kernel, UserFunction)
        X = self._check_input(X, sparse=machine.kernel.takes_rows, keep_float32=single)
        return machine.decide(X, thread_count(self.n_jobs), reduce, signs)


def weights_of(table: Table) -> Doubles:
    return np.ones(table.n_rows) if table.weights is None else table.weights


def trainer_for(table: Table, choice: KernelChoice[Kernel], centred: bool = True) -> Trainer:
    """Prepare a table for the general solver. It has one target, or none."""
    X, weights, threads = table.X, weights_of(table), table.threads
    kernel = choice.on(Rows.unlabelled(X, weights, threads))
    labels = table.y if table.n_targets else np.zeros(table.n_rows)
    return Trainer(TrainingSet(X, labels, weights, kernel, threads), kernel, threads, centred)


def advice_on(duals: list[Dual], settings: DualSettings) -> str | None:
    """Return what to do about these solves, if any has failed."""
    failed = [dual for dual in duals if not dual.converged]
    if not failed:
        return None
    if any(dual.steps == settings.max_iter for dual in failed):
        return "Raise max_iter, scale the features, or lower C."
    return (
        "The problem is too ill-conditioned to reach tol. Most likely the features are not scaled "
        "or C is too large, or X holds extreme values; otherwise raise tol."
    )


def bounds_of(C: object, weights: Doubles) -> Doubles:
    """Return C times each row's weight: the most that its coefficient may be."""
    with np.errstate(over="ignore"):
        bounds = check_real(C, "C", above=0) * weights
        if not math.isfinite(bounds.sum()) or np.count_nonzero(bounds) < np.count_nonzero(weights):
            raise ValueError("C times sample_weight is beyond the range of float64.")
    return bounds
