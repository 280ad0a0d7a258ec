"""Pictures of a fitted model: its regions, and the features that it depends on."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import distance_transform_edt

from mlfast._data.types import Doubles
from mlfast._validation import check_integer, column_labels
from mlfast._validation.raw_columns import read_table
from mlfast.plot._axes import LEGEND_ROWS, legend_beside, prepare, square_grid
from mlfast.plot._scales import Scale
from mlfast.plot._steps import steps_of

# Each time the colours run out, the classes go on with the next marker.
MARKERS = "o^sDvPX*"


def decision_boundary(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    resolution: int = 300,
    ax: Axes | None = None,
) -> Axes:
    """Draw a classifier's regions over two features, with its landmarks or support vectors.

    With more classes than colours, the markers differ too, and each region carries its name.

    Examples
    --------
    >>> from mlfast import SVC
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "differ", "differ"]
    >>> ax = decision_boundary(SVC().fit(X, y), X, y)
    >>> ax.get_legend_handles_labels()[1]
    ['differ', 'same', 'support vectors']

    Parameters
    ----------
    model : fitted classifier, `OneClassSVM`, or a pipeline that ends in one
        In a pipeline, landmarks or support vectors are drawn in the units of X, if the steps
        before them can be inverted.
    X : array-like of shape (m, 2)
        Points to draw. They set the extent of the picture. Those with a gap are left out.
    y : array-like of shape (m,), optional
        Their labels. By default, the model's predictions.
    resolution : int, default 300
        Predictions along each side of the picture.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = read_table(X)
    if table.shape[1] != 2:
        raise ValueError(f"X must have exactly 2 features to be drawn, not {table.shape[1]}.")
    scales = [*map(Scale, table.columns())]
    points = np.column_stack([scale.places for scale in scales])
    resolution = check_integer(resolution, "resolution", at_least=2)
    labels = np.ravel(model.predict(X) if y is None else y)
    if len(labels) != len(points):
        raise ValueError(f"y has length {len(labels)}, but X has {len(points)} rows.")
    if model.__sklearn_tags__().estimator_type == "regressor":
        raise TypeError("model must be a classifier: a regressor has no decision boundary.")

    is_whole = ~np.isnan(points).any(axis=1)
    if not is_whole.any():
        raise ValueError("X has a gap in every row, so there is no point to draw.")
    points, labels = points[is_whole], labels[is_whole]
    low, high = points.min(axis=0), points.max(axis=0)
    grid = (low + high) / 2 + 0.55 * np.where(high > low, high - low, 1) * square_grid(resolution)
    columns = [scale.values_at(grid[..., j].ravel()) for j, scale in enumerate(scales)]
    predicted = model.predict(_like(X, columns))
    classes = np.union1d(labels, predicted)
    regions = np.searchsorted(classes, predicted).reshape(resolution, resolution)
    colours = [f"C{index}" for index in range(len(classes))]
    palette = len(plt.rcParams["axes.prop_cycle"])
    listed = len(classes) <= 3 * LEGEND_ROWS  # a longer legend would crowd the picture out

    ax = prepare(ax)
    plane = grid[..., 0], grid[..., 1]
    shading = ListedColormap(colours)
    ax.pcolormesh(*plane, regions, cmap=shading, vmin=-0.5, vmax=len(classes) - 0.5, alpha=0.18)
    for index, (label, colour) in enumerate(zip(classes, colours, strict=True)):
        ax.contour(*plane, regions == index, [0.5], colors="0.3", linewidths=0.7)
        x1, x2 = points[labels == label].T
        marker = MARKERS[index // palette % len(MARKERS)]
        ax.scatter(x1, x2, s=12, color=colour, marker=marker, label=str(label) if listed else None)
    if len(classes) > palette:
        _name_regions(ax, grid, regions, classes, points)
    for name, centres in _centres(model) if table.matrix is not None else []:
        ax.scatter(centres[:, 0], centres[:, 1], s=45, fc="none", ec="0.2", lw=0.5, label=name)
    ax.set(xlim=grid[0, [0, -1], 0], ylim=grid[[0, -1], 0, 1])
    for scale, axis in zip(scales, (ax.xaxis, ax.yaxis), strict=True):
        scale.mark(axis)
    if table.labels:
        ax.set(xlabel=table.labels[0], ylabel=table.labels[1])
    legend_beside(ax)
    return ax


def importances(model: Any, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """Draw a bar for each of the features that a model depends on most, the largest at the top.

    Examples
    --------
    >>> from mlfast import KernelRegressor
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> ax = importances(KernelRegressor().fit(X, X[:, 1] ** 2))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x1', 'x0']

    Parameters
    ----------
    model : fitted estimator with `feature_importances_`, or a pipeline or search that ends in one
        Such as `KernelRegressor` or `KernelClassifier`. The bars carry the names of its columns,
        if it or the steps before it know them.
    top : int, default 20
        The most features to show.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    top = check_integer(top, "top", at_least=1)
    *earlier, last = steps_of(model)
    if "feature_importances_" not in dir(last):
        raise TypeError(
            f"model must be fitted and have feature_importances_. This {type(last).__name__} "
            "has none."
        )
    shares = last.feature_importances_
    names = None
    for step in earlier:
        names = getattr(step, "get_feature_names_out", lambda _: None)(names)
    if names is None:
        names = getattr(last, "feature_names_in_", [f"x{j}" for j in range(len(shares))])
    shown = np.argsort(-shares, kind="stable")[:top]

    ax = prepare(ax)
    ax.barh(range(len(shown)), shares[shown], tick_label=[str(names[j]) for j in shown])
    for label in ax.get_yticklabels():
        label.set_parse_math(False)
    ax.set(xlabel="importance", ylim=(len(shown) - 0.5, -0.5))
    return ax


def _like(X: Any, columns: list[NDArray[Any]]) -> Any:
    """Give the columns the labels of X if that is a frame, because the model checks them."""
    if labels := column_labels(X):
        return getattr(type(X), "from_pydict", type(X))(dict(zip(labels, columns, strict=True)))
    are_numbers = all(column.dtype == float for column in columns)
    return np.column_stack(columns if are_numbers else [each.astype(object) for each in columns])


def _centres(model: Any) -> list[tuple[str, NDArray[Any]]]:
    """Return the first kernel's landmarks or support vectors in the input's units, if it can."""
    earlier: list[Any] = []
    for step in steps_of(model):
        for name in ("landmarks", "support vectors"):
            centres = getattr(step, name.replace(" ", "_") + "_", None)
            if centres is not None:
                if centres.shape[1] != step.n_features_in_:  # they are features of a raw table
                    return []
                for transformer in reversed(earlier):
                    centres = transformer.inverse_transform(centres)
                return [(name, np.asarray(centres))]
        if not hasattr(step, "inverse_transform"):
            break
        earlier.append(step)
    return []


def _name_regions(
    ax: Axes, grid: Doubles, regions: NDArray[Any], classes: NDArray[Any], points: Doubles
) -> None:
    """Write each class's name in its region, as far as can be from the edges and the points."""
    free = np.ones(regions.shape, bool)
    cells = np.rint((points - grid[0, 0]) / (grid[1, 1] - grid[0, 0])).astype(int)
    free[cells[:, 1], cells[:, 0]] = False
    for index in np.unique(regions):
        inside = np.pad(free & (regions == index), 1)
        distances = np.asarray(distance_transform_edt(inside))[1:-1, 1:-1]
        if distances.any():
            x, y = grid.reshape(-1, 2)[distances.argmax()]
            ax.text(x, y, str(classes[index]), ha="center", va="center", weight="bold")
