"""Least squares and gradient descent, on one pass over a table for its moments."""
