"""Find the first value that is not finite, and say where it is."""

import weakref
from functools import partial
from typing import Any

import numpy as np

from mlfast._data.rows import BAND_VALUES, in_bands
from mlfast._data.types import Floats, Matrix
from mlfast._runtime.threads import thread_count

# The labels of each living matrix that was read from a frame, by the matrix's id. Solvers meet NaN
# in their own pass, far from the frame; this lets them name the column at no cost to clean data.
_labels: dict[int, list[Any]] = {}


def with_labels(X: Floats, labels: list[Any]) -> Floats:
    """Return a view of X whose columns `require_finite` will name."""
    view = X.view()
    _labels[id(view)] = labels
    weakref.finalize(view, _labels.pop, id(view))
    return view


def require_finite(
    X: Matrix, name: str = "X", *, allow_nan: bool = False, n_jobs: int | None = 1
) -> None:
    """Raise a ValueError that locates the first NaN or inf in X; return if there is none."""
    values = X if isinstance(X, np.ndarray) else X.data
    if values.size > BAND_VALUES or b"\0" in np.isfinite(values).tobytes():
        faults = in_bands(partial(_first_fault, values, allow_nan), values, thread_count(n_jobs))
        if where := next(filter(None, faults), None):
            raise ValueError(_describe(X, name, where, np.isnan(values[tuple(where)])))


def _first_fault(values: Floats, allow_nan: bool, band: slice) -> list[int] | None:
    good = ~np.isinf(values[band]) if allow_nan else np.isfinite(values[band])
    if good.all():
        return None
    row, *rest = map(int, np.unravel_index(good.argmin(), good.shape))
    return [band.start + row, *rest]


def _describe(X: Matrix, name: str, where: list[int], is_nan: bool) -> str:
    if not isinstance(X, np.ndarray):
        where = [int(np.searchsorted(X.indptr, where[0], "right")) - 1, int(X.indices[where[0]])]
    cause = "NaN (a missing value)" if is_nan else "infinity"
    column = f", in column {_labels[id(X)][where[1]]!r}" if id(X) in _labels else ""
    return f"{name} contains {cause}, first at {name}{where}{column}."
