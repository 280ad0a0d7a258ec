"""Linear models under a smooth loss, by Newton's method, and the test of optimality."""
