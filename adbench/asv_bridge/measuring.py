"""Measures one case for asv, which starts a process for each.

asv's main process does the measuring where it can, so that many cases share one fork server.
"""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path

from adbench.model.redaction import redacted
from adbench.model.results import Figure
from adbench.model.specs import RowSpec, Target

_ADDRESS = "ADBENCH_ASV_SESSION"
_WATCH_SECONDS = 0.5
_LONGEST_FOLDER = 70  # bytes; a socket's whole path may have about 100
_measured_already: dict[str, Figure] = {}


def measure(target: Target) -> Figure:
    """In asv's own kinds of environment, the adbench that is installed there does it."""
    if _ADDRESS not in os.environ or not target.setup.tree.root:
        with ExitStack() as stack:
            return _Measurer(stack, os.environ).measure(target)
    with Client(os.environ[_ADDRESS]) as connection:
        connection.send((target, dict(os.environ)))
        return connection.recv()


@contextmanager
def serving() -> Iterator[None]:
    """Measures for this process's children, which ask through a socket in a private folder."""
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER else "/tmp"
    folder = tempfile.mkdtemp(prefix="adbench-", dir=parent)
    os.environ[_ADDRESS] = os.path.join(folder, "socket")
    try:
        with Listener(os.environ[_ADDRESS]) as listener, ExitStack() as stack:
            threading.Thread(target=_serve, args=[listener, stack], daemon=True).start()
            yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def answering(figures: Mapping[str, Figure]) -> Iterator[None]:
    """Meanwhile these cases are not measured again."""
    _measured_already.update(figures)
    try:
        yield
    finally:
        _measured_already.clear()


class _Measurer:
    """A session for as long as asv's variables stay the same."""

    def __init__(self, stack: ExitStack, inherited: Mapping[str, str]) -> None:
        from adbench.engine.servers.launcher import ProcessLauncher
        from adbench.engine.session import Session

        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="adbench-")))
        self.session = Session(stack.enter_context(ProcessLauncher(inherited=inherited)), scratch)
        self.inherited = inherited

    def measure(self, target: Target) -> Figure:
        from adbench.engine.schedule import Goal

        try:
            measured = self.session.measure([RowSpec(target)], Goal(), quiet=True)
        except Exception as error:  # or asv would wait for its timeout
            return Figure(status="failed", reason=redacted(str(error)) or type(error).__name__)
        return measured.head.figures[target.case.name]


def _serve(listener: Listener, stack: ExitStack) -> None:
    measurer = None
    with suppress(OSError), ThreadPoolExecutor(1) as pool:  # until the listener is closed
        while True:
            with listener.accept() as connection, suppress(EOFError, BrokenPipeError):
                target, inherited = connection.recv()
                if figure := _measured_already.get(target.case.name):
                    connection.send(figure)
                    continue
                if measurer is None or measurer.inherited != inherited:
                    stack.close()
                    measurer = _Measurer(stack, inherited)
                job = pool.submit(measurer.measure, target)
                while not wait([job], _WATCH_SECONDS).done:
                    if measurer and connection.poll():  # asv has ended the process that asked
                        measurer.session.launcher.cancel()
                        measurer = None
                connection.send(job.result())
