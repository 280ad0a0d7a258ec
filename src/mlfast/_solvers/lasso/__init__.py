"""Linear models under the L1 and elastic-net penalties."""
