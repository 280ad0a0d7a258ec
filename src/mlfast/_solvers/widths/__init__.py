"""Learn a kernel from a table: its smoothness, its penalty, and a scale for each column."""
