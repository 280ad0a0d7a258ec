"""Run a program with scikit-learn patched: python -m mlfast (SCRIPT | -m MODULE) [ARGUMENT...]"""

import runpy
import sys
from pathlib import Path

from mlfast.patch import patch_sklearn


def main(arguments: list[str]) -> None:
    is_module = arguments[:1] == ["-m"]
    if len(arguments) <= is_module or arguments[is_module].startswith("-"):
        asks_for_help = arguments[:1] in (["-h"], ["--help"])
        print(__doc__, file=sys.stdout if asks_for_help else sys.stderr)
        sys.exit(0 if asks_for_help else 2)
    sys.argv = arguments[is_module:]
    if not (is_module or Path(sys.argv[0]).exists()):
        sys.exit(f"There is no file {sys.argv[0]!r}.")
    patch_sklearn()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:  # as Python does for a script
            sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
