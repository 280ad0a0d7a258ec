"""What the `landmarks` parameter means. A model owns its landmarks: they are a float64 copy."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from mlfast._data.rows import as_doubles
from mlfast._data.source import Block, Rows
from mlfast._data.types import Indices, Matrix, is_sparse
from mlfast._estimator.sampling import sample_rows
from mlfast._kernel.formula import Formula
from mlfast._optim.control import Watcher, interruptibly
from mlfast._solvers.kernel_models.landmark_choice import choose_landmarks, sample_size
from mlfast._validation import (
    check_integer,
    check_matrix_or_sparse,
    check_same_columns,
    column_labels,
)
from mlfast._validation.raw_columns import read_table


class Landmarks(NamedTuple):
    """A `number` of rows to choose, or the `points` themselves. With neither, every row."""

    number: int | None = None
    points: Matrix | None = None

    @classmethod
    def decode(cls, landmarks: Any, n_features: int, labels: list[Any] | None) -> Landmarks:
        """Check the parameter, for a fit to an X with these columns."""
        if isinstance(landmarks, str) and landmarks == "all":
            return cls()
        if isinstance(landmarks, Integral):
            return cls(number=check_integer(landmarks, "landmarks", at_least=1))
        if isinstance(landmarks, str) or not hasattr(landmarks, "__len__"):
            raise ValueError(
                f"landmarks must be 'all', a whole number or an array of points, not {landmarks!r}."
            )
        check_landmark_labels(landmarks, labels)
        if _is_dict(landmarks):
            landmarks = np.transpose([*landmarks.values()])
        points = check_matrix_or_sparse(landmarks, "landmarks")
        if points.shape[1] != n_features:
            raise ValueError(f"landmarks has {points.shape[1]} features, but X has {n_features}.")
        return cls(points=points)

    @property
    def is_exact(self) -> bool:
        return self.number is None and self.points is None

    def among(
        self,
        rows: Rows,
        kernel: Formula,
        rng: np.random.Generator | int | None,
        watcher: Watcher | None = None,
    ) -> Matrix:
        """Return the points for a fit to the rows. A generator is seeded only for a choice."""
        block = rows.in_memory()
        if self.points is not None:
            points = self.points
        elif self.number is None:
            assert block is not None
            points = block.X
        elif block is not None:
            points = block.X[interruptibly(watcher, _choose, kernel, self.number, rng, block)]
        else:
            seed = int(np.random.default_rng(rng).integers(2**63))
            choose = partial(_choose, kernel, self.number, seed)
            points = sample_rows(rows, sample_size(self.number), seed, choose).X
        return as_doubles(points).copy()


def _choose(
    kernel: Formula, count: int, rng: np.random.Generator | int | None, block: Block
) -> Indices:
    rng = np.random.default_rng(rng)
    return choose_landmarks(kernel, block.X, count, rng, block.threads, block.weights)


def _is_dict(landmarks: Any) -> bool:
    """A sparse matrix in the DOK format is one too, but not of columns."""
    return isinstance(landmarks, Mapping) and not is_sparse(landmarks)


def check_landmark_labels(landmarks: Any, labels: list[Any] | None) -> None:
    """Refuse a frame, or a dict of columns, whose labels are not those of X."""
    own = [*landmarks] if _is_dict(landmarks) else column_labels(landmarks)
    check_same_columns(own, "landmarks", labels, "X")


def as_plain_data(landmarks: Any) -> Any:
    """Return a frame as a dict of its columns, which keeps their labels and needs no library."""
    labels = [*map(str, column_labels(landmarks) or ())]
    if not labels or len({*labels}) < len(labels):
        return landmarks
    columns = read_table(landmarks, "landmarks", allow_empty=True).columns()
    return {label: column.as_plain_data() for label, column in zip(labels, columns, strict=True)}
