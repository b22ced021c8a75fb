"""Which cores to time on, and making sure that no other adbench is timing on them."""

import math
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from adbench.console import say

CAN_PIN = hasattr(os, "sched_setaffinity")


class Lease(NamedTuple):
    timing: list[int]
    spare: list[int]  # as many again if they were free, for preparing the other side meanwhile


def allowed() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if CAN_PIN else list(range(os.cpu_count() or 1))


def usable(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """How many cores can be kept busy, given the affinity mask and any container quota."""
    quotas = [len(allowed())]
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such cgroup version, or "max"
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            quotas += [max(1, math.floor(quota / period))] if quota > 0 else []
    return min(quotas)


@contextmanager
def lease(count: int, spare: bool = False, deadline: float = math.inf) -> Iterator[Lease]:
    """Waits for free cores, the last first: core 0 takes most interrupts."""
    count, waiting = min(count, len(allowed())), False
    wanted = 2 * count if spare and CAN_PIN and usable() >= 2 * count else count
    while True:
        with ExitStack() as locks:
            held: list[int] = []
            for core in reversed(allowed()):
                if len(held) < wanted and _lock(core, locks):
                    held.append(core)
            if len(held) >= count:
                yield Lease(held[:count], held[count:] if len(held) == 2 * count else [])
                return
        if time.monotonic() > deadline:
            raise TimeoutError
        if not waiting:
            say("Waiting for a core: another adbench is timing on this machine.")
        waiting = True
        time.sleep(0.1 + os.getpid() % 100 / 1000)  # two waiters must not retry in step


def pin(process: int, cores: Sequence[int]) -> None:
    """Moves every thread of a process."""
    for thread in Path(f"/proc/{process}/task").glob("*"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def _lock(core: int, locks: ExitStack) -> bool:
    import fcntl

    # Opened for reading, which is all that flock needs, so that several users can share the file.
    folder = os.environ.get("ADBENCH_LOCKS") or tempfile.gettempdir()
    path = os.path.join(folder, f"adbench-core-{core}.lock")
    descriptor = os.open(path, os.O_RDONLY | (0 if os.path.exists(path) else os.O_CREAT), 0o444)
    locks.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
