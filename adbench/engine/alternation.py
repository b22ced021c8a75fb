"""How two workers share a core for one pair, and when they have taken enough samples."""

import math
import random
import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from adbench.engine.gpu_watch import Watch
from adbench.engine.workers import Worker, alone
from adbench.model import sampling
from adbench.model.api import Computed, Prepared
from adbench.model.failure import Failure
from adbench.model.results import Pair

Clock = Callable[[], float]
_LONG_SAMPLE_SECONDS = 0.05  # so long that refilling the CPU caches costs little
_LEAST_SECONDS, _MOST_SECONDS = 0.06, 0.5  # of a pair. Its first samples are noisy
_FEWEST_SAMPLES, _MOST_SAMPLES = 12, 240  # slow calls may stop with fewer samples
_MOST_SECONDS_DISTURBED = 3  # on a GPU, after which disturbed samples are kept
_LEAST_OF_WHOLE = 0.7  # when the sides share a core, a call that busy-waits reads half of its time
_TRIES_FOR_A_GROWN_HEAP = 4  # each side's heap can grow in a few steps, a call apart
# An unpaired run takes fewer and longer samples, which keeps its files small.
_UNPAIRED_SAMPLE_SECONDS = 0.01
_FEWEST_ALONE, _MOST_ALONE, _SECONDS_ALONE = 3, 20, 0.5


class Effort(NamedTuple):
    error: float  # of the pair's median log ratio, at which it stops
    clock: Clock
    watch: Watch = Watch()


def numbers(prepared: Sequence[Prepared]) -> list[int]:
    """The number of calls in each side's sample. They are equal, unless one side is so much faster
    that its sample would be too short to warm the CPU caches."""
    if len(prepared) == 1:
        whole = prepared[0].seconds + prepared[0].overhead
        return [sampling.calls_per_sample(whole, _UNPAIRED_SAMPLE_SECONDS)]
    own = [sampling.calls_per_sample(each.seconds + each.overhead) for each in prepared]
    return own if max(own) > 2 * min(own) else [min(own)] * 2


def unpaired(worker: Worker, prepared: Prepared, clock: Clock) -> list[float]:
    samples = [sampling.rounded(prepared.seconds)] if prepared.steady else []
    (number,), ends = numbers([prepared]), clock() + _SECONDS_ALONE
    while len(samples) < _FEWEST_ALONE or (len(samples) < _MOST_ALONE and clock() < ends):
        samples.append(worker.sample(number))
    return samples


def one_by_one(
    workers: Sequence[Worker], counts: Sequence[int], effort: Effort, spin: bool
) -> Pair:
    """A short sample runs faster straight after its own side's than after the other's, so short
    ones alternate strictly. Long ones drift, so each side goes first once in every two samples.

    Idle thread pools `spin` for a while, so then the other side is paused.
    """
    times: tuple[list[float], list[float]] = ([], [])
    started, side, rng = effort.clock(), 0, random.Random()
    while not _is_enough(times, effort.clock() - started, effort.error):
        order = [1 - side, side] * 2
        if not times[0] or times[0][-1] > _LONG_SAMPLE_SECONDS:
            first = rng.randrange(2)
            order = [first, 1 - first, 1 - first, first]
        for side in order:
            with alone(workers[side], workers if spin else ()):
                times[side].append(workers[side].sample(counts[side]))
        if cause := effort.watch.disturbance():
            is_late = effort.clock() - started > _MOST_SECONDS_DISTURBED and not times[0][2:]
            (effort.watch.kept if is_late else effort.watch.dropped)[cause] += 2
            for own in () if is_late else times:
                del own[-2:]
    return Pair(*map(tuple, times))


def in_slices(workers: Sequence[Worker], whole: Sequence[float], effort: Effort) -> Pair | None:
    """Both sides make one call at the same time, and the kernel switches the core between them.

    A core's speed drifts within one long call. This way both sides meet the same drift, and each is
    charged its CPU time. Returns None if that is far less than its usual time, `whole`.
    """
    times: tuple[list[float], list[float]] = ([], [])
    started, first, tries = effort.clock(), random.Random().randrange(2), _TRIES_FOR_A_GROWN_HEAP
    while not _is_enough(times, effort.clock() - started, effort.error):
        base, head = _at_once(workers, first := 1 - first)
        grew = abs(base.faults - head.faults) > sampling.HARMLESS_FAULTS_A_SECOND * base.seconds
        # A lasting difference in page faults comes from the code.
        if not (grew and (tries := tries - 1) > 0):
            times[0].append(base.seconds)
            times[1].append(head.seconds)
    medians = map(statistics.median, times)
    is_whole = all(own > _LEAST_OF_WHOLE * least for own, least in zip(medians, whole, strict=True))
    return Pair(*map(tuple, times)) if is_whole else None


def _at_once(workers: Sequence[Worker], first: int) -> list[Computed]:
    workers[first].begin_call()
    workers[1 - first].begin_call()
    try:
        base = workers[0].end_call()
    except Failure:
        with suppress(Failure):  # its reply would be taken for that of its next request
            workers[1].end_call()
        raise
    return [base, workers[1].end_call()]


def _is_enough(times: Sequence[list[float]], seconds: float, error: float) -> bool:
    ratios = [math.log(head / base) for base, head in zip(*times, strict=True)]
    if ratios and (len(ratios) >= _MOST_SAMPLES or seconds >= _MOST_SECONDS):
        return True
    if seconds < _LEAST_SECONDS or len(ratios) < (
        2 if seconds >= _MOST_SECONDS / 2 else _FEWEST_SAMPLES
    ):
        return False
    low, _, high = statistics.quantiles(ratios)
    return 0.93 * (high - low) / math.sqrt(len(ratios)) < error  # the standard error of a median
