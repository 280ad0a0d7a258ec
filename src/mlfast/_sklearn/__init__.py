"""The one folder that uses private names of scikit-learn, or tells its releases apart."""
