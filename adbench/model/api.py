"""What the driver can ask of a fork server and a worker, and what they reply.

Requests and replies are pickled, so they hold only built-in values and the types of this package. A
request that cannot be met raises `Failure`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

from adbench.model.answers import Answer
from adbench.model.calls import ChosenCall, Function, Growth, Line, Listing, Rehearsal, TestRun
from adbench.model.cases import Axes, CaseSpec, Discovery
from adbench.model.compiling import Compiling
from adbench.model.devices import CPU, Device
from adbench.model.estimates import Estimate
from adbench.model.profiles import Footprint, Layer, Loop, Profile, Profiling
from adbench.model.results import Figure
from adbench.model.sources import SOURCES, Traits
from adbench.model.specs import Preload, Setup

Memo = Mapping[str, Any]
"""What earlier workers of the same version found that holds for several cases."""


@dataclass(frozen=True)
class ProcessSpec:
    """The interpreter that a fork server runs in, and the conditions that it is started under."""

    python: str
    device: str = CPU.name
    tune_malloc: bool = False
    origin: str = ""  # the working tree, which is kept off the path
    gpu: str = ""  # the only one that it sees
    ordinary: int = 0  # if set, it has so many cores, and none of the conditions of steady timing
    cold: str = ""  # an empty folder for all compile caches
    estimates: bool = False  # its workers estimate GPU memory

    @classmethod
    def of(cls, setup: Setup, device: Device, gpu: str = "") -> Self:
        started = cls(setup.python, device.name, setup.tune_malloc, setup.tree.origin, gpu)
        return replace(started, estimates=setup.estimates)


class Collecting(NamedTuple):
    """The cases of its owner that a fork server collects, if any."""

    source: str = ""
    alone: bool = False  # it serves one case, and has collected no other
    watches: bool = False  # it finds out which libraries its collection imports


@dataclass(frozen=True)
class ServerSpec:
    """What a fork server imports before it forks. Targets with equal specs can share one."""

    process: ProcessSpec
    framework: str = ""
    modules: tuple[str, ...] = ()
    owner: Setup | None = None  # set for a fork server that holds one version's code
    preload: Preload = field(default_factory=Preload)
    collects: Collecting = field(default_factory=Collecting)
    fork: bool = True
    parent: "ServerSpec | None" = None  # the fork server that this one is a fork of
    generation: int = 0  # tells apart fork servers that are alike but for their memory layout

    @property
    def traits(self) -> Traits:
        return SOURCES[self.collects.source or "suite"]


class Confined(NamedTuple):
    """The folders in which a confined process may write."""

    cache: str  # which holds the copies of the project too
    temporary: str


MADE_IN_SHARED_MEMORY = "made-in-shm"  # a list, in the temporary folder of confined processes
CONFINED_TO = "ADBENCH_CONFINED_TO"
"""The variable that holds a `Confined` as JSON. It also marks the processes that a test starts."""


@dataclass(frozen=True)
class UnconfinedRun:
    """In place of a fork server: one run of pytest on the owner's modules, after which it ends."""

    owner: Setup
    tests: tuple[str, ...]
    seconds: float


@dataclass(frozen=True)
class Preparation:
    """How a worker is to get its case ready. A purpose that needs more has a subclass."""

    first: bool = False  # also check that the result is sound, and watch which files are used
    warm: bool = True
    ordinary: bool = False  # in an ordinary process: nothing is tuned, and inputs can be renewed
    observed: bool = False  # its code is followed as far as the warm-up
    answers: str = ""  # the folder in which to store the case's answers, if they are wanted
    packages: bool = False  # also say which packages the case has loaded
    # The starter fills these in, from what it knows of the row.
    adjustments: frozenset[str] = frozenset()
    alike: bool = False  # it is set against another version, so both must pick the same kernels

    @property
    def is_probed(self) -> bool:
        return isinstance(self, ForPair) and self.probed

    @property
    def needs_origins(self) -> bool:
        """Whether compiled code must know the lines that it came from."""
        return isinstance(self, ForProfile) and self.figure != "trace"


