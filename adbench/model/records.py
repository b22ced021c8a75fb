"""What each kind of job finds out about one row. A journal is a list of these."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum

from adbench.model.answers import Answer
from adbench.model.api import Traced
from adbench.model.compiling import Compiling
from adbench.model.estimates import MemoryBreakdown
from adbench.model.profiles import Breakdown, Explanation, Footprint, LoopResult
from adbench.model.reasons import Reason
from adbench.model.results import Figure, Pair


class Recheck(StrEnum):
    """Answers may differ by chance, so later pairs of processes must repeat the difference."""

    NEEDED = "needed"  # in the first pair
    CONFIRMED = "confirmed"
    HEAD_VARIES = "head_varies"  # and the base does not, which confirms it too
    REFUTED = "refuted"


@dataclass(frozen=True)
class Record:
    name: str
    _: KW_ONLY
    seconds: float = 0  # that the job took
    memory: int = 0  # bytes that its workers held together
    files: Mapping[str, str] = field(default_factory=dict)  # that they used, with their digests
    packages: str = ""  # a digest of what was installed
    code: Reason | None = None  # why the job failed, if no figure of its own says so


@dataclass(frozen=True)
class Coverage(Record):
    """The changed statements that one case has run, each by the place at which it begins."""

    ran: tuple[str, ...] = ()
    later: tuple[str, ...] = ()  # that a later call than those observed may run
    given_up: tuple[str, ...] = ()  # that it might have run in a long loop, and did not
    edits: tuple[str, ...] | None = None  # all that it ran, as `Edit.key` gives them


class Doubt(StrEnum):
    """Why a probe cannot vouch for the steady pairs."""

    CONDITIONS = "conditions"  # the sides may use cores or memory otherwise, unseen on one core
    THREADS = "threads"  # they are known to have other numbers of threads
    CORES = "cores"  # they may share their work among the cores in different ways
    COST = "cost"  # a loop looked slower than the pairs
    RARE_COST = "rare_cost"  # likewise, and only a long loop may show it


@dataclass(frozen=True)
class Probe:
    """Empty where exact facts have shown that the sides behave alike."""

    doubts: frozenset[Doubt] = frozenset()
    footprints: tuple[Footprint, ...] = ()
    calls: int = 0  # of the head's long loop


@dataclass(frozen=True)
class Timing(Record):
    """One pair of workers, or one worker alone. After the first, only a failure has a figure."""

    base: Figure | None = None
    head: Figure | None = None
    pair: Pair | None = None
    answer: str | None = None  # "same", or how it differs
    recheck: Recheck | None = None
    server: str = ""  # that both workers descend from, if they do
    shared: bool = False  # both sides got the model from the same place
    touched: bool = False  # the case loads code or data in which the sides differ
    peak: float | None = None  # the machine's best rate, in operations a second
    first_results: tuple[float, ...] = ()  # of the base and the head, with the caches as they were
    steady: bool = False  # its calls are slow and alike from the second on, so it needs no warming
    notes: tuple[str, ...] = ()
    in_turn: bool = False  # one side ran after the other, so drift does not cancel
    autotunes: bool = False  # each process picks its own kernels
    compiling: tuple[Compiling, ...] = ()  # of each side that was prepared
    importing: tuple[float, ...] = ()  # seconds that each side took to import the project
    probe: Probe | None = None
    coverage: Coverage | None = None


@dataclass(frozen=True)
class Estimated(Timing):
    """Exact figures of GPU memory, in place of a pair."""

    explanation: Explanation | None = None
    breakdown: MemoryBreakdown | None = None  # of a case alone


@dataclass(frozen=True)
class OrdinaryRun(Record):
    """Without results or a failure, other processes disturbed it, and it does not count."""

    results: tuple[LoopResult, ...] = ()  # the base's and the head's
    failure: str = ""
    is_long: bool = False  # both sides looped for long enough to meet rare costs
    is_probe: bool = False
    doubts: frozenset[Doubt] = frozenset()  # that the probe has raised
    on_one_core: bool = False  # since the machine was busy


@dataclass(frozen=True)
class Explained(Record):
    explanation: Explanation


@dataclass(frozen=True)
class FigureExplained(Record):
    """The same for a change in memory, tracing or compiling."""

    figure: str
    explanation: Explanation


@dataclass(frozen=True)
class CompilerRun(Record):
    """Both sides were started only to time their tracing and compiling."""

    compiling: tuple[Compiling, ...] = ()
    is_cold: bool = False
    failure: str = ""


@dataclass(frozen=True)
class Profiled(Record):
    """Where one version's time goes."""

    breakdown: Breakdown


@dataclass(frozen=True)
class ColdStart(Record):
    """The seconds to a first result, or the figure of the side that failed to give one."""

    pair: Pair | None = None  # in an unpaired run, the base has no times
    base: Figure | None = None
    head: Figure | None = None


@dataclass(frozen=True)
class Trace(Record):
    """The case was started, only to see what it uses."""

    is_in_doubt: bool = False
    traced: Traced | None = None
    uses_gpu: bool = False
    modules: frozenset[str] = frozenset()  # of the libraries that it has loaded or looked for
    failure: str = ""
    has_unseen_children: bool = False  # it has started a process whose imports are not in `modules`


@dataclass(frozen=True)
class Proof(Record):
    status: str  # "ok", "wrong", "failed", "skipped" or "unchecked"
    worst: float | None = None  # the largest relative error
    remarks: tuple[str, ...] = ()
    metrics: Mapping[str, Figure] = field(default_factory=dict)
    gradients: tuple[int, int] | None = None  # parameters that got one, and all parameters
    answer: Answer | None = None  # of one of several implementations
