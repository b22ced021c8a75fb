"""Runs tests that confinement has refused once, as pytest would, so that they can fill a cache."""

import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path

from adbench.engine import resources
from adbench.engine.servers.launcher import BOOT
from adbench.engine.unit_tests.side import file_of
from adbench.model.api import UnconfinedRun
from adbench.model.failure import OutOfTime
from adbench.model.keys import key_of
from adbench.model.specs import Setup
from adbench.system.console import listed, say
from adbench.system.files import explained, write
from adbench.versions import cache

_MOST_SECONDS = 120  # of the whole run, which is enough to download a small model
_SECONDS_TO_TEAR_DOWN = 60
_NOTE = "This test ran without confinement, and was refused again. Format version 1.\n"


def is_worth_running(setup: Setup, test: str) -> bool:
    """False if that has been tried on this very version, and did not help."""
    return not _marker(setup, test).exists()


def has_helped(setup: Setup, test: str) -> None:
    """The test may then run again, should the user empty the cache that it has filled."""
    _marker(setup, test).unlink(missing_ok=True)


def run(setup: Setup, tests: Sequence[str], files: Sequence[str], deadline: float) -> None:
    """Starts pytest, runs the tests, and only collects the files, all in one process.

    The process is never killed, even if the driver is, because its fixtures may have changed the
    user's files. It is asked to stop, and does so only where its teardown will follow.
    """
    named = dict.fromkeys([*map(file_of, tests), *files])
    modules = tuple(name for name in named if os.path.isfile(Path(setup.tree.root, name)))
    seconds = min(_MOST_SECONDS, setup.timeout, deadline - time.monotonic())
    owner = replace(setup, estimates=False, existing=replace(setup.existing, modules=modules))
    with _only_run(deadline) as lock:
        say(f"Running {listed([*tests, *files], 3)} once without confinement, as pytest would.")
        for each in (*tests, *files):
            write(_marker(setup, each), _NOTE)
        ours, theirs = Pipe()
        with ours, theirs:
            process = subprocess.Popen(
                [setup.python, str(BOOT), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), lock],
                start_new_session=True,  # out of the reach of Ctrl-C
            )
            ours.send((UnconfinedRun(owner, tuple(tests), seconds), {}, ()))
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
        finally:
            _stop(process)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.send_signal(signal.SIGALRM)
    try:
        process.wait(_SECONDS_TO_TEAR_DOWN)
    except subprocess.TimeoutExpired:
        say(f"A fixture is still running, so pytest is left to finish as process {process.pid}.")
    else:
        with suppress(ProcessLookupError, PermissionError):  # what the tests have left running
            os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def _only_run(deadline: float) -> Iterator[int]:
    """Yields the descriptor of a lock, which holds for as long as any process has it open."""
    path = Path(resources.lock_folder(), f"adbench-unconfined-{os.getuid()}.claim")
    with explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
    with file:
        is_waiting = False
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise OutOfTime
            if not is_waiting:
                say("Waiting for another adbench, which is running tests without confinement.")
            is_waiting = True
            time.sleep(0.1)
        yield file.fileno()


def _marker(setup: Setup, test: str) -> Path:
    return cache.root() / "reach" / f"unconfined-{key_of(setup.tree.digest, test)}"
