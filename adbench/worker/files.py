"""Watches which files a case opens, and copies in untracked data when it is first wanted."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from adbench.model.arms import Tree
from adbench.model.postponed import fetch
from adbench.worker.imports import inside


class OpenedFiles:
    """Sees what Python opens. What compiled code opens for itself passes it by."""

    def __init__(self, tree: Tree) -> None:
        self.paths: set[str] = set()
        self._tree, self._busy, self._watching = tree, False, False

    def watch(self) -> None:
        """Cannot be undone, and costs every audited call some 0.1 us, so few workers do it."""
        if self._watching:
            return
        see, stat, self._watching = self._see, os.stat, True

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open":
                see(arguments[0])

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

    def _see(self, path: Any) -> None:
        if self._busy or isinstance(path, int):
            return
        with self.unwatched(), suppress(OSError, TypeError, ValueError):  # the caller meets it too
            given = os.path.abspath(os.fsdecode(path))
            if "/site-packages/" not in given or inside(given, self._tree.build):
                real = os.path.realpath(given)
                self.paths |= {given, real}
                fetch(self._tree, real)
