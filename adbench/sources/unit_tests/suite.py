"""A project's unit tests under the real pytest. Each is timed whole, or as the set-up of a call."""

import inspect
import linecache
import math
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from adbench.model.calls import (
    ChosenCall,
    Function,
    Growth,
    Line,
    Listing,
    Rehearsal,
    SeenCall,
    TestRun,
)
from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.model.file_kinds import is_in_a_test_folder
from adbench.model.reasons import Reason
from adbench.model.redaction import may_be_a_key, redacted, redacted_name
from adbench.sources import pytest_suite
from adbench.sources.timed import Collection, Host, Observed, Serve
from adbench.sources.unit_tests.collecting import Collector

if TYPE_CHECKING:
    from adbench.sources.unit_tests.repeating import Repeatable
    from adbench.sources.unit_tests.watching import Call, Files
    from adbench.sources.unit_tests.whole import Rounds

_T = TypeVar("_T")
_CALLS_OF_A_BRIEF_LOOK = 100_000  # which take about half a second to observe
_DENIED = re.compile("Permission denied|Network is unreachable|Operation not permitted")


class _Done(BaseException):
    """Ends a test at its chosen call, whose arguments may since have been used."""


def collect(host: Host, then: Callable[[Collection], NoReturn]) -> NoReturn:
    """Of the files that the driver has asked for, which are a few of the whole suite, or none."""

    def loaded(collection: Collection) -> NoReturn:
        suite.load(host.setup.existing.modules)
        then(suite)

    suite = UnitTests(host)
    pytest_suite.start(suite, suite.arguments(), loaded)


def _without_keys(name: str, item: Any) -> str:
    """A parameter that may be a key, and that the test's file does not spell out, is named as
    pytest names an object."""
    given = getattr(item, "callspec", None)
    for parameter, value in given.params.items() if given else ():
        is_key = isinstance(value, str) and value and may_be_a_key(parameter, value)
        if given and is_key and value not in "".join(linecache.getlines(str(item.path))):
            test, _, variant = name.partition("[")
            name = f"{test}[{variant.replace(value, f'{parameter}{given.indices[parameter]}')}"
    return name


