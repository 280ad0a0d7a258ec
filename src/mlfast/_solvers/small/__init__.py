"""The solvers that take a small table from validated arrays to its model in one native call.

Each serves a single fit and the groups of a table alike. It gives a model only where it can prove
one, and leaves any table that is large or numerically hard to the general solver of its family.
"""
