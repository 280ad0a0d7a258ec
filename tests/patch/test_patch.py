"""Under the patch a program gets what scikit-learn gives it, and mlfast does the work."""

import copy
import logging
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model as linear
from sklearn.base import clone, is_classifier
from sklearn.decomposition import KernelPCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.neighbors import KernelDensity
from sklearn.svm import SVC, SVR, LinearSVC, OneClassSVM
from sklearn.utils import check_random_state

import mlfast
from tests.catalogue import METHODS
from tests.patch.plugin import serve_slow_calls

# scikit-learn 1.10 has deprecated C, and 1.9 warns of its searches' coming defaults.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 5)) * (RNG.random((150, 5)) < 0.8)
TARGETS = np.exp(X[:, 0] / 3 + RNG.normal(0, 0.2, 150))
LABELS = np.array([*"abc"])[np.digitize(X[:, 1] + RNG.normal(0, 0.5, 150), [-0.5, 0.5])]
WEIGHTS = RNG.uniform(0.5, 2, 150)
GLOBAL = check_random_state(None)
TIGHT = {"tol": 1e-9}
LONG = TIGHT | {"max_iter": 100_000}
# Each model, and whether it has only two classes, or several targets.
MODELS = {
    "LinearRegression": (linear.LinearRegression(), "several"),
    "LinearRegression-positive": (linear.LinearRegression(positive=True), ""),
    "Ridge": (linear.Ridge(**TIGHT), ""),
    "Ridge-alphas": (linear.Ridge(np.array([1, 30]), fit_intercept=False, **TIGHT), "several"),
    "RidgeCV": (linear.RidgeCV(store_cv_results=True, alpha_per_target=True), "several"),
    "RidgeClassifier": (linear.RidgeClassifier(class_weight="balanced", **TIGHT), "two"),
    "RidgeClassifierCV": (linear.RidgeClassifierCV(), ""),
    "Lasso": (linear.Lasso(0.02, **LONG), ""),
    "ElasticNet": (linear.ElasticNet(0.02, **LONG), "several"),
    "LassoCV": (linear.LassoCV(alphas=4, cv=2, **LONG), ""),
    "ElasticNetCV": (linear.ElasticNetCV(l1_ratio=[0.2, 1], alphas=3, cv=2, **LONG), ""),
    "Logistic": (linear.LogisticRegression(class_weight={"a": 3}, **LONG), ""),
    "Logistic-saga": (linear.LogisticRegression(l1_ratio=0.5, solver="saga", **LONG), "two"),
    "Logistic-liblinear": (linear.LogisticRegression(solver="liblinear", **LONG), "two"),
    "LogisticCV": (linear.LogisticRegressionCV(Cs=[0.01, 1], cv=2, **LONG), ""),
    "Poisson": (linear.PoissonRegressor(alpha=0, **LONG), ""),
    "Gamma": (linear.GammaRegressor(fit_intercept=False, **LONG), ""),
    "Tweedie": (linear.TweedieRegressor(power=1.5, **LONG), ""),
    "Quantile": (linear.QuantileRegressor(quantile=0.3, alpha=0.02), ""),
    "LinearSVC": (LinearSVC(class_weight={"a": 3}, intercept_scaling=2, **LONG), ""),
    "SVC": (SVC(class_weight="balanced", decision_function_shape="ovo", **TIGHT), ""),
    "SVC-linear": (SVC(kernel="linear", **TIGHT), "two"),
    "SVR": (SVR(kernel="poly", coef0=1, degree=2, **TIGHT), ""),
    "OneClassSVM": (OneClassSVM(**TIGHT), ""),
    "KernelRidge": (KernelRidge(kernel="rbf"), "several"),
    "KernelRidge-laplacian": (KernelRidge(kernel="laplacian"), ""),
    "KernelRidge-linear": (KernelRidge(), ""),
    "KernelPCA": (KernelPCA(3, kernel="rbf", fit_inverse_transform=True), ""),
    "KernelDensity": (KernelDensity(bandwidth="scott"), ""),
}
FORMS = {
    "array": lambda rows: rows,
    "float32": lambda rows: rows.astype(np.float32),
    "frame": lambda rows: pd.DataFrame(rows, columns=[*"abcde"]),
    "sparse": sparse.csr_matrix,
}
# These count or time a solver's steps.
OWN_VALUES = ("n_iter_", "_num_iter", "dual_gap_")


