"""A worker's side of the socket: one reply to each request."""

import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.redaction import redacted, redacted_fields
from adbench.model.specs import Tree


class Conversation:
    """A test calls its benchmark from inside itself, so requests are also answered from there.

    It ends in a KeyboardInterrupt, by which a benchmark in progress is torn down.
    """

    def __init__(
        self, channel: Connection, tree: Tree, objection: Callable[[], Failure | None]
    ) -> None:
        """An `objection` to the calls that a request has made takes the place of its reply."""
        self._channel, self._tree, self._objection = channel, tree, objection
        self._waiting: tuple[str, tuple[Any, ...]] | None = None
        self._has_ended = False
        signal.signal(signal.SIGINT, self._end)

    def next_request(self) -> str:
        """The name of the next request, which stays the next one until it has been answered."""
        if self._has_ended:  # an error of the teardown has taken the interrupt's place
            self._end()
        try:
            self._waiting = self._waiting or self._channel.recv()
        except (EOFError, OSError):
            self._end()
        assert self._waiting
        return self._waiting[0]

    def answer(self, worker: object, explain: Callable[[BaseException], Failure]) -> None:
        name = self.next_request()
        assert self._waiting
        arguments, self._waiting = self._waiting[1], None
        try:
            result = getattr(worker, name)(*arguments)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            failure = explain(error)
            self.reply(None, (str(failure), failure.code))
        else:
            self.reply(result)

    def reply(self, result: Any, failure: tuple[str, Reason] | None = None) -> None:
        """All text that leaves a worker passes through here, and is masked on its way."""
        if objection := self._objection():
            result, failure = None, (redacted(str(objection), self._tree), objection.code)
        self._waiting, result = None, redacted_fields(result, self._tree)
        with suppress(OSError):  # the driver's end is found out on reading
            self._channel.send((result, failure))

    def _end(self, *details: object) -> NoReturn:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # or the teardown could be interrupted too
        self._has_ended = True
        raise KeyboardInterrupt
