"""Starts fork servers, and has them fork workers and other fork servers."""

import json
import math
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self, cast

import psutil

from adbench.engine import resources
from adbench.engine.resources import CAN_PIN
from adbench.engine.servers import conditions
from adbench.engine.servers.channel import Channel
from adbench.engine.servers.process import Process
from adbench.engine.servers.watchdog import Watchdog
from adbench.engine.workers import ReuseKey, Worker
from adbench.model.api import (
    CONFINED_TO,
    MADE_IN_SHARED_MEMORY,
    Collecting,
    Confined,
    ProcessSpec,
    ServerSpec,
)
from adbench.model.devices import CPU, Device
from adbench.model.failure import Failure, OutOfTime
from adbench.model.specs import Preload, Setup
from adbench.system import limits
from adbench.system.files import explained
from adbench.versions import cache

BOOT = Path(__file__).parents[2] / "worker" / "boot.py"
_MOST_IDLE_SERVERS = 8  # each holds a framework, some 300 MB
_LEAST_IMPORT_SECONDS = 120  # a short "timeout" is meant for cases, not for the framework's import


@dataclass
class _Server:
    channel: Channel | None = None  # until it is first needed
    forks: bool = False
    children: set[int] = field(default_factory=set)
    name: str = field(default_factory=lambda: os.urandom(4).hex())
    lock: threading.Lock = field(default_factory=threading.Lock)


