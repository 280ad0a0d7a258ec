"""KernelRegressor and KernelClassifier: their gradient, and what they learn."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import mlfast
from mlfast import KernelClassifier, KernelRegressor
from mlfast._kernel.formula import RADIAL_KERNELS
from mlfast._solvers.widths.descent import Descent
from mlfast._solvers.widths.objective import EVEN_ROWS
from mlfast._solvers.widths.table import Table
from tests.catalogue import make, outputs
from tests.runtime.test_pool import cores

rng = np.random.default_rng(0)
ROWS = rng.normal(size=(3000, 13))
SIGNAL = np.sin(2 * ROWS[:, 0]) + ROWS[:, 1] * ROWS[:, 2] / 2
Y = SIGNAL + 0.2 * rng.standard_t(5, len(ROWS))
CHANCES = 1 / (1 + np.exp(-3 * SIGNAL))
CLASSES = rng.random(len(ROWS)) < CHANCES
TRAIN, TEST = slice(800), slice(800, None)
QUICK = {"kernel": "matern32", "learning_steps": 20, "random_state": 0}


@cache
def regressor(features):
    model = KernelRegressor(kernel="matern32", random_state=0)
    return model.fit(ROWS[TRAIN, :features], Y[TRAIN])


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@parametrize_with_checks(
    [make(name, learning_steps=4) for name in ("KernelRegressor", "KernelClassifier")],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "it draws rows at random"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", RADIAL_KERNELS.values())
def test_the_loss_is_that_of_refits_and_a_process_and_its_gradient_equals_finite_differences(
    isa, kind
):
    rng = np.random.default_rng(1)
    X = np.column_stack([np.exp(ROWS[:40, :2]), ROWS[:40, 2] > 0, np.ones(40)])
    targets, weights, rows = ROWS[:40, 3:5].copy(), rng.uniform(1, 2, 40), np.arange(40)
    X[1] = X[0]
    descent = Descent(Table(X, targets, weights, rows, np.ones(4)), rows, kind, 10, rng)
    start = descent.vector[:] = rng.normal(0, 0.2, len(descent.vector))
    Z = descent.embedding()(X)
    ridge = mlfast.KernelRidge(descent.alpha, kernel=kind.name, sigma=1, fit_intercept=False)
    errors = [ridge.fit(Z, targets, weights * (rows != i)).predict(Z)[i] - targets[i] for i in rows]
    of_errors = np.log(np.average(np.square(errors).sum(axis=1), weights=weights))
    K = mlfast.kernel_matrix(Z, kernel=kind.name, sigma=1) + np.diag(descent.alpha / weights)
    amplitude = np.vdot(targets, np.linalg.solve(K, targets)) / 40
    of_process = np.log(amplitude) + np.linalg.slogdet(K)[1] / 40
    blend = np.average([of_errors, of_process], weights=[40, EVEN_ROWS])
    assert descent.evaluate(rows[None, None], 1)[0] == pytest.approx(40 / 2 * blend)

    weights[::3] /= 10
    descent.table = Table(X, targets, weights, rows, np.ones(4))
    gradient = descent.take(rows[None, None], 1)
    for _ in range(4):
        direction, losses = rng.normal(size=len(start)), []
        direction[len(start) - descent.layout.sizes[-1] :: 5] = 0  # the diagonal of the mixing
        for step in (1e-5, -1e-5):
            descent.vector[:] = start + step * direction
            losses.append(descent.evaluate(rows[None, None], 1)[0])
        assert gradient @ direction == pytest.approx((losses[0] - losses[1]) / 2e-5, rel=1e-5)


def test_descents_side_by_side_give_the_bits_of_descents_in_turn():
    options = {"learning_steps": 12, "random_state": 0}
    in_turn = KernelRegressor(max_time=1e6, **options).fit(ROWS[TRAIN, :3], Y[TRAIN])
    with cores(16):
        model = KernelRegressor(**options).fit(ROWS[TRAIN, :3], Y[TRAIN])
    assert model.n_iter_ == in_turn.n_iter_
    assert_array_equal(model.predict(ROWS[:, :3]), in_turn.predict(ROWS[:, :3]))


@pytest.mark.parametrize(("kind", "y"), [(KernelRegressor, Y), (KernelClassifier, CLASSES)])
def test_a_columns_units_and_offset_change_nothing(kind, y):
    X = np.column_stack([ROWS[:500, :3], ROWS[:500, 3].round()])
    factors, shifts = np.array([1000, 1, 1e-200, 0.1]), np.array([0, 1e9, 0, 0])
    plain, moved = (
        kind(learning_steps=12, random_state=0).fit(A, y[:500]) for A in (X, X * factors + shifts)
    )
    assert_allclose(outputs(moved, X * factors + shifts), outputs(plain, X), atol=1e-5)
    assert_allclose(moved.sigma_, plain.sigma_ * factors, rtol=1e-5)


def test_outliers_and_constant_and_one_hot_columns_do_no_harm():
    level = np.arange(len(ROWS)) % 4
    X = np.column_stack([ROWS[:, :2], np.exp(3 * ROWS[:, 2]), np.eye(4)[level], level * 0 + 7])
    X[:8, 0], X[8:30, 1], y = 1e12, -9999, Y + (level == 2)
    model = KernelRegressor(kernel="matern32", random_state=0).fit(X[TRAIN], y[TRAIN])
    assert rmse(model, X[TEST], y[TEST]) < 1.25 * rmse(regressor(3), ROWS[TEST, :3], Y[TEST])
    assert (model.sigma_[-1], model.feature_importances_[-1]) == (np.inf, 0)
    assert np.isfinite(model.predict_interval(np.full((2, 8), 1e308) * [[1], [-1]])).all()


def test_noise_columns_cost_little_and_matter_least():
    clean, noisy = regressor(3), regressor(13)
    assert rmse(noisy, ROWS[TEST], Y[TEST]) < 1.05 * rmse(clean, ROWS[TEST, :3], Y[TEST])
    importances = noisy.feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[3:].max() < 0.01 < 0.1 < importances[:3].min()
    assert noisy.sigma_[:3].max() < noisy.sigma_[3:].min()


def test_the_kernel_suits_the_target():
    X = ROWS[:300, :2]
    smooth = KernelRegressor(random_state=0).fit(X, np.sin(X.sum(axis=1)))
    rough = KernelRegressor(learning_steps=30, random_state=0).fit(X, np.floor(X).sum(axis=1))
    assert smooth.kernel_ in ("rbf", "matern52")
    assert rough.kernel_ in ("laplacian", "matern12")
    assert smooth.score(ROWS[TEST, :2], np.sin(ROWS[TEST, :2].sum(axis=1))) > 0.995


def test_repeated_rows_neither_mislead_nor_hide_a_pattern():
    twice = np.tile(np.arange(300), 2)
    once, doubled = (KernelRegressor(**QUICK).fit(ROWS[r, :6], Y[r]) for r in (twice[:300], twice))
    assert rmse(doubled, ROWS[TEST, :6], Y[TEST]) < 1.2 * rmse(once, ROWS[TEST, :6], Y[TEST])
    low, high = doubled.predict_interval(ROWS[TEST, :6]).T
    assert 0.85 < np.mean((low <= Y[TEST]) & (Y[TEST] <= high)) < 0.97
    once, doubled = (
        KernelClassifier(**QUICK).fit(ROWS[r, :6], CLASSES[r]).predict_proba(ROWS[TEST, :6])
        for r in (twice[:300], twice)
    )
    assert log_loss(CLASSES[TEST], doubled) < 1.2 * log_loss(CLASSES[TEST], once)
    flags = ROWS[:300, :4] > 0
    parity = flags.sum(axis=1) % 2
    assert KernelClassifier(**QUICK).fit(flags, parity).score(flags, parity) == 1


def test_tables_with_nothing_to_learn():
    model = KernelRegressor(learning_steps=6, random_state=0)
    assert_allclose(model.fit(ROWS[:30], np.full(30, 5)).predict_interval(ROWS[:1]), [[5, 5]])
    assert_allclose(model.feature_importances_, 1 / 13)
    assert_allclose(model.fit(np.ones((30, 2)), Y[:30]).predict([[1, 3]]), Y[:30].mean())
    assert np.isfinite(model.fit(ROWS[:2], Y[:2]).predict_interval(ROWS[:5], 0.3)).all()
    assert KernelClassifier(**QUICK).fit([[0], [1]], ["a", "b"]).predict_proba([[0]]).shape == (
        1,
        2,
    )


def test_probabilities_are_near_the_true_ones():
    model = KernelClassifier(**QUICK).fit(ROWS[TRAIN, :4], CLASSES[TRAIN])
    p = model.predict_proba(ROWS[TEST, :4])[:, 1]
    assert log_loss(CLASSES[TEST], p) < 1.1 * log_loss(CLASSES[TEST], CHANCES[TEST])
    for group in np.array_split(p.argsort(), 4):
        assert abs(p[group].mean() - CHANCES[TEST][group].mean()) < 0.06


def test_rows_of_little_weight_count_for_little():
    spoiled = np.arange(800) % 2 == 1
    y, weights = Y[TRAIN] + 5 * spoiled * ROWS[TRAIN, 3], np.where(spoiled, 1e-6, 1)
    model, same = (KernelRegressor(**QUICK).fit(ROWS[TRAIN, :4], y, weights * s) for s in (1, 1e9))
    assert rmse(model, ROWS[TEST, :4], Y[TEST]) < 0.35
    bounds = model.predict_interval(ROWS[TEST, :4])
    assert np.median(np.diff(bounds)) < 1.5
    assert_allclose(same.predict_interval(ROWS[TEST, :4]), bounds, atol=1e-6)


@pytest.mark.parametrize("split", [False, True])
def test_landmarks_in_memory_and_on_dask(split, tmp_path, monkeypatch):
    monkeypatch.setattr("mlfast._estimator.tuning.base.SAMPLE_ROWS", 1000)
    X, labels = (
        ROWS[:, :3] * [1e3, 1, 1e-3],
        np.array(["a", "b", "c"])[np.digitize(SIGNAL, [-1, 0])],
    )

    def fit(model, y):
        weights = np.full(2500, 1e-3)
        if not split:
            return model.fit(X[:2500], y[:2500], weights)
        blocks = pytest.importorskip("dask.array").from_array(X[:2500], chunks=(900, 3))
        return pytest.importorskip("mlfast.dask").fit(model, blocks, y[:2500], weights)

    model = fit(KernelRegressor(landmarks=100, **QUICK), Y)
    assert len(model.landmarks_) == 100
    assert (model.landmarks_[:, None] == X).all(axis=2).any(axis=1).all()
    assert rmse(model, X[2500:], Y[2500:]) < 0.32
    low, high = model.predict_interval(X[2500:]).T
    assert 0.85 < np.mean((low <= Y[2500:]) & (Y[2500:] <= high)) < 0.95
    mlfast.save(model, tmp_path / "model")
    assert_array_equal(mlfast.load(tmp_path / "model").predict_interval(X[2500:]).T, [low, high])

    classifier = fit(KernelClassifier(landmarks=X[:100], **QUICK), labels)
    assert_array_equal(classifier.landmarks_, X[:100])
    assert classifier.score(X[2500:], labels[2500:]) > 0.85


def test_the_importances_are_drawn_with_their_names():
    plot = pytest.importorskip("mlfast.plot")
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots(2)
    table, y = pd.DataFrame(ROWS[:100, :3], columns=[*"abc"]), ROWS[:100, :3] @ [1, 0, 2]
    model = KernelRegressor(**QUICK)
    for ax, each in zip(axes, [model, make_pipeline(mlfast.FeatureScaler(), model)], strict=True):
        plot.importances(each.fit(table, y), top=2, ax=ax)
        assert [label.get_text() for label in ax.get_yticklabels()] == ["c", "a"]
        assert_allclose([bar.get_width() for bar in ax.patches], [0.8, 0.2], atol=0.1)
    with pytest.raises(TypeError, match="feature_importances_"):
        plot.importances(mlfast.SVC())


def test_it_beats_boosted_trees_on_a_real_table(dataset):
    data = dataset("california_housing")
    train, test = np.split(np.random.default_rng(0).permutation(len(data.y))[:4000], 2)
    ours, trees = (
        rmse(model.fit(data.X[train], data.y[train]), data.X[test], data.y[test])
        for model in (KernelRegressor(**QUICK), HistGradientBoostingRegressor())
    )
    assert ours < 0.95 * trees
