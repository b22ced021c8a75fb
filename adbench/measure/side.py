"""What the driver and a worker tell each other about the code and the cases, as plain data."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Tree:
    """One version of the project, ready to import. The default is whatever is installed."""

    root: str = ""  # the checkout
    origin: str = ""  # the user's working tree, from which nothing may be imported
    paths: list[str] = field(default_factory=list)  # go first on sys.path
    packages: list[str] = field(default_factory=list)  # top-level names that belong to the project
    digest: str = ""  # identifies the contents
    is_adbench: bool = False
    broken: str = ""  # why this version could not be checked out or built


@dataclass(frozen=True)
class Side:
    """Everything needed to start a worker."""

    python: str
    suites: str
    tree: Tree = field(default_factory=Tree)
    timeout: float = 600
    memory_gb: float | None = None
    tune_malloc: bool = True

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Side":
        return replace(cls(**plain), tree=Tree(**plain["tree"]))


@dataclass(frozen=True)
class Axes:
    """The values that flags ask for. An empty list leaves an axis to the suites."""

    devices: list[str] = field(default_factory=list)
    backends: list[str] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Entry:
    """A case as the driver knows it, without importing its suite."""

    name: str
    module: str  # within the suites package
    suite: str
    workload: int  # the index among the suite's workloads
    device: str
    pass_: str
    backend: str
    dtype: str
    framework: str
    benchmark: str  # asv's name for the workload
    version: str
    flops: int
    first: str = ""  # the model's first implementation, where it has several

    @property
    def threads(self) -> int:
        return threads(self.device)


def threads(device: str) -> int:
    """A GPU gets two cores: its backward pass has a thread of its own, and its waits spin."""
    return 2 if device == "cuda" else int(device.removeprefix("cpu") or 1)
