"""Small things that a program written for scikit-learn expects."""

import numpy as np
import pytest
import sklearn.linear_model
import sklearn.svm
from numpy.testing import assert_array_equal

import mlfast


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
