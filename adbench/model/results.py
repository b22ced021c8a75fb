"""What was measured."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from adbench.model.profiles import Explanation
from adbench.model.reasons import Reason
from adbench.model.thresholds import Thresholds

HARDWARE = ("cpu", "gpu", "runner")  # the last is recorded only in other tools' files
LIBRARIES = ("torch", "jax", "jaxlib", "flax", "numpy")  # whose versions a figure's context holds


def plausible(value: float) -> bool:
    """Positive, and so far inside a float's range that no ratio or plot can overflow."""
    return 1e-30 < value < 1e30


@dataclass(frozen=True, slots=True)
class Figure:
    """One case in one run: its value and samples, or why it has none."""

    value: float | None = None
    unit: str = "seconds"
    status: str = "ok"  # or "failed" or "skipped"
    reason: str = ""  # for the reader
    code: Reason | None = None  # the same reason, for code
    samples: tuple[float, ...] = ()
    number: int = 1  # calls in each sample
    error: float | None = None  # relative standard error, from a tool that kept no samples
    mean: float | None = None  # likewise
    maximum: float | None = None  # likewise
    exact: bool = False  # a count, the same in every run
    estimated: bool = False  # a GPU's peak memory, worked out on a CPU
    margin: float = 0  # by which it may differ between runs all the same
    identity: str = ""  # of what was measured. Two figures with the same one need no values
    explanation: Explanation | None = None  # of a change in a figure other than the time
    derived: bool = False  # computed from the time
    higher_is_better: bool = False
    quick: bool = False  # from `asv run --quick`: one sample, never a baseline
    version: str = ""
    benchmark: str = ""  # asv's name for the workload
    comparison: str = ""  # the id of the comparison that measured it
    sites: Mapping[str, int] = field(default_factory=dict)  # of syncs: where, and how often
    context: Mapping[str, str] = field(default_factory=dict)  # libraries, hardware, method
    metrics: "Mapping[str, Figure]" = field(default_factory=dict)

    @classmethod
    def skipped(cls, code: Reason, reason: str = "", unit: str = "seconds") -> "Figure":
        return cls(unit=unit, status="skipped", reason=reason or code.text, code=code)

    @property
    def usable(self) -> bool:
        if self.status != "ok" or self.value is None:
            return False
        return plausible(self.value) or (self.exact and self.value == 0)

    def with_metrics(self, more: "Mapping[str, Figure]") -> "Figure":
        return replace(self, metrics={**self.metrics, **more})

    @property
    def why_unusable(self) -> str:
        if self.status == "ok":
            return f"{self.value} is not a usable figure"
        return self.reason or f"recorded as {self.status}, with no reason"


@dataclass(frozen=True)
class Run:
    """One commit on one machine in one environment."""

    commit: str = ""
    dirty: bool = False  # uncommitted work on top of the commit
    date: int = 0  # of the commit, in milliseconds since 1970
    subject: str = ""
    machine: Mapping[str, str] = field(default_factory=dict)  # asv's record of it
    environment: str = ""
    figures: Mapping[str, Figure] = field(default_factory=dict)
    declared: frozenset[str] = frozenset()  # cases that exist, whether measured or not
    source: str = ""  # the file, for results that name no commit
    notes: tuple[str, ...] = ()
    # Selected cases that could not run, each with the package that is not installed.
    not_installed: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, str] = field(default_factory=dict)  # all releases, in a nightly run

    @property
    def context(self) -> dict[str, str]:
        """Library versions, hardware and method. Where cases differ, all their values."""
        found: dict[str, dict[str, None]] = {}
        for figure in self.figures.values():
            for key, value in figure.context.items():
                found.setdefault(key, {})[value] = None
        recorded = {key: ", ".join(sorted(values)) for key, values in found.items()}
        return {k: v for k, v in self.machine.items() if k in (*HARDWARE, "python")} | recorded

    def only(self, names: Iterable[str]) -> "Run":
        return replace(self, figures={n: self.figures[n] for n in names if n in self.figures})

    def hardware_differs(self, other: "Run") -> bool:
        ours, theirs = self.context, other.context
        return any(ours[key] != theirs[key] for key in HARDWARE if key in ours and key in theirs)


class Pair(NamedTuple):
    """Seconds per call in each sample of one pair of workers."""

    base: tuple[float, ...]
    head: tuple[float, ...]


class PairedRow(NamedTuple):
    """All that the t test of one row's time needs."""

    pairs: Sequence[Pair]
    servers: Sequence[str]
    in_turn: bool


def new_id() -> str:
    """Unique, and in order of age."""
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
    return f"{stamp}.{nanoseconds // 1000:06}{os.urandom(2).hex()}"


@dataclass(frozen=True)
class Contents:
    """What the head was made of, by which a later report can tell whether it has changed since."""

    uncommitted: Mapping[str, str]  # a digest of each file that differed from the commit
    used: tuple[str, ...]  # the files that cases loaded or opened


@dataclass(frozen=True)
class ChangedCode:
    """The first line of each changed Python statement of the head, as "file:line", in order."""

    run: tuple[str, ...] = ()
    not_run: tuple[str, ...] = ()


