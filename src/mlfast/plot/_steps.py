"""The estimators that a pipeline or a search holds."""

from typing import Any


def steps_of(model: Any) -> list[Any]:
    """Return the fitted estimators inside any pipelines and searches, in order."""
    model = getattr(model, "best_estimator_", model)
    if not hasattr(model, "steps"):
        return [] if model in (None, "passthrough") else [model]
    return [inner for _, step in model.steps for inner in steps_of(step)]
