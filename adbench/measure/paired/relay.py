"""Fresh pairs of workers, one after another. The next starts on spare cores while this one runs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from adbench.measure import cores
from adbench.measure.process import Failure, Worker
from adbench.measure.side import Entry, Side

Workers = tuple[Worker, Worker]


class Relay:
    """Holds one device's cores, and at most one pair that waits for its turn."""

    def __init__(self, sides: tuple[Side, Side], deadline: float) -> None:
        self._sides, self._deadline = sides, deadline
        self._held = ExitStack()
        self._device, self._lease = "", cores.Lease([], [])
        self._waiting: dict[str, Workers] = {}  # by framework

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._release()

    @contextmanager
    def pair(
        self, group: Sequence[Entry], following: Sequence[Entry]
    ) -> Iterator[tuple[Workers, cores.Lease]]:
        """Workers for these cases. `following` is a guess at the cases of the next pair."""
        self._lease_cores(group[0])
        base, head = self._take_over(group[0].framework) or self._new(self._lease.timing)
        with base, head:
            if self._lease.spare and following[0].device == self._device:
                self._start_ahead(following)
            yield (base, head), self._lease

    def _lease_cores(self, entry: Entry) -> None:
        if entry.device != self._device:
            self._release()
            # Two workers that autotune on one GPU at once would mislead each other.
            lease = cores.lease(entry.threads, entry.device != "cuda", self._deadline)
            self._device, self._lease = entry.device, self._held.enter_context(lease)

    def _new(self, on: Sequence[int]) -> Workers:
        base, head = (Worker(s, self._device, on, deadline=self._deadline) for s in self._sides)
        return base, head

    def _start_ahead(self, group: Sequence[Entry]) -> None:
        workers = self._waiting[group[0].framework] = self._new(self._lease.spare)
        for worker in workers:
            worker.send("preload", backends=sorted({entry.backend for entry in group}))

    def _take_over(self, framework: str) -> Workers | None:
        if workers := self._waiting.get(framework):
            workers[0].move(self._lease.timing)  # what is left of their start can use both cores
            for worker in workers:
                with suppress(Failure):  # its first case will meet the same fault, and report it
                    worker.receive()
                worker.move(self._lease.timing)
            del self._waiting[framework]
        self._dismiss()
        return workers

    def _dismiss(self) -> None:
        while self._waiting:
            for worker in self._waiting.popitem()[1]:
                worker.stop()

    def _release(self) -> None:
        self._dismiss()
        self._held.close()
