"""Draw a table and its targets at random, in the forms in which people hold them."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

ROWS, COLUMNS, CLASSES, TARGETS = (100, 200_000), (2, 5000), (2, 50), (1, 5000)
# The most values in X or in y.
MOST_VALUES = 2e7
# Each choice has its chance.
CONTAINERS = {"array": 0.45, "sparse": 0.2, "pandas": 0.1, "polars": 0.1}
CONTAINERS |= {"mixed pandas": 0.075, "mixed polars": 0.075}
DTYPES = {"float64": 0.6, "float32": 0.3, "int32": 0.1}
SCALES = {"standard": 0.5, "raw": 0.3, "unit rows": 0.2}
FACTORS = 5


class Shape(NamedTuple):
    """A regression has no `classes`. `correlation` is the share of variance that columns share."""

    rows: int
    columns: int
    classes: int
    targets: int
    container: str
    dtype: str
    order: str
    density: float
    scale: str
    correlation: float
    noise: float

    def __str__(self):
        held = f"sparse {self.density:.1%}" if self.container == "sparse" else self.container
        return ", ".join(
            [
                f"{self.rows:,} × {self.columns:,}",
                *[f"{self.classes} classes"] * (self.classes > 0),
                *[f"{self.targets:,} targets"] * (self.targets > 1),
                f"{held} {self.dtype}" + " F" * (self.order == "F" and held == "array"),
                self.scale,
                *[f"correlation {self.correlation}"] * (self.correlation > 0),
            ]
        )

    @property
    def stored(self):
        """The values in a row."""
        return self.columns * self.density


def draw_shape(rng, target):
    """`target` is "classes", "many" or any kind of one. Half have two classes, or one target."""
    while True:
        rows, columns = _log_uniform(rng, *ROWS), _log_uniform(rng, *COLUMNS)
        is_plain = rng.random() < 0.5
        classes = 0 if target != "classes" else 2 if is_plain else _log_uniform(rng, *CLASSES)
        targets = 1 if target != "many" or is_plain else _log_uniform(rng, *TARGETS)
        container = _choose(rng, CONTAINERS)
        density = max(10 ** rng.uniform(-3, -0.5), 1 / columns) if container == "sparse" else 1
        if rows * max(columns * density, targets) <= MOST_VALUES and rows >= 10 * classes:
            break
    form = _choose(rng, DTYPES), rng.choice(["C", "C", "F"]), density, _choose(rng, SCALES)
    signal = float(rng.choice([0, 0, 0.5, 0.9, 0.99])), 10 ** rng.uniform(-1, 0.3)
    return Shape(rows, columns, classes, targets, container, *form, *signal)


def draw_table(rng, shape):
    """Return an array or a sparse matrix, and y."""
    X = _sparse_rows(rng, shape) if shape.container == "sparse" else _dense_rows(rng, shape)
    count = shape.classes if shape.classes > 2 else shape.targets
    scores = X @ rng.normal(size=(shape.columns, count))
    scores /= scores.std(axis=0) + 1e-12
    scores += 0.3 * np.sin(2 * scores) + shape.noise * rng.normal(size=scores.shape)
    X = _scaled(rng, shape, X)
    if not shape.classes:
        return X, scores if shape.targets > 1 else scores[:, 0]
    scores += rng.normal(0, 0.5, count)
    y = scores.argmax(axis=1) if shape.classes > 2 else (scores[:, 0] > 0).astype(np.intp)
    y[: 5 * shape.classes] = np.arange(5 * shape.classes) % shape.classes  # enough for five folds
    return X, y


def in_container(X, shape):
    """Call this in the measured process, as polars' threads do not survive a fork."""
    *mixed, library = shape.container.split()
    if library in ("array", "sparse"):
        return X
    columns = {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(X.T)}
    for j, name in enumerate(columns if mixed else ()):
        if j % 5 == 1:
            columns[name] = columns[name] > np.median(columns[name])
        elif j % 5 == 3:
            columns[name] = columns[name].round().astype(np.int64)
    return __import__(library).DataFrame(columns)


def _dense_rows(rng, shape):
    X = rng.standard_normal((shape.rows, shape.columns))
    X *= math.sqrt(1 - shape.correlation)
    loadings = rng.normal(0, math.sqrt(shape.correlation / FACTORS), (FACTORS, shape.columns))
    X += rng.standard_normal((shape.rows, FACTORS)) @ loadings
    return X


def _sparse_rows(rng, shape):
    """With a correlation, a few columns are far more common than the rest, as words are."""
    count = int(shape.rows * shape.stored)
    columns = shape.columns * rng.random(count) ** (1 + 2 * shape.correlation)
    places = rng.integers(shape.rows, size=count, dtype=np.int32), columns.astype(np.int32)
    return sparse.csr_array((rng.exponential(size=count), places), (shape.rows, shape.columns))


def _scaled(rng, shape, X):
    if shape.scale == "raw":
        units = 10 ** rng.uniform(-1, 2, shape.columns)
        X = X * units if sparse.issparse(X) else (X + rng.normal(0, 2, shape.columns)) * units
    if shape.dtype == "int32":
        X = X * 3
    elif shape.scale == "unit rows":
        X = X * (1 / np.sqrt((X * X).sum(axis=1) + 1e-12))[:, None]
    return (
        X.tocsr().astype(shape.dtype) if sparse.issparse(X) else X.astype(shape.dtype, shape.order)
    )


def _log_uniform(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _choose(rng, chances):
    return str(rng.choice([*chances], p=[*chances.values()]))
