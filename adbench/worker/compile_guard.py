"""Catches compiling that would be timed as running."""

import sys

from adbench.backends.framework import FRAMEWORKS
from adbench.model.failure import Failure


class CompileGuard:
    """Watches every framework that has been imported: a torch model may call into JAX."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def settle(self) -> bool:
        """From here on, nothing may compile. Returns whether nothing has since the last time."""
        loaded = [f.runtime for name, f in FRAMEWORKS.items() if name in sys.modules]
        self._runtimes = {runtime.name_of_compiler: runtime for runtime in loaded}
        before = self._counts
        self._counts = {name: runtime.compilations() for name, runtime in self._runtimes.items()}
        return before == self._counts

    def check(self) -> None:
        for name, runtime in self._runtimes.items():
            if runtime.compilations() != self._counts[name]:
                raise Failure(
                    f"{name} recompiled while being timed: "
                    "look for a shape or a Python value that changes from call to call"
                )
