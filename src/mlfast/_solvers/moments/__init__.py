"""A table's means and covariance, and the standard form that the regressions are solved in."""
