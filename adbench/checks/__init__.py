"""Proofs that a figure is what its name says. They run in the worker, outside the timed region."""

from collections.abc import Callable

from adbench.backends.step import Step

Prepare = Callable[..., Step]
"""`prepare(case, **options)`, for the commit under test."""


class CheckFailed(Exception):
    """A case must not be given a figure. The message says why, in one line."""
