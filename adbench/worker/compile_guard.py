"""Catches compiling that would be timed as running."""

from contextlib import suppress

from adbench.backends.framework import Runtime, imported_runtimes
from adbench.model.failure import Failure


class CompileGuard:
    """Watches every framework that has been imported: a torch model may call into JAX."""

    def __init__(self) -> None:
        self._counts: dict[Runtime, int] = {}  # none, until it has settled
        self.caveats: list[str] = []

    def settle(self) -> bool:
        """From here on, nothing may compile. Returns whether nothing has since the last time."""
        before, self._counts = self._counts, {}
        for runtime in imported_runtimes():
            try:
                self._counts[runtime] = runtime.compilations()
            except AttributeError as error:
                self.caveats = [f"recompiling cannot be noticed in this version ({error})"]
        return before == self._counts

    def has_compiled(self) -> bool:
        with suppress(AttributeError):
            return any(runtime.compilations() for runtime in imported_runtimes())
        return False

    def check(self) -> None:
        for runtime, count in self._counts.items():
            if runtime.compilations() != count:
                raise Failure(
                    f"{runtime.name_of_compiler} recompiled while being timed: "
                    "look for a shape or a Python value that changes from call to call"
                )
