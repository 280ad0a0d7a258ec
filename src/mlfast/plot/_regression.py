"""The picture of a regression's errors, and of how well its intervals hold them."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from mlfast._data.types import Doubles
from mlfast._validation import check_share, check_vector
from mlfast.plot._axes import legend_beside, prepare
from mlfast.plot._steps import steps_of

# A tail is long if the range is this many times that of the middle four fifths of the values.
LONG_TAIL = 8
SEGMENTS, FEWEST_SEGMENT_ROWS = 5, 10


def regression(
    model: Any, X: Any, y: ArrayLike, *, coverage: float = 0.9, axes: Sequence[Axes] | None = None
) -> tuple[Axes, Axes]:
    """Show how well a regressor predicts: the actual values, and the residuals, by prediction.

    A good model's points follow the diagonal on the left, and form a level band on the right. If
    the model has `predict_interval`, each row's interval is a bar behind its point. The legend
    gives the share of the rows that fall inside, and the title that share in each fifth of the
    predictions. A target with a long tail gets axes that are logarithmic away from 0.

    Examples
    --------
    >>> from mlfast import LinearRegression
    >>> X, y = [[1], [2], [3], [4]], [1.1, 1.9, 3.2, 3.8]
    >>> left, right = regression(LinearRegression().fit(X, y), X, y)
    >>> left.get_ylabel(), right.get_ylabel()
    ('actual', 'actual − predicted')

    Parameters
    ----------
    model : fitted regressor of one target, or a pipeline or search that ends in one
    X : array-like, frame or sparse matrix
        Rows as the model takes them. Use rows that the fit did not see.
    y : array-like of shape (m,)
        Their actual values.
    coverage : float, default 0.9
        The share of new observations that the intervals should hold.
    axes : pair of matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    pair of matplotlib.axes.Axes
        Those of the actual values, and those of the residuals, which are actual less predicted.
    """
    if model.__sklearn_tags__().estimator_type not in ("regressor", None):
        raise TypeError("model must be a regressor. Draw a classifier with decision_boundary.")
    check_share(coverage, "coverage")
    if axes is not None and np.shape(np.asarray(axes)) != (2,):
        raise ValueError("axes must be a pair of axes, as plt.subplots(1, 2) gives.")
    predicted = np.asarray(model.predict(X))
    if predicted.size != len(predicted):
        raise ValueError(f"model must predict one target to be drawn, not {predicted.shape[1]}.")
    predicted = predicted.ravel()
    actual = check_vector(np.ravel(y), "y", len(predicted))
    bounds = _intervals(model, X, coverage)

    if axes is None:
        axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")[1]
    left, right = map(prepare, axes)
    _shorten_tails(left, right, predicted, actual)
    size = float(np.clip(3000 / max(len(actual), 1), 1, 14))  # a crowd needs small points
    for ax, base in ((left, np.zeros_like(predicted)), (right, predicted)):
        if bounds is None:
            ax.scatter(predicted, actual - base, s=size, lw=0)
            continue
        low, high = bounds.T
        inside = (low <= actual) & (actual <= high)
        label = f"{100 * coverage:g}% interval"
        ax.vlines(predicted, low - base, high - base, colors="0.85", lw=1, zorder=0, label=label)
        for name, rows, marker in (("inside", inside, "o"), ("outside", ~inside, "D")):
            points = predicted[rows], (actual - base)[rows]
            ax.scatter(*points, s=size, lw=0, marker=marker, label=f"{rows.mean():.0%} {name}")
    if bounds is not None:
        _show_segments(right, predicted, inside)
    ends = np.array(left.get_xlim())
    left.plot(ends, ends, color="0.3", linewidth=0.8, scalex=False, scaley=False)
    left.set_xlim(*ends)
    right.axhline(0, color="0.3", linewidth=0.8)
    left.set(xlabel="predicted", ylabel="actual")
    right.set(xlabel="predicted", ylabel="actual − predicted")
    legend_beside(right)
    return left, right


def _shorten_tails(left: Axes, right: Axes, predicted: Doubles, actual: Doubles) -> None:
    """Both axes on the left get one scale, so that the diagonal stays straight."""
    both = np.r_[predicted, actual]
    if not len(both) or not np.ptp(both) > LONG_TAIL * np.ptp(np.quantile(both, [0.1, 0.9])):
        return
    widths = [
        np.quantile(abs(values[values != 0]), 0.25) if values.any() else 1
        for values in (both, actual - predicted)
    ]
    for set_scale in left.set_xscale, left.set_yscale, right.set_xscale:
        set_scale("symlog", linthresh=10 ** np.floor(np.log10(widths[0])))
    right.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(widths[1])))


def _show_segments(ax: Axes, predicted: Doubles, inside: NDArray[np.bool_]) -> None:
    """Part the rows by their predictions, and give each part's coverage above the axes."""
    if len(inside) < SEGMENTS * FEWEST_SEGMENT_ROWS:
        return
    parts = np.array_split(predicted.argsort(kind="stable"), SEGMENTS)
    for part in parts[1:]:
        ax.axvline(predicted[part[0]], color="0.6", linewidth=0.6, linestyle=":")
    shares = "  ".join(f"{inside[part].mean():.0%}" for part in parts)
    ax.set_title(f"inside, by fifths of the predictions:  {shares}", fontsize="small")


def _intervals(model: Any, X: Any, coverage: float) -> Doubles | None:
    """Return the last step's intervals, if it has any. A pipeline does not pass that call on."""
    *earlier, last = steps_of(model)
    if not hasattr(last, "predict_interval"):
        return None
    for step in earlier:
        X = step.transform(X)
    return np.asarray(last.predict_interval(X, coverage=coverage))
