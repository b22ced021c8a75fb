"""One case in one pair of workers, which take turns on the same cores."""

import math
import random
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from adbench.checks import answers
from adbench.checks.distance import Tolerance
from adbench.measure import figures, single, timing
from adbench.measure.paired import slices
from adbench.measure.paired.journal import Visit
from adbench.measure.paired.relay import Relay
from adbench.measure.paired.turns import BASE, HEAD, Effort, take_sliced_turns, take_turns
from adbench.measure.process import Failure
from adbench.measure.side import Entry
from adbench.results.model import Figure, Pair

_MOST_UNSLICED = 2  # pairs in a row, after which a case is taken to be one that waits


def _was_steady(prepared: dict[str, Any], samples: tuple[float, ...]) -> bool:
    """Whether the samples bear out that the call made to warm a case was already like them."""
    return prepared["steady"] and prepared["seconds"] < 1.25 * statistics.median(samples)


class Duel:
    """Visits cases with whichever pair of workers the relay holds."""

    def __init__(self, relay: Relay) -> None:
        self._relay, self._peaks, self._rng = relay, single.Peaks(), random.Random()
        self._steady: set[str] = set()  # slow cases that proved to need no warming
        self._quickest: dict[str, list[float]] = {}  # each side's least time for a call
        self._unsliced: Counter[str] = Counter()  # pairs in a row in which no sliced turn counted

    def visit(self, entry: Entry, first: bool, effort: Effort) -> Visit:
        """The `first` visit to a case also compares its answers and takes its other figures."""
        workers = self._relay.workers
        base, head = prepared = self._relay.ask_both(
            "prepare", entry=asdict(entry), sketch=first, warm=entry.name not in self._steady
        )
        if isinstance(head, Failure):
            return Visit(entry.name, None, figures.absent(entry, head))
        if isinstance(base, Failure):
            return self._head_alone(entry, base, head)
        number = timing.calls_per_sample(max(base["seconds"], head["seconds"]))
        self._note(entry.name, [base["seconds"], head["seconds"]])

        def sample(side: int) -> float:
            with workers[1 - side].quiet():
                return workers[side].ask("sample", number=number)

        try:
            pair = self._in_slices(entry, effort) or take_turns(sample, number, effort, self._rng)
        except Failure as failure:
            if failure.worker is workers[BASE]:
                return self._head_alone(entry, failure, head)
            return Visit(entry.name, None, figures.absent(entry, failure))
        self._note(entry.name, map(statistics.median, pair))
        if all(map(_was_steady, prepared, pair)):
            self._steady.add(entry.name)
        if not first:
            return Visit(entry.name, pair=pair)

        sides: list[Figure] = []
        for worker, reply, inspected in zip(
            workers, prepared, self._relay.ask_both("inspect"), strict=True
        ):
            figure = figures.measured(entry, worker.side, reply, (), number)
            sides.append(replace(figure, metrics=figures.metrics(entry, inspected)))
        answer = None
        if "sketch" in base and "sketch" in head:
            bounds = Tolerance(*head["tolerance"])
            answer = answers.difference(base["sketch"], head["sketch"], bounds) or "same"
        with workers[BASE].quiet():
            peak = self._peaks.of(workers[HEAD], entry)
        return Visit(entry.name, sides[BASE], sides[HEAD], pair, answer, head["shared"], peak)

    def _in_slices(self, entry: Entry, effort: Effort) -> Pair | None:
        """Only for slow calls on one core: a GPU does not pause, and many cores hide a wait."""
        name, whole = entry.name, self._quickest[entry.name]
        suitable = entry.threads == 1 and min(whole) >= slices.SHORTEST_CALL
        if not suitable or self._unsliced[name] >= _MOST_UNSLICED:
            return None

        def take() -> list[slices.Sliced]:
            return slices.one_call_each(self._relay.workers, first=self._rng.randrange(2))

        pair = take_sliced_turns(lambda: slices.turn(take, whole), effort)
        self._unsliced[name] = 0 if pair else self._unsliced[name] + 1
        return pair

    def _note(self, name: str, seconds: Iterable[float]) -> None:
        known = self._quickest.get(name, [math.inf] * 2)
        self._quickest[name] = list(map(min, known, seconds))

    def _head_alone(self, entry: Entry, failure: Failure, prepared: Any) -> Visit:
        worker = self._relay.workers[HEAD]
        try:
            head = single.finish(
                worker, entry, single.sampled(worker, entry, prepared), self._peaks
            )
        except Failure as own:
            head = figures.absent(entry, own)
        return Visit(entry.name, figures.absent(entry, failure), head)
