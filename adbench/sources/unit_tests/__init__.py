"""Calls of changed functions, with the live arguments that the project's unit tests give them."""

from adbench.sources.unit_tests.suite import collect

__all__ = ["collect"]
