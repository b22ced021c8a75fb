"""What the engine needs of workers, whether they are processes or not."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, Protocol

from adbench.model.api import Computed, ServerSpec, WorkerApi
from adbench.model.specs import Setup


class Worker(WorkerApi, Protocol):
    """A `Failure` that it raises has it as its `worker`."""

    pid: int
    server: str  # what it was forked from, or "" for a fresh process

    def move(self, to: Sequence[int]) -> None: ...

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def begin_call(self) -> None:
        """Asks for `computed`, without waiting."""

    def end_call(self) -> Computed: ...

    def stop(self) -> int:
        """Returns the most bytes that it was seen to hold."""


class ReuseKey(NamedTuple):
    """A kept process is reused only for jobs with the same key: one round, the same conditions."""

    kind: object
    round: int

    def precedes(self, other: "ReuseKey") -> bool:
        return self.kind == other.kind and self.round < other.round


class Launcher(Protocol):
    """Workers with one spec come from one fork server, and share its memory layout."""

    def preload(self, server_specs: Sequence[ServerSpec], cores: Sequence[int]) -> None:
        """Starts those of these fork servers that are not running yet, in parallel, and waits for
        them."""

    def start(
        self,
        server_spec: ServerSpec,
        setup: Setup,
        cores: Sequence[int],
        reuse: ReuseKey | None = None,
    ) -> Worker:
        """Safe from any thread."""

    def only(self, workers: Sequence[Worker]) -> AbstractContextManager[None]:
        """Meanwhile all its other processes are paused."""

    def is_busy(self, cores: Sequence[int]) -> bool:
        """Whether other programs are using these cores. Asked while its own are all paused."""

    def restart(self) -> None:
        """Ends all the fork servers, while no worker is in use. New ones start when needed."""

    def renew(self, roots: Collection[str], deadline: float) -> None:
        """Between two comparisons: ends the fork servers of these copies of the project."""

    def stop_kept(self) -> None:
        """Ends the idle processes that may hold a GPU: those that were kept for their fixtures, and
        those that could not become fork servers."""

    def cancel(self) -> None:
        """Whoever is waiting for a process soon gets OutOfTime. Safe from any thread."""


@contextmanager
def alone(worker: Worker, workers: Sequence[Worker]) -> Iterator[None]:
    """The others are paused meanwhile, with any threads of their own."""
    others = [other for other in workers if other is not worker]
    for other in others:
        other.pause()
    try:
        yield
    finally:
        for other in others:
            other.resume()
