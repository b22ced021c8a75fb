"""Plain loops on a pair of workers, for the costs that steady timing hides."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace

from adbench.engine.pairing import alone
from adbench.engine.workers import Worker
from adbench.explain import hidden
from adbench.model.observations import Observation
from adbench.model.profiles import Look, Loop
from adbench.model.results import NOT_LOOKED_AT, Figure
from adbench.model.sampling import rounded

# If rare costs make a two-second loop 1.5 times slower, the first begins within 1.33 seconds.
THOROUGH, BRIEF = 1.4, 0.12
_TURNS = 8
_NO_ALLOCATOR = "it needs glibc 2.33 or later"


def look(workers: Sequence[Worker], seconds: Sequence[float]) -> tuple[Look, ...]:
    """Each side loops for so many seconds in all, in turns, so that both meet the same drift."""
    footprints, loops = [], list[list[Loop]]()
    for worker in workers:
        with alone(worker, workers):
            footprints.append(worker.footprint())
            loops.append([])
    started = time.monotonic()
    for turn in range(1, _TURNS + 1):
        for worker, own, wanted in zip(workers, loops, seconds, strict=True):
            if not own or sum(loop.seconds for loop in own) < wanted * turn / _TURNS:
                with alone(worker, workers):
                    own.append(worker.loop(wanted / _TURNS, True))
        if time.monotonic() - started > 4 * THOROUGH:  # its untimed work is slow
            break
    found = []
    for worker, own, footprint in zip(workers, loops, footprints, strict=True):
        reused = total = Loop(*map(sum, zip(*map(astuple, own), strict=True)))
        if total.calls > _TURNS:
            with alone(worker, workers):
                reused = worker.loop(BRIEF / _TURNS, False)
        found.append(Look(total, reused.typical / reused.calls, footprint))
    return tuple(found)


def metrics(observations: Sequence[Observation]) -> list[Mapping[str, Figure]]:
    """The base's figures and the head's, from one case's looks."""
    looks = [seen.looks for seen in observations if seen.looks]
    if not looks:
        failures = [seen.head.reason for seen in observations if seen.head]
        absent = Figure(status="skipped", reason=next(iter(failures), NOT_LOOKED_AT))
        return [{}, dict.fromkeys(["plain", "leak", "resident", "import"], absent)]
    base, head = (
        {
            "plain": _figure([x.loop.seconds / x.loop.calls for x in side], "seconds"),
            "leak": _figure([x.footprint.leak for x in side], "bytes"),
            "resident": _figure([x.footprint.resident for x in side], "bytes"),
            "import": _figure([x.footprint.importing for x in side], "seconds"),
        }
        for side in zip(*looks, strict=True)
    )
    return [base, head | {"plain": replace(head["plain"], reason=hidden.cause(looks))}]


def _figure(values: Sequence[float | None], unit: str) -> Figure:
    samples = tuple(rounded(value) for value in values if value is not None)
    if not samples:
        return Figure(unit=unit, status="skipped", reason=_NO_ALLOCATOR)
    middle = statistics.median(samples)
    return Figure(middle, unit, samples=samples, exact=middle == 0)
