"""The driver's end of the socket to one process, which survives whatever that process does."""

import math
import os
import selectors
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from adbench import machine
from adbench.model.arms import Setup
from adbench.model.failure import KILLED, Failure, OutOfTime

_KEPT_OUTPUT = 4096  # bytes; the rest of a flood is dropped
_WATCH_SECONDS = 0.5  # between looks at the memory of a busy process


class Channel:
    """`output` is a pipe from all that the process prints. `reap` waits for its exit status."""

    def __init__(self, socket: int, output: int, pid: int, reap: Callable[[], int]) -> None:
        self.connection, self.pid = Connection(socket), pid
        self.limits, self.deadline = Setup("", ""), math.inf
        self._output, self._last_output, self._reap = output, b"", reap
        self._status: int | None = None
        self._selector = selectors.PollSelector()
        for descriptor in (socket, output):
            self._selector.register(descriptor, selectors.EVENT_READ)
        self.asked = self._next_look = time.monotonic()

    def send(self, message: Any) -> None:
        self.asked = time.monotonic()
        self._next_look = self.asked + _WATCH_SECONDS
        with suppress(OSError):  # a death is found out on reading
            self.connection.send(message)

    def receive(self) -> Any:
        self.is_ready(math.inf)
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            raise self._death() from None

    def is_ready(self, within: float) -> bool:
        """Whether there is something to read by then. Meanwhile the limits are enforced."""
        until = time.monotonic() + within
        if self._status is not None:
            raise self._death()
        while True:
            wait = min(self._next_look, self.deadline, until) - time.monotonic()
            ready = [key.fd for key, _ in self._selector.select(max(wait, 0))]
            if self._output in ready and not self._drain():
                self._selector.unregister(self._output)
            if (now := time.monotonic()) >= self.deadline:
                raise OutOfTime
            if self.connection.fileno() in ready:
                return True
            if now >= self._next_look:
                self._next_look = now + _WATCH_SECONDS
                self._enforce_limits()
            if now >= until:
                return False

    def signal(self, number: int) -> None:
        """Reaches the process's compilers too. Safe from any thread."""
        if self._status is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def close(self) -> None:
        if self._status is None:
            self.signal(signal.SIGKILL)
            self._status = self._reap()
            os.set_blocking(self._output, False)
            with suppress(BlockingIOError):
                self._drain()
            os.close(self._output)
            self.connection.close()

    def _drain(self) -> bool:
        chunk = os.read(self._output, 1 << 16)
        self._last_output = (self._last_output + chunk)[-_KEPT_OUTPUT:]
        return bool(chunk)

    def _enforce_limits(self) -> None:
        timeout, limit = (
            self.limits.timeout,
            self.limits.memory_gb or 0.8 * machine.memory() / 2**30,
        )
        if self._has_ended():  # a child of the process holds its socket open
            raise self._death()
        if time.monotonic() - self.asked > timeout:
            self.close()
            fix = 'raise "timeout" in asv.conf.json if it is only slow'
            raise Failure(f"timed out after {timeout:g} s: {fix}", "crash")
        with suppress(psutil.Error):
            if psutil.Process(self.pid).memory_info().rss > limit * 2**30:
                self.close()
                raise Failure(
                    f'ran out of memory: it took over {limit:.3g} GB ("memory_gb")', "crash"
                )

    def _has_ended(self) -> bool:
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        return True

    def _death(self) -> Failure:
        patience = time.monotonic() + 5  # or its status would be that of the kill in `close`
        while self._status is None and not self._has_ended() and time.monotonic() < patience:
            time.sleep(0.005)
        self.close()
        code = self._status or 0
        if code == -signal.SIGKILL:
            return Failure(KILLED, "crash")
        if code < 0:
            return Failure(f"the worker crashed ({signal.Signals(-code).name})", "crash")
        last = self._last_output.decode(errors="replace").strip().rpartition("\n")[2][:300]
        return Failure(f"the worker exited with status {code}" + f": {last}" * bool(last), "crash")
