"""A saved model comes back exactly, and a bad file is a ValueError."""

import contextlib
import copy
import hashlib
import io
import json
import os
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from inspect import signature

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mlfast
from mlfast._estimator.saving import SPLITTERS
from mlfast._storage import archive as model_file
from tests.catalogue import LABELS, NAMES, SPARSE, X, fitted, make, outputs, target_for


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("storage") / "model.mlfast"


def reloaded(model, path):
    mlfast.save(model, path)
    return mlfast.load(path)


@cache
def parts(name, is_sparse, path):
    mlfast.save(fitted(name, sparse.csr_array(X) if is_sparse else X), path)
    return model_file.read_archive(path.read_bytes())[:2]


def seal(path, members, compression=zipfile.ZIP_STORED):
    """Write any members under a correct checksum."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        archive.comment = model_file.MARK + bytes(64)
        for name, content in members.items():
            archive.writestr(name, content)
    body = stream.getvalue()[:-64]
    path.unlink(missing_ok=True)  # some file systems flush a file that is overwritten
    path.write_bytes(body + hashlib.sha256(body).hexdigest().encode())


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def seal_parts(path, tree, arrays):
    members = {f"{number}.npy": npy(array) for number, array in enumerate(arrays)}
    seal(path, {"model.json": json.dumps({"format": 3, "model": tree}), **members})


def members_of(model, path):
    mlfast.save(model, path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("name", NAMES)
def test_round_trip(name, path):
    tables = [X, X.astype("f4"), pd.DataFrame(X, columns=list("abcd"))]
    for table in tables + [sparse.csr_matrix(X), sparse.csr_array(X)] * (name in SPARSE):
        model = fitted(name, table)
        expected = outputs(model, table)
        twin = reloaded(model, path)
        assert_array_equal(outputs(twin, table), expected)
        assert repr(twin) == repr(model)
        assert {k: type(v) for k, v in vars(twin).items()} == {
            k: type(v) for k, v in vars(model).items()
        }
    assert vars(reloaded(make(name), path))["_learned"] == ()


GRAM = X @ X.T
TWO_TARGETS = X[:, :2] ** 2


@pytest.mark.parametrize(
    ("name", "parameters", "rows", "y"),
    [
        ("SVC", {"kernel": "precomputed"}, GRAM, LABELS),
        ("SVC-probability", {"kernel": "sigmoid"}, X, LABELS == 1),
        ("SVC", {"class_weight": {0: 0.0}}, X, LABELS),
        ("SVR", {"kernel": "precomputed"}, GRAM, LABELS),
        ("SVR", {"kernel": "linear"}, sparse.csr_array(X), np.ones(len(X))),
        ("SVCCV", {"max_time": 0}, X, LABELS),
        ("KernelRidgeCV", {"max_time": 0}, X, TWO_TARGETS),
        ("KernelRidge", {"landmarks": pd.DataFrame(X[:5])}, X, TWO_TARGETS),
        ("KernelLogisticRegression", {"kernel": "linear"}, X, LABELS == 1),
        ("Ridge", {"fit_intercept": False}, X, TWO_TARGETS),
        ("LinearRegression", {}, np.tile(GRAM, 3), LABELS[:, None]),
        ("GradientDescentRegressor", {"max_iter": 1}, X, TWO_TARGETS),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_less_usual_models(name, parameters, rows, y, path):
    model = make(name, **parameters).fit(rows, y)
    assert_array_equal(outputs(reloaded(model, path), rows), outputs(model, rows))


@pytest.mark.parametrize("classes", [["a", "b", "ç"], [b"a", b"b", b"c"], [0, 1, 2**70]])
@pytest.mark.parametrize("dtype", [None, object])
def test_a_pipeline_with_labels_and_frames(classes, dtype, path):
    table = pd.DataFrame(X, columns=list("abcd"))
    svc = mlfast.SVC(C=np.float32(2), class_weight={classes[0]: 2.0})
    model = make_pipeline(make_pipeline(mlfast.FeatureScaler()), "passthrough", svc)
    model.set_output(transform="pandas").fit(table, np.array(classes, dtype)[LABELS])
    twin = reloaded(model, path)
    assert_array_equal(twin.predict(table), model.predict(table), strict=True)
    assert isinstance(twin[0].transform(table), pd.DataFrame)
    assert twin[-1].get_params() == svc.get_params()
    with pytest.raises(ValueError, match="feature names"):
        twin.predict(table[list("dcba")])


@pytest.mark.parametrize("name", ["FeatureScaler", "LinearRegression", "Ridge"])
def test_a_loaded_model_goes_on_learning(name, path):
    model = make(name).partial_fit(X[:50], LABELS[:50])
    twin = reloaded(model, path).partial_fit(X[50:], LABELS[50:])
    assert_array_equal(outputs(twin), outputs(model.partial_fit(X[50:], LABELS[50:])))


@pytest.mark.parametrize("name", SPLITTERS)
def test_a_search_keeps_its_splitter(name, path):
    given = {"test_fold": [0, 1, 0], "n_splits": 3, "n_groups": 2, "p": 2, "n_repeats": 4}
    names = signature(SPLITTERS[name]).parameters
    cv = SPLITTERS[name](**{key: given[key] for key in given if key in names})
    if "Shuffle" in name:
        cv.random_state = 7
    np.testing.assert_equal(vars(reloaded(mlfast.RidgeCV(cv=cv), path).cv), vars(cv))


@pytest.mark.parametrize("name", ["SVCCV", "LogisticRegressionCV", "RidgeClassifierCV"])
@pytest.mark.parametrize(
    "given",
    [
        {"scoring": make_scorer(recall_score, average="macro")},
        {"cv": list(StratifiedKFold(2).split(X, LABELS))},
        {"cv": StratifiedKFold(2, shuffle=True, random_state=np.random.RandomState(0))},
    ],
    ids=["scorer", "folds", "generator"],
)
def test_a_search_that_lost_its_scorer_or_folds_predicts_and_does_not_refit(name, given, path):
    model = fitted(name, **given)
    twin = reloaded(model, path)
    assert_array_equal(outputs(twin), outputs(model))
    with pytest.raises(ValueError, match="save could not store"):
        twin.fit(X, LABELS)
    twin.set_params(**given).fit(X, LABELS)


def test_what_cannot_be_stored_is_refused_and_the_old_file_stays(tmp_path):
    class Subclass(mlfast.FeatureScaler):
        pass

    path = tmp_path / "model"
    path.write_text("old")
    for model, culprit in [
        (fitted("SVC", kernel=lambda A, B: A @ B.T), r"SVC\.kernel"),
        (fitted("SVC", kernel=lambda A, B: A @ B.T).set_params(kernel="rbf"), "function"),
        (make_pipeline(StandardScaler(), mlfast.SVC()), "StandardScaler"),
        (Subclass(), "Subclass"),
        ({"a": 1}, "dict"),
    ]:
        with pytest.raises(TypeError, match=culprit):
            mlfast.save(model, path)
    assert path.read_text() == "old"


def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mlfast.save(fitted("FeatureScaler"), tmp_path / "model")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_model_can_be_replaced_while_it_is_being_loaded(path):
    """Windows refuses each of the two for as long as the other has the file."""
    model = fitted("FeatureScaler")
    mlfast.save(model, path)
    with ThreadPoolExecutor(1) as pool:
        saves = pool.submit(lambda: [mlfast.save(model, path) for _ in range(30)])
        while not saves.done():
            assert_array_equal(mlfast.load(path).center_, model.center_)
        saves.result()


def test_a_file_that_stays_busy_is_an_error_and_nothing_is_left(tmp_path, monkeypatch):
    def refuse(source, target):
        raise PermissionError(13, "Access is denied")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr("mlfast._storage.archive.BUSY_SECONDS", 0.02)
    monkeypatch.setattr("pathlib.Path.replace", refuse)
    with pytest.raises(PermissionError, match="model"):
        mlfast.save(fitted("FeatureScaler"), tmp_path / "model")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_numpy_can_open_the_file(path):
    model = fitted("FeatureScaler")
    mlfast.save(model, path)
    with np.load(path) as archive:
        node = json.loads(archive["model.json"])["model"]["estimator"]["fitted"]["center_"]
        assert_array_equal(archive[str(node["array"])], model.center_)


def test_every_truncation_and_every_altered_byte_is_noticed(path):
    mlfast.save(fitted("FeatureScaler"), path)
    content = path.read_bytes()
    for i, byte in enumerate(content):
        for damaged in (content[:i], content[:i] + bytes([byte ^ 1]) + content[i + 1 :]):
            with pytest.raises(ValueError, match=r"truncated|altered"):
                model_file.read_archive(damaged)


def test_foreign_and_newer_files(path):
    path.write_bytes(pickle.dumps(fitted("FeatureScaler")))
    with pytest.raises(ValueError, match=r"not written by mlfast\.save"):
        mlfast.load(path)
    seal(path, {"model.json": '{"format": 4}'})
    with pytest.raises(ValueError, match="newer mlfast"):
        mlfast.load(path)


def test_sealed_files_with_bad_members(path):
    good = members_of(fitted("FeatureScaler"), path)
    document = good["model.json"]
    for bad, cause in [
        ({"0.npy": npy(np.array([print], object))}, "array of object"),
        ({"0.npy": good["0.npy"].replace(b"(4,), }" + b" " * 12, b"(4000000000000,), }")}, "shape"),
        ({"model.json": document.replace(b"FeatureScaler", b"show_config")}, "not an estimator"),
        ({"model.json": document.replace(b'"scale_"', b'"transform"')}, "scale_|transform"),
        ({"model.json": b"[" * 100_000}, "malformed"),
    ]:
        seal(path, good | bad)
        with pytest.raises(ValueError, match=f"Cannot load .*({cause})"):
            mlfast.load(path)
    seal(path, good, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        mlfast.load(path)


@pytest.mark.parametrize("name", NAMES)
def test_arrays_that_do_not_fit_together_are_refused(name, path):
    model = fitted(name)
    for key, value in vars(model).items():
        if isinstance(value, np.ndarray) and value.ndim and not key.endswith(("history_", "keys_")):
            tree, arrays = copy.deepcopy(parts(name, False, path))
            number = tree["estimator"]["fitted"][key]["array"]
            arrays[number] = np.concatenate([value, value], axis=-1)
            if arrays[number].size:
                seal_parts(path, tree, arrays)
                with pytest.raises(ValueError, match="inconsistent"):
                    mlfast.load(path)


JUNK = [None, True, -1, 0, 1, 2, 7, 10**30, 0.5, -1e308, "", "rbf", "precomputed", [], [[1]], {}]
JUNK += [{"float": "nan"}, {"array": 0}, {"array": 99}, {"tuple": []}, {"dict": []}]
ARRAY_FAULTS = [
    lambda a: a.ravel()[:0],
    lambda a: np.atleast_1d(a)[1:],
    lambda a: np.atleast_1d(a)[..., 1:],
    lambda a: a.T,
    lambda a: a[None],
    lambda a: np.flip(a),
    lambda a: a.astype("U3"),
    lambda a: np.zeros_like(a),
    lambda a: np.full(a.shape, -1),
    lambda a: np.full(a.shape, 2**31 - 1, "i4"),
    lambda a: np.full(a.shape, 2**62),
    lambda a: np.full(a.shape, 1, "f4"),
    lambda a: np.full(a.shape, np.nan),
]


def slots(node):
    """Yield (container, key) for every value in a JSON tree."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from slots(node[key])


