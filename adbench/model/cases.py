"""Cases as the driver knows them, without importing the code that declares them."""

from dataclasses import dataclass, field

from adbench.model.calls import ChosenCall
from adbench.model.devices import Device
from adbench.model.reasons import Reason
from adbench.model.sources import SOURCES, Traits


@dataclass(frozen=True)
class CaseSpec:
    name: str
    module: str  # within the suites package
    suite: str
    index: int  # among the suite's workloads
    device: Device
    pass_: str
    backend: str
    dtype: str
    framework: str
    benchmark: str  # asv's name for the workload
    version: str
    flops: int = 0
    first: str = ""  # the model's first implementation, where it has several
    frameworks: tuple[str, ...] = ()  # in which a user's model is written
    source: str = "suite"  # or "call", or one of `Existing.sources`
    alone: bool = False  # it needs a fresh process, which has loaded no other case
    is_timed: bool = True  # False for a benchmark that gives a figure of its own
    identity: str = ""  # a digest of parameters that its name does not show
    timeout: float = 0  # its own, in place of the setting
    call: ChosenCall | None = None  # that a unit test makes
    collected_with: tuple[str, ...] = ()  # the test files of the fork server that it was found in

    @property
    def model(self) -> tuple[str, str, str]:
        """The same for all cases that one factory builds."""
        name = "" if self.traits.is_collected else self.name.partition("/")[0]
        return self.module, name, self.framework

    @property
    def traits(self) -> Traits:
        return SOURCES[self.source]

    @property
    def is_whole_test(self) -> bool:
        """It has a time and nothing else: no answer, and no figures of memory or compiling."""
        return self.traits.is_confined and not self.call

    @property
    def is_shown(self) -> bool:
        """A call that changes state is timed in a second way too, which has no row of its own."""
        return not (self.call and self.call.keeps_state)


@dataclass(frozen=True)
class Axes:
    """The values that flags ask for. An empty list leaves an axis to the suites."""

    devices: list[str] = field(default_factory=list)
    backends: list[str] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)
    passes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Discovery:
    cases: list[CaseSpec]  # in the matrix that was asked for
    declared: list[str]  # the names of all cases, in any matrix
    missing: dict[str, str]  # for each framework that cannot be used, a package that it lacks
    packages: dict[str, str]  # the version of everything installed
    # For each other tool, the modules that a fork server may import before either version.
    libraries: dict[str, list[str]] = field(default_factory=dict)
    # The modules that could not be loaded, each with the reason and its message.
    unloaded: dict[str, tuple[Reason, str]] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        return [f"{module} is left out: {why}." for module, (_, why) in self.unloaded.items()]
