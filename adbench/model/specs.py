"""What is to be measured: a case in a version and an environment, alone or against another."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from adbench.model.cases import CaseSpec
from adbench.model.edits import Edit


@dataclass(frozen=True)
class Tree:
    """One version of the project, ready to import. The default is whatever is installed."""

    root: str = ""  # the checkout
    origin: str = ""  # the user's working tree, from which nothing may be imported
    paths: tuple[str, ...] = ()  # go first on sys.path
    packages: tuple[str, ...] = ()  # top-level names that belong to the project
    digest: str = ""  # identifies the code
    data: str = ""  # the folder into which untracked data is copied when a case first opens it
    build: str = ""  # the folder in which this version was built, if it was
    is_adbench: bool = False
    broken: str = ""  # why this version could not be built


class Statement(NamedTuple):
    """One that is saved in the settings."""

    name: str
    setup: str
    stmt: str


@dataclass(frozen=True)
class Existing:
    """Cases that need no suite: other tools' benchmarks, unit tests, statements and commands."""

    pytest: tuple[str, ...] = ()  # paths and node ids
    pytest_args: tuple[str, ...] = ()
    folder: str = ""  # from which pytest is run, within the repository
    asv: bool = False
    asv_folder: str = ""
    project: str = ""  # as asv.conf.json names it
    conf_folder: str = ""  # where that is, from the top of the repository
    modules: tuple[str, ...] = ()  # the only files that need collecting, once those are known
    device: str = ""  # "cpu" or "cuda", if the user has said which they are given
    tests: tuple[str, ...] = ()  # paths and node ids of unit tests
    statements: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()  # lines that run before each statement
    commands: tuple[str, ...] = ()
    saved: tuple[Statement, ...] = ()

    @property
    def sources(self) -> list[str]:
        given: dict[str, object] = {"pytest": self.pytest, "asv": self.asv, "tests": self.tests}
        given |= {"stmt": self.statements or self.saved, "command": self.commands}
        return [source for source, own in given.items() if own]

    @property
    def typed(self) -> tuple[str, ...]:
        """The code and the commands that the user has typed."""
        saved = (code for each in self.saved for code in (each.setup, each.stmt))
        return *self.statements, *self.setup, *saved, *self.commands, " ".join(self.pytest_args)

    @property
    def variables(self) -> tuple[tuple[str, str], ...]:
        """Without a device, JAX takes the GPU if there is one, as it does under their own tool."""
        given = {"cpu": {"CUDA_VISIBLE_DEVICES": ""}, "cuda": {"JAX_PLATFORMS": "cuda,cpu"}}
        own = {"JAX_PLATFORMS": os.environ.get("JAX_PLATFORMS", "")}
        return tuple(given.get(self.device, own).items())


@dataclass(frozen=True)
class Setup:
    """Everything that a worker needs, whatever its case."""

    python: str
    suites: str  # the folder
    tree: Tree = field(default_factory=Tree)
    existing: Existing = field(default_factory=Existing)
    changed: tuple[str, ...] = ()  # files that differ between the two versions
    timeout: float = 600
    memory_gb: float | None = None
    tune_malloc: bool = True
    fork: bool = True
    flush_l2: bool = False
    traces: bool = False  # every function that runs is noted, so nothing may be timed
    estimates: bool = False  # GPU memory is estimated, and nothing is timed


def with_advice_on_memory(message: str, setup: Setup) -> str:
    """For a case that has run out of it."""
    advice = "For a torch case, --estimate-gpu gives its peak memory without needing that much"
    return message if setup.estimates else f"{message.rstrip('.')}. {advice}"


@dataclass(frozen=True)
class Preload:
    """What a target's own fork server does before it forks. Such a fork server holds one version's
    code."""

    variables: tuple[tuple[str, str], ...] = ()  # set before the framework is imported
    before: tuple[str, ...] = ()  # modules that are imported before the framework
    after: tuple[str, ...] = ()
    is_first: bool = False  # the project must come before any library, so nothing can be shared
    # Sizes of thread pools that a benchmark sets as it runs. Under its own tool, NumPy may not have
    # been imported by then, so these are set after collecting and before adbench imports it.
    pools: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Target:
    case: CaseSpec
    setup: Setup
    preload: Preload | None = None  # without one, a fork server that has only the framework will do
    own_order: Preload | None = None  # for an ordinary process, once a first worker has shown it
    repeats: bool = False  # a first worker has shown that its first call is not its measurement
    adjustments: frozenset[str] = frozenset()  # options of the step that the model proved to need
    libraries: tuple[str, ...] = ()  # that both versions of an existing benchmark import
    fallback: "Target | None" = None  # the same case, as this version's own suites declare it
    keeps_servers: bool = False  # the threshold is far above the bias of one fork server


@dataclass(frozen=True)
class RowSpec:
    """What one row of a report measures: a target alone, or a base and a head that are timed in
    pairs."""

    head: Target
    base: Target | None = None
    is_new: bool = False  # the base has suites of its own, and this case is not in them
    affected: str | None = None  # by what, or "" for nothing, if that has been worked out
    differs: bool = False  # the versions differ in something other than documents
    all_cores: bool = False  # an ordinary process may use them all, as no --threads was given
    edits: frozenset[Edit] | None = None  # that it runs, if the search for its test has seen that

    @property
    def is_unaffected(self) -> bool:
        return self.affected == ""

    @property
    def name(self) -> str:
        return self.head.case.name

    @property
    def is_ranked(self) -> bool:
        """True if the base is another case of the same version."""
        return self.base is not None and self.base.case.name != self.name

    @property
    def in_two_environments(self) -> bool:
        return len({target.setup.python for target in self.targets}) > 1

    @property
    def targets(self) -> tuple[Target, ...]:
        return (self.base, self.head) if self.base else (self.head,)
