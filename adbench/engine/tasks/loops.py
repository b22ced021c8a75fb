"""Has workers call their case as a user's own loop would, one worker at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace

from adbench.engine.workers import Worker
from adbench.model.profiles import Footprint, Loop
from adbench.model.sampling import Length

_PATIENCE = 4  # times a loop's seconds, where a benchmark must be started again and again
MOST_DRIFT = 2  # the factor by which the machine's own speed may change during a loop


class Looping:
    """A worker that is paused, with any threads of its own, except while it is being asked."""

    def __init__(self, worker: Worker, clock: Callable[[], float]) -> None:
        self.worker, self._clock = worker, clock
        self.forget()

    def forget(self) -> None:
        self.loops, self.total, self._waited = list[Loop](), Loop(0, 0), 0.0

    def footprint(self) -> Footprint:
        with self._running():
            return self.worker.footprint()

    def loop(self, seconds: float, fresh: bool = True) -> Loop:
        """Only a loop on `fresh` inputs is counted."""
        started = self._clock()
        with self._running():
            found = self.worker.loop(seconds, fresh)
        if fresh:
            self.loops.append(found)
            # A part that holds little but one long call has that call for its median.
            most = MOST_DRIFT * min(each.typical_call for each in self.loops)
            typical = sum(min(each.typical, most * each.calls) for each in self.loops)
            self.total = replace(summed([self.total, found]), typical=typical)
        self._waited += self._clock() - started
        return found

    def loop_until(self, length: Length, share: float = 1) -> None:
        """Until it has looped for this share of the length, counting its earlier loops."""
        while (left := length.left(self.total.calls, self.total.wall, share)) > 0:
            if self._waited > share * max(_PATIENCE * length.seconds, length.most):
                break
            self.loop(left)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self.worker.resume()
        try:
            yield
        finally:
            self.worker.pause()


@contextmanager
def looping(workers: Sequence[Worker], clock: Callable[[], float]) -> Iterator[list[Looping]]:
    for worker in workers:
        worker.pause()
    try:
        yield [Looping(worker, clock) for worker in workers]
    finally:
        for worker in workers:
            worker.resume()


def alternately(sides: Sequence[Looping], length: Length, parts: int) -> None:
    """Each side goes first in every other part, so that a steady drift cancels."""
    for part in range(1, parts + 1):
        for side in sides if part % 2 else sides[::-1]:
            side.loop_until(length, part / parts)


def summed(loops: Sequence[Loop]) -> Loop:
    return Loop(*map(sum, zip(*map(astuple, loops), strict=True)))
