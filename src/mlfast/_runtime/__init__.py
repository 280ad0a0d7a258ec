"""Threads, CPU dispatch and the vector micro-kernels: everything that knows the machine."""
