"""What the estimators share: scikit-learn's protocol, searches, and each family's base class."""
