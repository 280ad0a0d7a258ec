"""The numerical solvers. They take validated arrays and know nothing of estimators."""
