"""The terms on which mlfast takes a call, and what its hooks share."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from sklearn.linear_model._base import LinearModel
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_sample_weight

from mlfast._data.types import FLOAT32, FLOAT64, Doubles, Matrix
from mlfast._estimator.base import Estimator
from mlfast._estimator.progress import Progress
from mlfast._sklearn.patch.hooks import Declined
from mlfast.linear import LinearRegression

Model = TypeVar("Model", bound=Estimator)

# No fit is solved more loosely than mlfast's own are by default.
LOOSEST_TOL = 1e-4
# mlfast refines or checks its solutions, which shows with more targets than this.
MOST_TARGETS = 100
LARGEST_SEED = 2**31 - 1


def decline_if(holds: object, reason: str) -> None:
    if holds:
        raise Declined(reason)


def decline_if_slower(holds: object, case: str) -> None:
    """Leave a call that mlfast could serve, but no faster."""
    decline_if(holds, f"mlfast is no faster on {case}")


def require_solve(max_iter: int, default: int, verbose: object = False) -> None:
    """Decline a call that wants the solver's own steps, and not only their end."""
    decline_if(max_iter < default, f"max_iter={max_iter} may be meant to stop the solver early")
    require_quiet(verbose)


def require_quiet(verbose: object) -> None:
    decline_if(verbose, "verbose asks for the solver's own messages")


def require_inherited(estimator: object, base: type, names: Sequence[str]) -> None:
    for name in names:
        is_own = getattr(type(estimator), name) is not getattr(base, name)
        decline_if(is_own, f"{type(estimator).__name__} overrides {name}")


def require_plain_intercept(estimator: object) -> None:
    require_inherited(estimator, LinearModel, ["_set_intercept"])


def require_vector(y: Any) -> None:
    """Decline before scikit-learn's checks can warn, since they would warn again."""
    decline_if(np.ndim(y) != 1, "y is not a vector")


def require_few_targets(y: Any, rows: int) -> None:
    decline_if_slower(np.size(y) > MOST_TARGETS * rows, "so many targets")


def require_positive(weights: Any) -> None:
    decline_if(weights is not None and not np.all(weights > 0), "some weights are not positive")


def require_full_rank(X: Matrix, weights: Any, intercept: bool) -> None:
    """Without a penalty, dependent columns leave the answer to the solver."""
    rows, n = X.shape
    model = LinearRegression(fit_intercept=intercept)
    is_full = rows > n and strict(model).fit(X, np.zeros(rows), weights).rank_ == n
    decline_if(not is_full, "with no penalty, these columns may have more than one best fit")


class _Strict(Progress):
    def conclude(self, estimator: object, converged: bool, advice: str) -> bool:
        decline_if(not converged, f"mlfast did not converge. {advice}")
        return True


def strict(model: Model) -> Model:
    """Return the model, whose fits now decline where they would have warned."""
    model._progress = _Strict()
    return model


def shape_of(X: Any) -> tuple[int, int]:
    """Return that of a table which has yet to be checked."""
    rows, columns = X.shape if hasattr(X, "shape") else np.shape(X)
    return rows, columns


def weights_of(sample_weight: Any, X: Matrix) -> Doubles | None:
    """Return them as scikit-learn reads them."""
    return None if sample_weight is None else _check_sample_weight(sample_weight, X, dtype=FLOAT64)


def float_type(*arrays: Any) -> np.dtype[Any]:
    """Return the type in which scikit-learn computes with these."""
    decline_if(any(each.dtype == np.float16 for each in arrays), "mlfast has no float16")
    return FLOAT32 if all(each.dtype == FLOAT32 for each in arrays) else FLOAT64


def draw_seeds(random_state: Any, count: int) -> None:
    """Draw as scikit-learn's solvers do, so that the program's later draws are as they were."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        check_random_state(random_state).randint(LARGEST_SEED, size=count)
