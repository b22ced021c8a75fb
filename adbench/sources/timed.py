"""What a source of plain calls hands to the worker, and what it needs of one."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

from adbench.model.api import Loaded, Preparation
from adbench.model.cases import CaseSpec
from adbench.model.compiling import Compiling
from adbench.model.devices import CPU
from adbench.model.failure import Failure
from adbench.model.passes import CALL
from adbench.model.profiles import Profile
from adbench.model.redaction import redacted_name
from adbench.model.results import Figure
from adbench.model.specs import Setup, Tree

if TYPE_CHECKING:
    from adbench.backends.framework import Estimator


@dataclass
class Timed:
    """The protocol to which every source adapts its benchmarks.

    A round is `before`, so many timed `iterations` of the call, and `after`.
    """

    call: Callable[[], Any]
    before: Callable[[], None] | None = None
    after: Callable[[], None] | None = None
    iterations: int = 1
    rounds: float = math.inf  # if more are wanted, the benchmark is run again from its start
    untimed_rounds: int = 0  # that warm it, each time that the benchmark is run
    only_sample: int = 0  # if set, a process gives one sample, of its first so many rounds
    unit: str = ""  # set if the call is not timed, but returns its own figure
    timer: Callable[[], float] | None = None  # the benchmark's own clock
    collects: bool = False  # the garbage collector runs while it is timed
    mode: Callable[[], AbstractContextManager[Any]] = nullcontext  # entered around the rounds
    renew: Callable[[], None] | None = None  # has the next call use new copies of its inputs
    launch: Callable[[], Any] | None = None  # set if `call` waits for its device, as this does not
    identity: str = ""  # of parameters that its name does not show
    # Set if only a part of the call is timed. It makes the call, and hands that part to a function.
    through: Callable[[Callable[[Callable[[], Any]], Any]], Any] | None = None
    elsewhere: "Elsewhere | None" = None  # set if the call's work is done by other processes
    # The arrays and lists that the last call was given, whose state is part of its answer.
    arguments: Callable[[], Mapping[str, Any]] | None = None


class Elsewhere(Protocol):
    """What a worker cannot see for itself of a call that other processes make."""

    seconds: float  # of a run that has already warmed the caches

    def loaded(self) -> Loaded: ...

    def memory(self) -> Figure: ...

    def compiling(self, how: Preparation) -> Compiling | None: ...

    def profile(self, figure: str = "") -> Profile:
        """Of its time, or of one of its other figures."""


Serve = Callable[[Timed], tuple[Any, float]]
"""Lets the driver time a call. Returns the call's last result, and its seconds."""


class Confinement(Protocol):
    """See `worker/confinement`."""

    def refusal(self) -> Failure | None: ...

    def begin_calls(self, copy: str) -> None: ...

    def end_calls(self) -> None: ...


class Observed(Protocol):
    """See `worker/observe.py`."""

    on_line: Callable[[str, int], None]

    def follow(self) -> None: ...

    def see_lines_again(self) -> None: ...

    def stop(self) -> None: ...


class Host(Protocol):
    """The version of the project that a source is collected in."""

    setup: Setup
    estimator: "Estimator | None"  # with --estimate-gpu, once torch has been imported

    @property
    def confinement(self) -> Confinement | None: ...

    def objection(self) -> Failure | None:
        """Why the confined calls that have just been made must not be repeated."""

    def package_module(self, folder: str, name: str) -> ModuleType: ...

    def source_file(self, path: str) -> str:
        """Its name from the top of the repository, or "" if it is not the project's."""

    def failure(self, error: BaseException) -> Failure: ...


class Collection(Protocol):
    """Another tool's benchmarks, as that tool finds them."""

    def cases(self) -> list[CaseSpec]:
        """A file that cannot be collected is one case, with no `suite`, which fails."""

    def problems(self) -> dict[str, Failure]:
        """The files that could not be collected."""

    def run(self, case: CaseSpec, serve: Serve) -> None:
        """Runs one benchmark from its set-up to its last assertion. Raises Failure."""

    def is_worth_keeping(self) -> bool:
        """Whether this process has been slow to set up something that other benchmarks share."""

    def tear_down(self) -> None:
        """Ends what benchmarks share, and whatever an interrupted one has left."""


class Unshared:
    """For a collection that cannot fail, and whose cases have nothing in common."""

    def problems(self) -> dict[str, Failure]:
        return {}

    def is_worth_keeping(self) -> bool:
        return False

    def tear_down(self) -> None:
        pass


def distinct_names(texts: Sequence[str], tree: Tree) -> list[str]:
    """For statements or commands, of which two may differ only in a secret."""
    masked = [redacted_name(text, tree) for text in texts]
    return [
        f"{name} ({count + 1})" if (count := masked[:index].count(name)) else name
        for index, name in enumerate(masked)
    ]


def spec(source: str, name: str, module: str, suite: str = "", **fields: Any) -> CaseSpec:
    plain: dict[str, Any] = {"index": 0, "device": CPU, "benchmark": "", "version": "", "dtype": ""}
    plain |= {"pass_": CALL, "backend": "python", "framework": "python", "source": source} | fields
    return CaseSpec(name, module, suite, **plain)
