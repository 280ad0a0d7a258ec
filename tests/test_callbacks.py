"""Callbacks, the progress bar and max_time, on every estimator that iterates."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catalogue import (
    LABELS,
    NAMES,
    TARGETS,
    WEIGHTS,
    X,
    fitted,
    make,
    names_taking,
    outputs,
    target_for,
)
from numpy.testing import assert_array_equal
from sklearn import callback, config_context
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

import mlfast

# Kernel ridge solves small problems directly, in one step that nothing can stop.
ITERATIVE = [name for name in names_taking("max_time") if not name.startswith("KernelRidge")]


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
    y = rng.integers(0, 3, len(rows))
    model.fit(rows, y if is_classifier(model) else y + rows[:, 0])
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
    pipeline.fit(X, LABELS if is_classifier(pipeline) else TARGETS)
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
