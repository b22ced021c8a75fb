"""A worker in another process."""

import signal
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from adbench.engine import resources
from adbench.engine.servers.channel import Channel
from adbench.model.api import Computed, WorkerApi
from adbench.model.failure import Failure


class Process:
    """A `Worker`. `on_stop` ends the process, or keeps it if it is told that that is worthwhile."""

    def __init__(self, channel: Channel, server: str, on_stop: Callable[[bool], None]) -> None:
        self.server, self.pid = server, channel.pid
        self._channel, self._on_stop = channel, on_stop
        self._worth_keeping = False

    def __getattr__(self, request: str) -> Callable[..., Any]:
        getattr(WorkerApi, request)  # any other name is an error here
        return partial(self._ask, request)

    def finish(self) -> bool:
        """A process that was not forked has had to collect its benchmarks, which is slow too."""
        self._worth_keeping = self._ask("finish") or not self.server
        return self._worth_keeping

    def begin_call(self) -> None:
        self._channel.send(("computed", ()))

    def end_call(self) -> Computed:
        return self._reply()

    def move(self, to: Sequence[int]) -> None:
        resources.pin(self.pid, to)

    def pause(self) -> None:
        self._channel.pause()

    def resume(self) -> None:
        self._channel.signal(signal.SIGCONT)

    def stop(self) -> int:
        held = self._channel.most_memory()
        self._on_stop(self._worth_keeping)
        return held

    def _ask(self, request: str, *arguments: Any) -> Any:
        self._channel.send((request, arguments))
        return self._reply()

    def _reply(self) -> Any:
        try:
            result, failure = self._channel.receive()
            if failure:
                raise Failure(*failure)
        except Failure as error:
            error.worker = self
            raise
        return result
