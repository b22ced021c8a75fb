"""The driver's end of a worker: starting it, asking it things, and surviving whatever it does."""

import json
import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol, Self

from adbench import machine
from adbench.measure import conditions, cores
from adbench.measure.side import Side

_BOOT = Path(__file__).parent / "worker" / "boot.py"
_KEPT_OUTPUT = 4096  # bytes; the rest of a flood is dropped
_BOOT_SECONDS = 5
_WATCH_SECONDS = 0.5  # between looks at the memory of a busy worker


class Failure(Exception):
    """A case has no figure. The message is the reason."""

    def __init__(self, reason: str, status: str = "failed") -> None:
        super().__init__(reason)
        self.status = status
        self.worker: Worker | None = None  # where it happened


class OutOfTime(Exception):
    """The budget ended while a worker was busy."""


class Asked(Protocol):
    """A worker, or something that passes requests on to one."""

    def ask(self, do: str, **arguments: Any) -> Any: ...


class Worker:
    """A process for one side, on one device. After a crash, the next request starts another."""

    def __init__(
        self,
        side: Side,
        device: str = "cpu",
        on: Sequence[int] = (),
        *,
        deadline: float = math.inf,
        inherited: Mapping[str, str] = os.environ,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.side, self._device, self._cores, self._deadline = side, device, on, deadline
        self._variables = conditions.variables(side, device, inherited) | dict(variables or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._paused_at: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()

    def ask(self, do: str, **arguments: Any) -> Any:
        self.send(do, **arguments)
        return self.receive()

    def send(self, do: str, **arguments: Any) -> None:
        if self._process is None:
            self._start()
        self._sent = time.monotonic()
        self._next_look = self._sent + _WATCH_SECONDS
        self._write({"do": do, **arguments})

    def receive(self) -> Any:
        with self._stopping_on_error():
            reply = json.loads(self._read_line())
        for status in ("failed", "skipped"):
            if status in reply:
                if self._device == "cuda":  # CUDA errors stick to their process
                    self.stop()
                raise self._failure(reply[status], status)
        return reply["result"]

    def has_replied(self, within: float) -> bool:
        with self._stopping_on_error():
            return self._wait(time.monotonic() + within)

    def move(self, to: Sequence[int]) -> None:
        if self._process:
            cores.pin(self._process.pid, to)
        self._cores = to

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)
        self._paused_at = time.monotonic()

    def resume(self) -> None:
        if self._process and self._paused_at:  # a pause does not count towards the timeout
            self._sent += time.monotonic() - max(self._paused_at, self._sent)
        self._paused_at = None
        self._signal(signal.SIGCONT)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()

    def quiet(self) -> AbstractContextManager[None]:
        """Idle thread pools spin for a while, which would steal from the other side's turn."""
        return nullcontext() if len(self._cores) == 1 else self.paused()

    def kill(self) -> None:
        """Safe from another thread: the one that is waiting sees a crash, and cleans up."""
        self._signal(signal.SIGKILL)

    def stop(self) -> None:
        if self._process:
            self.kill()
            self._process.wait()
            for pipe in (self._requests, self._replies, self._output):
                os.close(pipe)
            self._process = None

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.stop()
            raise

    def _failure(self, reason: str, status: str = "failed") -> Failure:
        failure = Failure(reason, status)
        failure.worker = self
        return failure

    def _signal(self, number: int) -> None:
        if process := self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)

    def _start(self) -> None:
        requests, self._requests = os.pipe()
        self._replies, replies = os.pipe()
        self._output, output = os.pipe()
        self._last_output, self._open = b"", [self._replies, self._output]
        pinned = self._cores if cores.CAN_PIN else ()
        arguments = map(str, [requests, replies, os.getpid(), *pinned])
        try:
            self._process = subprocess.Popen(
                [self.side.python, str(_BOOT), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(requests, replies),
                cwd=self.side.tree.root if os.path.isdir(self.side.tree.root) else None,
                env=self._variables,
                start_new_session=True,  # so that its compilers can be ended with it
            )
        finally:
            for pipe in (requests, replies, output):
                os.close(pipe)
        # Until it has tied its life to the driver's, a paused worker could be left behind for good.
        select.select([self._replies], [], [], _BOOT_SECONDS)
        self._write(asdict(self.side))

    def _write(self, message: Mapping[str, Any]) -> None:
        with suppress(BrokenPipeError), open(self._requests, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(message).encode() + b"\n")  # a death is found out on reading

    def _read_line(self) -> bytes:
        line = b""
        while not line.endswith(b"\n"):
            self._wait(math.inf)
            if not (chunk := os.read(self._replies, 1 << 16)):
                raise self._failure(self._cause_of_death())
            line += chunk
        return line

    def _wait(self, until: float) -> bool:
        """Whether there is something to read by then. Meanwhile the limits are enforced."""
        while True:
            wait = min(self._next_look, self._deadline, until) - time.monotonic()
            ready = select.select(self._open, [], [], max(wait, 0))[0]
            if self._output in ready and not self._drain():
                self._open.remove(self._output)
            if self._replies in ready:
                return True
            if (now := time.monotonic()) >= self._deadline:
                raise OutOfTime
            if now >= self._next_look:
                self._next_look = now + _WATCH_SECONDS
                self._enforce_limits()
            if now >= until:
                return False

    def _drain(self) -> bool:
        chunk = os.read(self._output, 1 << 16)
        self._last_output = (self._last_output + chunk)[-_KEPT_OUTPUT:]
        return bool(chunk)

    def _enforce_limits(self) -> None:
        import psutil

        assert self._process
        if self._process.poll() is not None:  # a child of the worker holds its pipe open
            raise self._failure(self._cause_of_death())
        if time.monotonic() - self._sent > self.side.timeout:
            raise self._failure(
                f'timed out after {self.side.timeout:g} s: raise "timeout" in asv.conf.json '
                "if it is only slow"
            )
        limit = self.side.memory_gb or 0.8 * machine.memory() / 2**30
        with suppress(psutil.Error):
            if psutil.Process(self._process.pid).memory_info().rss > limit * 2**30:
                raise self._failure(f'ran out of memory: it took over {limit:.3g} GB ("memory_gb")')

    def _cause_of_death(self) -> str:
        assert self._process
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        if select.select([self._output], [], [], 0)[0]:
            self._drain()
        code = self._process.returncode or 0
        if code == -signal.SIGKILL:
            return "the worker was killed (SIGKILL), most likely for running out of memory"
        if code < 0:
            return f"the worker crashed ({signal.Signals(-code).name})"
        last = self._last_output.decode(errors="replace").strip().rpartition("\n")[2][:300]
        return f"the worker exited with status {code}" + (f": {last}" if last else "")
