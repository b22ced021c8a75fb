"""Whether this process can be a fork server.

Threads do not survive a fork, so a process with any other thread cannot, and then every worker has
to import everything again. The exceptions are threads that no computation waits for.
"""

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_TASKS = Path("/proc/self/task")
_DISPENSABLE_NAMES = {"jemalloc_bg_thd"}  # as of pyarrow and Polars. jemalloc copes with a fork
# Loading one of these starts an idle thread with no name. Their thread pools start only later.
_DISPENSABLE_STARTERS = {"onnxruntime.capi.onnxruntime_pybind11_state"}
# Python threads that run code of these. This plugin's waits for workers of xdist, which has none.
_DISPENSABLE_MODULES = {"pytest_rerunfailures"}
_dispensable: set[str] = set()


def watch_imports() -> None:
    if sys.platform == "linux" and _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def can_fork() -> bool:
    if sys.platform != "linux":  # macOS's own libraries do not survive a fork
        return False
    if (trial := fork()) == 0:  # OpenBLAS ends its pool before a fork, and starts it on demand
        os._exit(0)
    os.waitpid(trial, 0)
    for thread in threading.enumerate():
        if getattr(getattr(thread, "_target", None), "__module__", "") in _DISPENSABLE_MODULES:
            _dispensable.add(str(thread.native_id))
    return sum(map(_is_needed, os.listdir(_TASKS))) == 1


def fork() -> int:
    """Python warns of other threads, and a project's pytest settings may make that an error."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def _is_needed(thread: str) -> bool:
    with suppress(OSError):  # it has just ended
        name = (_TASKS / thread / "comm").read_bytes().strip()
        return thread not in _dispensable and os.fsdecode(name) not in _DISPENSABLE_NAMES
    return False


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _DISPENSABLE_STARTERS else None
        if spec and isinstance(spec.loader, ExtensionFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(ExtensionFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        with _noting_threads():
            return super().create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        with _noting_threads():
            super().exec_module(module)


@contextmanager
def _noting_threads() -> Iterator[None]:
    before = set(os.listdir(_TASKS))
    yield
    _dispensable.update(set(os.listdir(_TASKS)) - before)
