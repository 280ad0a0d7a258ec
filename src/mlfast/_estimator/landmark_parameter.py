"""What the `landmarks` parameter means. A model owns its landmarks: they are a float64 copy."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from mlfast._data.rows import as_doubles
from mlfast._data.types import Doubles, Matrix, is_sparse
from mlfast._kernel.formula import Formula
from mlfast._solvers.kernel_models.landmark_choice import choose_landmarks
from mlfast._validation import (
    check_integer,
    check_matrix_or_sparse,
    check_same_columns,
    column_labels,
)


def resolve_landmarks(
    landmarks: Any,
    labels: list[Any] | None,
    kernel: Formula,
    X: Matrix,
    weights: Doubles | None,
    rng: np.random.Generator | None,
    threads: int,
) -> Matrix:
    """Return the points that `landmarks` stands for, in a fit to X with these column labels.

    With no `rng`, a fresh one is seeded only if there is a choice to make.
    """
    if isinstance(landmarks, str) and landmarks == "all":
        points = X
    elif isinstance(landmarks, Integral):
        count = check_integer(landmarks, "landmarks", at_least=1)
        points = X[choose_landmarks(kernel, X, count, np.random.default_rng(rng), threads, weights)]
    elif is_sparse(landmarks) or (hasattr(landmarks, "__len__") and not isinstance(landmarks, str)):
        check_same_columns(column_labels(landmarks), "landmarks", labels, "X")
        points = check_matrix_or_sparse(landmarks, "landmarks")
        if points.shape[1] != X.shape[1]:
            raise ValueError(f"landmarks has {points.shape[1]} features, but X has {X.shape[1]}.")
    else:
        raise ValueError(
            f"landmarks must be 'all', a whole number or an array of points, not {landmarks!r}."
        )
    return as_doubles(points).copy()
