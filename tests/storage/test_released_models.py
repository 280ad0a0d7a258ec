"""A model that a release saved or pickled opens whole, and predicts as it did."""

import pickle
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import mlfast
from mlfast._storage.migrations import FORMAT_VERSION
from tests.catalogue import NAMES, TARGETS, X, fitted, outputs, target_for
from tests.conftest import DATA
from tests.make_saved_models import raw_outputs, raw_tables, special_cases
from tests.storage.test_stored_rows import stored_values, values_in

SAVED = Path(__file__).parents[1] / "saved"


def models_in(folder):
    paths = sorted(path for path in folder.glob("*/*") if path.suffix in (".mlfast", ".pickle"))
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.name}")


def opened(path):
    return mlfast.load(path) if path.suffix == ".mlfast" else pickle.loads(path.read_bytes())


@pytest.mark.skipif("dev" in mlfast.__version__, reason="the format may still change")
def test_a_release_keeps_a_model_of_each_kind():
    kept = {path.stem for path in (SAVED / f"format-{FORMAT_VERSION}").glob("*.mlfast")}
    assert kept >= {*NAMES}


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator Pipeline")
@models_in(SAVED)
def test_a_kept_model_predicts_as_it_did_and_can_be_stored_again(path, tmp_path):
    model = opened(path)
    mlfast.save(model, tmp_path / "again")
    with np.load(path.with_name("outputs.npz")) as recorded:
        rows, method = recorded.get(f"{path.stem} X", recorded["X"]), outputs
        if case := raw_tables().get(path.stem):
            rows, method = case[1], raw_outputs
        for copy in (model, mlfast.load(tmp_path / "again"), pickle.loads(pickle.dumps(model))):
            assert_allclose(method(copy, rows), recorded[path.stem], rtol=0, atol=1e-9)
    assert clone(model).get_params(deep=False).keys() == signature(type(model)).parameters.keys()


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator Pipeline")
@models_in(DATA.parent / "released")
def test_other_released_models_predict_as_they_did(path):
    model = opened(path)
    with np.load(path.with_name("outputs.npz")) as recorded:
        rows = recorded["X"]
        rows = pd.DataFrame(rows, columns=list("abcd")) if "frame" in path.stem else rows
        entries = [key for key in recorded if key.split()[0] == path.stem]
        assert entries
        for key in entries:
            result = np.asarray(getattr(model, key.split()[1])(rows))
            if recorded[key].dtype.kind == "f":
                assert_allclose(result, recorded[key], rtol=0, atol=1e-9)
            else:
                assert_array_equal(result, recorded[key])


@pytest.mark.parametrize("suffix", [".mlfast", ".pickle"])
@pytest.mark.parametrize("name", ["FeatureScaler", "LinearRegression", "Ridge"])
def test_an_old_model_goes_on_learning(name, suffix):
    old = opened(SAVED / "format-1" / f"{name}{suffix}").partial_fit(2 * X, TARGETS)
    assert_allclose(outputs(old), outputs(fitted(name).partial_fit(2 * X, TARGETS)), atol=1e-9)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator Pipeline")
@pytest.mark.parametrize("suffix", [".mlfast", ".pickle"])
@pytest.mark.parametrize(
    "name", [name for name, case in special_cases().items() if hasattr(case[0], "partial_fit")]
)
def test_a_format_2_model_goes_on_learning_when_stored_again(name, suffix, tmp_path):
    model, X, y, weights = special_cases()[name]
    mlfast.save(opened(SAVED / "format-2" / f"{name}{suffix}"), tmp_path / "again")
    more = X, None if y is None else y[::-1]
    old = mlfast.load(tmp_path / "again").partial_fit(*more)
    model.partial_fit(X, y, weights).partial_fit(*more)
    assert_allclose(outputs(old, X), outputs(model, X), atol=1e-6)


