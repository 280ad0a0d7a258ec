"""Every estimator keeps scikit-learn's protocol, and every public name documents its arguments."""

import inspect
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import mlfast
from tests.catalogue import (
    NAMES,
    SUPERVISED,
    X,
    draws_rows,
    fitted,
    make,
    outputs,
    takes,
    target_for,
)

TRANSFORMERS = [name for name in NAMES if hasattr(make(name), "transform")]
# A model that draws rows at random cannot equal one on repeated rows. Searches get fixed folds.
CHECKED = [make(name) for name in NAMES if name.endswith("CV") or not draws_rows(name)]


@estimator_checks.parametrize_with_checks(CHECKED)
def test_estimator_checks(estimator, check):
    if "sample_weight_equivalence" in repr(check) and takes(estimator, "tol"):
        estimator = clone(estimator).set_params(tol=1e-10)  # they compare seven digits
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_column_name_check(name):
    model = make(name)
    estimator_checks.check_dataframe_column_names_consistency(type(model).__name__, model)


@pytest.mark.parametrize("name", TRANSFORMERS)
@pytest.mark.parametrize(
    "check",
    [
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_set_output_transform_polars",
    ],
)
@pytest.mark.filterwarnings("ignore:X .* feature names, but")  # they mix frames and arrays
def test_transformer_checks(name, check):
    model = make(name)
    getattr(estimator_checks, check)(type(model).__name__, model)


def test_the_catalogue_has_every_estimator():
    public = {name for name in mlfast.__all__ if hasattr(getattr(mlfast, name), "fit")}
    assert public == {name.partition("-")[0] for name in NAMES}


@pytest.mark.parametrize("name", NAMES)
def test_pickle_and_clone_give_the_same_bits(name):
    model = fitted(name)
    expected = outputs(model)
    assert_array_equal(outputs(pickle.loads(pickle.dumps(model))), expected)
    assert_array_equal(outputs(clone(model).fit(X, target_for(model))), expected)


@pytest.mark.parametrize("name", SUPERVISED)
@pytest.mark.parametrize(("frame", "output"), [(pd.DataFrame, "pandas"), (pl.DataFrame, "polars")])
def test_search_over_a_pipeline_of_frames(name, frame, output):
    y = target_for(make(name))
    pipeline = make_pipeline(mlfast.FeatureScaler(), make(name))
    grid = {"featurescaler__scale": ["std", "range"]}
    plain = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    table = frame(dict(zip("abcd", X.T, strict=True)))
    framed = clone(plain).set_params(estimator=clone(pipeline).set_output(transform=output))
    framed.fit(table, y)
    assert list(framed.best_estimator_[-1].feature_names_in_) == list("abcd")
    np.testing.assert_allclose(framed.predict(table), plain.predict(X), atol=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_every_parameter_is_checked_and_named(name):
    for parameter in make(name).get_params(deep=False):
        with pytest.raises((ValueError, TypeError), match=parameter):
            fitted(name, **{parameter: object()})


def documented(docstring, section):
    """Return the names in one section of a NumPy-style docstring, in order."""
    found = re.search(rf"^{section}\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", docstring, re.M | re.S)
    entries = re.findall(r"^(\w[\w, ]*?)(?: :.*)?$", found[1], re.M) if found else []
    return [name for entry in entries for name in entry.split(", ")]


@pytest.mark.parametrize("name", mlfast.__all__)
def test_docstrings_match_signatures(name):
    public = getattr(mlfast, name)
    assert inspect.getdoc(public)
    if inspect.isfunction(public) or hasattr(public, "fit"):
        parameters = inspect.signature(public).parameters
        assert sorted(documented(inspect.getdoc(public), "Parameters")) == sorted(parameters)
    for method_name, method in inspect.getmembers(public, inspect.isfunction):
        if method_name[0] != "_" and method.__module__.startswith("mlfast"):
            assert inspect.getdoc(method), method_name
            if listed := documented(inspect.getdoc(method), "Parameters"):
                assert listed == list(inspect.signature(method).parameters)[1:], method_name


@pytest.mark.parametrize("name", NAMES)
def test_fitted_attributes_are_documented(name):
    model = fitted(name)
    public = {key for key in vars(model) if key.endswith("_") and not key.startswith("_")}
    assert public <= {*documented(inspect.getdoc(model), "Attributes"), "n_features_in_"}
