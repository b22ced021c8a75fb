"""Finds the libraries that both versions can be given already imported, by one fork server."""

import builtins
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from adbench.worker.imports import Redirect, file_of, inside
from adbench.worker.observe import Observer


class Libraries:
    """Watches one collection, in a process that times nothing.

    A library cannot be imported ahead of the project if it imports that itself, or if it may read
    a variable that the project has set. The list ends at the first of either.
    """

    def __init__(self, imports: Redirect, observer: Observer, packages: tuple[str, ...]) -> None:
        self._imports, self._packages, self._end = imports, packages, sys.maxsize
        self._import = builtins.__import__
        builtins.__import__ = self._importing
        observer.on_variable = self._variable_set
        observer.watch()

    def found(self) -> list[str]:
        names = [n for n in dict.fromkeys(self._imports.asked[: self._end]) if self._is_library(n)]
        plugins = {n.partition(".")[0] for n in names if "_pytest.assertion" in _loader(n)}
        return [name for name in names if name.partition(".")[0] not in plugins]

    def _importing(self, name: str, *args: Any, **keywords: Any) -> Any:
        level = args[3] if args[3:] else keywords.get("level", 0)
        if not level and name.partition(".")[0] in self._packages:
            running = [*_modules_being_run(sys._getframe())]
            if running and self._is_library(running[0]):
                outermost = [each for each in running if self._is_library(each)][-1]
                asked = [*self._imports.asked, outermost]
                self._end = min(self._end, asked.index(outermost))
        return self._import(name, *args, **keywords)

    def _variable_set(self, name: str) -> None:
        if not name.startswith(("PYTEST_", "ASV")):
            running = next(_modules_being_run(sys._getframe()), "")
            if not self._is_library(running):  # which would set it in the fork server too
                self._end = min(self._end, len(self._imports.asked))

    def _is_library(self, module: str) -> bool:
        file = file_of(module)
        is_installed = "-packages/" in file or inside(file, sys.base_prefix)
        return is_installed and module != "__main__" and not self._imports.owns(file)


def _modules_being_run(frame: FrameType | None) -> Iterator[str]:
    """The innermost first."""
    while frame:
        if frame.f_code.co_name == "<module>" and "__spec__" in frame.f_globals:
            yield frame.f_globals["__name__"]
        frame = frame.f_back


def _loader(module: str) -> str:
    return type(vars(sys.modules[module]).get("__loader__")).__module__
