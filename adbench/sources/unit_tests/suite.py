"""A project's unit tests under the real pytest, each of which serves as the set-up of a call."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from types import FrameType, ModuleType
from typing import Any, NoReturn, TypeVar

from adbench.model.calls import ChosenCall, Function, Growth, Rehearsal, SeenCall, TestRun
from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.redaction import redacted_name
from adbench.model.specs import is_test_file
from adbench.sources import pytest_suite
from adbench.sources.timed import Collection, Host, Serve

_T = TypeVar("_T")


class _Done(BaseException):
    """Ends a test at its chosen call, whose arguments may since have been used."""


def collect(host: Host, then: Callable[[Collection], NoReturn]) -> NoReturn:
    """Of the files that the driver has asked for, which are a few of the whole suite."""
    existing, root = host.setup.existing, host.setup.tree.root
    nodes = [os.path.normpath(os.path.join(existing.folder, each)) for each in existing.tests]
    targets = [
        os.path.join(root, target)
        for file in existing.modules
        for target in [node for node in nodes if node.startswith(f"{file}::")] or [file]
    ]
    pytest_suite.start(UnitTests(host), targets, then)


class UnitTests(pytest_suite.Suite):
    """NumPy is imported only by a worker, so that the project can set its variables first."""

    overrides = pytest_suite.Suite.overrides | {"benchmark_disable": True}
    # Many projects make warnings errors, so that an older commit fails on today's packages.
    options = (*pytest_suite.Suite.options, "-W", "ignore::DeprecationWarning")

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._locate = cache(host.source_file)

    def keep(self, items: Sequence[Any]) -> None:
        tree = self.host.setup.tree
        for item in items:
            name = f"{os.path.relpath(item.path, tree.root)}::{item.nodeid.partition('::')[2]}"
            self.items[redacted_name(name, tree)] = item

    def cases(self) -> list[CaseSpec]:
        """They are found by running tests."""
        if self.broken:
            raise Failure(self.broken)
        return []

    def list_tests(self, words: Sequence[str]) -> dict[str, frozenset[str]]:
        @cache
        def in_code(function: Any) -> set[str]:
            with suppress(OSError, TypeError):
                return set(re.findall(r"\w+", inspect.getsource(function)))
            return set()

        def mentioned(name: str, item: Any) -> frozenset[str]:
            own = in_code(getattr(item, "function", None))
            return frozenset(word for word in words if word in own or word in name)

        return {name: mentioned(name, item) for name, item in self.items.items()}

    def run_test(
        self, test: str, functions: frozenset[Function], lines: frozenset[tuple[str, int]]
    ) -> TestRun:
        from adbench.sources.unit_tests import arguments, repeating, watching

        names, callers, called = dict[int, str](), dict[Function, Function](), set[Function]()
        finished, differentiated = list[watching.Call](), set[int]()

        def on_start(call: watching.Call) -> None:
            names.pop(id(call), None)  # that of an earlier call which raised
            called.add(call.function)
            if caller := self._caller(call.frame):
                callers.setdefault(call.function, caller)
            with suppress(Exception):  # which would otherwise be raised in the test
                if not (call.compiler or repeating.is_abstract(call)):
                    names[id(call)] = repeating.name_of(call)

        def on_return(call: watching.Call, result: Any) -> None:
            with suppress(Exception):
                if call.compiler and not repeating.is_abstract(call):
                    names[id(call)] = repeating.name_of(call)
                for each in arguments.results_in(result) if id(call) in names else ():
                    kind = arguments.kind_of(each)
                    assert kind
                    kind.on_backward(each, lambda: differentiated.add(id(call)))
            finished.append(call)

        self._run(test, watching.Watcher(self._locate, functions, on_start, on_return, lines))
        if self.outcome:
            return TestRun(reason=f"{test} did not pass: {self.outcome}")
        seen = (
            SeenCall(
                ChosenCall(test, call.function, call.shapes, call.occurrence),
                redacted_name(names[id(call)], self.host.setup.tree),
                frozenset(call.lines),
                id(call) in differentiated,
            )
            for call in finished
            if id(call) in names
        )
        return TestRun(tuple(seen), frozenset(called), callers)

    def rehearse(self, chosen: ChosenCall, growth: Growth | None) -> Rehearsal:
        def rehearsed(call: Any, repeatable: Any) -> Rehearsal:
            repeatable.seconds(chosen)
            grown, tree = repeatable.grown(growth) if growth else None, self.host.setup.tree
            names = (
                redacted_name(repeatable.name(each), tree) for each in (chosen, grown or chosen)
            )
            return Rehearsal(next(names), repeatable.shapes, not call.compiler, grown, next(names))

        return self._at(chosen, rehearsed)

    def run(self, case: CaseSpec, serve: Serve) -> None:
        assert case.call
        self._at(case.call, lambda call, repeatable: serve(repeatable.timed(case.call)))

    def _at(self, chosen: ChosenCall, work: Callable[[Any, Any], _T]) -> _T:
        """Runs the test as far as the call. A compiled caller is taken when it returns, since it
        is known only once it has begun to trace."""
        from adbench.sources.unit_tests import repeating, watching

        results, errors = list[_T](), list[Exception]()

        def use(call: watching.Call) -> None:
            try:
                results.append(work(call, repeating.Repeatable(call, chosen, self._modules())))
            except Exception as error:
                errors.append(error)

        def stop_at(call: watching.Call) -> None:
            sys.setprofile(None)
            sys.call_tracing(use, (call,))
            raise _Done

        def is_chosen(call: watching.Call) -> bool:
            return (call.shapes, call.occurrence) == (chosen.shapes, chosen.occurrence)

        def on_start(call: watching.Call) -> None:
            if is_chosen(call) and not call.compiler:
                stop_at(call)

        def on_return(call: watching.Call, result: Any) -> None:
            if is_chosen(call):
                watching.when_left(call.frame, lambda: stop_at(call))

        watcher = watching.Watcher(self._locate, [chosen.function], on_start, on_return)
        self._run(chosen.test, watcher)
        if errors:
            raise errors[0]
        if not results:
            cause = f"did not pass: {self.outcome}" if self.outcome else "makes no such call"
            raise Failure(f"{chosen.test} {cause}", Reason.LACKING)
        return results[0]

    def _run(self, test: str, watcher: Any) -> None:
        from adbench.backends import seeds

        if self.broken or test not in self.items:
            failures = (f for name, f in self.errors.items() if test.startswith(name))
            raise next(failures, Failure(self.broken or f"{test} is not collected", Reason.LACKING))
        seeds.reset_all()
        with watcher.watching(), suppress(_Done):
            self.run_item(self.items[test])

    def _caller(self, frame: FrameType) -> Function | None:
        """The nearest function of the project's own, other than a lambda or a comprehension."""
        from adbench.backends.arrays import outer_frames

        for code in (each.f_code for each in outer_frames(frame.f_back)):
            file = self._locate(code.co_filename)
            if file and is_test_file(file):
                break
            if file and not code.co_name.startswith("<"):
                return Function(file, code.co_qualname)
        return None

    def _modules(self) -> list[ModuleType]:
        files = (
            (m, vars(m).get("__file__"))
            for m in list(sys.modules.values())
            if type(m) is ModuleType
        )
        named = ((m, self._locate(file)) for m, file in files if isinstance(file, str))
        return [m for m, file in named if file and sys.modules.get(m.__name__) is m]
