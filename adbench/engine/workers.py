"""What the engine needs of workers, whether they are processes or not."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from adbench.model.api import Computed, Recipe, WorkerApi
from adbench.model.arms import Setup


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


class Shift(NamedTuple):
    """The jobs that one kept process may serve: those of one round, under the same conditions."""

    kind: object
    round: int

    def precedes(self, other: "Shift") -> bool:
        return self.kind == other.kind and self.round < other.round


class Launcher(Protocol):
    """Workers of one recipe come from one server, and share its memory layout."""

    def preload(self, recipes: Sequence[Recipe], cores: Sequence[int]) -> None:
        """Starts those of these servers that nobody has, side by side, and waits for them."""

    def start(
        self, recipe: Recipe, setup: Setup, cores: Sequence[int], shift: Shift | None = None
    ) -> Worker:
        """Safe from any thread."""

    def stop_kept(self) -> None:
        """Ends the processes that were kept for their fixtures, which may hold a GPU's memory."""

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