def check_one_mutation(name, is_sparse, data, path):
    tree, arrays = copy.deepcopy(parts(name, is_sparse, path))
    if data.draw(st.booleans()):
        number = data.draw(st.integers(0, len(arrays) - 1))
        arrays[number] = np.asarray(data.draw(st.sampled_from(ARRAY_FAULTS))(arrays[number]))
    else:
        places = list(slots(tree))
        container, key = places[data.draw(st.integers(0, len(places) - 1))]
        if data.draw(st.integers(0, 4)):
            container[key] = data.draw(st.sampled_from(JUNK))
        else:
            del container[key]
    seal_parts(path, tree, arrays)
    try:
        model = mlfast.load(path)
    except ValueError as error:
        assert str(error).startswith("Cannot load")  # noqa: PT017
        return
    # What loads is some model: it predicts, or refuses the rows or a parameter such as n_jobs.
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        assert len(outputs(model)) == len(X)


@settings(max_examples=150)
@given(name=st.sampled_from(NAMES), is_sparse=st.booleans(), data=st.data())
def test_fuzzed_models_under_a_correct_checksum(name, is_sparse, data, path):
    check_one_mutation(name, is_sparse and name in SPARSE, data, path)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=500)
@given(is_sparse=st.booleans(), data=st.data())
def test_fuzzed_models_at_length(name, is_sparse, data, path):
    check_one_mutation(name, is_sparse and name in SPARSE, data, path)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes, and links need a right")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_save_keeps_the_mode_and_follows_a_link(tmp_path, mode):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(mode)
    link.symlink_to("target")
    mlfast.save(fitted("Ridge"), link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == mode
    assert_array_equal(mlfast.load(target).coef_, fitted("Ridge").coef_)


@pytest.mark.parametrize(("name", "error"), [("no/m", FileNotFoundError), ("", IsADirectoryError)])
def test_an_error_names_the_users_path(tmp_path, name, error):
    with pytest.raises(error) as caught:
        mlfast.save(fitted("Ridge"), tmp_path / name)
    assert caught.value.filename == str(tmp_path / name)


WIDE = {"csr_array": [{"array": 0}, {"array": 1}, {"array": 2}, [1, 2**40]]}
EMPTY_ROW = [np.empty(0), np.empty(0, int), np.zeros(2, int)]


@pytest.mark.parametrize(
    ("tree", "arrays", "cause"),
    [
        ({"objects": {"array": 0}}, [np.empty((2**27, 0))], "more rows"),
        ({"tuple": {"array": 0}}, [np.empty((99, 99, 99, 0))], "more rows"),
        *[({kind: WIDE}, EMPTY_ROW, "a list") for kind in ("tuple", "dict", "masked", "objects")],
        ({"objects": [[WIDE]]}, EMPTY_ROW, "array of arrays"),
        ({"pipeline": [["a", WIDE]]}, EMPTY_ROW, "not an estimator"),
        ({"csr_array": [*WIDE["csr_array"][:3], [2**40, 1]]}, EMPTY_ROW, "index pointer"),
        ({"masked": [[0], False, "U99999999"]}, [], "malformed"),
        ({"dict": [[i * (2**61 - 1), 0] for i in range(99)]}, [], "collide"),
    ],
)
def test_a_small_file_cannot_ask_for_much_work(path, tree, arrays, cause):
    seal_parts(path, tree, arrays)
    with pytest.raises(ValueError, match=cause):
        mlfast.load(path)


@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        ("SVC", "intercept_"),
        ("SVC-linear", "coef_"),
        ("SVR", "dual_coef_"),
        ("OneClassSVM", "support_vectors_"),
        ("KernelRidge", "dual_coef_"),
        ("KernelLogisticRegression", "landmarks_"),
        ("LandmarkFeatures", "landmarks_"),
        ("Ridge", "coef_"),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_changed_attribute_reaches_the_live_model_and_its_copy(name, attribute, form, path):
    model = fitted(name, form(X))
    before = outputs(model)
    setattr(model, attribute, getattr(model, attribute) * 2)
    assert not np.array_equal(outputs(model), before)
    value = getattr(model, attribute)
    with contextlib.suppress(ValueError):  # read-only
        value *= 3
    assert_array_equal(outputs(model), outputs(reloaded(model, path)))


def test_string_dtype_labels(path):
    labels = np.array(["a", "b", "ç"], np.dtypes.StringDType())[LABELS]
    model = reloaded(mlfast.SVC().fit(X, labels), path)
    assert model.predict(X).tolist() == model.classes_[fitted("SVC").predict(X)].tolist()
    assert model.score(X, labels) == fitted("SVC").score(X, LABELS)


def test_a_logistic_fit_starts_from_a_list_and_needs_no_intercept():
    solved, model = fitted("LogisticRegression"), make("LogisticRegression", warm_start=True)
    model.coef_ = solved.coef_.tolist()
    np.testing.assert_allclose(model.fit(X, LABELS).coef_, solved.coef_, atol=1e-4)
    model.coef_ = np.full(model.coef_.shape, np.nan)
    with pytest.raises(ValueError, match="coef_"):
        model.fit(X, LABELS)


@pytest.mark.parametrize("warm_start", [True, False])
@pytest.mark.parametrize("name", ["GradientDescentRegressor", "LogisticRegression"])
def test_a_fit_from_given_coefficients_is_saved(name, warm_start, path):
    solved, model = fitted(name), make(name, warm_start=warm_start)
    model.coef_, model.intercept_ = solved.coef_, solved.intercept_
    model.fit(X, target_for(model))
    assert (model.n_iter_ < solved.n_iter_) == warm_start
    assert_array_equal(outputs(reloaded(model, path)), outputs(model))
