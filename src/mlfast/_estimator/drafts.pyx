"""An estimator's attributes: the draft on which a fit sets them, and the cache that follows them.

This is compiled because, in Python, it took a quarter of the time of a small fit.
"""

from numpy import ndarray

from cpython.object cimport PyObject_GenericSetAttr


def open_draft(estimator, bint resume):
    """Return a copy of the estimator, and the names of its attributes that no fit has set.

    The copy is unfitted, unless it is to `resume` or has `warm_start` set. If the fit assigns to a
    fitted attribute that the user had set, such as a first `coef_`, that name leaves the set.
    """
    draft = object.__new__(type(estimator))
    cdef dict state = estimator.__dict__.copy()
    cdef dict earlier = {name: state.pop(name) for name in state.pop("_learned", ())
                         if name in state}
    state["_cache"] = {}
    settings = set(state)
    state["_unlearned"] = settings
    if resume or state.get("warm_start"):
        state.update(earlier)
    PyObject_GenericSetAttr(draft, "__dict__", state)
    return draft, settings


def publish_draft(estimator, draft, set settings not None):
    """Give the estimator all of the draft's attributes, in one assignment."""
    cdef dict state = draft.__dict__
    del state["_unlearned"]
    state["_learned"] = tuple([name for name in state if name not in settings])
    PyObject_GenericSetAttr(estimator, "__dict__", state)


def freeze_arrays(estimator):
    """Make the arrays of the fitted attributes read-only, those of a sparse matrix too."""
    for name in list(<dict>estimator.__dict__):
        if not (<str>name).endswith("_"):
            continue
        value = getattr(estimator, name)
        if isinstance(value, ndarray):
            value.setflags(False)
        elif hasattr(value, "indptr"):
            for array in (value.data, value.indices, value.indptr):
                array.setflags(False)


def set_attribute(estimator, name, value):
    """Set an attribute. If it is a fitted one, drop what was derived from those."""
    PyObject_GenericSetAttr(estimator, name, value)
    if not (<str>name).endswith("_"):
        return
    cdef dict state = estimator.__dict__
    cdef set unlearned = state.get("_unlearned")  # only a draft has it
    if unlearned is not None:
        unlearned.discard(name)
    if state.get("_cache"):
        PyObject_GenericSetAttr(estimator, "_cache", {})
