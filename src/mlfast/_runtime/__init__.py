"""Threads, CPU dispatch and the vector micro-kernels: everything that knows the machine."""

# At once, so that a limit set through threadpoolctl before the first fit reaches the pool.
from mlfast._runtime import threads as threads
