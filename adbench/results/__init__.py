"""Runs and comparisons, and the files that hold them."""