class ProcessLauncher:
    def __init__(
        self, deadline: float = math.inf, inherited: Mapping[str, str] = os.environ
    ) -> None:
        limits.require_room()
        self.deadline, self._inherited = deadline, inherited
        self._servers: dict[ServerSpec, _Server] = {}  # the one used last comes last
        self._kept: list[tuple[Setup, ReuseKey, Channel, str]] = []
        self._channels: dict[int, Channel] = {}  # the oldest first
        self._paused: ExitStack | None = None  # while one job has all the cores to itself
        # It is not in the cache, since the path of a socket in it may have only about 100 bytes.
        self._temporary = os.path.join(tempfile.gettempdir(), f"adbench-{os.urandom(5).hex()}")
        self._confined_to = ""  # until that folder has been made
        self._lock, self._watchdog = threading.Lock(), Watchdog(self._temporary)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.cancel()
        self.restart()
        self._end_strays()
        self._remove_shared_memory()
        self._watchdog.close()

    def cancel(self) -> None:
        self.deadline = -math.inf

    @contextmanager
    def only(self, workers: Sequence[Worker]) -> Iterator[None]:
        own = {worker.pid for worker in workers}
        with ExitStack() as paused:
            with self._lock:
                self._paused = paused
                for pid, channel in [*self._channels.items()]:
                    if pid not in own:
                        paused.enter_context(channel.set_aside())
            try:
                yield
            finally:
                with self._lock:
                    self._paused = None

    def is_busy(self, cores: Sequence[int]) -> bool:
        return resources.is_busy(cores)

    def restart(self) -> None:
        for channel in reversed([*self._channels.values()]):
            channel.close()
        self._servers, self._kept = {}, []

    def renew(self, roots: Collection[str], deadline: float) -> None:
        if self.deadline <= time.monotonic():  # any fork server may owe a reply
            self.restart()
        self.deadline = deadline
        self.stop_kept()
        for spec in sorted(self._servers, key=lambda spec: not spec.parent):  # forks first
            is_stale = spec.owner and spec.owner.tree.root in roots
            if is_stale and (channel := self._servers.pop(spec).channel):
                channel.close()

    def stop_kept(self) -> None:
        with self._lock:
            kept, self._kept = self._kept, []
        for _, _, channel, _ in kept:
            channel.close()
        self._close([item for item in [*self._servers.items()] if not item[1].forks])

    def preload(self, server_specs: Sequence[ServerSpec], cores: Sequence[int]) -> None:
        def start(server_spec: ServerSpec) -> None:
            with (
                suppress(Failure),
                self._ready(server_spec, cores),
            ):  # its first case reports a fault
                pass

        if new := [server_spec for server_spec in server_specs if server_spec not in self._servers]:
            with ThreadPoolExecutor(len(new)) as pool:
                try:
                    list(pool.map(start, new))
                except BaseException:
                    self.cancel()
                    raise

    def start(
        self,
        server_spec: ServerSpec,
        setup: Setup,
        cores: Sequence[int],
        reuse: ReuseKey | None = None,
    ) -> Worker:
        with self._lock:
            kept = next((k for k in self._kept if k[:2] == (server_spec.owner, reuse)), None)
            self._kept = [other for other in self._kept if other is not kept]
        channel, server = kept[2:] if kept else self._offspring(server_spec, cores)
        if not kept:
            channel.send(
                (setup, conditions.of_worker(server_spec, setup), cores if CAN_PIN else ())
            )
        channel.limits, channel.tears_down = setup, bool(server_spec.collects.source)
        worker = Process(
            channel, server, partial(self._release, server_spec, reuse, channel, server)
        )
        worker.move(cores if kept else ())
        return cast(Worker, worker)

    def _release(
        self,
        server_spec: ServerSpec,
        reuse: ReuseKey | None,
        channel: Channel,
        server: str,
        keep: bool,
    ) -> None:
        """A process with slow fixtures is kept for the other benchmarks of the same round."""
        stale = [channel]
        if keep and reuse and server_spec.owner and not server_spec.collects.alone:
            with self._lock:
                over = [k for k in self._kept if k[0] == server_spec.owner and k[1].precedes(reuse)]
                self._kept = [k for k in self._kept if k not in over]
                self._kept.append((server_spec.owner, reuse, channel, server))
            stale = [k[2] for k in over]
        for each in stale:
            each.close()

    def _offspring(self, server_spec: ServerSpec, cores: Sequence[int]) -> tuple[Channel, str]:
        """A process in the state of this fork server, and the fork server's name if that is a fork
        of it."""
        with self._ready(server_spec, cores) as server:
            assert server.channel
            if server.forks:
                return self._fork(server), server.name
            self._withdraw(server_spec, server)
            return server.channel, ""

    @contextmanager
    def _ready(self, server_spec: ServerSpec, cores: Sequence[int]) -> Iterator[_Server]:
        """The fork server, once it has imported everything, for this thread alone."""
        while True:
            with self._lock:
                server = self._servers.get(server_spec) or _Server()
                others = {
                    other: each for other, each in self._servers.items() if other != server_spec
                }
                self._servers = others | {server_spec: server}
            if not server.channel:
                idle = [item for item in others.items() if not item[1].children]
                self._close(idle[:-_MOST_IDLE_SERVERS])
            with server.lock:
                if self._servers.get(server_spec) is server:  # or it has become a worker meanwhile
                    try:
                        self._boot(server_spec, server, cores)
                        yield server
                    except Failure:
                        self._withdraw(server_spec, server)
                        raise
                    return

    def _boot(self, server_spec: ServerSpec, server: _Server, cores: Sequence[int]) -> None:
        if server.channel:
            return
        parent, own = server_spec.parent, server_spec.owner or Setup("", "")
        channel = self._offspring(parent, cores)[0] if parent else self._spawn(server_spec)
        channel.limits = replace(own, timeout=max(own.timeout, _LEAST_IMPORT_SECONDS))
        variables = (
            conditions.of_worker(server_spec, server_spec.owner) if server_spec.owner else {}
        )
        channel.send(
            (server_spec, variables | dict(server_spec.preload.variables), cores if CAN_PIN else ())
        )
        server.forks, server.channel = channel.receive(), channel

    def _close(self, idle: list[tuple[ServerSpec, _Server]]) -> None:
        for server_spec, server in idle:
            if server.channel and server.lock.acquire(blocking=False):
                if not server.children and self._withdraw(server_spec, server):
                    server.channel.close()
                server.lock.release()

    def _withdraw(self, server_spec: ServerSpec, server: _Server) -> bool:
        with self._lock:
            return self._servers.get(server_spec) is server and bool(self._servers.pop(server_spec))

    def _confinement(self) -> dict[str, str]:
        with self._lock, explained(Path(self._temporary)):
            if not self._confined_to:
                os.mkdir(self._temporary, 0o700)
                self._confined_to = json.dumps(Confined(str(cache.root()), self._temporary))
        return {CONFINED_TO: self._confined_to}

    def _remove_shared_memory(self) -> None:
        """The files and folders that confined processes have left in /dev/shm. A name that they
        have removed may be another program's by now."""
        with suppress(OSError):
            entries = Path(self._temporary, MADE_IN_SHARED_MEMORY).read_bytes().split(b"\0")
            for name, sign in {entry[1:]: entry[:1] for entry in entries}.items():
                path = Path(os.fsdecode(name))
                if sign == b"+" and path.parent == Path("/dev/shm") and path.name != "..":
                    shutil.rmtree(path, ignore_errors=True)
                    with suppress(OSError):
                        path.unlink()

    def _end_strays(self) -> None:
        """A confined worker ends the daemons that it has started, unless it has crashed."""
        for process in psutil.process_iter() if self._confined_to else ():
            with suppress(psutil.Error, OSError):
                if process.environ().get(CONFINED_TO) == self._confined_to:
                    process.kill()

    def _spawn(self, server_spec: ServerSpec) -> Channel:
        variables = conditions.of_server(server_spec, self._inherited)
        if server_spec.traits.is_confined or server_spec.process.estimates:
            variables |= self._confinement()
        (ours, theirs), (output, printed) = socket.socketpair(), os.pipe()
        with theirs, open(printed, "wb"):
            process = subprocess.Popen(
                [server_spec.process.python, str(BOOT), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
                pass_fds=[theirs.fileno()],
                cwd=server_spec.process.origin or None,
                env=variables,
                start_new_session=True,  # so that its compilers can be ended with it
            )
        return self._adopt(ours.detach(), output, process.pid, process.wait)

    def _fork(self, server: _Server) -> Channel:
        parent = server.channel
        assert parent

        def reap() -> int:
            parent.signal(signal.SIGCONT)  # a worker may die while all else is paused
            with server.lock, suppress(Failure, OutOfTime):
                server.children.discard(pid)
                parent.send(pid)
                return parent.receive()
            return -signal.SIGKILL  # it went with its fork server

        (ours, theirs), (output, printed) = socket.socketpair(), os.pipe()
        with ours, open(output, "rb"):
            with theirs, open(printed, "wb"):
                parent.send(None, [theirs.fileno(), printed])
            pid = parent.receive()
            server.children.add(pid)
            return self._adopt(ours.detach(), os.dup(output), pid, reap)

    def _adopt(self, connection: int, output: int, pid: int, wait: Callable[[], int]) -> Channel:
        def reap() -> int:
            self._watchdog.watch(pid, alive=False)
            self._channels.pop(pid)
            if self._confined_to:
                shutil.rmtree(os.path.join(self._temporary, str(pid)), ignore_errors=True)
            return wait()

        self._watchdog.watch(pid)
        channel = Channel(connection, output, pid, reap, lambda: self.deadline)
        with self._lock:
            self._channels[pid] = channel
            if self._paused:
                self._paused.enter_context(channel.set_aside())
        return channel


@contextmanager
def fresh_worker(setup: Setup, device: Device = CPU, source: str = "") -> Iterator[Worker]:
    """A fresh process, with no framework, for a question that times nothing."""
    server_spec = ServerSpec(
        replace(ProcessSpec.of(setup, device), tune_malloc=False),
        owner=setup,
        preload=Preload(setup.existing.variables if source else ()),
        collects=Collecting(source, watches=True),
        fork=False,
    )
    with ProcessLauncher() as launcher:
        yield launcher.start(server_spec, setup, ())
