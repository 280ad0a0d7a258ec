"""What mlfast.plot draws, read back from the axes and compared with NumPy."""

from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.collections import QuadMesh
from matplotlib.contour import ContourSet
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import mlfast
from mlfast import plot

X = np.random.default_rng(0).normal(size=(60, 2))
target = 1 + 2 * X[:, 0] - X[:, 1] + np.sin(3 * X[:, 0])
labels = np.where((X**2).sum(axis=1) > 1.4, "far", "near")
design = np.column_stack([np.ones(len(X)), X])


@pytest.fixture(autouse=True)
def _no_screen():
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def naive_path(rate, steps):
    path = [np.zeros(3)]
    for _ in range(steps):
        path.append(path[-1] - rate * design.T @ (design @ path[-1] - target) / len(X))
    return np.array(path)


def naive_cost(thetas):
    return ((thetas @ design.T - target) ** 2).mean(axis=1) / 2


def markers(ax):
    return {
        label: np.asarray(handle.get_offsets())
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }


def test_cost_curves_are_the_costs_of_textbook_descent():
    ax = plot.cost_curves(X, target, [0.01, 0.3, 50], max_iter=20)
    assert [line.get_label() for line in ax.lines] == ["0.01", "0.3", "50 (diverges)"]
    for line, rate in zip(ax.lines[:2], [0.01, 0.3], strict=True):
        np.testing.assert_allclose(line.get_ydata(), naive_cost(naive_path(rate, 20)))


def test_a_diverging_run_is_drawn_until_it_leaves_the_picture():
    limit = 2 / np.linalg.eigvalsh(design.T @ design / len(X))[-1]
    curves = plot.cost_curves(X, target, [1.1 * limit, 1e300])
    costs = curves.lines[0].get_ydata()
    expected = naive_path(1.1 * limit, len(costs) - 1)
    np.testing.assert_allclose(costs, naive_cost(expected))
    assert costs[-2] < curves.get_ylim()[1] <= costs[-1]
    path = plot.descent_path(X, target, learning_rate=1.1 * limit)
    np.testing.assert_allclose(path.lines[0].get_xydata(), expected[:, 1:])
    for ax in (curves, path):
        assert f"{limit:.3g}" in ax.get_legend().get_title().get_text()


def test_a_wild_rate_does_not_shrink_the_contours_to_a_dot():
    assert np.ptp(plot.descent_path(X, target, learning_rate=1e6).get_xlim()) < 10


@pytest.mark.parametrize(("coordinates", "pair"), [(None, [1, 2]), ((2, 0), [2, 0])])
def test_descent_path_runs_over_level_sets_of_the_cost(coordinates, pair):
    ax = plot.descent_path(X, target, learning_rate=0.2, max_iter=15, coordinates=coordinates)
    best = np.linalg.lstsq(design, target)[0]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), naive_path(0.2, 15)[:, pair])
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [best[pair]])
    contour = ax.collections[0].get_paths()[4].vertices
    thetas = np.tile(best, (len(contour), 1))
    thetas[:, pair] = contour
    np.testing.assert_allclose(naive_cost(thetas), naive_cost(thetas).mean(), rtol=1e-3)


def test_a_zero_target_or_column_still_draws():
    assert not plot.cost_curves(X, 0 * target, [0.1]).lines[0].get_ydata().any()
    assert not plot.descent_path(0 * X, 0 * target, learning_rate=0.1).lines[0].get_xydata().any()


def test_the_boundary_is_where_the_decision_changes_sign():
    model = mlfast.SVC().fit(X, labels)
    ax = plot.decision_boundary(model, X, labels)
    contour = next(item for item in ax.collections if isinstance(item, ContourSet))
    assert np.abs(model.decision_function(contour.get_paths()[0].vertices)).max() < 0.05
    np.testing.assert_array_equal(markers(ax)["far"], X[labels == "far"])
    np.testing.assert_array_equal(markers(ax)["support vectors"], X[model.support_])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_support_vectors_of_a_tuned_pipeline_are_in_the_frames_units(frame):
    raw = X * [1000, 0.1] + 5
    table = frame({"mass": raw[:, 0], "height": raw[:, 1]})
    pipeline = make_pipeline(mlfast.FeatureScaler(), "passthrough", mlfast.SVC())
    search = GridSearchCV(pipeline, {"svc__C": [1, 10]}, cv=2).fit(table, labels)
    ax = plot.decision_boundary(search, table, resolution=20)
    support = search.best_estimator_[-1].support_
    np.testing.assert_allclose(markers(ax)["support vectors"], raw[support])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("mass", "height")


def test_landmarks_are_drawn_and_points_of_another_space_are_not():
    svc = mlfast.SVC(kernel="linear")
    model = make_pipeline(mlfast.LandmarkFeatures(X[:5], sigma=1), svc).fit(X, labels)
    np.testing.assert_array_equal(markers(plot.decision_boundary(model, X))["landmarks"], X[:5])
    model = make_pipeline(PolynomialFeatures(), svc).fit(X, labels)
    assert set(markers(plot.decision_boundary(model, X))) == {"far", "near"}


