"""Hooks by which mlfast does the arithmetic of scikit-learn's own estimators."""
