"""Put a function in the place of one of scikit-learn's, which runs whenever that declines.

A hook changes nothing until it has its whole answer. It sits as far below scikit-learn's checks as
it can, so those still give the warnings and the errors.
"""

import functools
import logging
from collections.abc import Callable
from typing import Any

from sklearn import get_config

LOGGER = logging.getLogger("mlfast.patch")


class Declined(Exception):
    """Its message says why mlfast leaves a call to scikit-learn."""


class Hook:
    """`serve` takes the arguments of the function that `owner`, a class or a module, calls `name`.

    One that scikit-learn has decorated is replaced inside its decorator. So its parameters are
    still checked, and every name that it was imported under gains.
    """

    def __init__(self, owner: Any, name: str, serve: Callable[..., Any]) -> None:
        outer = getattr(owner, name)
        self.original = getattr(outer, "__wrapped__", outer)
        self._place = owner, name
        for cell in outer.__closure__ if self.original is not outer else ():
            if cell.cell_contents is self.original:
                self._place = cell, "cell_contents"
        self._replacement = _or_else(serve, self.original, isinstance(owner, type))

    def install(self) -> None:
        setattr(*self._place, self._replacement)

    def remove(self) -> None:
        setattr(*self._place, self.original)


def _or_else(
    serve: Callable[..., Any], original: Callable[..., Any], is_method: bool
) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        name = original.__name__
        if is_method and args:
            name = f"{type(args[0]).__name__}.{name}"
        try:
            if get_config()["array_api_dispatch"]:
                raise Declined("array_api_dispatch is set")
            result = serve(*args, **kwargs)
        except (Declined, ValueError, TypeError, MemoryError) as reason:
            # An error is scikit-learn's to raise, if it minds that input too.
            LOGGER.info("%s runs in scikit-learn: %s", name, str(reason))
        else:
            LOGGER.debug("%s ran in mlfast", name)
            return result
        return original(*args, **kwargs)

    return call
