"""A worker in another process."""

import signal
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from adbench.engine import cores
from adbench.engine.channel import Channel
from adbench.model.api import Checked, Clocked, Inspection, Loaded, Memo, Preparation, Prepared
from adbench.model.cases import Axes, CaseSpec, Discovery
from adbench.model.failure import Failure
from adbench.model.profiles import Footprint, Loop, Profile, Profiling
from adbench.model.sketches import Sketch


class Process:
    """`on_stop` ends the process, or keeps it if it is told that the case has finished."""

    def __init__(self, channel: Channel, server: str, on_stop: Callable[[bool], None]) -> None:
        self.server, self.pid = server, channel.pid
        self._channel, self._on_stop = channel, on_stop
        self._paused_at: float | None = None
        self._finished = self._stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()

    def discover(self, matrix: str, axes: Axes) -> Discovery:
        return self._ask("discover", matrix, axes)

    def gpu(self, framework: str) -> str:
        return self._ask("gpu", framework)

    def prepare(self, case: CaseSpec, how: Preparation) -> Prepared:
        return self._ask("prepare", case, how)

    def loaded(self) -> Loaded:
        return self._ask("loaded")

    def sample(self, number: int) -> float:
        return self._ask("sample", number)

    def clocked(self) -> Clocked:
        return self._ask("clocked")

    def verify(self) -> None:
        self._ask("verify")

    def finish(self) -> None:
        self._ask("finish")
        self._finished = True

    def inspect(self, memo: Memo) -> Inspection:
        return self._ask("inspect", memo)

    def footprint(self) -> Footprint:
        return self._ask("footprint")

    def loop(self, seconds: float, fresh: bool) -> Loop:
        return self._ask("loop", seconds, fresh)

    def profile(self, how: Profiling) -> Profile:
        return self._ask("profile", how)

    def save_weights(self, path: str) -> None:
        self._ask("save_weights", path)

    def answer(self, exact: bool, weights: str) -> Sketch:
        return self._ask("answer", exact, weights)

    def check(self, memo: Memo) -> Checked:
        return self._ask("check", memo)

    def begin_call(self) -> None:
        self._channel.send(("clocked", ()))

    def end_call(self, within: float) -> Clocked | None:
        return self._reply() if self._channel.is_ready(within) else None

    def move(self, to: Sequence[int]) -> None:
        cores.pin(self.pid, to)

    def pause(self) -> None:
        self._channel.signal(signal.SIGSTOP)
        self._paused_at = time.monotonic()

    def resume(self) -> None:
        if self._paused_at:  # a pause does not count towards the timeout
            self._channel.asked += time.monotonic() - max(self._paused_at, self._channel.asked)
        self._paused_at = None
        self._channel.signal(signal.SIGCONT)

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._on_stop(self._finished)

    def _ask(self, request: str, *arguments: Any) -> Any:
        self._channel.send((request, arguments))
        return self._reply()

    def _reply(self) -> Any:
        result, failure = self._channel.receive()
        if failure:
            raise Failure(*failure)
        return result
