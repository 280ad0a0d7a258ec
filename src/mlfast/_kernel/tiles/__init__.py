"""The native loop that computes kernel entries, a tile at a time."""
