"""Pictures of descent, decision boundaries and importances. They need Matplotlib.

Each function draws on `ax`, or on a new figure's axes, and returns them. None shows or saves the
figure, and none changes Matplotlib's settings.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mlfast._data.types import Doubles
from mlfast._validation import check_integer, check_matrix, check_vector
from mlfast.descent import DivergenceError, gradient_descent

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.colors import ListedColormap
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("mlfast.plot needs Matplotlib: pip install matplotlib") from error

__all__ = ["cost_curves", "decision_boundary", "descent_path", "importances"]


def cost_curves(
    X: ArrayLike,
    y: ArrayLike,
    learning_rates: ArrayLike,
    *,
    max_iter: int = 100,
    ax: Axes | None = None,
) -> Axes:
    """Draw the cost against the iteration, for each of several learning rates.

    Parameters
    ----------
    X : array-like of shape (m, n)
        Features, without a column of ones. They are not scaled.
    y : array-like of shape (m,)
        Targets.
    learning_rates : array-like of float
        One curve for each. A rate that diverges has no curve, and the legend says so.
    max_iter : int, default 100
        Steps to take at each rate.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = cost_curves([[-1.0], [0.0], [1.0]], [1.0, 2.5, 3.0], [0.1, 5.0])
    >>> [line.get_label() for line in ax.lines]
    ['0.1', '5 (diverges)']
    """
    X = check_matrix(X)
    curves: list[tuple[str, Doubles]] = []
    for rate in check_vector(np.atleast_1d(learning_rates), "learning_rates"):
        try:
            descent = gradient_descent(X, y, learning_rate=rate, max_iter=max_iter)
            curves.append((f"{rate:g}", descent.cost_history))
        except DivergenceError:
            curves.append((f"{rate:g} (diverges)", np.empty(0)))
    if not curves:
        raise ValueError("learning_rates is empty.")

    ax = ax or plt.subplots()[1]
    for label, costs in curves:
        ax.plot(costs, label=label, linestyle="-" if len(costs) else "none")
    if any(costs.any() for _, costs in curves):
        ax.set_yscale("log")
    ax.set(xlabel="iteration", ylabel="cost J(θ)")
    ax.legend(title="learning rate")
    return ax


def descent_path(
    X: ArrayLike,
    y: ArrayLike,
    *,
    learning_rate: float,
    max_iter: int = 50,
    initial_theta: ArrayLike | None = None,
    coordinates: tuple[int, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the cost's contours over two entries of θ, and the path that descent takes.

    The contours hold every other entry at its least-squares value, which a star marks. Both axes
    have the same scale, so that unscaled features show as the long ellipse that descent sees.

    Parameters
    ----------
    X : array-like of shape (m, n)
        Features, without a column of ones. They are not scaled.
    y : array-like of shape (m,)
        Targets.
    learning_rate, max_iter, initial_theta
        As for `mlfast.gradient_descent`.
    coordinates : (int, int), optional
        The entries of θ to put on the two axes; 0 is the intercept. By default, the last two.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    DivergenceError
        If `learning_rate` is too large.

    Examples
    --------
    >>> ax = descent_path([[-1.0], [0.0], [1.0]], [1.0, 2.5, 3.0], learning_rate=0.5)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('θ[0]', 'θ[1]')
    """
    X = check_matrix(X)
    y = check_vector(y, "y", len(X))
    n = X.shape[1]
    given = (n - 1, n) if coordinates is None else coordinates
    pair = [check_integer(index, "coordinates", at_most=n) for index in given]
    if len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(f"coordinates must be two different entries of theta, not {given}.")
    descent = gradient_descent(
        X,
        y,
        learning_rate=learning_rate,
        max_iter=max_iter,
        initial_theta=initial_theta,
        keep_path=True,
    )
    path = np.asarray(descent.theta_path)[:, pair]

    design = np.column_stack([np.ones(len(X)), X])
    norms = np.linalg.norm(design, axis=0)
    norms[norms == 0] = 1
    best = (np.linalg.lstsq(design / norms, y)[0] / norms)[pair]
    shown = np.vstack([path, best])
    centre = (shown.min(axis=0) + shown.max(axis=0)) / 2
    reach = 0.7 * np.ptp(shown, axis=0).max() or 1.0
    grid = centre + reach * _square_grid(200)
    # J(best + d) - J(best) = ½ dᵀHd. Its root has evenly spaced contours.
    hessian = design[:, pair].T @ design[:, pair] / len(X)
    height = np.sqrt(np.abs(((grid - best) @ hessian * (grid - best)).sum(axis=-1)))

    ax = ax or plt.subplots()[1]
    levels = (height.max() or 1.0) * np.linspace(0.15, 1, 12) ** 2
    ax.contour(grid[..., 0], grid[..., 1], height, levels, colors="0.7", linewidths=0.8)
    ax.plot(*path.T, marker="o", markersize=3, linewidth=1, label="descent")
    ax.plot(*best, marker="*", markersize=12, linestyle="none", label="minimum")
    ax.set(xlabel=f"θ[{pair[0]}]", ylabel=f"θ[{pair[1]}]", aspect="equal")
    ax.legend()
    return ax


