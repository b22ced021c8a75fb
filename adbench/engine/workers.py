"""What the engine needs of workers, whether they are real or not."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from adbench.model.api import Clocked, Recipe, WorkerApi
from adbench.model.arms import Setup
from adbench.model.failure import Failure


class Worker(WorkerApi, Protocol):
    server: str  # what it was forked from, or "" for a fresh process

    def move(self, to: Sequence[int]) -> None: ...

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def begin_call(self) -> None:
        """Asks for `clocked`, without waiting."""

    def end_call(self, within: float) -> Clocked | None:
        """The reply to `begin_call`, if it comes within so many seconds."""

    def stop(self) -> None: ...


class Launcher(Protocol):
    """Workers of one recipe and generation come from one server, and share its memory layout."""

    def preload(self, servers: Sequence[tuple[Recipe, int]], cores: Sequence[int]) -> None:
        """Starts those of these servers that nobody has, side by side, and waits for them."""

    def start(self, recipe: Recipe, generation: int, setup: Setup, cores: Sequence[int]) -> Worker:
        """Safe from any thread."""

    def kill(self) -> None:
        """Ends every process now. Whoever is waiting for one gets a Failure."""


class WorkerFailed(Exception):
    """A failure while two workers were at work, with the one that it belongs to."""

    def __init__(self, worker: Worker, failure: Failure) -> None:
        self.worker, self.failure = worker, failure


@contextmanager
def blaming(worker: Worker) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise WorkerFailed(worker, failure) from None