@dataclass(frozen=True)
class ForPair(Preparation):
    huge_pages: bool = False  # steadier from process to process, and a few percent faster
    probed: bool = False  # it will run a probe's loop, so its inputs can be renewed


@dataclass(frozen=True)
class ForProfile(Preparation):
    figure: str = ""  # "memory", "trace" or "compile", if it is not the time that is profiled


@dataclass(frozen=True)
class ForCompiling(Preparation):
    """The worker is started only to time its tracing and compiling."""

    warm: bool = False
    empty_caches: str = ""  # a folder in which it is to make its own compile caches


@dataclass(frozen=True)
class ForTrace(Preparation):
    """Only the head is started, and the observer follows all that it runs."""

    first: bool = True
    warm: bool = False


class Conditions(NamedTuple):
    """How the project has set up its process."""

    settings: Mapping[str, str] = {}
    variables: str = ""  # a digest of those that it has set
    threads: int = 1  # of Python
    has_children: bool = False

    @property
    def is_concurrent(self) -> bool:
        return self.threads > 1 or self.has_children


@dataclass(frozen=True)
class Prepared:
    seconds: float  # about how long a call takes; unwarmed, an upper bound
    first_result: float  # seconds from an imported framework to the first result
    steady: bool = False  # the call that warmed it was already as good as a sample
    context: Mapping[str, str] = field(default_factory=dict)
    answers: tuple[Answer, ...] = ()  # of the first call, and of the second where that is cheap
    shared: bool = False  # the model is not the project's own
    adjustments: frozenset[str] = frozenset()
    caveats: tuple[str, ...] = ()
    packages: Mapping[str, str] = field(default_factory=dict)  # with their versions
    overhead: float = 0  # untimed seconds that go with each call
    unit: str = ""  # set if a sample is the case's own figure, and not a time taken of it
    repeats: bool = True  # if not, `seconds` is that figure, and there are no more samples
    is_one_shot: bool = False  # its own tool times only a first call, whose time is `seconds`
    identity: str = ""  # of parameters that its name does not show
    can_slice: bool = False  # a sample is one call on one core, which computes and never waits
    settings: Mapping[str, str] = field(default_factory=dict)  # as the project has left them
    autotunes: bool = False  # its kernels are those that happened to be fastest in this process
    compiling: Compiling | None = None
    conditions: Conditions = field(default_factory=Conditions)  # of a worker that will be probed
    importing: float = 0  # seconds that the project's own imports took
    estimate: Estimate | None = None  # in place of all the rest, with --estimate-gpu


@dataclass(frozen=True)
class Traced:
    """All that a worker and its fork servers have run and read of the project."""

    files: tuple[str, ...]
    imported: frozenset[str]  # those that were run as modules
    ran: Mapping[str, frozenset[int]]  # the first lines of the functions in each
    doubt: str = ""  # why there may be more
    signatures: Mapping[str, frozenset[int]] = field(default_factory=dict)  # that were only read
    # The lines of changed files that have run or been compiled, in functions and outside them.
    lines: Mapping[str, frozenset[int]] = field(default_factory=dict)
    lines_on_import: Mapping[str, frozenset[int]] = field(default_factory=dict)
    installed: frozenset[str] = frozenset()  # the files that came from a build
    called: Mapping[str, frozenset[int]] = field(default_factory=dict)  # as `ran`, after set-up


@dataclass(frozen=True)
class Loaded:
    """What a worker has imported and opened so far, whether or not its case could be prepared."""

    files: tuple[str, ...] = ()  # of the project, relative to its root
    needed: Preload | None = None  # without this, the framework is not as the project sets it up
    useful: Preload | None = None  # with this, the next worker is spared slow imports
    own_order: Preload = field(default_factory=Preload)  # as an ordinary process imports the case
    frameworks: tuple[str, ...] = ()  # their modules, where a plain call has imported them
    modules: frozenset[str] = frozenset()  # of libraries, by their top names, even if they failed
    has_children: bool = False  # it has started a process, which may load anything
    traced: Traced | None = None
    uses_gpu: bool = False


