"""One case in one pair of workers, which take turns on the same cores."""

import math
import random
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from adbench.checks import answers
from adbench.checks.distance import Tolerance
from adbench.measure import figures, single, timing
from adbench.measure.paired import slices
from adbench.measure.paired.journal import Visit
from adbench.measure.paired.relay import Relay
from adbench.measure.process import Failure
from adbench.measure.side import Entry
from adbench.results.model import Figure, Pair

BASE, HEAD = 0, 1
_SLICING_TRIES = 2  # a case that waits fails every time, and one that was disturbed seldom twice


class Effort(NamedTuple):
    """A pair stops at the first of these that it reaches."""

    error: float  # of the median log ratio; more turns cannot remove a process's own 1% of bias
    turns: int
    seconds: float


SURVEY = Effort(0.007, 40, 0.4)
SCRUTINY = Effort(0.004, 120, 1.5)  # for the few rows still open, when starting workers costs most


def take_turns(
    sample: Callable[[int], float], number: int, effort: Effort, rng: random.Random
) -> Pair:
    """`sample(side)` times one side. Each goes first once in every two turns, in random order."""
    times: tuple[list[float], list[float]] = ([], [])
    while not _enough(*times, number, effort):
        first = rng.randrange(2)
        for side in (first, 1 - first, 1 - first, first):
            times[side].append(sample(side))
    return Pair(tuple(times[BASE]), tuple(times[HEAD]))


def _enough(base: list[float], head: list[float], number: int, effort: Effort) -> bool:
    turns, seconds = len(base), (sum(base) + sum(head)) * number
    if turns < 4:  # a median of two has no defence against an outlier, so only slow calls stop here
        return seconds >= 4 * effort.seconds
    low, _, high = statistics.quantiles([math.log(h / b) for b, h in zip(base, head, strict=True)])
    error = 0.93 * (high - low) / math.sqrt(turns)  # the standard error of a median
    # A burst of noise is cheaper to outlast now than to make up for with another pair.
    patience = 3 if error > 2.5 * effort.error else 1
    spent = turns >= patience * effort.turns or seconds >= patience * effort.seconds
    return spent or (turns >= 10 and error < effort.error)


def _was_steady(prepared: dict[str, Any], samples: tuple[float, ...]) -> bool:
    """Whether the samples bear out that the call made to warm a case was already like them."""
    return prepared["steady"] and prepared["seconds"] < 1.25 * statistics.median(samples)


class Duel:
    """Visits cases with whichever pair of workers the relay holds."""

    def __init__(self, relay: Relay) -> None:
        self._relay, self._peaks, self._rng = relay, single.Peaks(), random.Random()
        self._steady: dict[str, list[float]] = {}  # the times of slow cases that need no warming
        self._unsliced: Counter[str] = Counter()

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
        seconds = self._steady.get(entry.name) or [base["seconds"], head["seconds"]]
        number = timing.calls_per_sample(max(seconds))

        def sample(side: int) -> float:
            with workers[1 - side].quiet():
                return workers[side].ask("sample", number=number)

        try:
            pair = self._in_slices(entry, seconds, effort)
            pair = pair or take_turns(sample, number, effort, self._rng)
        except Failure as failure:
            if failure.worker is workers[BASE]:
                return self._head_alone(entry, failure, head)
            return Visit(entry.name, None, figures.absent(entry, failure))
        if all(map(_was_steady, prepared, pair)):
            self._steady[entry.name] = seconds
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

    def _in_slices(self, entry: Entry, whole: list[float], effort: Effort) -> Pair | None:
        """Only for slow calls on one core: a GPU does not pause, and many cores hide a wait."""
        suitable = entry.threads == 1 and min(whole) >= slices.SHORTEST_CALL
        if not suitable or self._unsliced[entry.name] >= _SLICING_TRIES:
            return None
        base: list[float] = []
        head: list[float] = []
        while not _enough(base, head, 1, effort):
            calls = slices.one_call_each(self._relay.workers, self._rng.randrange(2))
            if not all(map(slices.Sliced.stands_for, calls, whole)):
                self._unsliced[entry.name] += 1
                return None
            base.append(calls[BASE].seconds)
            head.append(calls[HEAD].seconds)
        return Pair(tuple(base), tuple(head))

    def _head_alone(self, entry: Entry, failure: Failure, prepared: Any) -> Visit:
        worker = self._relay.workers[HEAD]
        try:
            head = single.finish(
                worker, entry, single.sampled(worker, entry, prepared), self._peaks
            )
        except Failure as own:
            head = figures.absent(entry, own)
        return Visit(entry.name, figures.absent(entry, failure), head)
