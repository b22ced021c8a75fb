"""Starts servers, and has them fork workers."""

import math
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from adbench.engine import conditions
from adbench.engine.channel import Channel
from adbench.engine.cores import CAN_PIN
from adbench.engine.process import Process
from adbench.model.api import Recipe
from adbench.model.arms import Setup
from adbench.model.devices import CPU, Device
from adbench.model.failure import Failure, OutOfTime

_BOOT = Path(__file__).parents[1] / "worker" / "boot.py"
_MOST_IDLE_SERVERS = 6  # each holds a framework, some 300 MB
_LEAST_IMPORT_SECONDS = 120  # a short "timeout" is meant for cases, not for the framework's import


class Server:
    def __init__(self, channel: Channel) -> None:
        self.channel, self.name = channel, os.urandom(4).hex()
        self.lock = threading.Lock()
        self.workers: set[object] = set()
        self._forks: bool | None = None

    def forks(self) -> bool:
        """Waits until it has imported everything. If it cannot fork, it has become a worker."""
        if self._forks is None:
            self._forks = self.channel.receive()
        return bool(self._forks)

    def fork(self) -> Channel:
        (ours, theirs), (output, printed) = socket.socketpair(), os.pipe()
        try:
            self.channel.send(None)
            with (
                suppress(OSError),
                socket.socket(fileno=os.dup(self.channel.connection.fileno())) as carrier,
            ):
                socket.send_fds(carrier, [b" "], [theirs.fileno(), printed])
            pid = self.channel.receive()
        except BaseException:
            ours.close()
            os.close(output)
            raise
        finally:
            theirs.close()
            os.close(printed)
        return Channel(ours.detach(), output, pid, lambda: self._reap(pid))

    def _reap(self, pid: int) -> int:
        with self.lock, suppress(Failure, OutOfTime):
            self.channel.send(pid)
            return self.channel.receive()
        return -signal.SIGKILL  # it went with its server


class ProcessLauncher:
    def __init__(
        self, deadline: float = math.inf, inherited: Mapping[str, str] = os.environ
    ) -> None:
        self.deadline, self._inherited = deadline, inherited
        self._servers: dict[tuple[Recipe, int], Server] = {}  # the one used last comes last
        self._kept: dict[tuple[Recipe, int], list[Channel]] = {}
        self._channels: set[Channel] = set()
        self._lock, self._killed = threading.RLock(), False
        # A server ends with the thread that started it, so one thread starts them all.
        self._parent = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.kill()
        for channel in list(self._channels):
            channel.close()
        self._parent.shutdown()

    def preload(self, servers: Sequence[tuple[Recipe, int]], cores: Sequence[int]) -> None:
        with self._lock:
            new = [self._server(*key, cores) for key in servers if not self._has(key)]
        for server in new:
            with server.lock, suppress(Failure):  # its first case meets the fault, and reports it
                server.forks()

    def start(self, recipe: Recipe, generation: int, setup: Setup, cores: Sequence[int]) -> Process:
        key, token = (recipe, generation), object()
        with self._lock:
            kept = self._kept.get(key) and self._kept[key].pop()
        if kept:
            process = Process(kept, "", partial(self._release, key, kept))
            process.move(cores)
            return process
        while True:
            with self._lock:
                server = self._server(*key, cores)
                server.workers.add(token)
            try:
                with server.lock:
                    if self._servers.get(key) is not server:
                        continue  # another worker was made of it meanwhile
                    forked = server.forks()
                    channel = server.fork() if forked else self._withdraw(key, server)
                    break
            except Failure:
                self._withdraw(key, server)
                raise
        channel.limits, channel.deadline = setup, self.deadline
        self._channels.add(channel)

        def stop(finished: bool) -> None:
            self._release(key, channel, finished and not forked)
            server.workers.discard(token)

        channel.receive()
        channel.send((setup, conditions.of_worker(recipe, setup), cores if CAN_PIN else ()))
        return Process(channel, server.name if forked else "", stop)

    def kill(self) -> None:
        with self._lock:
            self._killed = True
            for channel in list(self._channels):
                channel.signal(signal.SIGKILL)

    def _release(self, key: tuple[Recipe, int], channel: Channel, finished: bool) -> None:
        """A process that has collected benchmarks and cannot fork runs the round's next one too, as
        their own tool would. Collecting them again for every case would take too long."""
        recipe = key[0]
        if finished and recipe.source and not (recipe.alone or recipe.cold):
            with self._lock:
                stale = [
                    c for k in self._kept if k[0] == recipe and k[1] < key[1] for c in self._kept[k]
                ]
                self._kept = {
                    k: kept for k, kept in self._kept.items() if k[0] != recipe or k[1] >= key[1]
                }
                self._kept.setdefault(key, []).append(channel)
        else:
            stale = [channel]
        for each in stale:
            each.close()
            self._channels.discard(each)

    def _has(self, key: tuple[Recipe, int]) -> bool:
        return key in self._servers or bool(self._kept.get(key))

    def _withdraw(self, key: tuple[Recipe, int], server: Server) -> Channel:
        with self._lock:
            if self._servers.get(key) is server:
                del self._servers[key]
        return server.channel

    def _server(self, recipe: Recipe, generation: int, cores: Sequence[int]) -> Server:
        with self._lock:
            if self._killed:
                raise Failure("the run was stopped", "crash")
            server = self._servers.get(key := (recipe, generation))
            if server is None:
                idle = [other for other, each in self._servers.items() if not each.workers]
                for oldest in idle[:-_MOST_IDLE_SERVERS]:
                    retired = self._withdraw(oldest, self._servers[oldest])
                    retired.close()
                    self._channels.discard(retired)
                server = Server(self._parent.submit(self._spawn, recipe, cores).result())
            others = {other: each for other, each in self._servers.items() if other != key}
            self._servers = others | {key: server}
            return server

    def _spawn(self, recipe: Recipe, cores: Sequence[int]) -> Channel:
        (ours, theirs), (output, printed) = socket.socketpair(), os.pipe()
        arguments = map(str, [theirs.fileno(), os.getpid(), *(cores if CAN_PIN else ())])
        with theirs, open(printed, "wb"):
            process = subprocess.Popen(
                [recipe.python, str(_BOOT), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
                pass_fds=[theirs.fileno()],
                cwd=recipe.origin or None,
                env=conditions.of_server(recipe, self._inherited),
                start_new_session=True,  # so that its compilers can be ended with it
            )
        channel = Channel(ours.detach(), output, process.pid, process.wait)
        limits = recipe.owner or channel.limits
        channel.limits = replace(limits, timeout=max(limits.timeout, _LEAST_IMPORT_SECONDS))
        channel.deadline = self.deadline
        self._channels.add(channel)
        channel.send(recipe)
        return channel


@contextmanager
def lone_worker(setup: Setup, device: Device = CPU, source: str = "") -> Iterator[Process]:
    """A fresh process, with no framework, for a question that times nothing."""
    recipe = Recipe(
        setup.python, device.name, False, setup.tree.origin, owner=setup, fork=False, source=source
    )
    with ProcessLauncher() as launcher:
        yield launcher.start(recipe, 0, setup, ())
