"""A report, with every decision already made. Renderers only lay it out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adbench.judge import Change
from adbench.model.estimates import MemoryBreakdown
from adbench.model.profiles import Breakdown, Span
from adbench.model.results import ChangedCode
from adbench.system.git import Commit

SAVING = "To keep comparing this call at a realistic size, add it to pyproject.toml and edit it:"


class Side(NamedTuple):
    commit: str | None
    label: str  # the short hash, or the file's name
    subject: str | None
    dirty: bool
    machine: str | None
    environment: str | None
    context: Mapping[str, str]


class Branch(NamedTuple):
    """A file, a function, a line or an operator, with its part in a row's change."""

    label: str
    source: str
    before: str
    now: str
    note: str
    bar: float  # from -1 to 1: its change in time, as a share of the largest
    is_open: bool
    children: Sequence["Branch"]


class Hunk(NamedTuple):
    file: str
    lines: Sequence[tuple[str, int, str, str, str]]  # "+", "-" or " ", number, text, before, now


class Interval(NamedTuple):
    """Places on the axis that all rows share, from 0 to 1."""

    low: float
    centre: float
    high: float
    band: tuple[float, float]  # the threshold


@dataclass(frozen=True)
class Row:
    change: Change
    cells: Sequence[str]  # under the report's columns, from the name to the verdict
    order: Sequence[float | None]  # what each cell sorts by, where that is not its text
    notes: Sequence[str]
    paired: bool
    command: str | None  # reproduces a change
    samples: tuple[Sequence[float], Sequence[float]]  # previous, current
    why: Sequence[str] = ()
    tree: Sequence[Branch] = ()
    traces: Sequence[Sequence[Span]] = ()  # previous, current
    interval: Interval | None = None
    against: str | None = None
    advice: str | None = None  # what would settle it
    group: str = ""  # the heading that it shares with other rows, if it does
    label: str = ""  # its name under that heading
    diff: Sequence[Hunk] = ()
    statement: str = ""  # the settings that would save its call as a statement
    earlier: Change | None = None  # under --watch, the same row at the last save

    @property
    def note(self) -> str:
        return "; ".join(self.notes)

    @property
    def tone(self) -> str:
        return "failed" if self.change.answer == "differs" else self.change.verdict


@dataclass(frozen=True)
class Section:
    """The rows of one device."""

    device: str
    headline: str
    causes: Sequence[str]
    changed: Sequence[Row]  # worst first
    rest: Sequence[Row]
    advice: Sequence[str] = ()  # that many unsure rows share


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    brief: bool = True  # belongs in the terminal too
    ends_in_text: bool = False  # its last column is flush left, and may hold code


class Flame(NamedTuple):
    """One bar of a flame graph, with those below it."""

    name: str
    title: str
    share: float  # of the bar above
    children: Sequence["Flame"]


class CaseProfile(NamedTuple):
    name: str
    summary: str
    breakdown: Breakdown | MemoryBreakdown
    tables: Sequence[Table]
    flames: Sequence[Flame]
    timeline: Sequence[int] = ()  # of an estimate: bytes over the call


class Grid(NamedTuple):
    """Times of workloads on backends, relative to the baseline's."""

    title: str
    workloads: Sequence[str]
    backends: Sequence[str]
    relative: Sequence[Sequence[float | None]]


class Multiples(NamedTuple):
    """What each pass of one workload costs, as a multiple of forward."""

    title: str
    passes: Mapping[str, Mapping[str, float]]  # and then by backend


class Scaling(NamedTuple):
    title: str
    axis: str
    lines: Mapping[str, Sequence[tuple[float, float]]]  # by backend: size and seconds
    crossovers: Sequence[tuple[float, float, str]] = ()  # size, seconds, and who leads beyond it


class Mark(NamedTuple):
    """Something that happened to one case at one commit."""

    name: str
    commit: Commit
    kind: str
    ratio: float | None = None
    detail: str = ""


class Trend(NamedTuple):
    """One case's history. From paired comparisons it has no unit, and is relative to its start."""

    name: str
    unit: str | None
    commits: Sequence[Commit]
    points: Sequence[tuple[int, float, float, float]]  # the commit's index, value, low and high
    levels: Sequence[tuple[float, float, float]]  # at each commit: value, low and high
    marks: Sequence[Mark]


class History(NamedTuple):
    trends: Sequence[Trend] = ()  # those that changed most come first
    steps: Sequence[Mark] = ()  # oldest first
    open: Sequence[Mark] | None = None  # only a nightly report knows them
    open_lines: Sequence[str] = ()  # the same as sentences, one for each commit
    step_lines: Sequence[str] = ()  # newest first


@dataclass(frozen=True)
class Report:
    current: Side
    previous: Side | None
    distance: int | None
    conclusion: str
    tone: str  # the verdict that the conclusion is closest to
    precision: str  # how large a slowdown was not ruled out
    answers: str  # whether they match, and of how many cases
    changed_code: ChangedCode | None
    coverage: str  # the same, as a sentence
    untimed: Mapping[str, str] | None  # with --tests: changes with no row, and why
    gaps: Sequence[str]  # what was not compared, and why
    method: str
    findings: Sequence[str]  # changed answers first, then syncs, graph breaks and memory
    differences: Sequence[str]  # in libraries and hardware
    warnings: Sequence[str]
    missing_shards: Sequence[str]
    not_compared: int
    not_installed: Mapping[str, str]  # selected cases without a row, and the package that they lack
    columns: Sequence[str]
    rows: Sequence[Row]  # in the order measured
    sections: Sequence[Section]
    ticks: Sequence[tuple[float, str]]  # of the intervals' axis
    rankings: Sequence[Table]
    profiles: Sequence[CaseProfile]
    tables: Sequence[Table]
    multiples: Sequence[Multiples]
    grids: Sequence[Grid]
    scalings: Sequence[Scaling]
    history: Callable[[], History]  # slow, so the terminal's report does without
    links: Mapping[str, str]  # to the other pages of a site, by title