@pytest.fixture(autouse=True)
def unpatched():
    yield
    mlfast.unpatch_sklearn()


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "mlfast.patch")
    return caplog


def fitted(name, rows, weights=None):
    model, kind = MODELS[name]
    y = (
        np.column_stack([TARGETS, X[:, 2]])
        if kind == "several"
        else TARGETS.astype(rows_type(rows))
    )
    if is_classifier(model):
        y = LABELS == "a" if kind == "two" else LABELS
    return clone(model).fit(rows, y, **{} if name == "KernelPCA" else {"sample_weight": weights})


def rows_type(rows):
    return getattr(rows, "dtype", float)


def results(model, rows):
    # A row on the boundary of one class may go either way.
    methods = [each for each in METHODS if (each, type(model)) != ("predict", OneClassSVM)]
    found = {each: getattr(model, each)(rows) for each in methods if hasattr(model, each)}
    return found | vars(model)


def assert_alike(ours, theirs, tolerance, where):
    assert type(ours) is type(theirs), where
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), where
        for key in theirs:
            assert_alike(ours[key], theirs[key], np.inf if key in OWN_VALUES else tolerance, key)
    elif sparse.issparse(theirs):
        assert_alike(ours.toarray(), theirs.toarray(), tolerance, where)
    elif isinstance(theirs, np.ndarray | np.number | float):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
        if theirs.dtype.kind == "f":
            assert_allclose(ours, theirs, rtol=0, atol=min(tolerance, 1e9), err_msg=where)
        elif tolerance < np.inf:
            assert_array_equal(ours, theirs, err_msg=where)
    elif hasattr(theirs, "K_fit_rows_"):
        assert_alike(vars(ours), vars(theirs), tolerance, where)


@pytest.mark.parametrize("name", MODELS)
def test_attributes_and_results_are_scikit_learns(name, log, monkeypatch):
    for form, weights in zip(FORMS, [WEIGHTS, None, None, WEIGHTS], strict=True):
        if form == "sparse" and name.startswith(("LinearRegression", "KernelDensity", "KernelPCA")):
            continue
        rows = FORMS[form](X)
        GLOBAL.seed(0)
        with warnings.catch_warnings(action="ignore"):  # float32 cannot reach that tol
            expected = results(fitted(name, rows, weights), rows)
        next_draw = GLOBAL.random()
        serve_slow_calls(monkeypatch.setattr)
        GLOBAL.seed(0)
        log.clear()
        model = fitted(name, rows, weights)
        assert_alike(results(model, rows), expected, 5e-3 if form == "float32" else 2e-4, form)
        assert GLOBAL.random() == next_draw
        assert "ran in mlfast" in log.text
        assert "runs in scikit-learn" not in log.text.replace("runs in scikit-learn: LIBLINEAR", "")
        assert b"mlfast" not in pickle.dumps(model)
        mlfast.unpatch_sklearn()


@pytest.mark.parametrize("function", [rbf_kernel, laplacian_kernel])
def test_a_function_that_was_imported_earlier_gains(function, log):
    for form in FORMS.values():
        for sides in [(form(X),), (form(X[:9]), form(X), 0.7)]:
            expected = function(*sides)
            mlfast.patch_sklearn()
            assert_alike(function(*sides), expected, 1e-6, function.__name__)
            mlfast.unpatch_sklearn()
    assert log.messages == [f"{function.__name__} ran in mlfast"] * 8


def test_dependent_columns_get_the_solution_of_least_norm(log):
    rows = np.column_stack([X, 3 * X[:, 0], X[:, 1] * 1e-9])
    expected = results(linear.LinearRegression().fit(rows, TARGETS), rows)
    mlfast.patch_sklearn()
    assert_alike(results(linear.LinearRegression().fit(rows, TARGETS), rows), expected, 1e-9, "")
    assert log.messages == ["LinearRegression.fit ran in mlfast"]


