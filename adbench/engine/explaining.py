"""Profiles a pair of workers in turns, apart from their timing."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adbench.engine.pairing import alone
from adbench.engine.workers import Worker
from adbench.explain import difference
from adbench.model.profiles import Explanation, Profile, Profiling

_FEWEST_TURNS, _MOST_TURNS, _SECONDS = 3, 9, 0.6
_TURN_SECONDS, _MOST_CALLS = 0.005, 10
_PLAIN_TURN_SECONDS, _MOST_PLAIN_CALLS = 0.7, 200
# What is stored of one comparison, some 3 MB at most.
_ROWS_WITH_TRACES, _ROWS_IN_FULL, _FEW_ENTRIES = 10, 30, 10


def explain(
    workers: Sequence[Worker], level: tuple[float, float], plain: bool, libraries: tuple[str, ...]
) -> Explanation:
    span, most = (_PLAIN_TURN_SECONDS, _MOST_PLAIN_CALLS) if plain else (_TURN_SECONDS, _MOST_CALLS)
    how = Profiling(min(math.ceil(span / max(level)), most), plain, libraries=libraries)

    def turn(how: Profiling) -> list[Profile]:
        found = []
        for worker in workers:
            with alone(worker, workers):
                found.append(worker.profile(how))
        return found

    if max(level) < _SECONDS:  # a profiler is slow the first time
        turn(replace(how, number=1))
    turns: list[list[Profile]] = []
    started = time.monotonic()
    while len(turns) < _MOST_TURNS:
        turns.append(turn(how))
        if any(profile.overflowed for profile in turns[-1]):
            turns, how = [], replace(how, sampled=True)
        spent = time.monotonic() - started
        if len(turns) >= _FEWEST_TURNS - (spent > 20 * _SECONDS) and spent > _SECONDS:
            break
    base, head = zip(*turns, strict=True)
    return difference.explain(base, head, level, plain)


def bounded(explanations: Mapping[str, Explanation]) -> dict[str, Explanation]:
    """The rows that changed most keep their traces and all their entries."""

    def change(name: str) -> float:
        entries = explanations[name].entries
        before, now = (sum(entry.seconds[side] for entry in entries) or 1 for side in (0, 1))
        return abs(math.log(now / before))

    kept = {}
    for place, name in enumerate(sorted(explanations, key=change, reverse=True)):
        own = explanations[name]
        entries = own.entries if place < _ROWS_IN_FULL else own.entries[:_FEW_ENTRIES]
        kept[name] = replace(own, entries=entries, traces=own.traces * (place < _ROWS_WITH_TRACES))
    return kept
