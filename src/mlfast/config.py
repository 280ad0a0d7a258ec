"""What this installation runs on."""

from mlfast._runtime import cpu
from mlfast._runtime.threads import thread_count
from mlfast._runtime.version import __version__


def show_config() -> None:
    """Print the version, the instruction set in use, the number of threads and the compiler.

    Examples
    --------
    >>> import mlfast
    >>> mlfast.show_config()  # doctest: +ELLIPSIS
    version: ...
    instruction set: ...
    threads: ...
    compiler: ...
    """
    print(f"version: {__version__}")
    print(f"instruction set: {cpu.isa_name()}")
    print(f"threads: {thread_count(None)}")
    print(f"compiler: {cpu.COMPILER}")
