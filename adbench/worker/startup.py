"""Finds out, from what a case did as it started, whether its arm needs a server of its own."""

import os
import re
import sys

from adbench.backends.framework import FRAMEWORKS, Framework
from adbench.model.arms import Preload
from adbench.worker.imports import file_of
from adbench.worker.project import Project

_MANY_MODULES = 250  # about half a second of imports
_HELD_STEADY = re.compile(r".*_NUM_THREADS|TORCHINDUCTOR_CACHE_DIR|JAX_PLATFORMS|PYTHONPATH")


class Startup:
    """Made before any of the case's own code has run."""

    def __init__(self, project: Project, framework: Framework) -> None:
        self._project, self._framework = project, framework
        self._variables, self._path = dict(os.environ), sys.path[:]
        self._start, self._end = len(project.imports.asked), sys.maxsize
        self.error: BaseException | None = None

    def built(self) -> None:
        """What is imported from here on is the framework's own business, or a probe's."""
        self._end = min(self._end, len(self._project.imports.asked))

    def needed(self) -> Preload | None:
        """Set if the project must come before its framework, which the server imported first."""
        changed = self._changed_variables()
        read_on_import = any(name.startswith(self._framework.variables) for name, _ in changed)
        ours = (name.partition(".")[0] for name in self._modules(failed=True))
        first = next((name for name in ours if name in self._project.tree.packages), None)
        if first and re.search(
            r"(torch|jax).*\b(before|after|already)\b|\bbefore\b.*(torch|jax)",
            str(self.error or ""),
            re.IGNORECASE,
        ):
            return Preload(changed, before=(first,), is_first=True)
        is_first = read_on_import or self._project.imports.shadowed()
        return Preload(changed, is_first=True) if is_first else None

    def useful(self) -> Preload | None:
        """Set if the case imports much. Without its own edits to the path, a server could find
        other modules under the same names."""
        modules = self._modules(failed=False)
        if len(modules) < _MANY_MODULES or sys.path[: len(self._path)] != self._path:
            return None
        return Preload(self._changed_variables(), after=tuple(modules))

    def frameworks(self) -> tuple[str, ...]:
        """Those that the case has had to import for itself."""
        return tuple(name for name in self._modules(failed=False) if name in FRAMEWORKS)

    def _changed_variables(self) -> tuple[tuple[str, str], ...]:
        changed = os.environ.items() - self._variables.items()
        return tuple(sorted(item for item in changed if not _HELD_STEADY.match(item[0])))

    def _modules(self, failed: bool) -> list[str]:
        asked = dict.fromkeys(self._project.imports.asked[self._start : self._end])
        return [n for n in asked if (failed or file_of(n)) and not n.startswith("adbench")]
