"""Fresh pairs of workers, one after another. The next starts on spare cores while this one runs."""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

from adbench.backends import BACKENDS
from adbench.measure import cores
from adbench.measure.process import Failure, Worker
from adbench.measure.side import Entry, Side


class Relay:
    """Holds one device's cores, the pair that is being timed, and the pair that waits its turn."""

    def __init__(self, sides: tuple[Side, Side], deadline: float) -> None:
        self.workers: list[Worker] = []  # base and head
        self._waiting: list[Worker] = []
        self._sides, self._deadline = sides, deadline
        self._held, self._lease = ExitStack(), cores.Lease([], [])
        self._device = self._waiting_framework = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._release()

    def hand_over(self, group: Sequence[Entry], following: Sequence[Entry]) -> None:
        """Replaces the workers with new ones for these cases. `following` is a guess."""
        _stop(self.workers)
        entry = group[0]
        if entry.device != self._device:
            self._release()
            # Two workers that autotune on one GPU at once would mislead each other.
            lease = cores.lease(entry.threads, entry.device != "cuda", self._deadline)
            self._device, self._lease = entry.device, self._held.enter_context(lease)
        if self._waiting and self._waiting_framework == entry.framework:
            self.workers, self._waiting = self._waiting, []
            self._await_start()
        else:
            _stop(self._waiting)
            self.workers = self._new(self._lease.timing)
        if self._lease.spare and following[0].device == self._device:
            self._waiting = self._new(self._lease.spare)
            self._waiting_framework = following[0].framework
            modules = {name for e in following for name in BACKENDS[e.backend].imports(e.pass_)}
            for worker in self._waiting:
                worker.send("preload", modules=sorted(modules))

    def ask_both(self, do: str, **arguments: Any) -> list[Any]:
        """Each side's reply or Failure. With spare cores, one side at random works there."""
        order = random.sample(self.workers, 2)
        if not self._lease.spare:
            replies = {worker: _outcome(worker.ask, do, **arguments) for worker in order}
        else:
            with self._on_spare_cores(order[0]):
                for worker in order:
                    worker.send(do, **arguments)
                replies = {worker: _outcome(worker.receive) for worker in order}
        return [replies[worker] for worker in self.workers]

    def _new(self, on: Sequence[int]) -> list[Worker]:
        return [Worker(side, self._device, on, deadline=self._deadline) for side in self._sides]

    def _await_start(self) -> None:
        for worker in self.workers:
            worker.move(self._lease.timing)
        with self._on_spare_cores(self.workers[0]):
            for worker in self.workers:
                with suppress(Failure):  # its first case will meet the same fault, and report it
                    worker.receive()

    @contextmanager
    def _on_spare_cores(self, worker: Worker) -> Iterator[None]:
        with ExitStack() as stack:
            for waiting in self._waiting:
                stack.enter_context(waiting.paused())
            worker.move(self._lease.spare)
            yield
            for each in self.workers:  # a thread born during a move may have missed it
                each.move(self._lease.timing)

    def _release(self) -> None:
        _stop(self.workers)
        _stop(self._waiting)
        self._held.close()


def _stop(workers: list[Worker]) -> None:
    while workers:
        workers.pop().stop()


def _outcome(request: Any, *args: Any, **keywords: Any) -> Any:
    try:
        return request(*args, **keywords)
    except Failure as failure:
        return failure
