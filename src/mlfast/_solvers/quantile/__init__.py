"""Quantile regression, as a support vector machine whose bounds are unequal."""
