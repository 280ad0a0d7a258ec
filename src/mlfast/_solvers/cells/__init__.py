"""Exact kernel fits in small overlapping cells, whose time is linear in the rows."""
