"""Keeps unit tests, and the calls that are taken from them, from affecting the user's machine.

Nobody chose that code to be repeated, and nothing here guesses whether it is safe. The kernel
refuses what it can (`kernel.py`). An audit hook says what was refused, and refuses it where the
kernel cannot (`guard.py`).
"""

import getpass
import glob
import json
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from adbench.model.api import CONFINED_TO, MADE_IN_SHARED_MEMORY, Confined
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.worker.confinement import guard, kernel
from adbench.worker.timing import REAL

_DEVICES = (
    *("null", "zero", "full", "random", "urandom", "ptmx", "pts", "shm"),
    *("nvidia*", "dri", "kfd", "dxg", "accel"),
)
# Libraries start each of these once, and it ends with its parent.
_HELPERS = re.compile(
    rb"resource_tracker|multiprocessing\.forkserver|torch_shm_manager|_inductor/compile_worker"
)
_MOST_BYTES_OF_FILES = 2**30
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")

_started: list["Confinement"] = []


def start() -> None:
    """Before anything of the project's is imported, and while there is only one thread."""
    if not _started:
        _started.append(Confinement(folders()))


def current() -> "Confinement | None":
    return _started[0] if _started else None


def folders() -> Confined:
    return Confined(*json.loads(os.environ[CONFINED_TO]))


def writable_paths(own: Iterable[str]) -> list[str]:
    devices = (path for name in _DEVICES for path in glob.glob(f"/dev/{name}"))
    return [os.path.realpath(path) for path in (*own, *devices)]


class Confinement:
    """Of this process, its forks and all that they start. It cannot be undone."""

    def __init__(self, folders: Confined) -> None:
        self._folders, taken = folders, guard.ports() or set()
        writable = writable_paths(folders)
        has_own_network = kernel.isolate_network()
        has_landlock = kernel.restrict(writable, None if has_own_network else taken)
        made = os.path.join(folders.temporary, MADE_IN_SHARED_MEMORY)
        self.guard = guard.Guard(
            guard.Rules(writable, "", has_landlock, has_own_network, sorted(taken), made)
        )
        self._read = 0
        self._settle()
        self.guard.install()
        _redirect_bytecode(os.path.join(folders.cache, "bytecode"), self.guard.may_write)
        paths = filter(None, [_STARTUP, os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        self._children: set[int] | None = None  # that were running before the first repeated call

    def after_fork(self) -> None:
        """A fork gets its own ports, unless it needs those that the tests opened on import."""
        if self.guard.rules.has_own_network and not guard.ports():
            kernel.renew_network()
        self._read = 0
        self._settle()

    def refusal(self) -> Failure | None:
        """The first since this was last asked."""
        if (size := os.fstat(self._log).st_size) == self._read:
            return None
        first = os.pread(self._log, size - self._read, self._read).partition(b"\n")[0]
        self._read = size
        return Failure(f"it tried to {json.loads(first)}", Reason.REFUSED)

    def begin_calls(self, copy: str) -> None:
        """What the test's set-up did is not held against the calls that are made from here on."""
        self.refusal()
        self._copy, self._began = copy, REAL.time()
        self._children, self._free = set(guard.children(os.getpid())), self._free_bytes()

    def end_calls(self) -> None:
        self._children = None

    def objection(self) -> Failure | None:
        """Why the calls since this was last asked must not be repeated any further."""
        if self._children is None:
            return None
        return self.refusal() or self._processes_left(self._children) or self._files_left()

    def end_processes(self) -> None:
        """In a loop, since one may start another meanwhile."""
        ended = set[int]()
        while left := set(guard.descendants(os.getpid())) - ended:
            for process in left:
                with suppress(OSError):
                    os.kill(process, signal.SIGKILL)
            ended |= left

    def _settle(self) -> None:
        """Gives this process a temporary folder, which the driver removes when it has ended."""
        own = self._temporary = os.path.join(self._folders.temporary, str(os.getpid()))
        os.makedirs(own, exist_ok=True)
        self.guard.rules = self.guard.rules._replace(log=f"{own}.refused")
        self._log = os.open(self.guard.rules.log, os.O_RDONLY | os.O_CREAT | os.O_CLOEXEC)
        os.environ[guard.VARIABLE] = json.dumps(self.guard.rules)
        os.environ["TMPDIR"] = os.environ["PYTEST_DEBUG_TEMPROOT"] = tempfile.tempdir = own
        # Inductor keeps its precompiled headers in the temporary folder, and they are slow to make.
        with suppress(OSError, KeyError):
            os.makedirs(compiled := os.environ["TORCHINDUCTOR_CACHE_DIR"], exist_ok=True)
            os.symlink(compiled, os.path.join(own, f"torchinductor_{getpass.getuser()}"))
        kernel.adopt_orphans()

    def _processes_left(self, known: set[int]) -> Failure | None:
        new = set(guard.children(os.getpid())) - known
        known |= new
        for process in new:
            with suppress(OSError):
                if not _HELPERS.search(Path(f"/proc/{process}/cmdline").read_bytes()):
                    return Failure("it leaves a process running", Reason.REFUSED)
        return None

    def _files_left(self) -> Failure | None:
        """The folders are searched only once a disk has lost that much, which is quick to ask."""
        free = self._free_bytes()
        if max(a - b for a, b in zip(self._free, free, strict=True)) < _MOST_BYTES_OF_FILES / 4:
            return None
        self._free, written = free, 0
        for folder, _, names in (each for top in self._own_folders() for each in os.walk(top)):
            for name in names:
                with suppress(OSError):
                    details = os.lstat(os.path.join(folder, name))
                    written += details.st_size if details.st_mtime >= self._began - 1 else 0
        if written < _MOST_BYTES_OF_FILES:
            return None
        return Failure("its repeated calls filled 1 GB of files", Reason.REFUSED)

    def _own_folders(self) -> list[str]:
        return [each for each in (self._temporary, self._copy, "/dev/shm") if os.path.isdir(each)]

    def _free_bytes(self) -> list[int]:
        return [shutil.disk_usage(folder).free for folder in self._own_folders()]


def _redirect_bytecode(folder: str, may_write: Callable[[str], bool]) -> None:
    """Unlike PYTHONPYCACHEPREFIX, this goes on using the bytecode that the libraries came with."""
    read, write = SourceFileLoader.get_data, SourceFileLoader.set_data

    def get_data(loader: SourceFileLoader, path: Any) -> bytes:
        if isinstance(path, str) and path.endswith(".pyc"):
            with suppress(OSError):
                return read(loader, folder + path)
        return read(loader, path)

    def set_data(loader: SourceFileLoader, path: str, data: Any, *, _mode: int = 0o666) -> None:
        write(loader, path if may_write(os.path.realpath(path)) else folder + path, data)

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign, assignment]
    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]
