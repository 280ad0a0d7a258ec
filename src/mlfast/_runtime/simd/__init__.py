"""The vector micro-kernels, in C, and their declarations for Cython."""
