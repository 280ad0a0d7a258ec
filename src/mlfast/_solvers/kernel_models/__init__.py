"""Kernel ridge and kernel logistic regression, exact or on landmarks."""
