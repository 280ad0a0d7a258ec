"""Small things that a program written for scikit-learn expects."""

import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

import mlfast
from tests.catalogue import LABELS, NAMES, TARGETS, X, fitted, main_method, make, outputs


@pytest.mark.parametrize("peer", [sklearn.linear_model.LogisticRegression, sklearn.svm.LinearSVC])
def test_a_score_of_zero_gives_the_first_class(peer):
    rows, labels, asked = [[-1.0], [1.0]], ["a", "b"], [[0.0], [1e-200], [-1e-200]]
    model = getattr(mlfast, peer.__name__)(fit_intercept=False).fit(rows, labels)
    expected = peer(fit_intercept=False).fit(rows, labels).predict(asked)
    assert_array_equal(model.predict(asked), expected)
    for method in {"predict_proba", "predict_log_proba"} & {*dir(model)}:
        assert_array_equal(model.classes_[getattr(model, method)(asked).argmax(axis=1)], expected)


def test_a_score_of_zero_gives_the_second_class_under_a_kernel():
    model = mlfast.KernelLogisticRegression(fit_intercept=False).fit([[-1], [1]], ["a", "b"])
    assert model.decision_function([[1e3]]) == 0
    assert model.predict([[1e3]]) == "b"
    assert np.argmax(model.predict_proba([[1e3]])) == 1


@pytest.mark.parametrize(
    "name", ["KernelRidge", "KernelRidgeCV", "KernelLogisticRegression", "SVC", "SVCCV", "SVR"]
)
def test_polynomial_is_poly(name, tmp_path):
    mlfast.save(fitted(name, kernel="polynomial"), tmp_path / "model")
    expected = outputs(fitted(name, kernel="poly"))
    assert_array_equal(outputs(mlfast.load(tmp_path / "model")), expected)


@pytest.mark.parametrize(
    ("name", "penalty", "options"),
    [
        ("SVC", "C", {}),
        ("KernelRidge", "alpha", {}),
        ("KernelRidge", "alpha", {"landmarks": X[:15]}),
    ],
)
def test_a_grid_of_gammas_takes_the_rules(name, penalty, options, tmp_path):
    rows, gammas = X * np.linspace(0.5, 2, len(X))[:, None] + [0, 0, 1, 0], ["scale", 1e-3, None]
    plain = make(name, tol=1e-10, **options)
    y, scoring = (X[:, 0] ** 2 > 0.5, "roc_auc") if name == "SVC" else (TARGETS, "r2")
    peer = GridSearchCV(plain, {penalty: [1.0, 3.0], "gamma": gammas}, cv=3, scoring=scoring)
    peer.fit(rows, y)
    search = make(f"{name}CV", gammas=gammas, cv=3, scoring=scoring, tol=1e-10, **options)
    mlfast.save(search.set_params(**{f"{penalty}s": [1, 3]}).fit(rows, y), tmp_path / "model")
    search = mlfast.load(tmp_path / "model")
    assert search.best_params_ == peer.best_params_
    assert search.cv_results_["param_gamma"].tolist() == gammas * 2
    scores = [each.cv_results_["mean_test_score"] for each in (search, peer)]
    assert_allclose(*scores, atol=1e-7)
    assert search.best_estimator_.gamma_ == peer.best_estimator_.gamma_


@pytest.mark.parametrize("name", ["SVCCV", "KernelRidgeCV"])
def test_what_a_grid_of_gammas_takes(name):
    assert fitted(name, gammas=np.array(["auto"])).gamma_ == 1 / X.shape[1]
    for bad in (["scaled", 1.0], ["scale", -1], ["scale", [1, 2]], [[1, 2], 3], "scale", []):
        with pytest.raises(ValueError, match="gammas"):
            fitted(name, gammas=bad)


TABLE = pd.DataFrame(X, columns=[*"abcd"])


@pytest.mark.parametrize("name", NAMES)
def test_names_on_only_one_side_give_scikit_learns_warning(name):
    for before, after in [(TABLE, X), (TABLE, X.tolist()), (X, TABLE)]:
        model = fitted(name, before)
        outputs(model, before)
        with pytest.warns(UserWarning, match="feature names") as theirs:
            sklearn.linear_model.Ridge().fit(before, TARGETS).predict(after)
        with pytest.warns(UserWarning, match="feature names") as ours:
            getattr(model, main_method(model))(after)
        expected = str(theirs[0].message).replace("Ridge", type(model).__name__)
        assert [str(warning.message) for warning in ours] == [expected]
    numbered = pd.DataFrame(X)
    assert_allclose(outputs(fitted(name, numbered), X), outputs(fitted(name), numbered), atol=1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("table", [TABLE, pd.DataFrame(X)], ids=["named", "numbered"])
def test_our_own_calls_give_no_warning_of_names(table):
    for name in ("SVCCV", "KernelRidgeCV", "RidgeCV"):
        for scoring in (None, "accuracy" if name == "SVCCV" else "r2"):
            assert fitted(name, table, cv=2, scoring=scoring).score(table, LABELS) <= 1
    scaler = mlfast.FeatureScaler().fit(table)
    assert_allclose(scaler.inverse_transform(scaler.transform(table)), X, atol=1e-12)
    keyed = table.copy()
    keyed.iloc[:, 0] = np.arange(len(X)) // 40
    grouped = mlfast.GroupedModel(mlfast.Ridge(), 0, fallback="all")
    grouped.partial_fit(keyed[:40], TARGETS[:40]).partial_fit(keyed[40:80], TARGETS[40:80])
    assert_allclose(grouped.predict(keyed)[80:], grouped.fallback_.predict(keyed.iloc[80:, 1:]))


def test_a_ridge_classifiers_scorer_sees_the_coefficients():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])

    def scoring(model, rows, y, sample_weight=None):
        return abs(model.coef_).sum()

    ours, theirs = (
        library.RidgeClassifierCV(cv=2, scoring=scoring).fit(X, X.a > 0).best_score_
        for library in (mlfast, sklearn.linear_model)
    )
    assert ours == pytest.approx(theirs)


def test_a_warm_start_refuses_reordered_columns():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    model = mlfast.LogisticRegression(warm_start=True).fit(X, X.a > 0)
    with pytest.raises(ValueError, match="order"):
        model.fit(X[["b", "a"]], X.a > 0)
