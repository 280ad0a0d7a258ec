"""The share of a call's time for which it holds the GIL, by sampling. It needs a C compiler."""

import ctypes
import signal
import subprocess
import tempfile
import time
from pathlib import Path

# A signal takes a few microseconds, whichever side of the GIL it lands on.
INTERVAL = 211e-6


def held_share(call, seconds=0.5):
    """Repeat `call()` on the main thread, which must do all of its work."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("gil_sampler.c"), Path(folder, "sampler.so")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        sampler = ctypes.CDLL(str(library))
    call()
    sampler.install()
    signal.setitimer(signal.ITIMER_REAL, INTERVAL, INTERVAL)
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        call()
    signal.setitimer(signal.ITIMER_REAL, 0)
    held, samples = (ctypes.c_long.in_dll(sampler, name).value for name in ("held", "samples"))
    return held / samples
