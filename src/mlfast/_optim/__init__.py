"""What every iterative solver shares, whatever it minimises."""
