"""Find the first value that is not finite, and say where it is."""

from collections.abc import Collection
from typing import Any

import numpy as np

from mlfast._data.scan import is_surely_finite
from mlfast._data.types import Floats, Matrix

# Entries tested for finiteness at a time: the mask of a block stays in L2.
FINITE_BLOCK = 1 << 17


class _Labelled:
    """A matrix's memory and the labels of its columns.

    The `base` of an array made from it is a tuple: this object, and the capsule that owns X.
    """

    __slots__ = ("__array_struct__", "labels")

    def __init__(self, X: Floats, labels: Collection[Any]) -> None:
        self.__array_struct__ = X.__array_struct__
        self.labels = labels


def with_labels(X: Floats, labels: Collection[Any]) -> Floats:
    """Return a view of X whose columns `require_finite` will name. Its slices have no labels.

    Solvers meet NaN in their own pass, far from the frame that X was read from.
    """
    return np.asarray(_Labelled(X, labels))


def _labels_of(X: Floats) -> list[Any] | None:
    base: object = X.base
    if isinstance(base, tuple) and isinstance(base[0], _Labelled):
        return list(base[0].labels)
    return None


def is_finite(values: Floats) -> bool:
    """Tell whether all the values are, without the microsecond that NumPy takes on a few."""
    return bool(not values.size or is_surely_finite(values, 1) or np.isfinite(values).all())


def require_finite(
    X: Matrix, name: str = "X", *, allow_nan: bool = False, n_jobs: int | None = 1
) -> None:
    """Raise a ValueError that locates the first NaN or inf in X; return if there is none."""
    values = X if isinstance(X, np.ndarray) else X.data
    if not values.size or is_surely_finite(values, n_jobs):
        return
    step = max(1, FINITE_BLOCK * len(values) // values.size)
    for start in range(0, len(values), step):
        block = values[start : start + step]
        good = ~np.isinf(block) if allow_nan else np.isfinite(block)
        if good.all():
            continue
        first = np.argwhere(~good)[0]
        cause = "NaN (a missing value)" if np.isnan(block[tuple(first)]) else "infinity"
        first[0] += start
        where = first.tolist()
        if not isinstance(X, np.ndarray):
            where = [
                int(np.searchsorted(X.indptr, where[0], "right")) - 1,
                int(X.indices[where[0]]),
            ]
        labels = _labels_of(values)
        column = f", in column {labels[where[1]]!r}" if labels else ""
        raise ValueError(f"{name} contains {cause}, first at {name}{where}{column}.")
