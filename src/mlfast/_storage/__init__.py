"""Stored models: the file, the check of a fitted state, and the migrations between formats."""