def test_each_class_has_its_own_region():
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    ax = plot.decision_boundary(mlfast.SVC(kernel="linear").fit(X, y), X, y, resolution=21)
    regions = next(item for item in ax.collections if isinstance(item, QuadMesh)).get_array()
    assert regions[10, [0, 10, 20]].tolist() == [0, 1, 2]


def test_26_classes_differ_in_marker_and_are_named_in_their_regions():
    points = np.column_stack(np.divmod(np.arange(26), 6)).repeat(2, axis=0)
    letters = np.repeat(list("abcdefghijklmnopqrstuvwxyz"), 2)
    model = mlfast.SVC(sigma=1, C=100).fit(points, letters)
    ax = plot.decision_boundary(model, points, letters, resolution=60)
    looks = {
        (handle.get_facecolor().tobytes(), handle.get_paths()[0].vertices.tobytes())
        for handle in ax.get_legend_handles_labels()[0][:26]
    }
    assert len(looks) == len(ax.texts) == 26
    names = [text.get_text() for text in ax.texts]
    assert model.predict([text.get_position() for text in ax.texts]).tolist() == names


def test_regression_draws_the_actual_values_and_the_residuals():
    left, right = plot.regression(mlfast.LinearRegression().fit(X, target), X, target)
    fitted = design @ np.linalg.lstsq(design, target)[0]
    np.testing.assert_allclose(left.collections[0].get_offsets().T, [fitted, target])
    np.testing.assert_allclose(right.collections[0].get_offsets().T, [fitted, target - fitted])


def test_regression_draws_the_intervals_of_a_pipelines_last_step():
    last = mlfast.KernelRegressor(kernel="rbf", learning_steps=5, random_state=0)
    model = make_pipeline(mlfast.FeatureScaler(), last).fit(9 * X[:40], target[:40])
    left, right = plot.regression(model, 9 * X[40:], target[40:], coverage=0.5)
    bounds = last.predict_interval(model[0].transform(9 * X[40:]), 0.5)
    np.testing.assert_allclose(np.array(left.collections[0].get_segments())[..., 1], bounds)
    held = np.mean((bounds[:, 0] <= target[40:]) & (target[40:] <= bounds[:, 1]))
    assert right.get_legend_handles_labels()[1][:2] == ["50% interval", f"{held:.0%} inside"]


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_legends_cover_no_axes_and_long_ticks_do_not_collide(layout):
    figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout=layout)
    far = 5e5 + 1e5 * X
    plot.cost_curves(X, target, [0.1, 5], ax=axes[0])
    plot.descent_path(X, 2e5 * target, learning_rate=0.1, ax=axes[1])
    plot.decision_boundary(mlfast.SVC().fit(far, labels), far, resolution=20, ax=axes[2])
    figure.canvas.draw()
    for ax in axes:
        legend = ax.get_legend().get_window_extent()
        assert not legend.count_overlaps([other.bbox for other in axes])
        assert legend.x1 <= figure.bbox.x1
        boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert all(first.x1 < second.x0 for first, second in pairwise(boxes))


def test_each_function_draws_on_the_axes_it_is_given():
    axes = plt.subplots(1, 3)[1]
    assert plot.cost_curves(X, target, [0.1], ax=axes[0]) is axes[0]
    assert plot.descent_path(X, target, learning_rate=0.1, ax=axes[1]) is axes[1]
    assert plot.decision_boundary(mlfast.OneClassSVM().fit(X), X, ax=axes[2]) is axes[2]
    assert len(plt.get_fignums()) == 1


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.cost_curves(X, target, []), "learning_rates"),
        (lambda: plot.cost_curves(X, target, [-1]), "learning_rate"),
        (lambda: plot.descent_path(X, target, learning_rate=1, coordinates=(1, 1)), "coordinates"),
        (lambda: plot.descent_path(X, target, learning_rate=1, coordinates=(1, 3)), "coordinates"),
        (lambda: plot.decision_boundary(mlfast.SVC().fit(design, labels), design), "2 features"),
        (lambda: plot.decision_boundary(mlfast.SVC().fit(X, labels), X, labels[:5]), "y has"),
        (lambda: plot.decision_boundary(mlfast.SVR().fit(X, target), X), "regressor"),
        (lambda: plot.regression(mlfast.SVC().fit(X, labels), X, labels), "regressor"),
        (lambda: plot.regression(mlfast.Ridge().fit(X, X), X, X), "one target"),
        (lambda: plot.regression(mlfast.Ridge().fit(X, target), X, target[:5]), "y has"),
        (lambda: plot.regression(mlfast.Ridge().fit(X, target), X, target, axes=[]), "pair"),
    ],
)
def test_bad_input_is_named_and_opens_no_figure(draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw()
    assert not plt.get_fignums()
