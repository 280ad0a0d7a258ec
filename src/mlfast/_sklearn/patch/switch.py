"""Turn every hook on or off, here and in the tasks that joblib sends to other processes."""

import threading
from collections.abc import Callable
from typing import Any

from joblib.parallel import LokyBackend, MultiprocessingBackend

from mlfast._sklearn.patch import classifiers, glm, kernels, lasso, least_squares, svm

HOOKS = [
    hook for part in (classifiers, glm, kernels, lasso, least_squares, svm) for hook in part.HOOKS
]
SUBMITS = {backend: backend.submit for backend in (LokyBackend, MultiprocessingBackend)}

_lock = threading.Lock()
_is_on = False


def switch(on: bool) -> bool:
    """Return whether the hooks were on before."""
    global _is_on
    with _lock:
        was_on, _is_on = _is_on, on
        if on != was_on:
            for hook in HOOKS:
                (hook.install if on else hook.remove)()
            for backend, submit in SUBMITS.items():
                backend.submit = _submit_patched if on else submit
        return was_on


def _submit_patched(backend: Any, func: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
    submit = next(each for kind, each in SUBMITS.items() if isinstance(backend, kind))
    return submit(backend, _Patched(func), *args, **kwargs)


class _Patched:
    """Tasks that run under the patch. It ends with them, since joblib reuses its workers."""

    def __init__(self, tasks: Callable[[], Any]) -> None:
        self.tasks = tasks

    def __call__(self) -> Any:
        was_on = switch(True)
        try:
            return self.tasks()
        finally:
            switch(was_on)
