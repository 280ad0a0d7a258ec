"""Bring a stored estimator from any released format to the present one.

`load` and unpickling both come through here. A step sees only the fitted attributes, and goes by
their names, so that it serves a user's subclass too. It spells out the fields of its own two
formats, and imports nothing that a later format could change.
"""

from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from mlfast._storage.old_intervals import tabulate_the_errors

Fitted: TypeAlias = dict[str, Any]


def _name_the_fields(fitted: Fitted) -> None:
    """Format 1 kept private state in tuples and stacked arrays."""
    function = fitted.pop("_function", None)
    if "_formula" in fitted:
        fitted["_kernel"] = _named("name gamma degree coef0", fitted.pop("_formula"))
        if function is not None:
            fitted["_kernel"]["function"] = function
    elif "whitening_" in fitted:  # LandmarkFeatures, which had only one kernel
        fitted["_kernel"] = {"name": "rbf", "gamma": fitted.get("gamma_"), "degree": 3, "coef0": 0}
    if fitted.get("_moments") is not None:
        weight, (unit, origin, offset), matrix, rooted = fitted["_moments"]
        values = weight, unit, origin, offset, matrix, rooted
        fitted["_moments"] = _named("weight unit origin offset matrix rooted", values)
    if (stacked := fitted.get("_calibration")) is not None:
        # Its probabilities already had the class weights in them, so there are none left to apply.
        parts = float(stacked[0]), stacked[1:], np.zeros(len(stacked) - 1)
        fitted["_calibration"] = _named("slope biases log_weights", parts)
    if "_statistics" in fitted:
        fields = "weight low high anchor offset std epsilon"
        fitted["_statistics"] = _named(fields, fitted["_statistics"])


def _named(fields: str, values: Any) -> dict[str, Any]:
    return dict(zip(fields.split(), values, strict=True))


def _forget_the_rows(fitted: Fitted) -> None:
    """Format 2 took moments about a training row, did not count rows, and kept those of weight 0.

    The other rows of a wide fit stay, so that its `partial_fit` can go on.
    """
    if fitted.get("_moments") is not None:
        fitted["_moments"] = _about_the_mean(fitted["_moments"]) | {"n_rows": np.nan}
    if "_stages" in fitted:
        fitted["_stages"] = [
            stage | {"batch": _groups_about_their_means(stage["batch"])}
            for stage in fitted["_stages"]
        ]
    rows = fitted.get("_rows")
    if isinstance(rows, dict) and rows["weights"] is not None:
        used = rows["weights"] != 0
        fitted["_rows"] = {name: values[used] for name, values in rows.items()}
    if "_statistics" in fitted:
        fitted["_has_extremes"] = True


def _groups_about_their_means(batch: Fitted) -> Fitted:
    if "origin" not in batch:
        return batch
    groups = np.size(batch["weight"])
    # The rank is read only for a group whose moments were erased, and format 2 has none.
    return _about_the_mean(batch) | {"n_rows": np.full(groups, np.nan), "rank": np.zeros(groups)}


def _about_the_mean(moments: Fitted) -> Fitted:
    origin, offset = moments["origin"], moments["offset"]
    if origin.shape != offset.shape:
        raise ValueError("its _moments are inconsistent with the rest of the model")
    with np.errstate(all="ignore"):  # what is not finite is refused later
        mean = origin + offset
        return moments | {"origin": mean, "offset": (origin - mean) + offset}


def _part_the_targets(fitted: Fitted) -> None:
    """Format 2 kept how targets vary together. Now they share the last row of the moments."""
    if (moments := fitted.get("_moments")) is not None:
        matrix = _with_one_last_row(
            moments["matrix"], np.size(fitted["intercept_"]), moments["rooted"]
        )
        fitted["_moments"] = moments | {"matrix": matrix}
    for stage in fitted.get("_stages", ()):
        if "root" in (batch := stage["batch"]):
            batch["root"] = _with_one_last_row(batch["root"], batch["intercept"].shape[-1], True)


def _with_one_last_row(square: Any, targets: int, is_root: bool) -> Any:
    if square.ndim < 2 or not 0 < targets < square.shape[-1] == square.shape[-2]:
        raise ValueError("its _moments are inconsistent with the rest of the model")
    corner = square[..., -targets:, -targets:]
    rows = square[..., : square.shape[-1] - targets + 1, :].copy()
    rows[..., -1, :] = 0
    with np.errstate(all="ignore"):
        last = np.linalg.norm(corner, axis=-2) if is_root else corner.diagonal(0, -2, -1)
    rows[..., -1, -targets:] = last
    return rows


