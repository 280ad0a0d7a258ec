"""Rows and columns as the solvers hold them: types, tables and column statistics."""
