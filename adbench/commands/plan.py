"""How two versions are to be compared, whichever they are."""

import math
import time
from dataclasses import dataclass

from adbench.engine.selection import Selection
from adbench.model.profiles import Explaining
from adbench.model.thresholds import Thresholds
from adbench.versions.workspace import Version


@dataclass(frozen=True)
class Plan:
    selection: Selection
    thresholds: Thresholds
    deadline: float = math.inf
    resume: bool = False
    cold_pairs: int = 0
    label: str = ""  # tells apart comparisons that are otherwise alike, such as two nights'
    suites: Version | None = None  # whose suites to use, in place of the head's
    benchmarks_from: str | None = None  # likewise, as the user has named it
    jobs: int | None = None
    keep: bool = True  # the comparison is stored
    explain: Explaining = "changed"
    rule_out: float | None = None  # in place of the setting
    affected: bool = False  # only the cases that a change can reach are timed
    pins: bool = True  # packages may be installed, so that each side runs on its own pins
    attributes: bool = True  # a changed row is traced to a package, where packages differ
    shows_rows: bool = False  # in a terminal, as each is decided


def deadline(budget: float | None) -> float:
    """A few seconds are kept back for writing the report."""
    return time.monotonic() + budget - min(5, budget / 10) if budget else math.inf
