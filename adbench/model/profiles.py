"""Where the time of a call goes, and how that differs between two versions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Kind = Literal[
    "operator", "python", "break", "compilation", "collection", "thread", "process", "memory"
]
Explaining = Literal["none", "changed", "all"]  # which rows
UNEXPLAINED = "unexplained"
MEMORY = "memory allocated"
PAGE_FAULTS = "page faults on memory that each call maps afresh"
LAYER = "<layer>"  # in place of a file, in a frame whose function is the path of a layer
SEVERAL = "several"  # the change of an entry that stands for several on one line
CUT_OFF = "the run ended before it could be made"


class Line(NamedTuple):
    file: str  # relative to the project's root
    number: int


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Work(NamedTuple):
    """Something that a call spends time on."""

    kind: Kind
    name: str = ""
    shapes: str = ""
    form: str = ""  # dtypes and layout
    lines: tuple[Line, ...] = ()  # several for a fused kernel, and none outside the project
    layers: tuple[str, ...] = ()  # likewise, once the model's layers have been found
    is_reverse: bool = False  # known only then

    @property
    def what(self) -> tuple[str, ...]:
        """The work itself, wherever it is done."""
        return self.kind, self.name, self.shapes, self.form


class Cost(NamedTuple):
    calls: float
    seconds: float


class Span(NamedTuple):
    """One bar of a trace, in microseconds from the start of the call."""

    name: str
    start: float
    duration: float
    is_line: bool  # a line of the project, and not an operator


@dataclass(frozen=True)
class Profiling:
    number: int  # of calls
    ordinary: bool = False  # under the conditions of an ordinary loop
    sampled: bool = False  # Python is sampled, and not traced line by line
    libraries: tuple[str, ...] = ()  # whose lines count as the project's


@dataclass(frozen=True)
class Profile:
    """The mean of a few calls, less what the profiler itself cost."""

    costs: Mapping[Work, Cost] = field(default_factory=dict)
    functions: Mapping[Line, str] = field(default_factory=dict)
    sources: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by file
    trace: tuple[Span, ...] = ()
    overflowed: bool = False  # there was too much Python to trace, so it must be sampled
    callers: Mapping[Line, tuple[Line, ...]] = field(default_factory=dict)  # of its function
    note: str = ""  # what it lacks


@dataclass(frozen=True)
class Entry:
    """One kind of work at one place, on both sides. Pairs are previous, then current."""

    what: str
    seconds: tuple[float, float]
    calls: tuple[float, float] | None = None
    change: str = ""  # empty unless the counts differ, or the times do beyond their noise
    place: str | None = None
    function: str = ""
    source: str = ""
    edit: str | None = None  # the changed line that accounts for it


class DiffLine(NamedTuple):
    """A line in or near an edit. Pairs are previous, then current."""

    file: str
    numbers: tuple[int, int]  # 0 on a side that does not have it
    text: str
    costs: tuple[float, float]  # in the row's unit


@dataclass(frozen=True)
class Explanation:
    entries: tuple[Entry, ...] = ()  # largest difference first
    traces: tuple[tuple[Span, ...], ...] = ()  # previous and current, if they were kept
    failure: str = ""
    version: int = 1
    edit: str | None = None  # the only one that the case reaches, if there is but one
    note: str = ""  # what its profiles lack
    diff: tuple[DiffLine, ...] = ()


class Layer(NamedTuple):
    kind: str  # the name of its class
    memory: int  # bytes


class LayerCost(NamedTuple):
    """Seconds of a module's own work, without that of the modules inside it."""

    name: str
    forward: float
    reverse: float
    memory: int  # bytes
    fused: float = 0  # the part of its seconds that is its share of kernels of several layers
    kind: str = ""


class Part(NamedTuple):
    """A line or an operator, with what it takes of one call."""

    name: str
    seconds: float
    detail: str = ""  # a line's source, or an operator's costliest line


@dataclass(frozen=True)
class Breakdown:
    """Where the time of one version's call goes, the costliest first."""

    layers: tuple[LayerCost, ...] = ()
    lines: tuple[Part, ...] = ()
    operators: tuple[Part, ...] = ()
    stacks: Mapping[tuple[str, ...], float] = field(default_factory=dict)  # outermost name first
    note: str = ""


@dataclass(frozen=True)
class Loop:
    """Totals over some calls, made as a user's own loop would make them."""

    calls: int
    seconds: float
    typical: float = 0  # what they would have taken if each took the median
    collecting: float = 0  # seconds in the garbage collector
    kernel: float = 0  # seconds in the operating system
    faults: int = 0
    background: float = 0  # seconds that the project's other Python threads computed
    queueing: float = 0  # seconds until the host had handed all the calls to a GPU
    wall: float = 0  # seconds of the whole loop, with its untimed work
    computing: float = 0  # seconds of processor time in that, of all threads

    @property
    def mean(self) -> float:
        return self.seconds / self.calls

    @property
    def typical_call(self) -> float:
        return self.typical / self.calls

    @property
    def undisturbed_call(self) -> float:
        """The wall time of a call if none had been held up, as by another process on its core."""
        return max(self.wall - max(self.seconds - self.typical, 0), self.wall / 4) / self.calls

    @property
    def cores(self) -> float:
        """That it kept busy, on average."""
        return self.computing / self.wall if self.wall else 0


@dataclass(frozen=True)
class Footprint:
    """Bytes are None where the allocator cannot be asked."""

    leak: float | None = None
    resident: float | None = None
    importing: float = 0
    threads: Mapping[str, int] = field(default_factory=dict)  # in each framework's pool
    keeps_objects: bool = False  # its calls leave some behind, as when they are filling a cache


@dataclass(frozen=True)
class LoopResult:
    """What one side did in one ordinary process."""

    loop: Loop
    reused: float  # seconds a call, if it is given the same input objects each time
    footprint: Footprint
