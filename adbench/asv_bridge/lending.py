"""asv starts a process for each case. Its main process keeps the workers, and lends them out.

A framework's import, and what a worker has learnt of a workload, then serve many cases.
"""

import json
import os
import queue
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from adbench.measure.process import Asked, Failure, Worker
from adbench.measure.side import Entry, Side

_ADDRESS = "ADBENCH_ASV_WORKERS"
_LONGEST_FOLDER = 70  # bytes; a socket's whole path may have about 100


@contextmanager
def borrowed(side: Side, entry: Entry, on: Sequence[int]) -> Iterator[Asked]:
    """A worker for this case. In asv's own kinds of environment it is a new one, run by the
    adbench that is installed there."""
    if _ADDRESS not in os.environ or not side.tree.root:
        with Worker(side, entry.device, on) as worker:
            yield worker
        return
    with Client(os.environ[_ADDRESS]) as connection:
        loan = _Loan(connection)
        loan.ask(
            "borrow", side=asdict(side), entry=asdict(entry), on=on, inherited=dict(os.environ)
        )
        yield loan
        loan.ask("give back")


@contextmanager
def lender() -> Iterator[None]:
    """Lends workers to this process's children, through a socket in a private folder."""
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER else "/tmp"
    folder, stock = tempfile.mkdtemp(prefix="adbench-", dir=parent), _Stock()
    os.environ[_ADDRESS] = os.path.join(folder, "socket")
    try:
        with Listener(os.environ[_ADDRESS]) as listener:
            # One thread starts every worker, since a worker ends with the thread that started it.
            threading.Thread(target=stock.answer, daemon=True).start()
            threading.Thread(target=stock.listen, args=[listener], daemon=True).start()
            yield
    finally:
        stock.kill()
        shutil.rmtree(folder, ignore_errors=True)


class _Loan:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def ask(self, do: str, **arguments: Any) -> Any:
        self._connection.send_bytes(json.dumps([do, arguments]).encode())
        result, failure = json.loads(self._connection.recv_bytes())
        if failure:
            raise Failure(*failure)
        return result


class _Stock:
    """A worker for each framework, for as long as the commit and the device stay the same."""

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[tuple[Connection, str, Any]] = queue.SimpleQueue()
        self._workers: dict[str, Worker] = {}
        self._conditions: object = None

    def listen(self, listener: Listener) -> None:
        with suppress(OSError):  # the listener was closed
            while True:
                connection, do = listener.accept(), ""
                try:
                    while do != "give back":
                        do, arguments = json.loads(connection.recv_bytes())
                        self._requests.put((connection, do, arguments))
                except (EOFError, OSError):  # asv ended the borrower, whose case may still run
                    self.kill()
                    self._requests.put((connection, "write off", {}))

    def answer(self) -> None:
        while True:
            connection, do, arguments = self._requests.get()
            reply: tuple[Any, tuple[str, str] | None]
            try:
                reply = self._do(do, arguments), None
            except Failure as failure:
                reply = None, (str(failure), failure.status)
            except Exception as error:  # or every later borrower would wait for its timeout
                reply = None, (f"{type(error).__name__}: {error}", "failed")
            with suppress(OSError):
                connection.send_bytes(json.dumps(reply).encode())

    def kill(self) -> None:
        for worker in list(self._workers.values()):
            worker.kill()

    def _do(self, do: str, arguments: Any) -> Any:
        match do:
            case "borrow":
                side, entry = Side.from_plain(arguments["side"]), Entry(**arguments["entry"])
                self._lent = self._worker(side, entry, arguments["inherited"])
                self._lent.move(arguments["on"])
            case "write off":
                self._stop()
            case "give back":
                pass
            case _:
                return self._lent.ask(do, **arguments)
        return None

    def _worker(self, side: Side, entry: Entry, inherited: dict[str, str]) -> Worker:
        # On a GPU, an idle framework would keep memory from the other.
        conditions = side, inherited, entry.device, entry.device == "cuda" and entry.framework
        if conditions != self._conditions:
            self._stop()
            self._conditions = conditions
        if entry.framework not in self._workers:
            self._workers[entry.framework] = Worker(side, entry.device, inherited=inherited)
        return self._workers[entry.framework]

    def _stop(self) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()
