"""Let mlfast do the arithmetic of scikit-learn's own estimators."""

import warnings

import sklearn

# The releases whose own tests have been run under the patch.
TESTED_RELEASES = ("1.9", "1.10")


def patch_sklearn() -> None:
    """Speed up the estimators of scikit-learn that mlfast has, and its RBF and Laplacian kernels.

    They stay scikit-learn's own objects, however they were imported, and so do their subclasses.
    joblib's workers gain too. A call that mlfast cannot serve exactly, or faster, runs as before,
    and the logger "mlfast.patch" says why. On a release of scikit-learn that has not been tested,
    it warns and changes nothing.

    Examples
    --------
    >>> import mlfast
    >>> from sklearn.svm import SVC
    >>> mlfast.patch_sklearn()
    >>> SVC().fit([[0], [1]], ["no", "yes"]).predict([[0.9]]).tolist()
    ['yes']
    >>> mlfast.unpatch_sklearn()
    """
    if _is_tested():
        _switch(True)
    else:
        warnings.warn(
            f"mlfast has not patched scikit-learn {sklearn.__version__}: it has been tested only "
            f"with {' and '.join(TESTED_RELEASES)}. Upgrade mlfast-kernels.",
            RuntimeWarning,
            stacklevel=2,
        )


def unpatch_sklearn() -> None:
    """Give scikit-learn its own code back. Models that were fitted under the patch still work."""
    if _is_tested():
        _switch(False)


def _is_tested() -> bool:
    major, minor, *rest = sklearn.__version__.split(".")
    return f"{major}.{minor}" in TESTED_RELEASES and not any("dev" in part for part in rest)


def _switch(on: bool) -> None:
    from mlfast._sklearn.patch.switch import switch  # its imports may fail on another release

    switch(on)
