"""The one way into a commit's `workloads` and `backends` when adbench benchmarks itself.

Every later adbench calls this function in this commit, so its signature never changes.
"""

from typing import Any

from ..workloads.serialization import from_plain
from . import prepare
from .step import Options, Skip, Step


def prepare_plain(case: dict[str, Any], options: dict[str, Any]) -> Step | str:
    """The step for a case given as built-in values, or the reason why it is skipped."""
    try:
        return prepare(from_plain(case), Options(**options))
    except Skip as skip:
        return str(skip)