@pytest.mark.parametrize(
    ("model", "rows", "reason"),
    [
        (linear.LogisticRegression(max_iter=2), X, "stop the solver early"),
        (SVC(kernel="sigmoid"), X, "several optima"),
        (linear.Ridge(solver="sag", random_state=0), X, "another solver"),
        (linear.LinearRegression(), np.tile(X, 40), "more than one best fit"),
        (linear.QuantileRegressor(), X, "more than one best fit"),
        (LinearSVC(), X + 1e5, "offset"),
        (KernelRidge(), X + 1e4, "offset"),
        (linear.RidgeClassifier(), X.astype(np.float16), "float16"),
    ],
)
def test_a_declined_call_is_scikit_learns_to_the_bit(model, rows, reason, log):
    y = LABELS if is_classifier(model) else TARGETS
    found = []
    for switch in (mlfast.unpatch_sklearn, mlfast.patch_sklearn):
        switch()
        with warnings.catch_warnings(record=True, action="always") as caught:
            found.append(
                (pickle.dumps(clone(model).fit(rows, y)), [each.category for each in caught])
            )
    assert found[0] == found[1]
    assert reason in log.text
    assert (ConvergenceWarning in found[1][1]) == ("early" in reason)


@pytest.mark.parametrize("name", MODELS)
def test_errors_are_scikit_learns(name):
    for rows, weights in [(np.where(X > 2, np.nan, X), None), (X[:, 0], None), (X, WEIGHTS[1:])]:
        if name == "KernelPCA" and weights is not None:
            continue
        messages = []
        for switch in (mlfast.unpatch_sklearn, mlfast.patch_sklearn):
            switch()
            with pytest.raises((ValueError, IndexError)) as caught:
                fitted(name, rows, weights)
            messages.append((caught.type, str(caught.value), caught.value.__context__))
        assert messages[0][:2] == messages[1][:2]
        assert type(messages[0][2]) is type(messages[1][2])


def test_a_subclass_gains_unless_it_has_its_own_kernel(log):
    class Plain(KernelRidge):
        pass

    class Doubled(KernelRidge):
        def _get_kernel(self, X, Y=None):
            return 2 * super()._get_kernel(X, Y)

    mlfast.patch_sklearn()
    plain, doubled = Plain(alpha=0.5).fit(X, TARGETS), Doubled().fit(X, TARGETS)
    assert_allclose(doubled.predict(X), plain.predict(X), atol=1e-9)
    assert "Plain.fit ran in mlfast" in log.messages
    assert "Doubled.fit runs in scikit-learn: Doubled overrides _get_kernel" in log.messages


def test_predictions_follow_attributes_that_are_changed(monkeypatch):
    serve_slow_calls(monkeypatch.setattr)
    model = SVR().fit(X, TARGETS)
    before = model.predict(X)
    model._intercept_ += 1
    assert_allclose(copy.deepcopy(model).predict(X), before + 1)


def test_one_class_flags_about_as_many_of_its_own_rows():
    rows = np.random.default_rng(1).normal(size=(600, 6))
    expected = np.mean(OneClassSVM(gamma=1, nu=0.1).fit_predict(rows) < 0)
    mlfast.patch_sklearn()
    found = np.mean(OneClassSVM(gamma=1, nu=0.1).fit_predict(rows) < 0)
    assert found == pytest.approx(expected, abs=0.1)
    assert expected > 0.2


def test_a_density_keeps_the_metric_of_its_fit():
    model = KernelDensity(metric="manhattan").fit(X).set_params(metric="euclidean")
    expected = model.score_samples(X)
    mlfast.patch_sklearn()
    assert_array_equal(model.score_samples(X), expected)


def test_a_module_runs_patched_too():
    command = [sys.executable, "-m", "mlfast", "-m", "json.tool", "--compact"]
    assert subprocess.check_output(command, input="[1, 2]", text=True) == "[1,2]\n"


