"""Which of the project's functions have run, in a process that times nothing."""

import cProfile
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_COLLECTORS = ("_pytest.", "asv_runner.", "pluggy.", "adbench.")  # they only ask where it stands


class Tracer:
    """Begins before the project is imported. Forks carry on with what their server has seen."""

    def __init__(self) -> None:
        self._profiles: list[cProfile.Profile] = []
        self._inspected: set[FunctionType] = set()
        self.asked_for_signature: set[FunctionType] = set()
        sys.addaudithook(self._audit)
        if sys.version_info < (3, 12):  # since then, one profile follows every thread
            threading.setprofile(self._follow)
        self._follow()

    def codes(self) -> Iterator[CodeType]:
        main = self._profiles[0]
        for profile in self._profiles:
            profile.disable()
        entries = [entry for profile in self._profiles for entry in profile.getstats()]
        main.enable()
        yield from (entry.code for entry in entries if isinstance(entry.code, CodeType))
        yield from (function.__code__ for function in list(self._inspected))

    @property
    def was_displaced(self) -> bool:
        return sys.version_info < (3, 12) and id(sys.getprofile()) != id(self._profiles[0])

    def _follow(self, *event: object) -> None:
        self._profiles.append(profile := cProfile.Profile(subcalls=False, builtins=False))
        profile.enable()

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """torch.compile, TorchScript, Numba and Triton read a function in place of running it."""
        if event != "object.__getattr__" or arguments[1] != "__code__":
            return
        asker = reader = sys._getframe(1)
        while asker.f_back and asker.f_globals.get("__name__") == "inspect":
            asker = asker.f_back
        if reader.f_code.co_name.startswith("_signature_"):
            self.asked_for_signature.add(arguments[0])
        elif reader.f_code.co_name != "_has_code_flag":  # as in whether it is a generator
            is_collected = asker.f_globals.get("__name__", "").startswith(_COLLECTORS)
            self._inspected.update([] if is_collected else arguments[:1])