class OtherWay(NamedTuple):
    """Of a call that changes state: the result of the way of timing that its row does not show."""

    previous: float
    current: float
    verdict: str


@dataclass(frozen=True)
class FromTest:
    """The unit test that a row times whole, or from which its call has its arguments."""

    test: str
    grown: bool
    function: str = ""  # of a call
    calls: Mapping[str, int] = field(default_factory=dict)  # of changed functions, by a whole test
    grown_as: str = ""  # the row of the same call with larger arguments
    why_not_grown: str = ""
    argument_bytes: int = 0  # of a grown call
    stores: bool = False  # on the head, the call changes some state
    once: bool = False  # each sample is the very first call in a new process
    keeps_state: bool = False  # the row is of calls that each find the state that the last one left
    other_way: OtherWay | None = None
    statement: tuple[str, str] | None = None  # a set-up and a statement that make such a call

    @property
    def is_call(self) -> bool:
        return bool(self.function)


class PackageChange(NamedTuple):
    name: str
    previous: str
    current: str


@dataclass(frozen=True)
class Comparison:
    """Two sides measured together. A shard of an unpaired run is stored with an empty base."""

    id: str
    base: Run
    head: Run
    thresholds: Thresholds = field(default_factory=Thresholds)
    family: int = 1  # rows in the whole selection, all shards together
    pairs: Mapping[str, Sequence[Pair]] = field(default_factory=dict)
    cold_pairs: Mapping[str, Sequence[Pair]] = field(default_factory=dict)  # of first results
    answers: Mapping[str, str] = field(default_factory=dict)  # "same", or how it differs
    shard: tuple[int, int] = (1, 1)
    selection: str = ""  # the same for all shards of one comparison
    command: str = ""  # with `-k NAME`, measures one row again
    environments: bool = False  # the sides differ in their Python, not (only) in their commit
    notes: tuple[str, ...] = ()
    # For each of a case's pairs, the fork server that both workers were forked from, or "" for
    # none.
    servers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    left_out: int = 0  # cases that the suites have, but that could not run in this environment
    contents: Contents | None = None
    explanations: Mapping[str, Explanation] = field(default_factory=dict)
    against: Mapping[str, str] = field(default_factory=dict)  # in a ranking, each row's baseline
    # Changed files among the benchmarks, of which both sides ran the head's.
    unpaired_files: tuple[str, ...] = ()
    affected: Mapping[str, str] = field(default_factory=dict)  # by what, or "" for nothing
    in_turn: tuple[str, ...] = ()  # cases whose sides ran one after the other, for want of room
    changed_code: ChangedCode | None = None
    accepted: tuple[str, ...] = ()  # cases that a commit between the sides accepts a change in
    doubted_answers: tuple[str, ...] = ()  # that differed once, and were not checked again
    from_tests: Mapping[str, FromTest] = field(default_factory=dict)
    untimed: Mapping[str, str] | None = None  # with --tests: the changes with no row, and why
    blocked: tuple[str, ...] = ()  # those of them that keep the gate from passing
    culprits: Mapping[str, PackageChange] = field(default_factory=dict)  # of changed rows
    # Changed pins of loaded packages that could not be installed, each with the cause.
    failed_pins: Mapping[str, str] = field(default_factory=dict)
    other_dependencies: tuple[str, ...] = ()  # a sentence for each kind that was not compared
    is_estimate: bool = False  # of GPU memory
    has_budget: bool = False
    hidden: tuple[PairedRow, ...] = ()  # rows that were timed with the others, and are not shown

    @property
    def paired_rows(self) -> dict[str, PairedRow]:
        return {
            name: PairedRow(pairs, self.servers.get(name, ()), name in self.in_turn)
            for name, pairs in self.pairs.items()
            if self.base.figures[name].usable and self.head.figures[name].usable
        }

    def without(self, names: Collection[str]) -> "Comparison":
        """Their pairs are kept. Rows are tested together, and each was timed only until that test
        decided it, so the others' verdicts rest on these pairs too."""
        hidden = (row for name, row in self.paired_rows.items() if name in names)
        left = self._with_names(lambda name: "" if name in names else name)
        return replace(left, hidden=(*self.hidden, *hidden))

    def renamed(self, old: str, new: str) -> "Comparison":
        return self._with_names(lambda name: new if name == old else name)

    def _with_names(self, rename: Callable[[str], str]) -> "Comparison":
        """A row that is given the empty name is left out."""

        def renamed(rows: Any) -> Any:
            if isinstance(rows, Mapping):
                return {rename(name): own for name, own in rows.items() if rename(name)}
            return tuple(filter(None, map(rename, rows)))

        base, head = (replace(run, figures=renamed(run.figures)) for run in (self.base, self.head))
        by_row = {key: renamed(getattr(self, key)) for key in _BY_ROW}
        return replace(self, base=base, head=head, **by_row)


_BY_ROW = (
    *("pairs", "cold_pairs", "answers", "servers", "explanations", "against", "affected"),
    *("in_turn", "accepted", "doubted_answers", "from_tests", "culprits"),
)
