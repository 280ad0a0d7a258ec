"""Run a program with scikit-learn patched: python -m mlfast (SCRIPT | -m MODULE) [ARGUMENT...]"""

import builtins
import sys
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from mlfast.patch import patch_sklearn


def main(arguments: list[str]) -> None:
    """The program stays `__main__` until the process ends, which `runpy` would not let it."""
    is_module = arguments[:1] == ["-m"]
    if len(arguments) <= is_module or arguments[is_module].startswith("-"):
        asks_for_help = arguments[:1] in (["-h"], ["--help"])
        print(__doc__, file=sys.stdout if asks_for_help else sys.stderr)
        sys.exit(0 if asks_for_help else 2)
    sys.argv = arguments[is_module:]
    patch_sklearn()
    program, code = (_module if is_module else _script)(sys.argv[0])
    vars(program).update(__name__="__main__", __builtins__=builtins)
    sys.modules["__main__"] = program
    exec(code, vars(program))


def _script(name: str) -> tuple[ModuleType, CodeType]:
    if not (path := Path(name).absolute()).is_file():
        sys.exit(f"There is no file {name!r}.")
    if not sys.flags.safe_path:
        sys.path[0] = str(path.resolve().parent)
    program = ModuleType("__main__")
    program.__file__ = str(path)
    return program, compile(path.read_bytes(), path, "exec")


def _module(name: str) -> tuple[ModuleType, CodeType]:
    try:
        spec = find_spec(name)
    except ModuleNotFoundError as error:  # of a parent package, or of what that imports
        sys.exit(f"There is no module {error.name!r}.")
    if spec is not None and spec.submodule_search_locations is not None:
        spec = find_spec(f"{name}.__main__")
    if spec is None:
        sys.exit(f"There is no module {name!r} to run.")
    sys.argv[0] = str(spec.origin)
    loader: Any = spec.loader
    return module_from_spec(spec), loader.get_code(spec.name)


if __name__ == "__main__":
    main(sys.argv[1:])
