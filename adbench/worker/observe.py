"""The one observer of what a case does: which files it opens, whether it starts a process, and
which functions and changed lines it runs.

Following the code slows it, so that is never done while anything is timed.
"""

import inspect
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from adbench.model.lazy_data import fetch
from adbench.model.specs import Setup
from adbench.worker.confinement.guard import TOOL_STARTERS
from adbench.worker.imports import inside

_STARTS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.exec", "os.fork"}
# These start processes without an audit event.
_STARTERS = ("multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver")
_COLLECTORS = ("_pytest.", "asv_runner.", "pluggy.", "adbench.")  # they only ask where code stands
# These compile a function whole, from its source or its bytecode, and never run it.
_WHOLE_COMPILERS = ("torch.jit", "torch._jit_internal", "torch._sources", "numba.", "triton.")
# torch.compile interprets a function itself, and calls this method at the start of each line.
_DYNAMO_FILE, _DYNAMO_METHOD = "/torch/_dynamo/symbolic_convert.py", "starts_line"
_TOOL_ID = 4  # of sys.monitoring. The lower ones are reserved for debuggers and profilers


class SeenLine(NamedTuple):
    file: str
    number: int
    in_function: bool  # as the body of `def f(): return 1` is, and the definition is not


class Observer:
    """What compiled code opens or calls for itself passes it by."""

    def __init__(self, setup: Setup, owns: Callable[[str], bool]) -> None:
        self.paths: set[str] = set()
        self.in_case = False
        self.on_variable: Callable[[str], None] = lambda name: None  # that is being set
        self.on_line: Callable[[str, int], None] = lambda path, number: None  # of a changed file
        self._tree, self._owns = setup.tree, owns
        self._busy = self._is_watching = self._has_started = False
        self.is_following = self.has_followed = self._was_displaced = False
        self._before_calls: dict[int, CodeType] = {}
        self.lines: set[SeenLine] = set()
        self.compiled: set[FunctionType] = set()  # read whole by a compiler
        self.asked_for_signature: set[FunctionType] = set()
        self._inspected: set[FunctionType] = set()
        self._codes: dict[int, CodeType] = {}  # by identity: equal code may be of another file
        self._reported = defaultdict[int, set[int]](set)  # lines by code, before Python 3.12
        self._changed_names = {os.path.basename(name) for name in setup.changed}
        self._tracer: object = None
        self._kind = cache(self._kind_of)

    @property
    def has_children(self) -> bool:
        return self._has_started or any(name in sys.modules for name in _STARTERS)

    @property
    def was_displaced(self) -> bool:
        """Whether the project has put a tracer of its own in this one's place."""
        is_gone = self._tracer is not None and sys.gettrace() is not self._tracer
        return self._was_displaced or is_gone

    def codes(self) -> list[CodeType]:
        """The functions and modules that have run, or that some other code has read."""
        read = (each.__code__ for each in list(self._inspected))
        return [*self._before_calls.values(), *self._codes.values(), *read]

    def called(self) -> list[CodeType]:
        """Those that have run since the case's set-up ended."""
        return [*self._codes.values()]

    def begin_calls(self) -> None:
        if self.is_following:
            self._before_calls |= self._codes
            self._codes.clear()
            self.see_lines_again()

    def watch(self) -> None:
        """Begins to see files and processes. It cannot be undone, and costs each audited call about
        0.1 us. Untracked data is copied in when it is first wanted."""
        if self._is_watching:
            return
        stat, self._is_watching = os.stat, True
        see, hear = self._see, self._hear

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in ("open", "ctypes.dlopen"):
                see(arguments[0])
            elif event in _STARTS or event in ("os.putenv", "object.__getattr__"):
                hear(event, arguments)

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

    def follow(self) -> None:
        """Starts to record executed code too, in all threads. A fork keeps its parent's record."""
        self.watch()
        if self.is_following:
            return
        self.is_following = self.has_followed = True
        if hasattr(sys, "monitoring"):
            self._follow_by_monitoring(sys.monitoring)
        else:
            self._follow_by_tracing()

    def stop(self) -> None:
        """It keeps its record. A thread that is already running stops tracing at its next step."""
        if not self.is_following:
            return
        self._was_displaced, self._tracer, self.is_following = self.was_displaced, None, False
        if hasattr(sys, "monitoring"):
            for code in self.codes():
                sys.monitoring.set_local_events(_TOOL_ID, code, 0)
            sys.monitoring.set_events(_TOOL_ID, 0)
            sys.monitoring.free_tool_id(_TOOL_ID)
        else:
            threading.settrace(None)
            sys.settrace(None)

    def forget(self) -> None:
        """From here on, it holds only what runs or is opened again."""
        for seen in (self._codes, self._inspected, self.lines, self.compiled, self.paths):
            seen.clear()
        self._has_started = False
        self.see_lines_again()

    def see_lines_again(self) -> None:
        """A line is otherwise reported only the first time that it runs."""
        for reported in list(self._reported.values()):
            reported.clear()
        if hasattr(sys, "monitoring"):
            sys.monitoring.restart_events()

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """For what adbench opens itself."""
        before, self._busy = self._busy, True
        try:
            yield
        finally:
            self._busy = before

    def _follow_by_monitoring(self, monitoring: Any) -> None:
        def on_start(code: CodeType, offset: int) -> Any:
            kind = self._kind(code.co_filename)
            if kind == "dynamo" and code.co_name == _DYNAMO_METHOD:
                return self._see_compiled_line(sys._getframe(1))
            if kind in ("own", "changed"):
                self._codes[id(code)] = code
            if kind == "changed":
                monitoring.set_local_events(_TOOL_ID, code, monitoring.events.LINE)
            return monitoring.DISABLE

        def on_line(code: CodeType, number: int) -> Any:
            self._see_line(code, number)
            return monitoring.DISABLE

        monitoring.use_tool_id(_TOOL_ID, "adbench")
        monitoring.register_callback(_TOOL_ID, monitoring.events.PY_START, on_start)
        monitoring.register_callback(_TOOL_ID, monitoring.events.LINE, on_line)
        monitoring.set_events(_TOOL_ID, monitoring.events.PY_START)

    def _follow_by_tracing(self) -> None:
        kind_of, codes = self._kind, self._codes

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            if not self.is_following:
                return sys.settrace(None)
            if not (kind := kind_of((code := frame.f_code).co_filename)):
                return None
            if kind != "dynamo":
                codes[id(code)] = code
            elif code.co_name == _DYNAMO_METHOD:
                self._see_compiled_line(frame)
            return of_lines(id(code)) if kind == "changed" else None

        @cache
        def of_lines(code: int) -> Any:
            reported = self._reported[code]

            def on_line(frame: FrameType, event: str, argument: Any) -> Any:
                if not self.is_following:
                    return sys.settrace(None)
                if frame.f_lineno not in reported and event == "line":
                    reported.add(frame.f_lineno)
                    self._see_line(frame.f_code, frame.f_lineno)
                return on_line

            return on_line

        self._tracer = on_call
        threading.settrace(on_call)
        sys.settrace(on_call)

    def _kind_of(self, file: str) -> str:
        if file.endswith(_DYNAMO_FILE):
            return "dynamo"
        if file.startswith("<") or not self._owns(os.path.abspath(file)):
            return ""
        return "changed" if os.path.basename(file) in self._changed_names else "own"

    def _see_line(self, code: CodeType, number: int) -> None:
        self.on_line(code.co_filename, number)
        self.lines.add(
            SeenLine(code.co_filename, number, bool(code.co_flags & inspect.CO_NEWLOCALS))
        )

    def _see_compiled_line(self, frame: FrameType) -> None:
        code = getattr(frame.f_locals.get("self"), "f_code", None)
        if code and (kind := self._kind(code.co_filename)) in ("own", "changed"):
            self._codes[id(code)] = code
            if kind == "changed" and (number := frame.f_locals.get("lineno")):
                self._see_line(code, number)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTS:
            self._has_started |= self._is_own(sys._getframe(2))
        elif event == "os.putenv":
            self.on_variable(os.fsdecode(arguments[0]))
        elif self.is_following and arguments[1] == "__code__":
            self._see_reading(arguments[0], sys._getframe(2))

    def _see_reading(self, function: FunctionType, reader: FrameType) -> None:
        """torch.compile, TorchScript, Numba and Triton read a function in place of running it."""
        asker = reader
        while asker.f_back and asker.f_globals.get("__name__") == "inspect":
            asker = asker.f_back
        module = asker.f_globals.get("__name__", "")
        if reader.f_code.co_name.startswith("_signature_"):
            self.asked_for_signature.add(function)
        # `_has_code_flag` only asks whether the function is a generator, or the like.
        elif reader.f_code.co_name != "_has_code_flag" and not module.startswith(_COLLECTORS):
            self._inspected.add(function)
            if module.startswith(_WHOLE_COMPILERS):
                self.compiled.add(function)

    def _is_own(self, frame: FrameType | None) -> bool:
        """Whether a process that is started here may run the project."""
        while frame:
            file = frame.f_code.co_filename
            if inside(file, self._tree.root) or inside(file, self._tree.build):
                return True
            if frame.f_code.co_name == "<module>" or any(tool in file for tool in TOOL_STARTERS):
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