class UnitTests(pytest_suite.Suite):
    """NumPy is imported only by a worker, so that the project can set its variables first."""

    overrides = pytest_suite.Suite.overrides | {
        "benchmark_disable": True,
        "basetemp": None,
        "log_file": os.devnull,
        "xmlpath": None,
        "hypothesis_seed": "0",
    }
    # Many projects make warnings errors, so that an older commit fails on today's packages.
    options = (*pytest_suite.Suite.options, "-W", "ignore::DeprecationWarning")

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._locate, self._collector = cache(host.source_file), Collector(host)
        self._test_files, self._is_repeating = set[str](), False
        self._has_served_a_call = False

    def arguments(self) -> list[str]:
        """From which pytest finds its settings. Without any, it runs as the user's own would."""
        given = self.host.setup.existing.tests
        return [] if given == (".",) else list(given)

    def plugins(self, pytest: Any) -> list[object]:
        return [self._collector.plugin(pytest)]

    def explained(self, failure: Failure) -> Failure:
        """No audit hook sees what the kernel refuses to native code, or to another program."""
        confinement = self.host.confinement
        if confinement and (refusal := confinement.refusal()):
            return Failure(redacted(str(refusal), self.host.setup.tree), refusal.code)
        is_denied = confinement and _DENIED.search(str(failure))
        return Failure(str(failure), Reason.REFUSED) if is_denied else failure

    def name_of(self, node: Any) -> str:
        """From the top of the repository, wherever pytest's own root is."""
        inner = "".join(node.nodeid.partition("::")[1:])
        return os.path.relpath(node.path, self.host.setup.tree.root) + inner

    def keep(self, session: Any) -> None:
        self._collector.session = session

    def list_files(self) -> list[str]:
        self.cases()
        return self._collector.files()

    def load(self, files: Sequence[str]) -> None:
        """Once in a process, since pytest cannot collect twice."""
        if files and not self.broken:
            try:
                items = self._collector.items(files)
            except Exception as error:  # of a hook in a conftest.py
                self.broken = self.explained(self.host.failure(error))
                return
            tree = self.host.setup.tree
            self.items = {
                _without_keys(redacted_name(self.name_of(item), tree), item): item for item in items
            }
            functions = (name for name, item in self.items.items() if not hasattr(item, "dtest"))
            self._test_files = {name.partition("::")[0] for name in functions}

    def cases(self) -> list[CaseSpec]:
        """They are found by running tests."""
        if self.broken:
            raise self.broken
        return []

    def list_tests(self, words: Sequence[str]) -> Listing:
        @cache
        def in_code(function: Any) -> set[str]:
            with suppress(OSError, TypeError):
                return set(re.findall(r"\w+", inspect.getsource(function)))
            return set()

        def mentioned(name: str, item: Any) -> frozenset[str]:
            own = in_code(getattr(item, "function", None))
            return frozenset(word for word in words if word in own or word in name)

        tests = {name: mentioned(name, item) for name, item in self.items.items()}
        return Listing(tests, frozenset(self._test_files))

    def run_test(
        self, test: str, functions: frozenset[Function], observed: Observed, is_brief: bool
    ) -> TestRun:
        from adbench.sources.unit_tests import arguments, repeating, watching

        names, callers = dict[int, str](), dict[Function, Function]()
        finished, differentiated, returned = list[watching.Call](), set[int](), Counter[int]()

        def on_start(call: watching.Call) -> None:
            names.pop(id(call), None)  # that of an earlier call which raised
            observed.see_lines_again()
            if call.caller:
                callers.setdefault(call.function, call.caller)
            with suppress(Exception):  # which would otherwise be raised in the test
                if not (call.compiler or repeating.is_abstract(call)):
                    names[id(call)] = repeating.name_of(call)

        def on_return(call: watching.Call, result: Any) -> None:
            with suppress(Exception):
                # If the library compiles it itself, it is timed through the library's function.
                if call.compiler and not (call.caller or repeating.is_abstract(call)):
                    names[id(call)] = repeating.name_of(call)
                for each in arguments.arrays_in([result]) if id(call) in names else ():
                    kind = arguments.kind_of(each)
                    assert kind
                    returned[id(call)] += math.prod(each.shape)
                    kind.on_backward(each, lambda: differentiated.add(id(call)))
            finished.append(call)

        def on_line(path: str, number: int) -> None:
            for call in watcher.open:
                call.lines.add((self._locate(path), number))

        watcher = watching.Watcher(
            self._files(test),
            functions,
            on_start,
            on_return,
            notes_entries=self.host.setup.estimates,
        )
        observed.on_line = on_line
        if is_brief:
            watcher.limit(_CALLS_OF_A_BRIEF_LOOK, observed.stop)
        with watcher.watching():
            seconds = self._run(test, lambda rounds: rounds.once())
        if self.outcome:
            return TestRun(counts=watcher.counts, reason=str(self.outcome), code=self.outcome.code)
        seen = (
            SeenCall(
                ChosenCall(test, call.function, call.shapes, call.occurrence),
                redacted_name(names[id(call)], self.host.setup.tree),
                frozenset(call.lines),
                id(call) in differentiated,
                int(returned[id(call)]),
            )
            for call in finished
            if id(call) in names
        )
        found = TestRun(seconds or 0, calls=tuple(seen), counts=watcher.counts, callers=callers)
        return replace(found, entries=tuple(watcher.entries), is_partial=watcher.has_reached_limit)

    def rehearse(
        self, chosen: ChosenCall, growth: Growth | None, lines: frozenset[Line], observed: Observed
    ) -> Rehearsal:
        from adbench.sources.unit_tests.watching import LineCheck

        check, tree = LineCheck(lines, observed, self._locate), self.host.setup.tree
        found = self._at(chosen, lambda own: own.rehearse(growth, check))
        name, grown = (redacted_name(each, tree) for each in (found.name, found.grown_name))
        return replace(found, name=name, grown_name=grown)

    def rehearse_test(self, test: str, around: Callable[[], AbstractContextManager[None]]) -> None:
        self._whole(test, lambda rounds: rounds.once(around))

    def run(self, case: CaseSpec, serve: Serve) -> None:
        if call := case.call:
            self._has_served_a_call = True
            self._at(call, lambda repeatable: serve(repeatable.timed(call)))
        else:
            self._whole(case.name, lambda rounds: serve(rounds.timed()))

    def is_worth_keeping(self) -> bool:
        """Repeating a call leaves fixtures and variables in a state that no test would meet."""
        return super().is_worth_keeping() and not self._has_served_a_call

    def _whole(self, test: str, work: Callable[["Rounds"], _T]) -> _T:
        """The first round sets up the fixtures that tests share, and imports what it needs."""
        is_repeated = False

        def repeat(rounds: "Rounds") -> _T:
            nonlocal is_repeated
            rounds.once()
            is_repeated = self._is_repeating = True
            with self._repeating():
                return work(rounds)

        found = self._run(test, repeat)
        self._is_repeating = False
        if self.outcome:
            raise self._unrepeatable(self.outcome) if is_repeated else self.outcome
        return cast(_T, found)

    def _at(self, chosen: ChosenCall, work: Callable[["Repeatable"], _T]) -> _T:
        """Runs the test as far as the call. A compiled caller is taken when it returns, since it
        is known only once it has begun to trace."""
        from adbench.sources.unit_tests import repeating, watching

        results, errors = list[_T](), list[Exception]()

        def use(call: watching.Call) -> None:
            try:
                with self._repeating():
                    results.append(work(self._repeatable(call, chosen)))
            except Exception as error:
                errors.append(self.explained(self.host.failure(error)))

        def stop_at(call: watching.Call) -> None:
            sys.setprofile(None)
            sys.call_tracing(use, (call,))
            raise _Done

        def is_chosen(call: watching.Call) -> bool:
            return (call.shapes, call.occurrence) == (chosen.shapes, chosen.occurrence)

        def on_start(call: watching.Call) -> None:
            if is_chosen(call):
                call.spares = repeating.spares(call.arguments)
                if not call.compiler:
                    stop_at(call)

        def on_return(call: watching.Call, result: Any) -> None:
            if is_chosen(call):
                watching.when_left(call.frame, lambda: stop_at(call))

        watcher = watching.Watcher(self._files(chosen.test), [chosen.function], on_start, on_return)
        with watcher.watching(), suppress(_Done):
            self._run(chosen.test, lambda rounds: rounds.once())
        if errors:
            raise errors[0]
        if results:
            return results[0]
        cause = f"did not pass: {self.outcome}" if self.outcome else "makes no such call"
        is_refused = self.outcome and self.outcome.code == Reason.REFUSED
        raise Failure(f"{chosen.test} {cause}", Reason.REFUSED if is_refused else Reason.LACKING)

    def _repeatable(self, call: "Call", chosen: ChosenCall) -> "Repeatable":
        from adbench.sources.unit_tests.full_size import FullSize
        from adbench.sources.unit_tests.repeating import Repeatable

        if self.host.estimator:
            return FullSize(call, chosen, self.host.estimator)
        return Repeatable(call, chosen, self._modules(), self.host.objection)

    @contextmanager
    def _repeating(self) -> Iterator[None]:
        """Meanwhile a refusal counts even if the code swallows its error."""
        confinement = self.host.confinement
        assert confinement
        confinement.begin_calls(self.host.setup.tree.root)
        try:
            yield
            if objection := self.host.objection():
                raise objection
        finally:
            confinement.end_calls()

    def _run(self, test: str, work: Callable[["Rounds"], _T]) -> _T | None:
        """Leaves the test's `outcome`, and returns None if it has one."""
        from adbench.sources.unit_tests.whole import Rounds

        if self.broken or test not in self.items:
            failures = (f for name, f in self.errors.items() if test.startswith(name))
            raise next(failures, self.broken or Failure(f"{test} is not collected", Reason.LACKING))
        if self.host.confinement:
            self.host.confinement.refusal()  # of an earlier test
        results = list[_T]()

        def check() -> None:
            if self.outcome:
                failure, self.outcome = self.explained(self.outcome), None
                raise self._unrepeatable(failure) if self._is_repeating else failure

        def protocol(item: Any) -> None:
            try:
                results.append(work(Rounds(item, check)))
            except Failure as failure:
                self.outcome = failure

        self.protocol = protocol
        self.run_item(self.items[test])
        return results[0] if results else None

    def _unrepeatable(self, failure: Failure) -> Failure:
        if failure.code in (Reason.REFUSED, Reason.UNREPEATABLE):
            return failure
        return Failure(f"it fails when it is repeated: {failure}", Reason.UNREPEATABLE)

    def _files(self, test: str) -> "Files":
        from adbench.sources.unit_tests.watching import Files

        @cache
        def is_test(file: str) -> bool:
            is_conftest = os.path.basename(file) == "conftest.py"
            return file in self._test_files or is_conftest or is_in_a_test_folder(file)

        path = os.path.join(self.host.setup.tree.root, test.partition("::")[0])
        return Files(self._locate, is_test, path)

    def _modules(self) -> list[ModuleType]:
        files = (
            (m, vars(m).get("__file__"))
            for m in list(sys.modules.values())
            if type(m) is ModuleType
        )
        named = ((m, self._locate(file)) for m, file in files if isinstance(file, str))
        return [m for m, file in named if file and sys.modules.get(m.__name__) is m]
