"""Watches which files a case opens and whether it starts a process, and copies in untracked data
when it is first wanted."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from adbench.model.arms import Tree
from adbench.model.postponed import fetch
from adbench.worker.imports import inside

_STARTS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.exec", "os.fork"}
# These start programs that run nothing of the project's: compilers, and questions about the host.
_STARTS_TOOLS = ("/torch/_inductor/", "/triton/", "/platform.py", "/ctypes/util.py", "/cpuinfo/")
# These start processes without an audit event.
_STARTERS = ("multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver")


class OpenedFiles:
    """Sees what Python opens. What compiled code opens for itself passes it by."""

    def __init__(self, tree: Tree) -> None:
        self.paths: set[str] = set()
        self._tree, self._busy, self._watching = tree, False, False
        self.in_case = self._has_started = False

    @property
    def has_children(self) -> bool:
        return self._has_started or any(name in sys.modules for name in _STARTERS)

    def watch(self) -> None:
        """Cannot be undone, and costs every audited call some 0.1 us, so few workers do it."""
        if self._watching:
            return
        see, stat, self._watching = self._see, os.stat, True

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in ("open", "ctypes.dlopen"):
                see(arguments[0])
            elif event in _STARTS:
                self._has_started |= self._is_own(sys._getframe(1))

        def fetching_stat(path: Any, *args: Any, **keywords: Any) -> Any:
            try:
                return stat(path, *args, **keywords)
            except FileNotFoundError:
                see(path)
            return stat(path, *args, **keywords)

        sys.addaudithook(hook)
        if os.path.isdir(self._tree.data):
            os.stat = fetching_stat
            for features in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                features.update([fetching_stat] if stat in features else [])

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """For what adbench opens itself."""
        before, self._busy = self._busy, True
        try:
            yield
        finally:
            self._busy = before

    def _is_own(self, frame: FrameType | None) -> bool:
        """Whether a process that is started here may run the project."""
        while frame:
            file = frame.f_code.co_filename
            if inside(file, self._tree.root) or inside(file, self._tree.build):
                return True
            if frame.f_code.co_name == "<module>" or any(tool in file for tool in _STARTS_TOOLS):
                return self.in_case and frame.f_globals.get("__name__") == "__main__"
            frame = frame.f_back
        return self.in_case

    def _see(self, path: Any) -> None:
        if self._busy or isinstance(path, int):
            return
        with self.unwatched(), suppress(OSError, TypeError, ValueError):  # the caller meets it too
            given = os.path.abspath(os.fsdecode(path))
            if "/site-packages/" not in given or inside(given, self._tree.build):
                real = os.path.realpath(given)
                self.paths |= {given, real}
                fetch(self._tree, real)
