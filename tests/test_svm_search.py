import numpy as np
import pytest
from sklearn import svm
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit
from sklearn.pipeline import make_pipeline

from mlfast import SVC, SVCCV, FeatureScaler

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3)).round(1)
noisy = X + 0.4 * rng.normal(size=X.shape)
y = (noisy[:, 0] * noisy[:, 1] > 0) * 1
three = np.array(["b", "a", "c"])[np.digitize(noisy[:, 0], [-0.3, 1])]
GRID = {"C": [10, 0.3, 2], "gamma": [0.1, 1.5]}


@pytest.mark.parametrize(
    ("labels", "search", "options", "fit"),
    [
        (y, {}, {}, {}),
        (y, {"scoring": "roc_auc", "cv": ShuffleSplit(3, random_state=0)}, {}, {}),
        (
            y,
            {"cv": GroupKFold(3)},
            {"kernel": "poly", "degree": 2},
            {"groups": np.arange(300) // 7},
        ),
        (three, {"scoring": "f1_macro", "cv": 3}, {"class_weight": "balanced"}, {}),
        (three, {"cv": 3}, {}, {"sample_weight": 1 + np.arange(300) % 3}),
    ],
)
def test_search_agrees_with_grid_search(labels, search, options, fit):
    ours = SVCCV(*GRID.values(), tol=1e-7, **search, **options).fit(X, labels, **fit)
    theirs = GridSearchCV(svm.SVC(tol=1e-7, **options), GRID, **search).fit(X, labels, **fit)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ours.cv_results_.keys() - {"params"}:
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], err_msg=key)
    assert (ours.best_params_, ours.best_index_) == (theirs.best_params_, theirs.best_index_)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)


def test_default_grid_is_centred_on_the_gamma_of_the_data():
    results = SVCCV(cv=2).fit(X[:80] * 50, y[:80]).cv_results_
    own = 1 / (X[:80] * 50).var(axis=0).sum()
    np.testing.assert_allclose(results["param_gamma"][:5], own * 4.0 ** np.arange(-2, 3))
    assert results["param_C"][::5].tolist() == [0.1, 1, 10, 100, 1000]


def test_a_fold_may_lack_a_class():
    labels = np.r_[2, 2, y[2:]]
    folds = [(np.arange(100, 300), np.arange(100))]
    expected = SVC(C=2, gamma=1).fit(X[100:], labels[100:]).score(X[:100], labels[:100])
    model = SVCCV([2], [1], folds).fit(X, labels)
    assert (model.best_score_, model.classes_.tolist()) == (expected, [0, 1, 2])


def test_search_with_probabilities_scores_what_it_returns():
    options = {"probability": True, "random_state": 0, "tol": 1e-8}
    search = {"scoring": "neg_log_loss", "cv": 3}
    model = SVCCV(*GRID.values(), **search, **options).fit(X, three)
    plain = SVC(**model.best_params_, **options).fit(X, three)
    np.testing.assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=1e-5)
    assert model.best_score_ == pytest.approx(-log_loss(three, plain.predict_proba(X)), rel=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": []}, "Cs"),
        ({"gammas": [1, -1]}, "gammas"),
        ({"cv": []}, "cv"),
        ({"scoring": ["f1"]}, "scoring"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        SVCCV(**options).fit(X, y)


def test_defaults_on_a_raw_table(dataset):
    data = dataset("svmguide1")
    model = make_pipeline(FeatureScaler(), SVCCV()).fit(data.X, data.y)
    assert model.score(data.X_test, data.y_test) >= 0.965
