"""The driver's end of the socket to one process, which survives whatever that process does."""

import math
import os
import selectors
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from adbench.model.failure import Failure, OutOfTime
from adbench.model.reasons import Reason
from adbench.model.redaction import redacted
from adbench.model.specs import Setup, with_advice_on_memory
from adbench.system import limits, machine
from adbench.versions import cache

_KEPT_OUTPUT = 4096  # bytes; the rest of a flood is dropped
_WATCH_SECONDS = 0.5  # between checks of a busy process's memory
_TEARDOWN_SECONDS = 5
_MOST_SECONDS_TO_PAUSE = 0.02


class Channel:
    """`output` is a pipe from all that the process prints. `reap` waits for its exit status."""

    def __init__(
        self,
        own: int,
        output: int,
        pid: int,
        reap: Callable[[], int],
        deadline: Callable[[], float],
    ) -> None:
        self.connection, self.pid, self._deadline = Connection(own), pid, deadline
        self.limits, self._most_memory = Setup("", ""), 0
        self.tears_down = False  # it may hold fixtures, so it is interrupted before it is killed
        self._output, self._last_output, self._reap = output, b"", reap
        self._status: int | None = None
        self._is_abandoned = False  # its next message would be the reply to an earlier request
        os.set_blocking(output, False)
        self._selector = selectors.PollSelector()
        for descriptor in (own, output):
            self._selector.register(descriptor, selectors.EVENT_READ)
        self._asked = self._next_check = time.monotonic()
        self._aside_since = math.inf

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        self._asked = time.monotonic()
        self._next_check = self._asked + _WATCH_SECONDS
        with suppress(OSError):  # a death is found out on reading
            self.connection.send(message)
            if descriptors:
                with socket.socket(fileno=os.dup(self.connection.fileno())) as carrier:
                    socket.send_fds(carrier, [b" "], descriptors)

    def receive(self) -> Any:
        """Enforces the limits while it waits."""
        while self._status is None:
            if self._is_abandoned:
                raise OutOfTime
            wait = min(self._next_check, self._deadline()) - time.monotonic()
            ready = [key.fd for key, _ in self._selector.select(max(wait, 0))]
            if self._output in ready and not self._drain():
                self._selector.unregister(self._output)
            if (now := time.monotonic()) >= self._deadline():
                self._is_abandoned = True
                raise OutOfTime
            if self.connection.fileno() in ready:
                with suppress(EOFError, OSError):
                    return self.connection.recv()
                break
            if now >= self._next_check:
                self._next_check = now + _WATCH_SECONDS
                self._enforce_limits()
        raise self._death()

    def signal(self, number: int) -> None:
        """Reaches the process's compilers too. Safe from any thread."""
        if self._status is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def pause(self) -> None:
        """Waits until the process has stopped. If another were resumed while its threads still held
        the cores, the kernel would put two of that one's threads on one core, for about 10 ms."""
        self.signal(signal.SIGSTOP)
        patience = time.monotonic() + _MOST_SECONDS_TO_PAUSE
        while not self._is(psutil.STATUS_STOPPED) and time.monotonic() < patience:
            time.sleep(0.0001)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Pauses the process for the sake of another job. That does not count towards its limit."""
        self._aside_since = time.monotonic()
        self.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)
            self._asked += time.monotonic() - max(self._aside_since, self._asked)
            self._aside_since = math.inf

    def most_memory(self) -> int:
        with suppress(psutil.Error):
            self._most_memory = max(self._most_memory, psutil.Process(self.pid).memory_info().rss)
        return self._most_memory

    def close(self) -> None:
        if self._status is None:
            if self.tears_down:
                self.signal(signal.SIGCONT)
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGINT)
                self._await_end()
            self.signal(signal.SIGKILL)
            self._status = self._reap()
            self._drain()
            os.close(self._output)
            self.connection.close()

    def _drain(self) -> bool:
        try:
            chunk = os.read(self._output, 1 << 16)
        except BlockingIOError:
            return True
        self._last_output = (self._last_output + chunk)[-_KEPT_OUTPUT:]
        return bool(chunk)

    def _enforce_limits(self) -> None:
        timeout = self.limits.timeout
        limit = self.limits.memory_gb or 0.8 * min(machine.memory(), limits.memory()) / 2**30
        if self._has_ended():  # a child of the process holds its socket open
            raise self._death()
        if min(time.monotonic(), self._aside_since) - self._asked > timeout:
            self.close()
            fix = 'if it is only slow, raise its own limit, or else the "timeout" setting'
            raise Failure(f"timed out after {timeout:g} s: {fix}", Reason.TIMED_OUT)
        if self.most_memory() > limit * 2**30:
            self.close()
            told = f'ran out of memory: it took over {limit:.3g} GB ("memory_gb")'
            raise Failure(with_advice_on_memory(told, self.limits), Reason.CRASHED)

    def _await_end(self) -> None:
        patience = time.monotonic() + _TEARDOWN_SECONDS
        while self._status is None and not self._has_ended() and time.monotonic() < patience:
            self._drain()
            time.sleep(0.002)

    def _has_ended(self) -> bool:
        return self._is(psutil.STATUS_ZOMBIE)

    def _is(self, status: str) -> bool:
        """True as well for a process that has gone."""
        with suppress(psutil.Error):
            return psutil.Process(self.pid).status() == status
        return True

    def _death(self) -> Failure:
        self._await_end()  # or its status would be that of the kill in `close`
        self.close()
        code = self._status or 0
        if code == -signal.SIGKILL:
            return Failure(with_advice_on_memory(Reason.KILLED.text, self.limits), Reason.KILLED)
        if disk := limits.full_disk(self._last_output.decode(errors="replace"), cache.root()):
            return Failure(f"the worker died, and {disk}", Reason.CRASHED)
        if limits.address_space() < math.inf:
            return Failure(f"the worker died, and {limits.too_little_space()}", Reason.CRASHED)
        if code < 0:
            return Failure(f"the worker crashed ({signal.Signals(-code).name})", Reason.CRASHED)
        last = redacted(self._last_output.decode(errors="replace"), self.limits.tree)
        last = last.strip().rpartition("\n")[2][:300]
        return Failure(
            f"the worker exited with status {code}: {last}".removesuffix(": "), Reason.CRASHED
        )
