"""The main loop of every process that the driver starts, which is a fork server or a worker.

A fork server imports a framework once and runs nothing in it. Its forks are workers, or fork
servers that have one version of the project too. Where forking is unsafe, the process becomes the
worker itself. Messages travel on private sockets, which no `print` can reach.
"""

import atexit
import importlib
import os
import random
import socket
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, cast

from adbench.model.api import FinderApi, RunnerApi, ServerSpec, UnconfinedRun
from adbench.model.devices import Device
from adbench.worker import confinement, forking, heap, settings, timing
from adbench.worker.conversation import Conversation
from adbench.worker.imports import inside, note_harmless
from adbench.worker.libraries import Libraries
from adbench.worker.project import Project

if TYPE_CHECKING:
    from adbench.sources.timed import Collection
    from adbench.sources.unit_tests.suite import UnitTests

_OF_A_WORKER = ["adbench.worker.finder", "adbench.worker.runner", "adbench.asv_bridge.suite"]


def obey(
    channel: Connection, project: Project | None = None, collection: "Collection | None" = None
) -> NoReturn:
    try:
        os.set_inheritable(channel.fileno(), False)
        order, variables, cores = channel.recv()
        if cores:  # before any library sizes its thread pool
            os.sched_setaffinity(0, cores)
        os.environ.update(variables)
        if isinstance(order, UnconfinedRun):
            _run_unconfined(order)
        if not isinstance(order, ServerSpec):
            _work(channel, project or Project(order), collection)
        if order.traits.is_confined:
            confinement.start()
        if not order.process.ordinary:
            settings.collect_seldom()
        if collection and order.owner:  # its parent has started pytest, and has collected nothing
            cast("UnitTests", collection).load(order.owner.existing.modules)
            _serve(channel, order, project, collection)
        forking.watch_imports()
        project = _preload(order)
        if project and order.collects.source:
            if order.collects.watches:
                project.libraries = Libraries(
                    project.imports, project.observer, project.tree.packages
                )
            project.source, device = order.collects.source, Device(order.process.device)
            is_ordinary = bool(order.process.ordinary)
            project.configure_on_import(device, is_ordinary, order.traits.is_seeded)
            source = importlib.import_module(f"adbench.sources.{order.traits.collector}")
            source.collect(project, partial(_serve, channel, order, project))
        _serve(channel, order, project)
    except Exception:
        traceback.print_exc()
    finally:
        _exit(1)


def _exit(status: int) -> NoReturn:
    if confined := confinement.current():
        confined.end_processes()
    os._exit(status)  # frameworks take seconds to shut down


def _run_unconfined(order: UnconfinedRun) -> NoReturn:
    from adbench.sources.unit_tests import unconfined

    project = Project(order.owner)
    project.observer.watch()  # which copies in the data that a test opens
    unconfined.run(project, order.tests, order.seconds)
    atexit._run_exitfuncs()
    _exit(0)


def _serve(
    channel: Connection,
    server_spec: ServerSpec,
    project: Project | None,
    collection: "Collection | None" = None,
) -> NoReturn:
    os.environ.update(server_spec.preload.pools)
    from adbench.backends.framework import imported_runtimes

    _import(_OF_A_WORKER)
    if not (server_spec.process.cold or server_spec.collects.watches):
        with timing.uncollected(), suppress(Exception):  # a worker meets any fault, and reports it
            for runtime in imported_runtimes():
                runtime.settle_server()
            if server_spec.process.estimates and "torch" in sys.modules:
                _import(["torch._dynamo"])  # torch's shape functions would, in every worker
    _freeze(server_spec)
    if not server_spec.collects.watches:  # which times nothing
        settings.collect_as_usual()
    sys.stderr, seeded = sys.__stderr__, random.getstate()
    channel.send(forks := server_spec.fork and forking.can_fork())
    with suppress(EOFError, OSError, KeyboardInterrupt):
        while forks:
            if (ended := channel.recv()) is not None:
                channel.send(os.waitstatus_to_exitcode(os.waitpid(ended, 0)[1]))
                continue
            with socket.socket(fileno=os.dup(channel.fileno())) as carrier:
                own, output = socket.recv_fds(carrier, 1, 2)[1]
            if (child := forking.fork()) == 0:
                os.setsid()
                channel.send(os.getpid())  # from here on, the driver may signal this group
                channel.close()
                channel = Connection(own)
                os.dup2(output, 1)
                os.dup2(output, 2)
                random.setstate(seeded)  # a fork reseeds it, whatever seed the project has set
                if confined := confinement.current():
                    confined.after_fork()
                forks = False
            os.close(output)
            if child:
                os.close(own)
        obey(channel, project, collection)
    _exit(0)


def _preload(server_spec: ServerSpec) -> Project | None:
    project, path = Project(server_spec.owner) if server_spec.owner else None, sys.path[:]
    process = server_spec.process
    if project:
        has_other_data = not all(name.endswith(".py") for name in project.setup.changed)
        if has_other_data or os.path.isdir(project.tree.data) or server_spec.traits.is_confined:
            project.observer.watch()
    if not project:
        sys.path[:] = [e for e in path if not inside(e, process.origin) or _is_env(e)]
    if project and server_spec.preload.before:  # it may compile something as it is imported
        project.configure_on_import(Device(process.device), bool(process.ordinary))
    _import(server_spec.preload.before)
    # Another tool's benchmarks are collected first where they may set NumPy's variables.
    own = [] if server_spec.collects.source and process.ordinary else _OF_A_WORKER
    with timing.uncollected():
        _import([*server_spec.modules, *own])
        _freeze(server_spec)
    if project:
        if not server_spec.preload.before:
            project.held_before = heap.in_use()
        if server_spec.preload.after:
            importlib.import_module("adbench.backends.seeds").watch()
        _import([name for name in server_spec.preload.after if not project.is_suite(name)])
        if project.tree.is_adbench and server_spec.parent and server_spec.framework != "python":
            with suppress(Exception):  # a worker meets the same fault, and reports it
                project.entry_point()
    else:
        note_harmless(process.origin)
        sys.path[:] = [*path, *(entry for entry in sys.path if entry not in path)]
    return project


def _freeze(server_spec: ServerSpec) -> None:
    """A frozen cycle is never collected, so an estimate would count the project's dead tensors."""
    if not (server_spec.process.estimates and server_spec.owner):
        settings.freeze()


def _is_env(entry: str) -> bool:
    """True for a path of the Python environment, which may be kept inside the working tree."""
    return "-packages" in entry or inside(entry, sys.base_prefix)


def _import(modules: Iterable[str]) -> None:
    for name in modules:
        with suppress(Exception, SystemExit):  # a worker meets the same fault, and reports it
            importlib.import_module(name)


def _work(channel: Connection, project: Project, collection: "Collection | None") -> NoReturn:
    with suppress(OSError):  # if memory runs out, the kernel should pick this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    conversation = Conversation(channel, project.tree, project.objection)
    with suppress(KeyboardInterrupt):
        worker = _worker_for(conversation, project, collection)
        while True:
            conversation.answer(worker, project.failure)
    if collection:
        collection.tear_down()
    _exit(0)


def _worker_for(
    conversation: Conversation, project: Project, collection: "Collection | None"
) -> FinderApi | RunnerApi:
    from adbench.worker.finder import Finder
    from adbench.worker.runner import Runner

    if hasattr(FinderApi, conversation.next_request()):
        return Finder(project, collection)
    if project.setup.estimates:
        from adbench.worker.estimating import EstimatingRunner

        return EstimatingRunner(project, collection, conversation)
    return Runner(project, collection, conversation)