@pytest.mark.parametrize("suffix", [".mlfast", ".pickle"])
@pytest.mark.parametrize("name", ["LinearRegression-tall", "GroupedModel-LinearRegression"])
def test_a_tall_format_2_model_loses_its_row(name, suffix, tmp_path):
    path, (_, X, y, _) = SAVED / "format-2" / f"{name}{suffix}", special_cases()[name]
    values = np.append(X[:, -3:], y)
    assert values_in(path.read_bytes(), values)
    assert not stored_values(opened(path), values, tmp_path)


def test_grouped_self_tuning_models_of_a_frame_keep_their_intervals():
    """Format 2's release fitted it, and gave these means, deviations and bounds."""
    model = mlfast.load(SAVED / "grouped-frame-format-2.mlfast")
    rows = pd.DataFrame({"a": [0.5, 3.0], "shop": [0, 1], "b": [-1.0, 1.0]})
    intervals = (model.predict_interval(rows, coverage) for coverage in (0.9, 0.999))
    found = np.column_stack([*model.predict(rows, return_std=True), *intervals])
    expected = [
        [0.47728702, 0.092571424, 0.323134714, 0.631439325, 0.23368861, 0.720885429],
        [2.104936723, 0.276538142, 1.60362145, 2.606251997, 1.068371438, 3.141502009],
    ]
    assert_allclose(found, expected, atol=1e-8)


def test_a_model_that_did_not_count_its_rows_says_how_it_counts_weights():
    model, X, y, _ = special_cases()["LinearRegression-tall"]
    found = opened(SAVED / "format-2" / "LinearRegression-tall.mlfast").summary()
    assert_allclose(found.stderr, model.fit(X, y).summary().stderr)
    assert found.frequency_weights
    model, X, y, weights = special_cases()["LinearRegression-weighted"]
    old = opened(SAVED / "format-2" / "LinearRegression-weighted.mlfast")
    with pytest.raises(ValueError, match="did not count its rows"):
        old.summary()
    expected = model.fit(X, y, weights).summary(frequency_weights=True)
    assert_allclose(old.summary(frequency_weights=True).stderr, expected.stderr)


def test_a_pickle_from_a_newer_format_is_refused():
    state = fitted("SVC").__getstate__()
    state["_format"] += 1
    with pytest.raises(ValueError, match="newer mlfast"):
        mlfast.SVC().__setstate__(state)


@pytest.mark.parametrize("source", ["fit", ".mlfast", ".pickle"])
@pytest.mark.parametrize("name", ["SVCCV", "KernelRidgeCV"])
def test_a_search_has_its_best_estimator_however_it_was_stored(name, source, tmp_path):
    search = fitted(name) if source == "fit" else opened(SAVED / "format-1" / f"{name}{source}")
    size, best = len(pickle.dumps(search)), search.best_estimator_
    assert type(best).__name__ == name.removesuffix("CV")
    assert best.get_params().items() >= search.best_params_.items()
    assert len(pickle.dumps(search)) < 1.05 * size  # it is not stored twice
    mlfast.save(best, tmp_path / "best")
    assert_array_equal(outputs(mlfast.load(tmp_path / "best")), outputs(search))
    assert_allclose(outputs(clone(best).fit(X, target_for(best))), outputs(search), atol=1e-2)
    assert not hasattr(clone(search), "best_estimator_")


def test_an_old_calibration_keeps_its_class_weights_in_its_probabilities():
    state = fitted("SVC-probability", class_weight={0: 5}).__getstate__()
    model, stacked = mlfast.SVC(), np.array([1.5, 0.3, 0.0, -0.2])
    state["_formula"] = tuple(state.pop("_kernel").values())
    learned = tuple(name.replace("_kernel", "_formula") for name in state["_learned"])
    model.__setstate__(state | {"_format": 1, "_calibration": stacked, "_learned": learned})
    assert_allclose(model.decision_function(X), model.predict_log_proba(X))
    assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))
