"""Fit a small model to each of many groups of rows, in one pass on the pool."""
