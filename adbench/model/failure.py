"""The one way in which a case fails."""

import re
from typing import Literal

KILLED = "the worker was killed (SIGKILL), most likely for running out of memory"
Cause = Literal[
    "error",  # the case's code raised an exception
    "lacking",  # the suite asked the project for something that this version does not have
    "check",  # adbench found that the figure would not be what its name says
    "crash",  # the worker died, or broke a limit
    "skip",  # the case cannot run here, and that is nobody's fault
]


class Failure(Exception):
    """A case has no figure. The message says why, in one line."""

    def __init__(self, reason: str, cause: Cause = "check") -> None:
        super().__init__(reason)
        self.cause = cause
        self.worker: object = None  # that it befell, as the driver knows it

    @property
    def status(self) -> str:
        return "skipped" if self.cause == "skip" else "failed"


class OutOfTime(Exception):
    """The budget has ended."""


def is_gpu_full(reason: str) -> bool:
    signs = "(?<!ran )out of memory|OutOfMemory|RESOURCE_EXHAUSTED|ALLOC_FAILED|busy or unavailable"
    return bool(re.search(signs, reason))
