"""A class whose weights are all 0 keeps its place, never wins, and changes nothing for the rest."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier

import mlfast
from tests.catalogue import CLASSIFIERS, X, make, outputs

QUADRANTS = 2 * (X[:, 0] + X[:, 2] / 2 > 0) + (X[:, 1] + X[:, 3] / 2 > 0)
FAR = np.vstack([X, 1e5 * np.random.default_rng(2).normal(size=(2000, 4))])
MODELS = {name: make(name) for name in CLASSIFIERS} | {
    "SVC-linear-probability": make("SVC-linear", probability=True),
    "SVC-ties": make("SVC", break_ties=True),
    "KernelLogisticRegression-linear": make("KernelLogisticRegression", kernel="linear"),
    "SVCCV": make("SVCCV", Cs=[1.0], gammas=[0.3], probability=True),  # its folds count all rows
}
# How many classes there are, and which have weight.
CASES = [(2, [0]), (2, [1]), (3, [1]), (3, [0, 2]), (4, [1, 2]), (4, [0, 2, 3])]


def fit_with_absent(name, count, present, by_class=False, X=X):
    y, model = QUADRANTS % count, clone(MODELS[name])
    kept = np.isin(y, present)
    if by_class:
        model.set_params(class_weight={label: float(label in present) for label in range(count)})
    return model.fit(X, y, None if by_class else kept * 1.0), y, kept


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("count", "present"), CASES)
def test_the_others_get_the_model_without_those_rows(name, count, present, tmp_path):
    model, y, kept = fit_with_absent(name, count, present, by_class=present[0] == 0)
    assert_array_equal(model.classes_, range(count))
    assert name.startswith("Ridge") or model.converged_
    scores, predicted = model.decision_function(FAR), model.predict(FAR)
    assert scores.shape == ((len(FAR),) if count == 2 else (len(FAR), count))
    assert np.isfinite(scores).all()
    assert np.isin(scores > 0 if count == 2 else scores.argmax(axis=1), present).all()
    chances = np.ones((len(FAR), 1))
    if len(present) == 1:
        assert (predicted == present[0]).all()
        assert count > 2 or (abs(scores) == 746).all()
    else:
        reference = clone(MODELS[name]).fit(X[kept], y[kept])
        assert_array_equal(predicted, reference.predict(FAR))
        if hasattr(model, "predict_proba"):
            chances = reference.predict_proba(FAR)
    if hasattr(model, "predict_proba"):
        assert_allclose(model.predict_proba(FAR)[:, present], chances, atol=1e-6)
        assert not np.delete(model.predict_proba(FAR), present, axis=1).any()
        assert np.isfinite(model.predict_log_proba(FAR)).all()
    mlfast.save(model, tmp_path / "model")
    assert_array_equal(outputs(mlfast.load(tmp_path / "model")), outputs(model))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("count", "present"), [(2, [0]), (3, [1]), (3, [0, 2])])
def test_the_export_gives_the_same_answers(name, count, present):
    runtime = pytest.importorskip("onnxruntime")
    export = pytest.importorskip("mlfast.onnx")
    model = fit_with_absent(name, count, present)[0]
    session = runtime.InferenceSession(export.to_onnx(model, X[:5]).SerializeToString())
    labels, *_, scores = session.run(None, {session.get_inputs()[0].name: X})
    assert_array_equal(labels, model.predict(X))
    assert_allclose(np.ravel(scores), model.decision_function(X).ravel(), atol=1e-8)


@pytest.mark.parametrize("present", [[2], [1, 3], [0, 1, 3]])
@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
def test_the_pairs_of_an_svc_keep_scikit_learns_layout(present, form):
    rows = {"dense": X, "sparse": sparse.csr_array(X), "precomputed": X @ X.T}[form]
    kernel = "precomputed" if form == "precomputed" else "linear"
    model = mlfast.SVC(kernel=kernel, decision_function_shape="ovo")
    model.fit(rows, QUADRANTS, np.isin(QUADRANTS, present) * 1.0)
    dual = sparse.csr_array(model.dual_coef_).toarray()
    owners, K = np.repeat(range(4), model.n_support_), X @ X[model.support_].T
    assert_array_equal(owners, QUADRANTS[model.support_])
    sums = [
        K @ (dual[j - 1] * (owners == i) + dual[i] * (owners == j))
        for i, j in zip(*np.triu_indices(4, 1), strict=True)
    ]
    assert_allclose(model.decision_function(rows), np.transpose(sums) + model.intercept_, atol=1e-9)
    assert np.isin(model.predict(rows), present).all()


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.filterwarnings("ignore::RuntimeWarning:sklearn.ensemble._weight_boosting")
@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("common", [1, 2])
def test_ensembles_work_around_a_rare_class(name, common):
    y = (X[:90, 0] > 0) % common
    y[-2:] = common
    bag = BaggingClassifier(make(name), 12, oob_score=True, random_state=0).fit(X[:90], y)
    assert any(rows.max() < 88 for rows in bag.estimators_samples_)
    assert bag.oob_score_ > 0.8
    assert_allclose(bag.predict_proba(X).sum(axis=1), 1)
    assert np.isfinite(bag.decision_function(X)).all()
    weights = (y < common) * 1.0
    boosted = AdaBoostClassifier(make(name), n_estimators=2).fit(X[:90], y, weights)
    assert boosted.predict_proba(X).shape == (len(X), common + 1)
    assert (boosted.predict(X) < common).all()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_calibration_works_around_a_class_of_no_weight(name):
    y = QUADRANTS % 3
    calibrated = CalibratedClassifierCV(make(name), cv=2).fit(X, y, (y != 1) * 1.0)
    assert calibrated.predict_proba(X)[:, 1].max() < 0.1
    assert (calibrated.predict(X) == y)[y != 1].mean() > 0.7


def test_a_warm_start_crosses_changes_of_the_present_classes():
    model = mlfast.LogisticRegression(warm_start=True, tol=1e-8)
    for present in ([0, 1, 2, 3], [0, 1, 3], [0, 1, 3], [0, 3], [1], [1, 2], [0, 1, 2, 3]):
        weights = np.isin(QUADRANTS, present) * 1.0
        cold = mlfast.LogisticRegression(tol=1e-8).fit(X, QUADRANTS, weights)
        model.fit(X, QUADRANTS, weights)
        assert_allclose(model.decision_function(X), cold.decision_function(X), atol=1e-6)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_lone_class_is_still_checked(name):
    y = QUADRANTS % 2
    with pytest.raises(ValueError, match="infinity"):
        make(name).fit(np.where(X > 2, np.inf, X), y, y * 1.0)
    parameter = "alphas" if name == "RidgeClassifierCV" else "tol"
    with pytest.raises(ValueError, match=parameter):
        make(name, **{parameter: -1}).fit(X, y, y * 1.0)
    with pytest.raises(ValueError, match="no class with any weight"):
        make(name, class_weight={1: 0}).fit(X, y, y * 1.0)


@pytest.mark.parametrize(
    "name", ["LogisticRegression", "KernelLogisticRegression", "KernelClassifier"]
)
@pytest.mark.parametrize("present", [[1], [0, 2]])
def test_on_dask(name, present):
    da, on_dask = pytest.importorskip("dask.array"), pytest.importorskip("mlfast.dask")
    y = QUADRANTS % 3
    class_weight = {label: float(label in present) for label in range(3)}
    model = make(name, landmarks=30, class_weight=class_weight)
    model = on_dask.fit(model, da.from_array(X, chunks=(50, 4)), y)
    kept = np.isin(y, present)
    assert not np.delete(model.predict_proba(X), present, axis=1).any()
    assert model.score(X[kept], y[kept]) > 0.75
    landmarks = getattr(model, "landmarks_", X[:0])
    assert not {*map(tuple, landmarks)} & {*map(tuple, X[~kept])}
