"""The calls that unit tests make to changed functions, as the driver and the workers know them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

Shape = tuple[int, ...]
Axis = tuple[int, int]
"""The place of an array among a call's arguments, and one of its axes."""
Doubling = tuple[Axis, ...]
"""Axes that are doubled together."""


class Function(NamedTuple):
    file: str  # from the top of the repository
    name: str  # as `__qualname__` has it

    def __str__(self) -> str:
        module = self.file.removesuffix(".py").removesuffix("/__init__").removeprefix("src/")
        return f"{module.replace('/', '.')}.{self.name.replace('<locals>.', '')}"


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


@dataclass(frozen=True)
class SeenCall:
    call: ChosenCall
    name: str
    lines: frozenset[tuple[str, int]]  # the changed ones that it ran
    is_differentiated: bool = False


@dataclass(frozen=True)
class TestRun:
    """What one test did with the functions that were watched."""

    calls: tuple[SeenCall, ...] = ()
    called: frozenset[Function] = frozenset()  # also where no call is of use
    callers: Mapping[Function, Function] = field(default_factory=dict)  # in the project
    reason: str = ""  # why the test did not pass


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
    grown: ChosenCall | None = None
    grown_name: str = ""