def test_concurrent_fits_equal_serial_ones(monkeypatch):
    serve_slow_calls(monkeypatch.setattr)

    def outcome(name):
        return pickle.dumps([fitted(name, X, WEIGHTS)])

    names = [name for name in MODELS if name != "KernelDensity"] * 2  # its tree has padding
    with ThreadPoolExecutor(8) as pool:
        found = [pickle.loads(each)[0] for each in pool.map(outcome, names)]
    for name, model in zip(names, found, strict=True):
        assert_alike(results(model, X), results(fitted(name, X, WEIGHTS), X), 0, name)


def steps_of_a_lasso():
    return linear.Lasso(0.01).fit(X + X[:, :1], TARGETS).n_iter_


def test_joblibs_workers_gain_only_while_the_patch_is_on():
    def in_workers():
        return joblib.Parallel(2)(joblib.delayed(steps_of_a_lasso)() for _ in range(4))

    own = steps_of_a_lasso()
    mlfast.patch_sklearn()
    assert in_workers() == [1] * 4 != [own] * 4
    mlfast.unpatch_sklearn()
    assert in_workers() == [own] * 4


@pytest.mark.parametrize("version", ["1.11.0", "1.10.dev0", "2.9.0"])
def test_an_untested_release_is_left_alone(version, log, monkeypatch):
    monkeypatch.setattr(sklearn, "__version__", version)
    with pytest.warns(RuntimeWarning, match=f"not patched scikit-learn {version}") as caught:
        mlfast.patch_sklearn()
    SVC().fit(X, LABELS)
    assert (len(caught), log.messages) == (1, [])


def test_a_script_runs_as_python_would_run_it_but_patched(tmp_path):
    (tmp_path / "neighbour.py").write_text("import mlfast\nfrom mlfast import *\n")
    (tmp_path / "job.py").write_text(
        "import atexit, logging, pickle, sys\nimport neighbour\nfrom sklearn.svm import SVC\n"
        "logging.basicConfig(level='DEBUG')\nSVC().fit([[0], [1]], [0, 1])\n"
        "class Own: pass\natexit.register(lambda: print(pickle.dumps(Own())))\n"
        "print(__name__, __file__, __package__, sys.argv)\nsys.exit(3)\n"
    )
    plain, patched = (
        subprocess.run(
            [sys.executable, *start, tmp_path / "job.py", "-h"], capture_output=True, text=True
        )
        for start in ([], ["-m", "mlfast"])
    )
    assert (patched.returncode, patched.stdout) == (3, plain.stdout)
    assert "Own" in plain.stdout
    assert ("ran in mlfast" in plain.stderr, "ran in mlfast" in patched.stderr) == (False, True)


@pytest.mark.parametrize("shape", [(9, 0), (0, 3)])
def test_an_empty_table_gets_the_error_of_scikit_learn(shape):
    models = [linear.LinearRegression(), linear.Ridge(), linear.RidgeCV(), linear.Lasso()]
    models += [linear.LassoCV(), linear.LogisticRegression(), linear.PoissonRegressor()]
    models += [LinearSVC(), SVC(), SVR(), KernelRidge(), KernelPCA(), KernelDensity()]
    mlfast.patch_sklearn()
    try:
        for model in models:
            with pytest.raises(ValueError, match="Found array with 0"):
                model.fit(np.empty(shape), np.arange(shape[0]) % 2)
    finally:
        mlfast.unpatch_sklearn()


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_libsvm_can_predict_with_a_large_fit_of_three_classes(kernel):
    rows = np.random.default_rng(0).normal(size=(3000, 4))
    mlfast.patch_sklearn()
    model = SVC(kernel=kernel).fit(rows, np.digitize(rows[:, 0] + rows[:, 1] ** 2, [0, 1]))
    labels = model.predict(rows)
    assert model.predict(rows[:1]) == labels[0]
    mlfast.unpatch_sklearn()
    assert_array_equal(model.predict(rows), labels)
