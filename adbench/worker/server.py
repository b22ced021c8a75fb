"""Imports a framework once, runs nothing in it, and forks a worker whenever the driver asks.

Where forking is not sound, the server becomes the one worker itself. Messages travel on private
sockets, which no `print` can reach.
"""

import gc
import importlib
import os
import signal
import socket
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from adbench.model.api import Recipe
from adbench.model.arms import Setup
from adbench.model.devices import Device
from adbench.worker import heap
from adbench.worker.conversation import Conversation
from adbench.worker.imports import inside, note_harmless
from adbench.worker.project import Project

if TYPE_CHECKING:
    from adbench.sources.timed import Collection

_PR_SET_PDEATHSIG = 1
_SOURCES = {"pytest": "pytest_benchmark", "asv": "asv_benchmarks"}


def serve(descriptor: int, driver: int) -> NoReturn:
    _end_with(driver, signal.SIGKILL)
    os.set_inheritable(descriptor, False)
    channel = Connection(descriptor)
    recipe: Recipe = channel.recv()
    project = _preload(recipe)
    if project and recipe.source:
        project.configure_on_import(Device(recipe.device))
        source = importlib.import_module(f"adbench.sources.{_SOURCES[recipe.source]}")
        source.collect(project, partial(_fork_workers, channel, driver, recipe, project))
    _fork_workers(channel, driver, recipe, project)


def _fork_workers(
    channel: Connection,
    driver: int,
    recipe: Recipe,
    project: Project | None,
    collection: "Collection | None" = None,
) -> NoReturn:
    gc.freeze()  # the collector's walks would copy every shared page
    gc.enable()
    sys.stderr, workers = sys.__stderr__, set[int]()
    if not (recipe.fork and _can_fork()):
        channel.send(False)
        _work(channel, project, collection)

    def leave(*details: object) -> NoReturn:
        for worker in workers:  # with its compilers, which would outlive a killed driver
            with suppress(OSError):
                os.killpg(worker, signal.SIGKILL)
        os._exit(0)

    signal.signal(signal.SIGTERM, leave)
    _end_with(driver, signal.SIGTERM)
    channel.send(True)
    with suppress(EOFError, OSError), socket.socket(fileno=os.dup(channel.fileno())) as carrier:
        while True:
            if (ended := channel.recv()) is not None:
                channel.send(os.waitstatus_to_exitcode(os.waitpid(ended, 0)[1]))
                workers.discard(ended)
                continue
            (own, output), server = socket.recv_fds(carrier, 1, 2)[1], os.getpid()
            if (worker := os.fork()) == 0:
                try:
                    carrier.close()
                    channel.close()
                    _leave_server(server, own, output)
                    _work(Connection(own), project, collection)
                finally:
                    os._exit(1)
            workers.add(worker)
            os.close(own)
            os.close(output)
            channel.send(worker)
    leave()


def _preload(recipe: Recipe) -> Project | None:
    gc.disable()
    os.environ.update(recipe.preload.variables)
    project, path = Project(recipe.owner) if recipe.owner else None, sys.path[:]
    if project and os.path.isdir(project.tree.data):  # imports may want postponed data
        project.opened.watch()
    if not project:
        sys.path[:] = [
            entry for entry in path if not inside(entry, recipe.origin) or _is_env(entry)
        ]
    _import(
        [
            *recipe.preload.before,
            *recipe.modules,
            "adbench.worker.runner",
            "adbench.asv_bridge.suite",
        ]
    )
    if recipe.framework:
        from adbench.backends.framework import FRAMEWORKS

        with suppress(Exception):  # a worker meets the same fault, and reports it
            runtime = FRAMEWORKS[recipe.framework].runtime
            if not recipe.cold:
                runtime.settle_server()
    if project:
        project.held_before = heap.in_use()
        _import([name for name in recipe.preload.after if not project.is_suite(name)])
    else:
        note_harmless(recipe.origin)
        sys.path[:] = [*path, *(entry for entry in sys.path if entry not in path)]
    return project


def _is_env(entry: str) -> bool:
    """True for a path of the Python environment, which may be kept inside the working tree."""
    return "-packages" in entry or inside(entry, sys.base_prefix)


def _import(modules: Iterable[str]) -> None:
    for name in modules:
        with suppress(Exception, SystemExit):  # a worker meets the same fault, and reports it
            importlib.import_module(name)


def _can_fork() -> bool:
    """Threads do not survive a fork, and macOS's own libraries do not either."""
    if sys.platform != "linux":
        return False
    if (trial := os.fork()) == 0:  # OpenBLAS ends its pool before a fork, and starts it on demand
        os._exit(0)
    os.waitpid(trial, 0)
    return len(os.listdir("/proc/self/task")) == 1


def _leave_server(server: int, own: int, output: int) -> None:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _end_with(server, signal.SIGKILL)
    os.set_inheritable(own, False)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.close(output)


def _work(
    channel: Connection, project: Project | None, collection: "Collection | None"
) -> NoReturn:
    with suppress(OSError):  # if memory runs out, the kernel should pick this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    channel.send(os.getpid())  # from here on, the driver may pause or kill this process's group
    setup: Setup
    cores: Sequence[int]
    setup, variables, cores = channel.recv()
    if cores:
        os.sched_setaffinity(0, cores)
    os.environ.update(variables)
    from adbench.worker.runner import Runner

    project, conversation = project or Project(setup), Conversation(channel)
    runner = Runner(project, collection, conversation)
    with suppress(EOFError, OSError):
        while True:
            conversation.answer(runner, project.failure)
    os._exit(0)  # frameworks take seconds to shut down


def _end_with(parent: int, number: int) -> None:
    """Has the kernel send this signal when the parent dies, however it dies."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
    if os.getppid() != parent:
        os._exit(0)
