"""The instruction set in use: the best that the machine has, unless MLFAST_ISA asks for less."""

import os


cdef extern from "cpu_features.h":
    int best_isa()
    bint has_vnni()
    const char* BASELINE_NAME
    const char* COMPILER_NAME


_NAMES = ("baseline", "avx2", "avx512")

AVAILABLE = _NAMES[:best_isa() + 1]
COMPILER = COMPILER_NAME.decode().strip()

cdef int isa = 0


cdef int active_isa() noexcept nogil:
    return isa


cdef bint fuses_pairs():
    """Tell whether one instruction multiplies 16-bit pairs and adds them to a sum."""
    return _NAMES[isa] == "avx512" and has_vnni()


def isa_name():
    """Return "sse2", "neon", "avx2" or "avx512"."""
    return _NAMES[isa] if isa else BASELINE_NAME.decode()


def limit_isa(name):
    """Use no instruction set above `name` in objects made from now on."""
    global isa
    if name not in _NAMES:
        raise ValueError(f"MLFAST_ISA must be one of {', '.join(_NAMES)}, not {name!r}.")
    isa = min(_NAMES.index(name), best_isa())


limit_isa(os.environ.get("MLFAST_ISA") or "avx512")