def decision_boundary(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    resolution: int = 300,
    ax: Axes | None = None,
) -> Axes:
    """Draw a classifier's regions over two features, with its landmarks or support vectors.

    Parameters
    ----------
    model : fitted classifier, `OneClassSVM`, or a pipeline that ends in one
        In a pipeline, landmarks or support vectors are drawn in the units of X, if the steps
        before them can be inverted.
    X : array-like of shape (m, 2)
        Points to draw. They set the extent of the picture.
    y : array-like of shape (m,), optional
        Their labels. By default, the model's predictions.
    resolution : int, default 300
        Predictions along each side of the picture.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from mlfast import SVC
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "differ", "differ"]
    >>> ax = decision_boundary(SVC().fit(X, y), X, y)
    >>> ax.get_legend_handles_labels()[1]
    ['differ', 'same', 'support vectors']
    """
    points = check_matrix(X)
    if points.shape[1] != 2:
        raise ValueError(f"X must have exactly 2 features to be drawn, not {points.shape[1]}.")
    resolution = check_integer(resolution, "resolution", at_least=2)
    labels = np.ravel(model.predict(X) if y is None else y)
    if len(labels) != len(points):
        raise ValueError(f"y has length {len(labels)}, but X has {len(points)} rows.")
    if model.__sklearn_tags__().estimator_type == "regressor":
        raise TypeError("model must be a classifier: a regressor has no decision boundary.")

    low, high = points.min(axis=0), points.max(axis=0)
    grid = (low + high) / 2 + 0.55 * np.where(high > low, high - low, 1) * _square_grid(resolution)
    predicted = model.predict(_like(X, grid.reshape(-1, 2)))
    classes = np.union1d(labels, predicted)
    regions = np.searchsorted(classes, predicted).reshape(resolution, resolution)
    colours = [f"C{index}" for index in range(len(classes))]

    ax = ax or plt.subplots()[1]
    plane = grid[..., 0], grid[..., 1]
    shading = ListedColormap(colours)
    ax.pcolormesh(*plane, regions, cmap=shading, vmin=-0.5, vmax=len(classes) - 0.5, alpha=0.18)
    for index, (label, colour) in enumerate(zip(classes, colours, strict=True)):
        ax.contour(*plane, regions == index, [0.5], colors="0.3", linewidths=0.7)
        members = points[labels == label]
        ax.scatter(members[:, 0], members[:, 1], s=10, color=colour, label=str(label))
    for name, centres in _centres(model):
        ax.scatter(centres[:, 0], centres[:, 1], s=45, fc="none", ec="k", lw=0.7, label=name)
    ax.set(xlim=grid[0, [0, -1], 0], ylim=grid[[0, -1], 0, 1])
    if hasattr(X, "columns"):
        ax.set(xlabel=X.columns[0], ylabel=X.columns[1])
    ax.legend(loc="upper right", fontsize="small")
    return ax


def importances(model: Any, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """Draw a bar for each of the features that a model depends on most, the largest at the top.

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

    Examples
    --------
    >>> from mlfast import KernelRegressor
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> ax = importances(KernelRegressor().fit(X, X[:, 1] ** 2))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x1', 'x0']
    """
    top, (*earlier, last) = check_integer(top, "top", at_least=1), _steps(model)
    if "feature_importances_" not in dir(last):
        raise TypeError(f"model must have feature_importances_, as {type(last).__name__} does not.")
    shares, names = last.feature_importances_, None
    for step in earlier:
        names = getattr(step, "get_feature_names_out", lambda _: None)(names)
    if names is None:
        names = getattr(last, "feature_names_in_", [f"x{j}" for j in range(len(shares))])
    shown = np.argsort(-shares, kind="stable")[:top]

    ax = ax or plt.subplots(layout="constrained")[1]
    ax.barh(range(len(shown)), shares[shown], tick_label=[str(names[j]) for j in shown])
    ax.set(xlabel="importance", ylim=(len(shown) - 0.5, -0.5))
    return ax


def _square_grid(resolution: int) -> Doubles:
    """Return points that cover [-1, 1]², in an array of shape (resolution, resolution, 2)."""
    side = np.linspace(-1, 1, resolution)
    return np.stack(np.meshgrid(side, side), axis=-1)


def _like(X: Any, points: Doubles) -> Any:
    """Give `points` the columns of X if that is a frame, because the model checks their names."""
    return type(X)(dict(zip(X.columns, points.T, strict=True))) if hasattr(X, "columns") else points


def _steps(model: Any) -> list[Any]:
    """Return the fitted estimators inside any pipelines and searches, in order."""
    model = getattr(model, "best_estimator_", model)
    if not hasattr(model, "steps"):
        return [] if model in (None, "passthrough") else [model]
    return [inner for _, step in model.steps for inner in _steps(step)]


def _centres(model: Any) -> list[tuple[str, NDArray[Any]]]:
    """Return the first kernel's landmarks or support vectors in the input's units, if it can."""
    earlier: list[Any] = []
    for step in _steps(model):
        for name in ("landmarks", "support vectors"):
            centres = getattr(step, name.replace(" ", "_") + "_", None)
            if centres is not None:
                for transformer in reversed(earlier):
                    centres = transformer.inverse_transform(centres)
                return [(name, np.asarray(centres))]
        if not hasattr(step, "inverse_transform"):
            break
        earlier.append(step)
    return []
