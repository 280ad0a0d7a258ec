"""Check a classifier's labels, and the weights of its classes."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlfast._data.codes import number_few_labels
from mlfast._data.finite import require_finite
from mlfast._data.types import Doubles
from mlfast._validation.arrays import flatten_column, refuse_length
from mlfast._validation.conversion import as_array, has_masked_entries, refuse_sparse
from mlfast._validation.parameters import check_real

# One-against-one training needs half a million models at this many classes.
MAX_CLASSES = 1024
# Up to this many, even a number for each row may be meant as a class. Text always is.
FEW_CLASSES = 100


def check_labels(y: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Return the sorted classes in y, of which there are at least two, and each row's index."""
    labels = read_labels(y, n_rows)
    few = number_few_labels(labels) if labels.dtype.kind in "biufSUO" else None
    if few is not None and len(few[0]) > 1:
        return few
    classes = distinct_labels(labels)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes[0]}; a classifier needs at least two.")
    if labels.dtype.kind in "iufmM" and len(classes) > max(FEW_CLASSES, n_rows // 2):
        raise ValueError(
            f"y looks continuous: it has {len(classes)} distinct values in {n_rows} rows. Beyond "
            f"{FEW_CLASSES} classes, numbers need two rows a class on average. Use a regressor to "
            "predict a quantity."
        )
    return classes, classes.searchsorted(labels)


def distinct_labels(labels: NDArray[Any]) -> NDArray[Any]:
    """Return the sorted classes among labels that `read_labels` has returned."""
    classes = np.unique(labels)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y looks continuous: it has {len(classes)} distinct values, and a classifier takes at "
            f"most {MAX_CLASSES} classes. Use a regressor to predict a quantity."
        )
    return classes.astype(classes.dtype.newbyteorder("="), copy=False)


def read_labels(y: Any, n_rows: int) -> NDArray[Any]:
    """Return y as a vector of labels that sort, none of them missing."""
    refuse_sparse(y, "y")
    if has_masked_entries(y):
        raise ValueError("y contains masked entries (missing values).")
    labels = as_array(y, "y")
    if labels.dtype.kind in "US" and isinstance(y, list | tuple):
        _check_object_labels(np.array(y, dtype=object).ravel())  # NumPy would spell NaN "nan"
    if labels.ndim != 1:
        labels = flatten_column(labels, "y")
    if len(labels) != n_rows:
        refuse_length(labels, "y", n_rows)
    if labels.dtype.kind in "OT":
        labels = _check_object_labels(labels.astype(object, copy=False))
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported: y holds complex numbers.")
    if labels.dtype.kind in "mM" and np.isnat(labels).any():
        raise ValueError("y contains NaT (a missing value).")
    if labels.dtype.kind == "f":
        require_finite(labels, "y")
        if (labels != np.trunc(labels)).any():
            raise ValueError("y looks continuous: it holds fractions, not class labels.")
    return labels


def check_groups(groups: Any, n_rows: int) -> NDArray[np.intp]:
    """Return a number for each row's group, of which there are at least two."""
    if isinstance(groups, str):
        raise TypeError(f"groups must hold a label for each row: pass X[{groups!r}], not its name.")
    is_list = isinstance(groups, list | tuple)  # NumPy would spell NaN "nan"
    keys = np.array(groups, object) if is_list else as_array(groups, "groups")
    if keys.ndim != 1:
        keys = flatten_column(keys, "groups")
    if len(keys) != n_rows:
        refuse_length(keys, "groups", n_rows)
    numbers: dict[Any, int] = {}
    found = np.array([numbers.setdefault(key, len(numbers)) for key in keys.tolist()], np.intp)
    if any(key is None or (key == key) is not True for key in map(_plain, numbers)):
        raise ValueError("groups has a missing value. Give each such row a group of its own.")
    if len(numbers) < 2:
        raise ValueError("groups has only one group, so none could be held out.")
    return found


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def check_class_weight(
    class_weight: Any, classes: NDArray[Any], codes: NDArray[np.intp], weights: Doubles | None
) -> Doubles:
    """Return the factor for each class. "balanced" gives every class the same total weight."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes)).astype(np.float64)
        present = totals > 0
        factors = np.zeros(len(classes))
        factors[present] = totals[present].mean() / totals[present]
        return factors
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold of a cross-validation may lack a class, so spare keys alone are no fault.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the classes in y are {labels}.")
    return np.array(
        [
            check_real(class_weight.get(label, 1.0), f"class_weight[{label!r}]", at_least=0)
            for label in labels
        ]
    )


def _check_object_labels(labels: NDArray[Any]) -> NDArray[Any]:
    """Return text labels as they are, and numbers in a numeric array; refuse any mixture."""
    types = set(map(type, labels))
    if any(all(issubclass(kind, text) for kind in types) for text in (str, bytes)):
        return labels
    if all(issubclass(kind, Real | np.bool_) for kind in types):
        return np.array(labels.tolist())
    for row, label in enumerate(labels):
        is_nan = isinstance(label, float | np.floating) and math.isnan(label)
        if label is None or is_nan or type(label).__name__ in ("NAType", "NaTType"):
            raise ValueError(f"y contains NaN (a missing value), first at y[{row}].")
    try:
        np.unique(labels)
    except (TypeError, ValueError) as error:
        names = ", ".join(sorted(kind.__name__ for kind in types))
        raise ValueError(f"Unknown label type: y holds {names}, which cannot be sorted.") from error
    return labels
