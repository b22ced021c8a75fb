"""In what order samples are taken, and when there are enough."""

import math
import random
import statistics
from collections.abc import Callable
from typing import NamedTuple

from adbench.model.results import Pair

BASE, HEAD = 0, 1
_LONG_SAMPLE_SECONDS = 0.05  # beside which refilling the caches costs little
_TURNS_OF_A_BURST = 12  # in fewer, a burst of noise can take over the median
_SLICING_TRIES = 2  # a case that waits fails every time, and one that was disturbed seldom twice


class Effort(NamedTuple):
    """A pair stops at the first of these that it reaches."""

    error: float  # of the median log ratio; more turns cannot remove a process's own 1% of bias
    turns: int
    seconds: float


SURVEY = Effort(0.007, 60, 0.3)
SCRUTINY = Effort(0.005, 120, 0.6)  # for a row that its first pairs have left open
# With no other side to keep pace with, fewer and longer samples keep the files small.
LONE_SAMPLE_SECONDS = 0.01
FEWEST_ALONE, MOST_ALONE, SECONDS_ALONE = 3, 20, 0.5


def take_samples(
    sample: Callable[[], float], number: int, taken: list[float], overhead: float = 0
) -> list[float]:
    """For an arm with no partner. `taken` holds any samples that there are already."""
    samples = list(taken)
    while len(samples) < FEWEST_ALONE or (
        len(samples) < MOST_ALONE
        and (sum(samples) + len(samples) * overhead) * number < SECONDS_ALONE
    ):
        samples.append(sample())
    return samples


def take_turns(
    sample: Callable[[int], float],
    number: int,
    effort: Effort,
    rng: random.Random,
    overhead: float = 0,
) -> Pair:
    """`sample(side)` times one side.

    A short sample runs faster straight after its own side's than after the other's, so short ones
    alternate strictly. Long ones drift, so each side goes first once in every two turns.
    """
    times: tuple[list[float], list[float]] = ([], [])
    first = rng.randrange(2)
    while not _enough(*times, number, effort, overhead):
        order = [first, 1 - first, first, 1 - first]
        if not times[BASE] or number * times[BASE][-1] > _LONG_SAMPLE_SECONDS:
            first = rng.randrange(2)
            order = [first, 1 - first, 1 - first, first]
        for side in order:
            times[side].append(sample(side))
        first = 1 - side
    return Pair(tuple(times[BASE]), tuple(times[HEAD]))


def take_sliced_turns(turn: Callable[[], list[float] | None], effort: Effort) -> Pair | None:
    """`turn()` times both sides at once, or fails to. Returns None if no turn counted."""
    base: list[float] = []
    head: list[float] = []
    misses = 0
    while misses < _SLICING_TRIES and not _enough(base, head, 1, effort):
        if seconds := turn():
            base.append(seconds[BASE])
            head.append(seconds[HEAD])
        else:
            misses += 1
    return Pair(tuple(base), tuple(head)) if base else None


def _enough(
    base: list[float], head: list[float], number: int, effort: Effort, overhead: float = 0
) -> bool:
    turns, seconds = len(base), (sum(base) + sum(head) + 2 * len(base) * overhead) * number
    if turns < 4:  # a median of two has no defence against an outlier, so only slow calls stop here
        return seconds >= 4 * effort.seconds
    low, _, high = statistics.quantiles([math.log(h / b) for b, h in zip(base, head, strict=True)])
    error = 0.93 * (high - low) / math.sqrt(turns)  # the standard error of a median
    # A burst of noise is cheaper to outlast now than to make up for with another pair.
    patience = 1 if error <= 2.5 * effort.error else 3 if turns >= _TURNS_OF_A_BURST else 12
    spent = turns >= patience * effort.turns or seconds >= patience * effort.seconds
    return spent or (turns >= 10 and error < effort.error)
