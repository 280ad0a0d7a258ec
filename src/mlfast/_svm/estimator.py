"""The parameters, fitted attributes and predictions that the support vector estimators share."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._base import Estimator
from mlfast._kernel.formula import Kernel
from mlfast._kernel.parameters import resolve_kernel
from mlfast._runtime.threads import thread_count
from mlfast._svm.duals import Dual, Settings
from mlfast._svm.machine import Machine, Solution
from mlfast._svm.training_set import Trainer, TrainingSet
from mlfast._validation import (
    Doubles,
    Matrix,
    check_flag,
    check_integer,
    check_matrix,
    check_matrix_or_sparse,
    check_option,
    check_real,
    check_sample_weight,
    is_sparse,
)

KERNELS = ("rbf", "linear", "poly", "sigmoid", "precomputed")


class SupportVectorMachine(Estimator):
    """Base of SVC, SVR, OneClassSVM and SVCCV."""

    support_: NDArray[Any]
    _formula: tuple[Any, ...]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def _check_rows(self, X: Any, sample_weight: Any) -> tuple[Matrix, Doubles]:
        name = self._kernel_name()
        formula = name not in ("precomputed", "callable")
        X = self._check_fit_input(X, sparse=name != "precomputed", keep_float32=formula)
        weights = check_sample_weight(sample_weight, X.shape[0])
        return X, np.ones(X.shape[0]) if weights is None else weights

    def _kernel_name(self) -> str:
        return "callable" if callable(self.kernel) else check_option(self.kernel, "kernel", KERNELS)

    def _settings(self) -> Settings:
        return Settings(
            tol=check_real(self.tol, "tol", above=0),
            max_iter=check_integer(self.max_iter, "max_iter", at_least=-1),
            shrinking=check_flag(self.shrinking, "shrinking"),
            cache_bytes=int(min(check_real(self.cache_size, "cache_size", above=0), 2**40) * 2**20),
            threads=thread_count(self.n_jobs),
            watch=self._progress.watch,
        )

    def _training_set(
        self, X: Matrix, labels: Any, weights: Doubles, threads: int, **width: object
    ) -> tuple[TrainingSet, Kernel]:
        """Return the distinct rows, and the kernel that `gamma` and `sigma` in `width` give."""
        name = self._kernel_name()
        kernel = resolve_kernel(name, X, weights, degree=self.degree, coef0=self.coef0, **width)
        return TrainingSet(X, np.asarray(labels, float), weights, kernel, threads), kernel

    def _trainer(
        self, X: Matrix, labels: Any, weights: Doubles, threads: int, centred: bool = True
    ) -> Trainer:
        width = {"gamma": self.gamma, "sigma": self.sigma}
        rows, kernel = self._training_set(X, labels, weights, threads, **width)
        return Trainer(
            rows, kernel, self.kernel if callable(self.kernel) else None, centred, threads
        )

    def _adopt(self, trainer: Trainer, solution: Solution) -> None:
        """Set the fitted attributes. As in scikit-learn, a sparse X gives sparse coefficients."""
        X = trainer.rows.X
        like_input: Any = type(X) if is_sparse(X) else np.asarray
        self._formula, self._function = tuple(trainer.kernel), trainer.function
        self.gamma_ = trainer.kernel.gamma
        self.shape_fit_ = X.shape
        self.support_ = solution.support.astype(np.int32 if X.shape[0] < 2**31 else np.int64)
        self.support_vectors_ = solution.vectors
        self.n_support_ = solution.counts.astype(self.support_.dtype)
        self.dual_coef_ = like_input(solution.dual)
        self.intercept_ = solution.intercepts
        if solution.coef is not None:
            self.coef_ = like_input(solution.coef)

    def _report(self, duals: list[Dual], settings: Settings, trouble: str | None = None) -> None:
        """Conclude the fit, with a warning if a solve failed or the caller knows of `trouble`."""
        failed = [dual for dual in duals if not dual.converged]
        if any(dual.steps == settings.max_iter for dual in failed):
            trouble = trouble or "Raise max_iter, scale the features, or lower C."
        elif failed:
            trouble = trouble or (
                "The problem is too ill-conditioned to reach tol. Most likely the features are "
                "not scaled or C is too large; otherwise raise tol."
            )
        self.fit_status_ = int(trouble is not None)
        self._conclude(trouble is None, trouble or "")

    def _machine(self) -> Machine:
        def dense(values: Any, name: str) -> Doubles:
            array = values.toarray() if is_sparse(values) else values
            return check_matrix(array, name) if array.size else np.zeros(array.shape)

        vectors, coef = self.support_vectors_, getattr(self, "coef_", None)
        if vectors.shape[1]:
            vectors = check_matrix_or_sparse(vectors, "support_vectors_", allow_empty=True)
        solution = Solution(
            self.support_,
            vectors,
            self.n_support_,
            dense(self.dual_coef_, "dual_coef_"),
            self.intercept_,
            None if coef is None else dense(coef, "coef_"),
        )
        return Machine(Kernel(*self._formula), self._function, solution)

    def _decide(self, X: Any, reduce: Any = None, signs: bool = False) -> NDArray[Any]:
        self._require_fitted()
        name = self._formula[0]
        X = self._check_input(X, sparse=name != "precomputed", keep_float32=name != "callable")
        machine = self._cached("machine", self._machine)
        return machine.decide(X, thread_count(self.n_jobs), reduce, signs)


def bounds_of(C: object, weights: Doubles) -> Doubles:
    """Return C times each row's weight: the most that its coefficient may be."""
    with np.errstate(over="ignore"):
        bounds = check_real(C, "C", above=0) * weights
        if not np.isfinite(bounds.sum()) or np.count_nonzero(bounds) < np.count_nonzero(weights):
            raise ValueError("C times sample_weight is beyond the range of float64.")
    return bounds
