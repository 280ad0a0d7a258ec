"""Tell which of an estimator's parameters are no longer those of the groups' template."""

from numbers import Number
from typing import Any

import numpy as np


def changed_parameters(template: Any, estimator: Any) -> list[str]:
    given = estimator.get_params()
    return [
        name
        for name, kept in template.get_params().items()
        if not name.endswith("n_jobs") and not _is_same(kept, given.get(name))
    ]


def _is_same(kept: Any, given: Any) -> bool:
    """Only values count. A copy of any other object, such as a generator, may not equal it."""
    if isinstance(kept, dict):  # the template's `class_weight` has gained the other classes
        return isinstance(given, dict) and all(_is_same(kept.get(k), v) for k, v in given.items())
    if isinstance(kept, list | tuple) and isinstance(given, list | tuple):
        return len(kept) == len(given) and all(map(_is_same, kept, given))
    if isinstance(kept, Number | str | list | tuple | None) or hasattr(kept, "__array__"):
        values = np.asarray(kept, object)
        return np.array_equal(values, given) or (values.ndim == 0 and repr(kept) == repr(given))
    return True