def _name_the_key_types(fitted: Fitted) -> None:
    """Format 2 did not keep the types of a GroupedModel's keys. Text and integers show theirs."""
    if "_places" not in fitted or "keys_" not in fitted:
        return
    keys, count = fitted["keys_"].tolist(), len(fitted["_places"])
    columns = [keys] if count == 1 else zip(*keys, strict=True)
    found = [{type(key).__name__ for key in column} for column in columns]
    fitted["_key_types"] = [sorted(names) if names <= {"int", "str"} else [] for names in found]


def _make_a_sum_of_one_term(fitted: Fitted) -> None:
    """In format 2, a self-tuning model was one kernel expansion over columns of numbers."""
    if "knots_" not in fitted:
        return
    knots = fitted.pop("knots_")
    if not (isinstance(knots, np.ndarray) and knots.ndim == 2 and knots.size):
        raise ValueError("its knots_ are inconsistent with the rest of the model")
    n = len(knots)
    intercept = np.atleast_1d(fitted.pop("intercept_"))
    theta = np.asarray(fitted.pop("dual_coef_"))
    none = np.empty(0, np.intp)
    embedding = knots, fitted.pop("heights_"), fitted.pop("mixing_")
    term = {
        "kernel": fitted["kernel_"],
        "embedding": _named("knots heights mixing", embedding),
        "theta": theta[:, None] if theta.ndim == 1 else theta,
        "intercept": intercept,
        "weight": 1.0,
        "cells": None,
    }
    features = {
        "numbers": np.arange(n),
        # A gap takes a knot in the middle of its column's distinct ones.
        "fills": knots[np.arange(n), (knots < knots[:, -1:]).sum(axis=1) // 2],
        **dict.fromkeys(["gaps", "dates", "calendar", "lookups"], none),
        "sentinels": _named("places starts ends", (none, np.empty(0), np.empty(0))),
        "durations": _named("starts ends fills", (none, none, np.empty(0))),
        "clocks": [],
        "waves": _named("places periods shifts", (none, np.empty(0), np.empty(0))),
        "levels": _named("columns counts codes", (none, none, np.empty(0))),
        "entries": np.empty(0),
    }
    additive = none, np.empty(0), np.empty(0), np.empty((0, len(intercept)))
    fitted["_schema"] = _named("kinds formats levels", (["numbers"] * n, [None] * n, [[]] * n))
    fitted["_recipe"] = fitted["_calibration"] = None
    fitted["_terms"] = {
        "features": features,
        "additive": _named("features starts ends rises", additive),
        "ends": np.repeat([[-np.inf], [np.inf]], n, axis=1),
        "rows": np.empty((0, n)),
        "terms": [term],
        "intercept": np.zeros(len(intercept)),
        "link": {"is_log": False, "low": -np.inf, "high": np.inf, "origin": 0.0},
    }


def _name_the_groups_columns(fitted: Fitted) -> None:
    """In format 2, a self-tuning model in a GroupedModel was given arrays, and now gets frames."""
    if not (hasattr(fitted.get("_template"), "learning_steps") and fitted["_column_labels"]):
        return
    labels = [name for j, name in enumerate(fitted["_column_labels"]) if j not in fitted["_places"]]
    columns: Fitted = {"_column_labels": labels}
    if "feature_names_in_" in fitted:
        columns["feature_names_in_"] = np.array(labels, object)
    for model in fitted["_stages"][0]["models"].values():
        model._restore(model._fitted_state() | columns)


# The first list leads from format 1 to format 2, and so on.
STEPS = [
    [_name_the_fields],
    [
        _forget_the_rows,
        _part_the_targets,
        _name_the_key_types,
        _make_a_sum_of_one_term,
        tabulate_the_errors,
        _name_the_groups_columns,
    ],
]
FORMAT_VERSION = len(STEPS) + 1


def check_format(version: object) -> int:
    """Return a format's number, if this release can read it."""
    if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"it has format {version!r}, and this release reads formats 1 to {FORMAT_VERSION}; a "
            "newer model needs a newer mlfast"
        )
    return version


def migrate(fitted: Fitted, version: int) -> Fitted:
    """Return the fitted attributes of that format, as the present one has them."""
    fitted = dict(fitted)
    for step in chain.from_iterable(STEPS[version - 1 :]):
        step(fitted)
    return fitted
