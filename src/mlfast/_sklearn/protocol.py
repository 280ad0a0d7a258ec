"""What mlfast's own estimators need of scikit-learn's private names, in any of its releases.

tests/estimator/test_callbacks.py fails if one of the names changes.
"""

from copy import copy
from inspect import signature
from typing import Any

from sklearn import get_config
from sklearn.utils import metadata_routing

CALLBACKS = "_skl_callbacks"
# What scikit-learn sets on an estimator for the length of one fit.
FIT_IN_PROGRESS = ("_callback_fit_ctx", "_skl_callbacks_to_teardown")
# From 1.10, estimators can request weights by default, and route metadata to their callbacks.
AutoRequestMixin: Any = getattr(metadata_routing, "AutoRequestMixin", object)


def unless_unset(value: Any, default: Any) -> Any:
    """Read the words that scikit-learn's `get_params` gives for a parameter that it is changing."""
    return default if isinstance(value, str) and value in ("deprecated", "warn") else value


def output_container(estimator: Any) -> Any:
    """Return what `set_output(transform=...)` was given, or None."""
    return getattr(estimator, "_sklearn_output_config", {}).get("transform")


def metric_of(scorer: Any) -> Any:
    """Return the metric that a scorer was made from, or else the scorer."""
    return getattr(scorer, "_score_func", scorer)


def with_labels(scorer: Any, labels: Any) -> Any:
    """Return a scorer whose metric knows every class, also on rows that lack some."""
    if metric_of(scorer) is scorer or "labels" not in signature(metric_of(scorer)).parameters:
        return scorer
    scorer = copy(scorer)
    scorer._kwargs = {"labels": labels} | scorer._kwargs
    return scorer


def own_request(routing: Any) -> Any:
    """Return the part of an estimator's metadata routing that its own methods consume."""
    return getattr(routing, "_self_request", routing)


def open_callbacks(estimator: Any, max_subtasks: int | None) -> Any:
    """Set up the estimator's callbacks, and return the context of its fit."""
    return estimator._init_callback_context(max_subtasks=max_subtasks)


def hook_metadata(estimator: Any, method: str, weights: Any, others: dict[str, Any]) -> Any:
    """Return the metadata for the hooks at a task's beginning, and for those at its end."""
    given = others if weights is None else others | {"sample_weight": weights}
    routing = get_config()["enable_metadata_routing"]
    if routing and given and AutoRequestMixin is not object:
        routed = metadata_routing.process_routing(estimator, method, **given)["callback"]
        return routed["on_fit_task_begin"], routed["on_fit_task_end"]
    if others:
        raise TypeError(f"{method}() got an unexpected keyword argument {next(iter(others))!r}.")
    return (None, None) if routing or not given else (given, given)
