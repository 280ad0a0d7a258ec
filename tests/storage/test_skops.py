"""skops stores mlfast's estimators beside scikit-learn's steps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import mlfast
from tests.catalogue import LABELS, NAMES, TARGETS, X, make, outputs, target_for

skops = pytest.importorskip("skops.io")

TABLE = pd.DataFrame(
    {"kind": np.array([*"abc"])[LABELS], "x": np.where(X[:, 0] > 1, np.nan, X[:, 1])}
)


def reloaded(model):
    content = skops.dumps(model)
    types = skops.get_untrusted_types(data=content)
    assert all(name.startswith(("mlfast.", "sklearn.", "numpy.")) for name in types)
    return skops.loads(content, trusted=types)


def behind_scikit_learn(model):
    prepare = make_column_transformer((OneHotEncoder(), ["kind"]), (SimpleImputer(), ["x"]))
    return make_pipeline(prepare, model)


@pytest.mark.parametrize("name", NAMES)
def test_a_pipeline_gives_the_same_bits(name):
    model = behind_scikit_learn(make(name)).fit(TABLE, target_for(make(name)))
    expected = outputs(model, TABLE)  # which also fills the caches that must not be stored
    assert_array_equal(outputs(reloaded(model), TABLE), expected)


def test_a_pipeline_for_each_group():
    table = TABLE.assign(key=np.where(X[:, 2] > 0, "p", "q"))
    model = mlfast.GroupedModel(behind_scikit_learn(mlfast.Ridge()), "key").fit(table, TARGETS)
    assert_array_equal(reloaded(model).predict(table), model.predict(table))
