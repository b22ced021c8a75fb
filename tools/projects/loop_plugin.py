"""The independent loop of `mutations`: a pytest plugin that shares no code with adbench.

The task "calls" profiles one variant of each quick test, for the calls that each makes to a
function and their share of its time. The task "times" records the quickest run of each test.
"""

import cProfile
import itertools
import json
import os
import random
import signal
import sys
import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

SECONDS, MOST_SECONDS_OF_CALLS, SLOWEST_TEST = 0.01, 15, 0.05


def run(repo: Path, task: str, tests: list[str], output: str) -> None:
    """In a process of its own. pytest may have imported an installed copy of the library."""
    os.chdir(repo)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sys.dont_write_bytecode = False
    sys.path[:0] = [str(repo / "src"), str(repo)]
    own = {path.parent.name for path in repo.glob("src/*/__init__.py")}
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        del sys.modules[name]
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    pytest.main(["-p", "no:cacheprovider", *tests], plugins=[Loop(task, Path(output))])


@dataclass(eq=False)
class Loop:
    task: str
    output: Path

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if self.task == "times":
            times = itertools.takewhile(bool, map(quickest, session.items))
            found: object = dict(itertools.zip_longest([i.nodeid for i in session.items], times))
        else:
            end = time.monotonic() + MOST_SECONDS_OF_CALLS
            shuffled = random.Random(0).sample(session.items, len(session.items))
            sample = {item.nodeid.partition("[")[0]: item for item in shuffled}.values()
            found = {item.nodeid: calls(item) for item in sample if time.monotonic() < end}
        self.output.write_text(json.dumps(found))
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        signal.setitimer(signal.ITIMER_REAL, 4 * SLOWEST_TEST if self.task == "calls" else 0)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def quickest(item: pytest.Item) -> float | None:
    times, end = list[float](), time.monotonic() + SECONDS
    while len(times) < 3 or time.monotonic() < end:
        reports = runtestprotocol(item, log=False)
        if not all(report.passed for report in reports):
            return None
        times.append(reports[1].duration)
    return min(times)


def calls(item: pytest.Item) -> dict[str, tuple[int, float]]:
    signal.signal(signal.SIGALRM, lambda *details: pytest.skip("it is too slow"))
    with cProfile.Profile() as profile:
        reports = runtestprotocol(item, log=False)
    if not all(report.passed for report in reports) or reports[1].duration > SLOWEST_TEST:
        return {}
    root, whole = f"{Path.cwd()}/", reports[1].duration
    return {
        f"{code.co_filename.removeprefix(root)}:{code.co_firstlineno}": (
            entry.callcount,
            entry.totaltime / whole,
        )
        for entry in profile.getstats()
        if not isinstance(code := entry.code, str) and code.co_filename.startswith(root)
    }
