"""Times one case on a pair of workers, which take turns on the same cores."""

import math
import random
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from adbench.engine import slices
from adbench.engine.turns import Effort, take_sliced_turns, take_turns
from adbench.engine.workers import Worker, blaming
from adbench.model.api import Prepared
from adbench.model.results import Pair

_MOST_UNSLICED = 2  # pairs in a row, after which a case is taken to be one that waits


@dataclass
class PairTimer:
    """One case's, since it learns from each pair how best to time the next."""

    threads: int
    steady: bool = False  # its calls are slow and alike from the second on, so it needs no warming
    _quickest: list[float] = field(default_factory=lambda: [math.inf] * 2)  # each side's least time
    _unsliced: int = 0  # pairs in a row in which no sliced turn counted

    def time(
        self, workers: Sequence[Worker], prepared: Sequence[Prepared], number: int, effort: Effort
    ) -> Pair:
        """Raises WorkerFailed."""

        def sample(side: int) -> float:
            with quiet(workers[1 - side], self.threads), blaming(workers[side]):
                return workers[side].sample(number)

        self._note(each.seconds for each in prepared)
        rng = random.Random()
        overhead = max(each.overhead for each in prepared)
        one_call = not prepared[1].unit and overhead < min(self._quickest) / 2
        sliced = self._in_slices(workers, effort, rng) if one_call else None
        pair = sliced or take_turns(sample, number, effort, rng, overhead)
        medians = list(map(statistics.median, pair))
        self._note(medians)
        self.steady |= all(
            each.steady and each.seconds < 1.25 * median
            for each, median in zip(prepared, medians, strict=True)
        )
        return pair

    def _in_slices(
        self, workers: Sequence[Worker], effort: Effort, rng: random.Random
    ) -> Pair | None:
        """Only for slow calls on one core: a GPU does not pause, and many cores hide a wait."""
        suitable = self.threads == 1 and min(self._quickest) >= slices.SHORTEST_CALL
        if not suitable or self._unsliced >= _MOST_UNSLICED:
            return None

        def take() -> list[slices.Sliced]:
            return slices.one_call_each(workers, first=rng.randrange(2))

        pair = take_sliced_turns(lambda: slices.turn(take, self._quickest), effort)
        self._unsliced = 0 if pair else self._unsliced + 1
        return pair

    def _note(self, seconds: Iterable[float]) -> None:
        self._quickest = list(map(min, self._quickest, seconds))


@contextmanager
def quiet(worker: Worker, threads: int) -> Iterator[None]:
    """Idle thread pools spin for a while, which would steal from the other side's turn."""
    if threads > 1:
        worker.pause()
    try:
        yield
    finally:
        if threads > 1:
            worker.resume()


@contextmanager
def alone(worker: Worker, workers: Sequence[Worker]) -> Iterator[None]:
    """The others are paused, with any threads of their own. Raises WorkerFailed."""
    others = [other for other in workers if other is not worker]
    for other in others:
        other.pause()
    try:
        with blaming(worker):
            yield
    finally:
        for other in others:
            other.resume()
