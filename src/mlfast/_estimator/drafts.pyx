"""An estimator's attributes: the draft on which a fit sets them, and the cache that follows them.

This is compiled because, in Python, it took a quarter of the time of a small fit.
"""

from cpython.object cimport PyObject_GenericSetAttr


def open_draft(estimator, bint resume):
    """Return a copy of the estimator, and how many of its attributes are not learned.

    The copy is unfitted, unless it is to `resume` or has `warm_start` set.
    """
    draft = object.__new__(type(estimator))
    cdef dict state = estimator.__dict__.copy()
    cdef dict earlier = {name: state.pop(name) for name in state.pop("_learned", ())
                         if name in state}
    state["_cache"] = {}
    settings = len(state)
    if resume or state.get("warm_start"):
        state.update(earlier)
    PyObject_GenericSetAttr(draft, "__dict__", state)
    return draft, settings


def publish_draft(estimator, draft, Py_ssize_t settings):
    """Give the estimator all of the draft's attributes, in one assignment."""
    cdef dict state = draft.__dict__
    state["_learned"] = tuple(state)[settings:]  # a dict keeps the order of insertion
    PyObject_GenericSetAttr(estimator, "__dict__", state)


def set_attribute(estimator, name, value):
    """Set an attribute. If it is a fitted one, drop what was derived from those."""
    PyObject_GenericSetAttr(estimator, name, value)
    if (<str>name).endswith("_") and estimator.__dict__.get("_cache"):
        PyObject_GenericSetAttr(estimator, "_cache", {})
