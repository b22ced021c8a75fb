"""Times many tests roughly on both sides, to find one that deserves a row.

What a test runs does not show where the cost of a change falls. A smaller cache slows only the test
that fills it, and a new log level slows tests that never name it. This gives no verdict: the test
that it finds is then measured like any other.
"""

import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache

from adbench.engine.unit_tests.search import Search
from adbench.engine.unit_tests.side import Ask, Batch, Side, file_of, in_parallel, most_workers

_SECONDS_OF_ALL, _SECONDS_OF_A_RUN = 1.5, 5
_SLOWER, _MORE_SECONDS = 1.5, 1e-5  # a ratio, and the seconds added to a test
_LEAST_ROUNDS, _MOST_ROUNDS = 2, 5  # the first of which only warms up


def slowest(search: Search, tests: Sequence[str], chosen: Sequence[str]) -> list[str]:
    """At most one of `tests`, which has slowed far more than any of those already `chosen`."""
    waiting, ratios = deque(tests), dict[str, float]()
    ends = time.monotonic() + _SECONDS_OF_ALL

    def work(_: int) -> None:
        with ExitStack() as workers, suppress(IndexError):

            @cache
            def ask(side: Side, batch: Batch) -> Ask:
                return workers.enter_context(side.worker(batch, _SECONDS_OF_A_RUN))

            while time.monotonic() < ends:
                batch = search.batches[file_of(test := waiting.popleft())]
                ratios[test] = _ratio(test, [(s, ask(s, batch)) for s in search.sides[:2] if s])

    def screen() -> None:
        in_parallel(search.sides.head.launcher, work, range(most_workers()))

    screen()
    worst = max(ratios, key=lambda test: ratios[test], default=None)
    if not worst or ratios[worst] < _SLOWER:
        return []
    waiting, ends = deque(chosen), time.monotonic() + _SECONDS_OF_ALL
    screen()
    return [worst] if all(ratios[worst] >= _SLOWER * ratios.get(t, 1) for t in chosen) else []


def _ratio(test: str, sides: Sequence[tuple[Side, Ask]]) -> float:
    """Of the head's quickest run to the base's, or 1 for a test that is not clearly slower."""
    quickest = [math.inf, math.inf]
    for count in range(1, _MOST_ROUNDS + 1):
        for place, (side, ask) in enumerate(sides):
            if not (run := side.run(ask, test, None)).passed:
                return 1
            quickest[place] = min(quickest[place], max(run.seconds, 1e-9))
        base, head = quickest
        if count >= _LEAST_ROUNDS and head < max(_SLOWER * base, base + _MORE_SECONDS):
            return 1
    return head / base