class Computed(NamedTuple):
    """One call, on a core that it may have shared."""

    seconds: float  # of processor time
    faults: int


@dataclass(frozen=True)
class Inspection:
    metrics: Mapping[str, Figure] = field(default_factory=dict)
    peak: float | None = None  # the best rate of a large matrix product, in operations a second
    memo: Memo = field(default_factory=dict)
    attention: frozenset[str] = frozenset()  # the kernels that CUDA would choose for it


@dataclass(frozen=True)
class Checked:
    wrong: tuple[str, ...]  # how the case departs from what it was held against
    unchecked: tuple[str, ...]  # why a comparison could not be made
    worst: float | None  # the largest relative error, if there was any comparison
    inspection: Inspection
    gradients: tuple[int, int] | None = None  # parameters that got one, and all parameters


class FinderApi(Protocol):
    """Finds the cases of one version."""

    def discover(self, matrix: str, axes: Axes) -> Discovery: ...

    def gpu(self, framework: str) -> str:
        """The GPU's name."""

    def list_test_files(self) -> list[str]:
        """Those of the selected folders that pytest would collect. None is imported."""

    def list_tests(self, words: Sequence[str]) -> Listing: ...

    def run_test(self, test: str, functions: frozenset[Function] | None, is_brief: bool) -> TestRun:
        """Runs a unit test to its end, and keeps its calls of these functions. With None, nothing
        observes it. Observing slows Python tenfold, so a brief look ends early in a long test."""

    def rehearse_test(self, test: str, observed: bool) -> TestRun:
        """Runs it twice, as it will be when it is timed. Returns what its body did the second
        time, which is all that its row measures."""

    def rehearse(
        self, call: ChosenCall, growth: Growth | None, lines: frozenset[Line]
    ) -> Rehearsal: ...


class RunnerApi(Protocol):
    """Serves one case of one version."""

    def prepare(self, case: CaseSpec, how: Preparation) -> Prepared:
        """Builds, compiles, checks and warms a case."""

    def loaded(self) -> Loaded: ...

    def sample(self, number: int) -> float:
        """Seconds per call, over so many calls."""

    def computed(self) -> Computed: ...

    def verify(self) -> str | None:
        """After the timing, checks that the case still gives a sound result from its own code.

        Returns how that departs from the first, "" if it does not, and None if that is not known.
        """

    def finish(self) -> bool:
        """Lets a benchmark run on to its assertions and its teardown.

        Returns whether this process holds fixtures that are worth keeping for the next one.
        """

    def inspect(self, memo: Memo) -> Inspection:
        """Runs the probes."""

    def footprint(self) -> Footprint:
        """Asked once, before any ordinary loop."""

    def loop(self, seconds: float, fresh: bool) -> Loop:
        """Calls the case for about so long, on `fresh` copies of its inputs or on the same."""

    def profile(self, how: Profiling) -> Profile: ...

    def profile_of(self, figure: str) -> Profile:
        """Of "memory", "trace" or "compile", for which it must have been prepared."""

    def find_layers(self) -> dict[str, Layer]:
        """The model's layers, by their paths. Later profiles say which layer did what."""

    def save_weights(self, path: str) -> None: ...

    def answer(self, exact: bool, weights: str) -> Answer:
        """Of a new step: in float64 if `exact`, and on the saved `weights` if there are any."""

    def check(self, memo: Memo) -> Checked:
        """Proves the prepared case right."""


class WorkerApi(FinderApi, RunnerApi, Protocol):
    """A worker's first request decides which of the two it is."""
