"""Measuring two sides together: rounds of fresh workers, which take turns on each case."""
