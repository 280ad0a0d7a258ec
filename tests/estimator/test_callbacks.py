"""Callbacks, the progress bar and max_time, on every estimator that iterates."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_array_equal
from sklearn import callback, config_context
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer, max_error, r2_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import mlfast
from mlfast._sklearn import protocol
from tests.catalogue import (
    LABELS,
    NAMES,
    TARGETS,
    WEIGHTS,
    X,
    fitted,
    in_domain,
    make,
    names_taking,
    outputs,
    target_for,
)

# Kernel ridge solves small problems directly, in one step that nothing can stop.
# The others solve these tables in one step.
ONE_STEP = ("KernelRidge", "Lasso", "ElasticNet")
ITERATIVE = [name for name in names_taking("max_time") if not name.startswith(ONE_STEP)]


class Recorder(callback.FitCallback):
    def __init__(self, on_iteration=lambda context: False):
        self.events = []
        self.on_iteration = on_iteration

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(f"end {context.task_name}")
        self.fitted_estimator = fitted_estimator
        return context.task_name == "iteration" and self.on_iteration(context)

    def teardown(self, estimator, context):
        self.events.append("teardown")


def fit_long(model):
    """Fit on enough rows and features that every solver reports before it is done."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1500, 40)) @ rng.normal(size=(40, 40))
    y = (rows[:, :3] + rng.normal(0, 5, (len(rows), 3))).argmax(axis=1)
    model.fit(rows, y if is_classifier(model) else in_domain(model, y + rows[:, 0]))
    return outputs(model, rows[:20])


@pytest.mark.parametrize("name", NAMES)
def test_watching_does_not_change_the_model(name, capsys):
    recorder = Recorder()
    model = make(name, verbose=True, max_time=1e6).set_callbacks(recorder)
    model.fit(X, target_for(model))
    assert recorder.events[:2] == ["setup", "begin fit"]
    assert recorder.events[-2:] == ["end fit", "teardown"]
    assert ("100%" in capsys.readouterr().err) == hasattr(model, "verbose")
    expected = outputs(fitted(name))
    assert capsys.readouterr() == ("", "")
    assert_array_equal(outputs(model), expected)
    assert_array_equal(outputs(recorder.fitted_estimator), expected)


@pytest.mark.parametrize("name", ITERATIVE)
def test_a_callback_stops_a_fit_in_another_thread(name):
    recorder = Recorder(lambda context: context.n_iter >= 0 and context.residual >= 0)
    model = make(name).set_callbacks(recorder)
    with ThreadPoolExecutor(1) as pool:
        assert np.isfinite(pool.submit(fit_long, model).result()).all()
    assert recorder.events.count("end iteration") == 1
    assert not model.converged_


@pytest.mark.parametrize("name", ITERATIVE)
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_error_in_a_callback_leaves_the_earlier_model(name, error):
    def fail(context):
        raise error

    model, recorder = fitted(name), Recorder(fail)
    with pytest.raises(error):
        fit_long(model.set_callbacks(recorder))
    assert recorder.events[-1] == "teardown"
    assert_array_equal(outputs(model), outputs(fitted(name)))


@pytest.mark.parametrize("name", ITERATIVE)
@pytest.mark.parametrize("limit", [{"max_time": 1e-9}, {"max_iter": 1}])
def test_a_limit_warns_once_and_leaves_a_usable_model(name, limit):
    model = make(name, **limit)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))) as caught:  # noqa: SIM117
        with ThreadPoolExecutor(1) as pool:
            assert np.isfinite(pool.submit(fit_long, model).result()).all()
    assert len(caught) == 1
    assert not model.converged_


@pytest.mark.parametrize("name", names_taking("max_time"))
def test_a_pipeline_passes_its_callbacks_on(name):
    class Propagated(Recorder, getattr(callback, "AutoPropagatedCallbackMixin", object)):
        max_propagation_depth = None

    recorder = Propagated()
    pipeline = make_pipeline(mlfast.FeatureScaler(), make(name)).set_callbacks(recorder)
    pipeline.fit(X, LABELS if is_classifier(pipeline) else in_domain(pipeline[-1], TARGETS))
    assert recorder.events.count("setup") == recorder.events.count("teardown") == 1
    assert recorder.events.count("begin fit") == recorder.events.count("end fit") == 3
    assert not any("callback" in key for key in vars(pipeline[-1]))


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_a_model_that_has_callbacks(routing):
    with config_context(enable_metadata_routing=routing):
        model = mlfast.SVC().set_callbacks(Recorder())
        if routing:
            model.set_fit_request(sample_weight=True)
        weights = {"sample_weight" if routing else "svc__sample_weight": WEIGHTS}
        make_pipeline(model).fit(X, LABELS, **weights)
    assert_array_equal(outputs(model), outputs(mlfast.SVC().fit(X, LABELS, WEIGHTS)))


def test_scikit_learns_private_names_are_still_these():
    model = mlfast.FeatureScaler()
    for step, names in [
        (lambda: model.set_callbacks(Recorder()), {protocol.CALLBACKS}),
        (lambda: protocol.open_callbacks(model, 0), {*protocol.FIT_IN_PROGRESS}),
    ]:
        before = set(vars(model))
        step()
        assert set(vars(model)) - before == names
    assert protocol.output_container(model.set_output(transform="polars")) == "polars"
    assert protocol.metric_of(get_scorer("neg_max_error")) is max_error
    assert "sample_weight" in protocol.own_request(model.get_metadata_routing()).fit.requests
    assert (protocol.AutoRequestMixin is object) == sklearn.__version__.startswith("1.9.")


def test_an_unknown_argument_is_refused_with_callbacks_too():
    with pytest.raises(TypeError, match="X_val"):
        mlfast.Ridge().set_callbacks(Recorder()).fit(X, TARGETS, X_val=X)


from_1_10 = pytest.mark.skipif(sklearn.__version__.startswith("1.9."), reason="new in 1.10")


@from_1_10
def test_weights_are_requested_as_by_scikit_learns_own_estimators():
    with config_context(enable_metadata_routing=True):
        ours, theirs = (
            cross_val_score(kind(gamma=0.5), X, TARGETS, params={"sample_weight": 1 + WEIGHTS})
            for kind in (mlfast.SVR, sklearn.svm.SVR)
        )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@from_1_10
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("name", ["Ridge", "SVR", "KernelRidgeCV"])
def test_a_scoring_monitor_gets_weights_and_validation_rows(name, routing):
    extra = {"X_val": X[:50], "y_val": TARGETS[:50]} if routing else {}
    with config_context(enable_metadata_routing=routing):
        monitor = callback.ScoringMonitor(
            scoring_train="r2", scoring_val="r2" if routing else "no_val_score"
        )
        model = make(name).set_callbacks(monitor)
        fitter = make_pipeline(model) if routing else model
        fitter.fit(X, TARGETS, sample_weight=WEIGHTS, **extra)
    log, predictions = monitor.get_logs(), model.predict(X)
    weighted = r2_score(TARGETS, predictions, sample_weight=WEIGHTS)
    assert log.train_scores[0]["r2"] == pytest.approx(weighted)
    if routing:
        assert log.val_scores[0]["r2"] == pytest.approx(r2_score(TARGETS[:50], predictions[:50]))
