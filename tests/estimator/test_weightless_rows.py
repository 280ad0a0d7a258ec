"""No model stores a row of weight 0. These tests search the stored bytes for its values."""

import pickle
import zipfile

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

import mlfast
from tests.catalogue import CLASSIFIERS, LABELS, SPARSE, WEIGHTED, X, in_domain, make, takes

NOISE = np.random.default_rng(3).uniform(0, 0.1, (len(X), 5))
ROWS, QUANTITIES = X + NOISE[:, :4], X[:, 0] + NOISE[:, 4]
# They include the first row, the last, and each column's extremes.
SECRET = np.isin(range(len(X)), [0, 1, 2, len(X) - 1, *ROWS.argmax(0), *ROWS.argmin(0)])


def stored_values(model, folder, values):
    """Return those of the values that are in the saved file, and those that are in the pickle."""
    mlfast.save(model, folder / "model")
    with zipfile.ZipFile(folder / "model") as archive:
        saved = b"".join(archive.read(member) for member in archive.namelist())
    return [
        [v for v in values.ravel() if v.tobytes() in content or str(v).encode() in content]
        for content in (saved, pickle.dumps(model))
    ]


def test_the_search_finds_stored_rows(tmp_path):
    model = mlfast.KernelRidge().fit(ROWS, QUANTITIES)
    assert stored_values(model, tmp_path, ROWS[0]) == [[*ROWS[0]]] * 2


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, np.asarray) for name in WEIGHTED]
    + [(name, sparse.csr_array) for name in WEIGHTED if name in SPARSE],
)
def test_rows_of_sample_weight_zero(name, form, tmp_path):
    model = make(name)
    quantities = in_domain(model, QUANTITIES)
    model.fit(form(ROWS), LABELS if is_classifier(model) else quantities, 1.0 * ~SECRET)
    assert stored_values(model, tmp_path, np.c_[ROWS, quantities][SECRET]) == [[], []]


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("classes", [2, 3])
def test_rows_of_class_weight_zero(name, classes, tmp_path):
    y = LABELS % classes
    model = make(name, class_weight={0: 0}).fit(ROWS, y)
    assert stored_values(model, tmp_path, ROWS[y == 0]) == [[], []]


@pytest.mark.parametrize(
    "name", ["LandmarkFeatures", "KernelRidge", "SVR", "SVC", "KernelLogisticRegression"]
)
def test_rows_of_weight_zero_in_groups(name, tmp_path):
    model, secret, y = make(name), SECRET, QUANTITIES
    if takes(model, "class_weight"):
        y = LABELS % 2
        model.set_params(class_weight={0: 0})
        secret = SECRET | (y == 0)
    if name == "LandmarkFeatures":  # it takes no weights itself
        model = make_pipeline(model, mlfast.LogisticRegression())
        y = LABELS
    grouped = mlfast.GroupedModel(model, by=0, fallback="all")
    grouped.fit(np.c_[np.arange(len(X)) % 3, ROWS], y, 1.0 * ~SECRET)
    assert stored_values(grouped, tmp_path, ROWS[secret]) == [[], []]
