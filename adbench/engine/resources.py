"""The lanes to work in, and making sure that no other adbench is timing on their cores or GPU."""

import math
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from adbench.console import say
from adbench.engine import gpus
from adbench.errors import UserError
from adbench.model.devices import Device
from adbench.model.failure import OutOfTime

CAN_PIN = hasattr(os, "sched_setaffinity")


class Lane(NamedTuple):
    """The cores of one job at a time. Work in the driver's own process has none."""

    timing: Sequence[int]
    spare: Sequence[int] = ()  # as many again if they were free, to prepare the other side on


def allowed() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if CAN_PIN else list(range(os.cpu_count() or 1))


def physical(core: int, system: Path = Path("/sys/devices/system/cpu")) -> str:
    """The same for the hyperthreads of one core."""
    with suppress(OSError):
        return (system / f"cpu{core}/topology/thread_siblings_list").read_text()
    return str(core)


def usable(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """How many cores can be kept busy, given the affinity mask and any container quota."""
    quotas = [len(allowed())]
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such cgroup version, or "max"
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            quotas += [max(1, math.floor(quota / period))] if quota > 0 else []
    return min(quotas)


def most_lanes(threads: int) -> int:
    return max(1, min(usable(), len(set(map(physical, allowed())))) // threads)


@contextmanager
def lease(
    device: Device, lanes: int = 1, spare: bool = False, deadline: float = math.inf
) -> Iterator[list[Lane]]:
    """Up to so many lanes, each on physical cores of its own. Waits until there is one."""
    threads, waiting = min(device.threads, len(allowed())), False
    gpu = gpus.gpu().identity if device.is_gpu else ""
    if device.is_gpu:  # two workers that autotune on one GPU at once would mislead each other
        lanes, spare = 1, False
    lanes = min(lanes, most_lanes(threads))
    wanted = max(threads, min(usable(), lanes * threads * (1 + (spare and CAN_PIN))))
    while True:
        with ExitStack() as locks:
            held: list[int] = []
            is_free = not gpu or _lock("gpu-" + re.sub(r"\W", "-", gpu), locks)
            for core in _by_preference() if is_free else ():
                if len(held) < wanted and _lock(f"core-{core}", locks):
                    held.append(core)
            sets = [held[i : i + threads] for i in range(0, len(held) - threads + 1, threads)]
            if sets:
                spares = iter(sets[lanes:])
                yield [Lane(timing, next(spares, ())) for timing in sets[:lanes]]
                return
        if time.monotonic() > deadline:
            raise OutOfTime
        if not waiting:
            say(f"Waiting for {'a core' if is_free else 'the GPU'}: another adbench is using it.")
        waiting = True
        time.sleep(0.1 + os.getpid() % 100 / 1000)  # two waiters must not retry in step


def pin(process: int, cores: Sequence[int]) -> None:
    """Moves every thread of a process."""
    for thread in Path(f"/proc/{process}/task").glob("*") if cores else ():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def pin_thread(cores: Sequence[int]) -> None:
    if CAN_PIN and cores:
        os.sched_setaffinity(0, cores)


def _by_preference() -> list[int]:
    """One hyperthread of each core before any second, and the last core first: core 0 takes most
    interrupts."""
    seen, rank = Counter[str](), {}
    for core in reversed(allowed()):
        rank[core] = seen[physical(core)]
        seen[physical(core)] += 1
    return sorted(rank, key=rank.__getitem__)


def _lock(name: str, locks: ExitStack) -> bool:
    folder = os.environ.get("ADBENCH_LOCKS") or tempfile.gettempdir()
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
