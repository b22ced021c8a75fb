"""Decides, from what a case did as it started, whether it needs a fork server of its own."""

import os
import re
import sys

from adbench.backends.framework import FRAMEWORKS, Framework
from adbench.model.specs import Preload
from adbench.worker.imports import file_of
from adbench.worker.project import Project

_MANY_MODULES = 250  # about half a second of imports
# These belong to adbench's own conditions, or are set by the frameworks as they are imported.
_HELD_STEADY = re.compile(
    r".*_NUM_THREADS|PJRT_NPROC|TORCHINDUCTOR_CACHE_DIR|JAX_PLATFORMS|PYTHONPATH"
    r"|CUDA_(VISIBLE_DEVICES|MODULE_LOADING)|TF_CPP_MIN_LOG_LEVEL|TRITON_CACHE_DIR"
    r"|KMP_(DUPLICATE_LIB_OK|INIT_AT_FORK)"
)


class Startup:
    """Made before any of the case's own code has run."""

    def __init__(self, project: Project, framework: Framework) -> None:
        self._project, self._framework = project, framework
        self._variables, self._path = dict(os.environ), sys.path[:]
        self._start, self._end = len(project.imports.asked), sys.maxsize
        self._of_the_suite: tuple[tuple[str, str], ...] = ()
        self.error: BaseException | None = None

    def suite_loaded(self) -> None:
        self._of_the_suite = tuple(sorted(os.environ.items() - self._variables.items()))

    def own_order(self) -> Preload:
        """The project's modules as the case imported them, to come before any framework."""
        project, asked = self._project, self._project.imports.asked[: self._end]
        # A fork server might find others by these names.
        if sys.path[: len(self._path)] != self._path:
            return Preload(self._changed_variables())
        names = [
            n for n in dict.fromkeys(asked) if not (n.startswith("adbench") or project.is_suite(n))
        ]
        own = tuple(name for name in names if project.imports.owns(file_of(name)))
        useful = self.useful()
        variables = self._of_the_suite if own else self._changed_variables()
        return Preload(variables, before=own, after=useful.after if useful else ())

    def built(self) -> None:
        """What is imported from here on is the framework's own business, or a probe's."""
        self._end = min(self._end, len(self._project.imports.asked))

    def needed(self) -> Preload | None:
        """Set if the project must be imported before its framework, unlike in this fork server."""
        changed = self._changed_variables()
        ours = (name.partition(".")[0] for name in self._modules(failed=True))
        first = next((name for name in ours if name in self._project.tree.packages), None)
        if first and re.search(
            r"(torch|jax).*\b(before|after|already)\b|\bbefore\b.*(torch|jax)",
            str(self.error or ""),
            re.IGNORECASE,
        ):
            return Preload(changed, before=(first,), is_first=True)
        if self._project.imports.shadowed():
            return Preload(changed, is_first=True)
        return Preload(changed) if changed else None

    def useful(self) -> Preload | None:
        """Set if the case imports much. Without its own edits to the path, a fork server could find
        other modules under the same names."""
        modules = self._modules(failed=False)
        if len(modules) < _MANY_MODULES or sys.path[: len(self._path)] != self._path:
            return None
        changed = os.environ.items() - self._variables.items()
        kept = (item for item in changed if not _HELD_STEADY.match(item[0]))
        return Preload(tuple(sorted(kept)), after=tuple(modules))

    def frameworks(self) -> tuple[str, ...]:
        """Those that the case has had to import for itself."""
        return tuple(name for name in self._modules(failed=False) if name in FRAMEWORKS)

    def _changed_variables(self) -> tuple[tuple[str, str], ...]:
        """Those that a framework may read before the project has set them."""
        changed = os.environ.items() - self._variables.items()
        read = (item for item in changed if item[0].startswith(self._framework.variables))
        return tuple(sorted(item for item in read if not _HELD_STEADY.match(item[0])))

    def _modules(self, failed: bool) -> list[str]:
        asked = dict.fromkeys(self._project.imports.asked[self._start : self._end])
        return [n for n in asked if (failed or file_of(n)) and not n.startswith("adbench")]
