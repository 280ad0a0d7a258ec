"""The summary of a linear model that maximises a likelihood."""

from typing import Any

import numpy as np

from mlfast._data.source import Rows
from mlfast._estimator.linear_model import LinearScores
from mlfast._model.state import State
from mlfast._runtime.threads import thread_count
from mlfast._solvers.least_squares.information import (
    Information,
    LikelihoodSummary,
    RowTerms,
    measure_information,
)
from mlfast._validation import check_flag, check_share

# Beyond this, the errors would take longer to find than the fit.
MOST_DESCRIBED_COLUMNS = 1000


class LikelihoodModel(LinearScores):
    """Base of logistic, Poisson, gamma and Tweedie regression.

    A fit without a penalty keeps `_information`, if it has converged.
    """

    _information: dict[str, Any]

    def summary(
        self, coverage: float = 0.95, *, frequency_weights: bool = False
    ) -> LikelihoodSummary:
        """Return the coefficients with their standard errors, tests and confidence intervals.

        The fit must have no penalty. X is not read again, so this also works after Dask and `load`.

        Parameters
        ----------
        coverage : float, default 0.95
            How often such an interval holds the true coefficient.
        frequency_weights : bool, default False
            Whether the degrees of freedom count the total weight, rather than the rows. That
            changes the errors only where the dispersion is estimated.

        Returns
        -------
        LikelihoodSummary
            A record that prints as a table. It has `names`, `coef`, `stderr`, `t`, `p`, `interval`
            and `identified`, with the intercept first, and `dispersion` and `dof`.
        """
        self._require_fitted()
        check_share(coverage, "coverage")
        repeats = check_flag(frequency_weights, "frequency_weights")
        if "_information" not in vars(self):
            raise ValueError(f"This model has no summary: {self._why_undescribed()}")
        kept = dict(self._information)
        has_intercept, dispersion = kept.pop("intercept"), kept.pop("dispersion")
        names = self._column_labels or [f"x{j}" for j in range(self.n_features_in_)]
        intercept = np.asarray(self.intercept_).item() if has_intercept else None
        return Information(**kept).describe(
            names, self.coef_.ravel(), intercept, coverage, repeats, dispersion
        )

    def _why_undescribed(self) -> str:
        """A subclass names its penalty first."""
        if not self.converged_:
            return "its fit did not converge."
        if self.n_features_in_ > MOST_DESCRIBED_COLUMNS:
            return f"X has over {MOST_DESCRIBED_COLUMNS:,} columns."
        return "fit it again, by itself and with its present parameters."

    def _keep_information(
        self, rows: Rows, terms: RowTerms | None, dispersion: float | None = None
    ) -> None:
        """Measure it after a fit, unless there are no `terms`. A `dispersion` may be known."""
        self.__dict__.pop("_information", None)
        if terms is None or not self.converged_ or self.n_features_in_ > MOST_DESCRIBED_COLUMNS:
            return
        intercept = np.asarray(self.intercept_).item() if self.fit_intercept else None
        threads = thread_count(self.n_jobs)
        found = measure_information(rows, self.coef_.ravel(), intercept, terms, threads)
        known = {"intercept": intercept is not None, "dispersion": dispersion}
        self._information = found._asdict() | known

    @staticmethod
    def _check_information(state: State) -> None:
        if "_information" not in state.unchecked:
            return
        state.fields("_information")
        state.array("_information.errors", state.n + 1, finite=False)
        state.array("_information.identified", state.n + 1, kinds="b")
        state.count("_information.rank")
        state.instance("_information.intercept", bool)
        for name in ("pearson", "n_rows", "weight"):
            state.require("_information", not state.instance(f"_information.{name}", float) < 0)
        if not state.is_none("_information.dispersion"):
            state.require("_information", state.number("_information.dispersion") > 0)
