"""The fit of the models that tune themselves, and the base of their estimators."""
