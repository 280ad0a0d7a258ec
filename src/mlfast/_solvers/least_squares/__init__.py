"""Least squares and ridge regression, solved directly."""
