"""SVC(probability=True), against the true probabilities and scikit-learn's calibration."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import log_softmax
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from mlfast import SVC, FeatureScaler
from mlfast._solvers.svm import calibration

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3)).round(1)
noisy = X + 0.4 * rng.normal(size=X.shape)
y = (noisy[:, 0] * noisy[:, 1] > 0) * 1
three = np.array(["b", "a", "c"])[np.digitize(noisy[:, 0], [-0.3, 1])]


@pytest.mark.parametrize(
    ("rows", "labels", "options"),
    [
        (X[:10], np.arange(10) % 2, {}),
        (X[:2], [0, 1], {}),
        (X[:40], np.r_[2, y[1:40]], {}),
        (np.zeros((8, 3)), np.arange(8) % 2, {}),
        (X, three, {"kernel": "linear"}),
        (X, X[:, 0] > 0, {"C": 1e4}),
    ],
)
def test_probabilities_labels_and_decisions_agree(rows, labels, options):
    model = SVC(probability=True, random_state=0, **options).fit(rows, labels)
    points = np.r_[X, X * 30]
    probabilities, z = model.predict_proba(points), model.decision_function(points)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(
        model.predict(points), model.classes_[probabilities.argmax(axis=1)]
    )
    logs = model.predict_log_proba(points)
    assert np.isfinite(logs).all()
    np.testing.assert_allclose(z, logs[:, 1] - logs[:, 0] if z.ndim == 1 else logs, atol=1e-15)


def test_probabilities_recover_the_truth_and_repeat():
    A = np.random.default_rng(1).normal(size=(4000, 1))
    truth = 1 / (1 + np.exp(1 - 2 * A[:, 0]))
    labels = np.random.default_rng(2).random(4000) < truth
    first, again, other = (
        SVC(kernel="linear", probability=True, random_state=seed).fit(A, labels).predict_proba(A)
        for seed in (0, 0, 1)
    )
    np.testing.assert_allclose(first[:, 1], truth, atol=0.03)
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()
    assert not hasattr(SVC(), "predict_proba")


@pytest.mark.parametrize("name", ["magic", "letter"])
def test_log_loss_is_as_good_as_scikit_learns_calibration(dataset, name):
    data = dataset(name)
    order = np.random.default_rng(0).permutation(len(data.y))
    A, labels = FeatureScaler().fit_transform(data.X)[order], data.y[order]
    losses = [
        log_loss(labels[-3000:], model.fit(A[:3000], labels[:3000]).predict_proba(A[-3000:]))
        for model in (
            SVC(probability=True, random_state=0),
            CalibratedClassifierCV(svm.SVC(), ensemble=False),
        )
    ]
    assert losses[0] <= 1.03 * losses[1]


def calibrated(seed=0, **options):
    return SVC(probability=True, random_state=seed, **options)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("form", ["repeats", "counts", "shares"])
def test_one_flag_gives_its_frequencies(form, store):
    flag, labels, counts = np.array([[0.0], [0], [1], [1]]), [0, 1, 0, 1], np.r_[90, 10, 10, 90]
    if form == "repeats":
        model = calibrated().fit(store(flag.repeat(counts, axis=0)), np.repeat(labels, counts))
    else:
        model = calibrated().fit(store(flag), labels, counts / (200 if form == "shares" else 1))
    np.testing.assert_allclose(
        model.predict_proba([[0], [1]])[:, 1], [0.1, 0.9], atol=0.1 if form == "shares" else 0.03
    )


def xor(rng, rows):
    A = rng.integers(2, size=(rows, 6))
    return A, A[:, :3].sum(axis=1) % 2


def rating(rng, rows):
    A = rng.integers(1, 6, (rows, 1))
    return A, rng.random(rows) < (A[:, 0] - 0.5) / 5


def four_flags(rng, rows):
    A = rng.integers(2, size=(rows, 4))
    return A, np.where(rng.random(rows) < 0.2, rng.integers(4, size=rows), A[:, 0] + 2 * A[:, 1])


def weak(rng, rows):
    A = rng.normal(size=(rows, 5))
    return A, A[:, 0] + 1.5 * rng.normal(size=rows) > 0


def rare(rng, rows):
    labels = np.arange(rows) % 100 == 0
    return rng.normal(size=(rows, 4)) + np.outer(labels, [2.5, 0, 0, 0]), labels


def drawn_from(A, labels):
    def draw(rng, rows):
        classes = np.unique(labels)
        each = [rng.permutation(np.flatnonzero(labels == c)) for c in classes]
        picks = np.concatenate([members[: rows // len(classes)] for members in each])
        return A[picks], labels[picks]

    return draw


@pytest.mark.parametrize(
    ("table", "rows", "C"),
    [
        (xor, 600, 1),
        (rating, 300, 1),
        (four_flags, 400, 1),
        (weak, 80, 1),
        (rare, 300, 1),
        (drawn_from(*load_digits(return_X_y=True)), 20, 1),
        (drawn_from(*load_iris(return_X_y=True)), 150, 0.001),
    ],
)
def test_as_accurate_as_the_plain_machine_and_as_calibrated_as_scikit_learn(table, rows, C):
    ratios = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        train, (A, labels) = table(rng, rows), table(rng, 1000)
        plain, model = SVC(C=C).fit(*train), calibrated(seed, C=C).fit(*train)
        assert model.score(A, labels) >= plain.score(A, labels) - 0.02
        if len(model.classes_) == 2:
            z = [each.decision_function(A) for each in (plain, model)]
            assert np.corrcoef(z)[0, 1] == pytest.approx(1)
        folds = min(5, np.unique(train[1], return_counts=True)[1].min())
        peer = CalibratedClassifierCV(svm.SVC(C=C, gamma=plain.gamma_), cv=folds, ensemble=False)
        ours, theirs = (log_loss(labels, m.predict_proba(A)) for m in (model, peer.fit(*train)))
        ratios.append(ours / theirs)
    assert np.mean(ratios) <= 1.05


@pytest.mark.parametrize("as_weights", [False, True])
def test_resampled_measurements_do_not_flatter_the_machine(as_weights):
    rng = np.random.default_rng(0)
    (A, labels), test = weak(rng, 100), weak(rng, 1000)
    train = (A, labels, 8) if as_weights else (A.repeat(8, axis=0), labels.repeat(8))
    assert log_loss(test[1], calibrated(C=30).fit(*train).predict_proba(test[0])) < 0.75


@pytest.mark.parametrize("classes", [2, 3])
def test_class_weights_move_the_labels_and_not_the_probabilities(classes):
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(4000) < 0.04 * classes, rng.integers(classes, size=4000), 0)
    A = rng.normal(size=(4000, 3)) + 2 * np.eye(3)[labels] * (labels > 0)[:, None]
    model = calibrated(class_weight="balanced").fit(A[:1500], labels[:1500])
    p, picks, z = model.predict_proba(A), model.predict(A), model.decision_function(A)
    np.testing.assert_allclose(p.mean(axis=0), np.bincount(labels[:1500]) / 1500, atol=0.015)
    assert min(np.mean(picks[labels == c] == c) for c in range(classes)) > 0.6
    logs = log_softmax(np.log(p * model.class_weight_), axis=1)
    np.testing.assert_array_equal(picks, logs.argmax(axis=1))
    np.testing.assert_allclose(z, logs if classes > 2 else logs[:, 1] - logs[:, 0], atol=1e-9)


@pytest.mark.parametrize("finished", [0, 1, 3])
@pytest.mark.parametrize("labels", [y, three])
def test_time_that_runs_out_in_calibration_leaves_useful_probabilities(
    monkeypatch, labels, finished
):
    fit_classes, started = calibration.fit_classes, []

    def fit_until_the_deadline(trainer, codes, bounds, settings):
        started.append(True)
        late = len(started) > finished
        watcher = SimpleNamespace(report=lambda *_: late, has_stopped=lambda: late)
        return fit_classes(trainer, codes, bounds, settings.but(watcher=watcher))

    whole = calibrated().fit(X, labels)
    monkeypatch.setattr(calibration, "fit_classes", fit_until_the_deadline)
    with pytest.warns(ConvergenceWarning):
        model = calibrated(n_jobs=1).fit(X, labels)
    assert model.score(X, labels) >= whole.score(X, labels) - 0.02
    ours, best = (log_loss(labels, each.predict_proba(X)) for each in (model, whole))
    assert ours < 1.15 * best


@pytest.mark.parametrize("kind", ["measurements", "ratings", "float32"])
def test_probabilities_do_not_follow_the_last_bits_or_the_order_of_the_rows(kind):
    rng = np.random.default_rng(0)
    A = rng.integers(1, 5, (120, 3)) / 3 if kind == "ratings" else rng.normal(size=(120, 3))
    A = A.astype(np.float32 if kind == "float32" else float)
    labels = A[:, 0] + rng.normal(size=120) > A.mean()
    expected = calibrated(tol=1e-8).fit(A, labels).predict_proba(A)
    found = calibrated(tol=1e-8).fit(np.nextafter(A, 9)[::-1], labels[::-1]).predict_proba(A)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_scores_that_differ_only_by_rounding_give_the_frequencies(classes):
    X, y = np.full((90, 2), 0.3), np.arange(90) % (classes + 1) % classes
    model = SVC(C=0.001, probability=True, random_state=0).fit(X, y)
    found = model.predict_proba([[0.3, 0.3], [0.31, 0.3], [9, 9]])
    assert abs(found - found[0]).max() == 0
    assert abs(found[0] - np.bincount(y) / 90).max() < 0.1


@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_class_of_weight_0_has_no_probability_where_the_scores_say_nothing(absent):
    X, y = np.ones((200, 2)), np.repeat([0, 1, 2], [140, 40, 20])
    model = SVC(probability=True, random_state=0, class_weight={absent: 0}).fit(X, y)
    counts = np.bincount(y, y != absent)
    found = model.predict_proba(X[:1])[0]
    assert found[absent] == 0
    np.testing.assert_allclose(found, counts / counts.sum(), atol=0.1)
