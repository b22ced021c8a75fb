"""What this process is allowed by its cgroups and by `ulimit`."""

import errno
import math
import re
import resource
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from adbench.model.errors import UserError

_LEAST_ADDRESS_SPACE = 2**30  # with less, OpenBLAS can retry an allocation for ever
_LEAST_FREE_BYTES = 2**20
DISK_IS_FULL = "the disk is full: free some space (`adbench cache --clear` may help)"
_FEWEST_FILES, _PLENTY_OF_FILES = 64, 4096
_NO_SPACE = re.compile("can't start new thread|failed to map segment|allocate memory|bad_alloc")


def cores(root: Path = Path("/")) -> float:
    quotas = [math.inf]
    for folder in _cgroups("cpu", root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # another version of cgroups, or "max"
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                quotas += [max(1, quota // period)] if quota > 0 else []
    return min(quotas)


def memory(root: Path = Path("/")) -> float:
    found = [math.inf]
    for folder in _cgroups("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                found.append(int((folder / name).read_text()))
    return min(found)


def require_room() -> None:
    """Before anything is measured. The limit on open files is raised as far as it may be."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _PLENTY_OF_FILES if hard == resource.RLIM_INFINITY else min(hard, _PLENTY_OF_FILES)
    if 0 <= soft < most:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    if most < _FEWEST_FILES:
        raise UserError(_too_few_files())
    if address_space() < _LEAST_ADDRESS_SPACE:
        raise UserError(too_little_space())


def address_space() -> float:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit


def too_little_space() -> str:
    size = f"{address_space() / 2**30:.2g} GB"
    return f"`ulimit -v` allows only {size} of address space: raise it, or limit memory by a cgroup"


def behind(error: BaseException) -> str:
    """The limit that an error comes from, with its fix, if it does come from one."""
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        return _too_few_files()
    if disk := full_disk(error):
        return disk
    lacks_memory = isinstance(error, MemoryError) or _NO_SPACE.search(str(error))
    return too_little_space() if lacks_memory and address_space() < math.inf else ""


def full_disk(error: BaseException | str, *folders: Path) -> str:
    """Says so if an error came from one. Many programs report only that they cannot write."""
    is_full = bool(re.search("No space left on device|Disk quota exceeded", str(error)))
    for folder in folders:
        with suppress(OSError):
            is_full |= shutil.disk_usage(folder).free < _LEAST_FREE_BYTES
    return DISK_IS_FULL if is_full else ""


def _too_few_files() -> str:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return f"`ulimit -n` allows only {limit} open files: raise it, as by `ulimit -n 4096`"


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The process's own and all above it. A container may see its own as the top."""
    mount, lines = root / "sys/fs/cgroup", ["0::/"]
    with suppress(OSError):
        lines += (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in [*lines, f":{controller}:/"]):
        if not controllers or controller in controllers.split(","):
            own, top = Path(path.lstrip("/")), mount / controller if controllers else mount
            yield from (top / each for each in [own, *own.parents])
