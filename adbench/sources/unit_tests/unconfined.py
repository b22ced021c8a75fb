"""One ordinary run of pytest, which can be stopped without losing any teardown."""

import inspect
import signal
from types import FrameType
from typing import Any

from adbench.sources import pytest_suite
from adbench.sources.timed import Host
from adbench.sources.unit_tests.suite import UnitTests

_SECONDS_TO_RETRY = 0.05


class _Stopped(BaseException):
    """Unlike after a KeyboardInterrupt, unittest runs `tearDown` after this."""


def run(host: Host, tests: tuple[str, ...], seconds: float) -> None:
    """SIGALRM stops it, but only inside a test's own function, since a fixture that is interrupted
    does not restore what it has changed."""
    suite, is_late = UnitTests(host), False
    running: Any = None

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal is_late, running
        is_late, code = True, getattr(inspect.unwrap(running), "__code__", None)
        while frame and frame.f_code is not code:
            frame = frame.f_back
        if frame:
            running = None
            raise _Stopped
        signal.setitimer(signal.ITIMER_REAL, _SECONDS_TO_RETRY if running else 0)

    def run_tests(collected: Any) -> None:
        nonlocal running
        suite.load(host.setup.existing.modules)
        for item in (suite.items[test] for test in tests if test in suite.items):
            running = getattr(item, "function", None)
            if not is_late:
                suite.run_item(item)
        running = None

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, _SECONDS_TO_RETRY))
    pytest_suite.run_pytest(suite, suite.arguments(), run_tests)
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
