"""Divides the cores into job slots, and locks them and the GPU against other adbench commands."""

import math
import os
import re
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import psutil
from filelock import FileLock, Timeout

from adbench.engine import gpus
from adbench.model.devices import Device
from adbench.model.errors import UserError
from adbench.model.failure import OutOfTime
from adbench.system import limits
from adbench.system.console import say

CAN_PIN = hasattr(os, "sched_setaffinity")
_SLOTS_OF_A_GPU = 4  # where there are cores for them. They prepare together, and time one by one
_LOOKS, _SECONDS_OF_A_LOOK = 4, 0.04  # the kernel counts a core's time in ticks of 0.01 s


class Access:
    """To a GPU. Several jobs may prepare at once. One that times is alone."""

    def __init__(self, gpu: gpus.Gpu) -> None:
        self.gpu, self._changed = gpu, threading.Condition()
        self._preparing = self._waiting = 0
        self._timing = threading.Lock()

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting)
            self._preparing += 1
        try:
            yield
        finally:
            with self._changed:
                self._preparing -= 1
                self._changed.notify_all()

    @contextmanager
    def whole(self) -> Iterator[None]:
        with self._changed:
            self._waiting += 1
            self._changed.wait_for(lambda: not self._preparing)
        try:
            with self._timing:
                yield
        finally:
            with self._changed:
                self._waiting -= 1
                self._changed.notify_all()


class Slot(NamedTuple):
    """The cores of one job at a time. Work in the driver's own process has none."""

    timing: Sequence[int]
    spare: Sequence[int] = ()  # as many again if they were free, to prepare the other side on
    gpu: Access | None = None  # which it may share with job slots that are only preparing
    everything: Sequence[int] = ()  # all the cores, for ordinary processes
    cores: AbstractContextManager[object] | None = None  # the lock on those


def allowed() -> list[int]:
    """Of the main thread, since each job pins its own."""
    return (
        sorted(os.sched_getaffinity(os.getpid())) if CAN_PIN else list(range(os.cpu_count() or 1))
    )


def physical(core: int, system: Path = Path("/sys/devices/system/cpu")) -> str:
    """The same for the hyperthreads of one core."""
    with suppress(OSError):
        return (system / f"cpu{core}/topology/thread_siblings_list").read_text()
    return str(core)


def usable() -> int:
    """How many cores can be kept busy, given the affinity mask and any quota."""
    return int(min(len(allowed()), limits.cores()))


def most_slots(threads: int) -> int:
    return max(1, min(usable(), len(set(map(physical, allowed())))) // threads)


@contextmanager
def lease(
    device: Device,
    slots: int = 1,
    spare: bool = False,
    deadline: float = math.inf,
    all_cores: bool = False,
) -> Iterator[list[Slot]]:
    """Up to so many job slots, each on physical cores of its own. Waits until there is one, or with
    `all_cores` until no other command is using any."""
    threads, waiting = min(device.threads, len(allowed())), False
    choice = gpus.visible() if device.is_gpu else []
    slots, spare = min(slots, most_slots(threads)), spare and CAN_PIN and not choice
    while True:
        with ExitStack() as locks:
            free = (
                gpu for gpu in choice if _lock("gpu-" + re.sub(r"\W", "-", gpu.identity), locks)
            )
            taken = list(map(Access, islice(free, slots)))
            again = [each for each in taken if not each.gpu.is_exclusive] * (_SLOTS_OF_A_GPU - 1)
            places: Sequence[Access | None] = [*taken, *again] if choice else [None] * slots
            places = places[:slots]
            wanted = max(threads, min(usable(), len(places) * threads * (1 + spare)))
            held = _cores(usable() if all_cores else wanted, locks) if places else []
            sets = [held[i : i + threads] for i in range(0, len(held) - threads + 1, threads)]
            if all_cores and sets and (choice or len(held) == usable()):
                access = None if choice else threading.RLock()  # a GPU's own lock serves there
                paired = zip(sets, places, strict=False)
                yield [Slot(own, (), gpu, held, access) for own, gpu in paired]
                return
            if sets and not all_cores:
                spares = iter(sets[len(places) :])
                yield [
                    Slot(own, next(spares, ()), gpu) for own, gpu in zip(sets, places, strict=False)
                ]
                return
        if time.monotonic() > deadline:
            raise OutOfTime
        if not waiting:
            say(f"Waiting for {'a core' if places else 'the GPU'}: another adbench is using it.")
        waiting = True
        time.sleep(0.1 + os.getpid() % 100 / 1000)  # two waiters must not retry in step


@contextmanager
def shared(slots: int, spare: bool) -> Iterator[list[Slot]]:
    """For work that times nothing, and so neither claims its cores nor waits for them."""
    cores = [[core] for core in _by_preference()[: usable() or 1]]
    spares = iter(cores[slots:] if spare else ())
    yield [Slot(own, next(spares, ())) for own in cores[:slots]]


def is_busy(cores: Sequence[int]) -> bool:
    """Whether half of one of these cores is in use, in each of a few short looks."""

    def in_use() -> float:
        shares = psutil.cpu_percent(_SECONDS_OF_A_LOOK, percpu=True)
        return sum(shares[core] for core in cores if core < len(shares)) / 100

    # On a larger machine, a core or two that others use leave enough to see parallelism.
    return all(in_use() > max(0.5, len(cores) / 4) for _ in range(_LOOKS))


def pin(process: int, cores: Sequence[int]) -> None:
    """Moves every thread of a process."""
    for thread in Path(f"/proc/{process}/task").glob("*") if cores else ():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def pin_thread(cores: Sequence[int]) -> None:
    if CAN_PIN and cores:
        os.sched_setaffinity(0, cores)


def _cores(wanted: int, locks: ExitStack) -> list[int]:
    """A claim is on a physical core, so that no other command takes its second thread."""
    held, claims = list[int](), dict[str, bool]()
    for core in _by_preference():
        if len(held) < wanted:
            if (own := physical(core)) not in claims:
                claims[own] = _lock("core-" + re.split(r"\D", str(own))[0], locks)
            held += [core] if claims[own] else []
    return held


def _by_preference() -> list[int]:
    """One hyperthread of each core before any second, and the last core first: core 0 takes most
    interrupts."""
    seen, rank = Counter[str](), {}
    for core in reversed(allowed()):
        rank[core] = seen[physical(core)]
        seen[physical(core)] += 1
    return sorted(rank, key=rank.__getitem__)


def lock_folder() -> str:
    return os.environ.get("ADBENCH_LOCKS") or tempfile.gettempdir()


def _lock(name: str, locks: ExitStack) -> bool:
    folder = lock_folder()
    try:
        os.makedirs(folder, exist_ok=True)
        path = os.path.join(folder, f"adbench-{name}.claim")
        locks.enter_context(FileLock(path, mode=0o666, blocking=False))  # users share the file
    except Timeout:
        return False
    except OSError as error:
        raise UserError(
            f"cores cannot be claimed in {folder} ({error.strerror}): "
            "set ADBENCH_LOCKS to a folder that you can write to"
        ) from None
    return True
