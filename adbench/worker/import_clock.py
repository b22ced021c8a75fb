"""The time that the project takes to import, with its libraries but without its frameworks.

A part of a framework that its own import does not load, such as `torch._dynamo`, does count.
"""

from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import ModuleType

from adbench.worker.timing import REAL

_FRAMEWORKS = ("torch", "jax", "jaxlib", "flax")


class ImportClock:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._counting, self._since = [False], 0.0

    def start(self, owns: Callable[[str], bool]) -> None:
        execute = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            apart = loader.name in _FRAMEWORKS or loader.name.partition(".")[0] == "adbench"
            self._tick()
            self._counting.append(owns(loader.path) or (self._counting[-1] and not apart))
            try:
                execute(loader, module)
            finally:
                self._tick()
                self._counting.pop()

        SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]

    def _tick(self) -> None:
        now = REAL.perf_counter()
        self.seconds += now - self._since if self._counting[-1] else 0
        self._since = now
