"""Waits for a program whose result was dropped, on one core.

With asynchronous dispatch off, XLA still hands a program to another thread if an argument must be
copied first. Nothing is then left to wait on but that thread.
"""

import math
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_TRIALS = 5  # of which the first two may follow compiling
_LEAST_SECONDS = 5e-5
_TASKS = Path("/proc/self/task")


class Deferred:
    """Looking at threads takes some 40 us, so it stops if the first few calls have used none."""

    def __init__(self) -> None:
        self._calls, self._elsewhere, self._is_needed = 0, math.inf, False
        self._states: dict[int, int] = {}  # for each of XLA's threads, a file that tells its state

    def wait(self, result: Any) -> None:
        if is_trial := self._calls < _TRIALS:
            elsewhere = _in_other_threads()
            self._is_needed |= self._calls > 1 and elsewhere > self._elsewhere + _LEAST_SECONDS
            self._calls, self._elsewhere = self._calls + 1, elsewhere
            self._find_threads()
        while (is_trial or self._is_needed) and self._is_busy():
            time.sleep(_LEAST_SECONDS)

    def _is_busy(self) -> bool:
        """Without /proc, as on macOS, a thread is seen by the processor time that it takes. One of
        the project's own could go on taking it for ever."""
        if self._states or threading.active_count() > 1:
            return any(map(_is_running, self._states.values()))
        before = _in_other_threads()
        time.sleep(4 * _LEAST_SECONDS)
        return _in_other_threads() > before + _LEAST_SECONDS

    def __del__(self, close: Any = os.close) -> None:  # at exit, `os` may be gone
        for descriptor in self._states.values():
            close(descriptor)

    def _find_threads(self) -> None:
        known = {*self._states, *(thread.native_id for thread in threading.enumerate())}
        known.add(threading.get_native_id())  # after a fork, its `native_id` is the parent's
        for thread in _TASKS.glob("*"):
            with suppress(OSError):  # it has ended
                if int(thread.name) not in known:
                    self._states[int(thread.name)] = os.open(thread / "stat", os.O_RDONLY)


def _in_other_threads() -> float:
    return time.process_time() - time.thread_time()


def _is_running(descriptor: int) -> bool:
    try:
        return b") R " in os.pread(descriptor, 64, 0)
    except OSError:  # it has ended
        return False
