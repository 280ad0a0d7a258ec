"""Speed, accuracy and memory of mlfast beside its peers: ``python -m bench --help``."""
