"""What unit tests do with changed code, as the driver and the workers know it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from adbench.model.reasons import Reason

Shape = tuple[int, ...]
Axis = tuple[int, int]
"""The place of an array among what a call can grow, and one of its axes."""
Doubling = tuple[Axis, ...]
"""Axes that are doubled together."""
Line = tuple[str, int]
"""A file, from the top of the repository, and a line of it."""


class Function(NamedTuple):
    file: str  # from the top of the repository
    name: str  # as `__qualname__` has it

    def __str__(self) -> str:
        module = self.file.removesuffix(".py").removesuffix("/__init__")
        module = f"/{module}".partition("/src/")[2] or module
        return f"{module.replace('/', '.')}.{self.name.replace('<locals>.', '')}"


class Variation(IntEnum):
    """Which values of grown arguments are new ones. The others are repeated."""

    NONE = 0
    FLOATS = 1
    ALL = 2  # integers and text too


@dataclass(frozen=True)
class ChosenCall:
    """Enough for any version to find one call again, by running its test up to there."""

    test: str  # the node id, from the top of the repository
    function: Function
    shapes: tuple[Shape, ...]  # of the arrays that it is given
    occurrence: int  # among the test's calls with these shapes
    decorated: bool = False  # its decorators are timed too, since they have changed
    reverse: bool = False
    doublings: tuple[Doubling, ...] = ()  # which take turns, for so many steps
    steps: int = 0
    variation: Variation = Variation.NONE
    keeps_state: bool = False  # each call starts from the state that the last one left
    once: bool = False  # its state cannot be put back, so each process gives only its first call
    changes_modules: bool = True  # if not, the project's variables need not be saved, which is slow


@dataclass(frozen=True)
class SeenCall:
    call: ChosenCall
    name: str
    lines: frozenset[Line]  # the changed ones that it ran
    is_differentiated: bool = False
    returned: int = 0  # the elements of the arrays in its result


class Listing(NamedTuple):
    """What pytest has collected from some files."""

    tests: Mapping[str, frozenset[str]]  # each with those of the wanted words that its code has
    files: frozenset[str]  # that hold a test other than a doctest


@dataclass(frozen=True)
class TestRun:
    """What one test was seen to do."""

    seconds: float = 0  # of its body, slowed by being observed
    ran: frozenset[Function] = frozenset()  # of the project and its tests
    lines: frozenset[Line] = frozenset()  # of the changed files
    opened: frozenset[str] = frozenset()  # the project's files
    loaded: frozenset[str] = frozenset()  # likewise, by the test or before it
    modules: frozenset[str] = frozenset()  # of the libraries that its process has loaded
    has_children: bool = False  # it has started a process, which is not observed
    calls: tuple[SeenCall, ...] = ()  # of the functions that were watched
    counts: Mapping[Function, int] = field(default_factory=dict)  # of calls of those
    callers: Mapping[Function, Function] = field(default_factory=dict)  # in the project
    entries: tuple[Function, ...] = ()  # the library's functions that it calls directly, in order
    is_partial: bool = False  # it ran so much Python that only its beginning was observed
    reason: str = ""  # why the test did not pass
    code: Reason | None = None

    @property
    def passed(self) -> bool:
        return self.code is None


@dataclass(frozen=True)
class Growth:
    """How a worker may grow the arguments of a call."""

    varied: frozenset[Axis] = frozenset()  # between the tests' own calls, and so safe to grow
    within: ChosenCall | None = None  # no further than the other side has grown them
    wanted: tuple[str, ...] = ()  # the names that -k asks for, which settle the size


@dataclass(frozen=True)
class Rehearsal:
    """A call has been made again and again, as it will be when it is timed."""

    name: str
    shapes: tuple[Shape, ...]  # of what is timed, which may be a compiled caller
    is_direct: bool  # it is the function itself
    growable: tuple[Shape, ...] = ()  # also inside the objects that it is given
    # Of the lines that were asked about:
    unreached: frozenset[Line] = frozenset()  # those that it does not run in a new process
    only_at_first: frozenset[Line] = frozenset()  # and those that a repeat no longer runs
    changes_state: bool = False
    changes_modules: bool = False  # the project's variables, at any size that was tried
    can_keep_state: bool = True  # it can be repeated without that being put back
    grown: ChosenCall | None = None
    grown_name: str = ""
    grown_bytes: int = 0  # of its arguments
    why_not_grown: str = ""
    statement: tuple[str, str] | None = None  # a set-up and a statement that make such a call
    grown_statement: tuple[str, str] | None = None
