"""Catches compiling that would be timed as running."""

from adbench.backends.framework import Runtime, imported_runtimes
from adbench.model.failure import Failure


class CompileGuard:
    """Watches every framework that has been imported: a torch model may call into JAX."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._runtimes: dict[str, Runtime] = {}  # none, until it has settled

    def settle(self) -> bool:
        """From here on, nothing may compile. Returns whether nothing has since the last time."""
        self._runtimes = {runtime.name_of_compiler: runtime for runtime in imported_runtimes()}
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
