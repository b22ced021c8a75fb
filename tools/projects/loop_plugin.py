"""A pytest plugin for `mutations`, which shares no code with adbench.

With $CALLS_TO it counts the calls that each of a sample of the tests makes to each function. With
$TIMES_TO it repeats each test, and records its quickest run if it always passes.
"""

import cProfile
import json
import os
import random
import time
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

SAMPLE, SECONDS, MOST_SECONDS_OF_CALLS = 1500, 0.1, 60


def pytest_runtestloop(session: pytest.Session) -> bool:
    if path := os.environ.get("TIMES_TO"):
        found: object = {item.nodeid: quickest(item) for item in session.items}
    else:
        path, end = os.environ["CALLS_TO"], time.monotonic() + MOST_SECONDS_OF_CALLS
        sample = random.Random(0).sample(session.items, min(SAMPLE, len(session.items)))
        found = {item.nodeid: calls(item) for item in sample if time.monotonic() < end}
    Path(path).write_text(json.dumps(found))
    return True


def quickest(item: pytest.Item) -> float | None:
    times, end = list[float](), time.monotonic() + SECONDS
    while len(times) < 3 or time.monotonic() < end:
        reports = runtestprotocol(item, log=False)
        if not all(report.passed for report in reports):
            return None
        times.append(reports[1].duration)
    return min(times)


def calls(item: pytest.Item) -> dict[str, int]:
    with cProfile.Profile() as profile:
        reports = runtestprotocol(item, log=False)
    root = f"{Path.cwd()}/"
    return {
        f"{code.co_filename.removeprefix(root)}:{code.co_firstlineno}": entry.callcount
        for entry in profile.getstats()
        if not isinstance(code := entry.code, str) and code.co_filename.startswith(root)
        if all(report.passed for report in reports)
    }
