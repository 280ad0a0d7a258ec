"""The fit, the fitted attributes and the scores that the ridge and logistic kernel models share."""

from __future__ import annotations

from abc import abstractmethod
from numbers import Real
from typing import Any

import numpy as np

from mlfast._data.source import Block, Rows
from mlfast._data.types import Doubles, Matrix
from mlfast._estimator.base import Regressor
from mlfast._estimator.kernel_fits import KernelProblem
from mlfast._estimator.kernel_parameters import KernelChoice, choose_definite_kernel
from mlfast._estimator.landmark_parameter import Landmarks
from mlfast._estimator.records import RecordModel, Report
from mlfast._kernel.formula import Formula, kernel_from_state
from mlfast._model.expansion import KernelExpansion
from mlfast._model.state import State
from mlfast._runtime.threads import thread_count
from mlfast._solvers.kernel_models.solution import SolverSettings
from mlfast._validation import (
    check_flag,
    check_integer,
    check_matrix_or_sparse,
    check_random_state,
    check_real,
    check_seed,
    check_vector,
)


class KernelModel(RecordModel[KernelExpansion]):
    """The fit and the scores z = θ₀ + K θ, which the models share. They differ in their loss."""

    landmarks_: Matrix
    dual_coef_: Doubles
    intercept_: Doubles | float
    coef_: Doubles
    _kernel: dict[str, Any]
    _stronger_penalty: str  # the advice for a system that is hard to solve

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @staticmethod
    def _check_report(state: State) -> None:
        state.count("n_iter_")
        state.instance("residual_", Real)
        state.instance("converged_", bool)

    def _record(self) -> KernelExpansion:
        kernel = kernel_from_state(self._kernel)
        points = check_matrix_or_sparse(self.landmarks_, "landmarks_")
        theta = check_vector(self.dual_coef_, "dual_coef_", points.shape[0], allow_matrix=True)
        coef = np.asarray(self.coef_) if kernel.is_linear else None
        return KernelExpansion(kernel, points, theta, self.intercept_, coef)

    def _adopt(self, record: KernelExpansion, report: Report) -> None:
        self._kernel = record.kernel.as_state()
        self.gamma_ = record.kernel.gamma
        self.landmarks_ = record.landmarks
        self.dual_coef_ = record.theta
        self.intercept_ = record.intercept
        if record.coef is not None:
            self.coef_ = record.coef
        self.n_iter_ = report.n_iter
        self.residual_ = report.residual
        self.converged_ = report.converged

    def _scores(self, X: Any) -> Doubles:
        X = self._check_input(X, sparse=True)
        threads = thread_count(self.n_jobs)
        return self._cached("scorer", lambda: self._record().scorer(threads))(X, threads)

    @abstractmethod
    def _penalty(self) -> float:
        """Return the factor of ½ θᵀMθ beside Σ w loss."""

    def _own_kernel(self, n_features: int, labels: list[Any] | None) -> KernelChoice[Formula]:
        return self._choose_kernel(n_features, gamma=self.gamma, sigma=self.sigma, columns=labels)

    def _kernel_with(self, rows: Rows, **width: Any) -> Formula:
        return self._choose_kernel(rows.n_features, **width).on(rows)

    def _choose_kernel(self, n_features: int, **width: Any) -> KernelChoice[Formula]:
        return choose_definite_kernel(self, n_features, **width)

    def _small_problem(
        self, n_features: int, labels: list[Any] | None
    ) -> tuple[KernelChoice[Formula], SolverSettings] | None:
        """Check the parameters, and return what a small solver takes, if the model is its kind.

        The linear kernel is solved in the space of the features instead.
        """
        if not (isinstance(self.landmarks, str) and self.landmarks == "all"):
            return None
        choice = self._own_kernel(n_features, labels)
        check_seed(self.random_state)
        return None if choice.kernel.is_linear else (choice, self._settings(self._penalty()))

    def _wanted_landmarks(self) -> Landmarks:
        return Landmarks.decode(self.landmarks, self.n_features_in_, self._column_labels)

    def _problem(
        self, rows: Rows, kernel: Formula | None = None, seed: int | None = None
    ) -> KernelProblem:
        """Choose the landmarks. A search gives the kernel and the seed that it has used."""
        wanted = self._wanted_landmarks()
        if wanted.is_exact:  # it would otherwise store rows of weight 0
            rows = rows.map(Block.weighted_rows).cached()
        if kernel is None:
            kernel = self._own_kernel(rows.n_features, self._column_labels).on(rows)
        random_state = self.random_state if seed is None else seed
        rng = None if random_state is None else check_random_state(random_state)
        landmarks = wanted.among(rows, kernel, rng, self._progress.watcher)
        settings = self._settings(self._penalty())
        advice = self._stronger_penalty
        return KernelProblem(rows, kernel, landmarks, wanted.is_exact, settings, advice)

    def _settings(self, penalty: float) -> SolverSettings:
        return SolverSettings(
            penalty=penalty,
            fit_intercept=check_flag(self.fit_intercept, "fit_intercept"),
            tol=check_real(self.tol, "tol", at_least=0),
            max_iter=check_integer(self.max_iter, "max_iter", at_least=1),
            threads=thread_count(self.n_jobs),
            watcher=self._progress.watcher,
        )


class RidgeModel(Regressor, KernelModel):
    """A kernel model under the squared loss, however its parameters are chosen."""

    _stronger_penalty = "Raise alpha"

    def predict(self, X: Any) -> Doubles:
        """Return z for each row, with a column for each target if y had columns."""
        return self._scores(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @classmethod
    def _check_state(cls, state: State) -> None:
        KernelExpansion.check(state)
        cls._check_report(state)
