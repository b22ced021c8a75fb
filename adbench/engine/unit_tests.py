"""Finds the cases of --tests: calls of the changed functions that both versions can repeat.

The head's likeliest tests run first, until each function has enough calls. Each chosen call is then
rehearsed on both sides, which also settles how far its arguments can be grown.
"""

import math
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import PurePath
from typing import Protocol, TypeVar

from adbench.console import counted, say
from adbench.engine import resources
from adbench.engine.selection import CannotLoad, Chosen, Selection, of_found
from adbench.engine.workers import Launcher, Worker
from adbench.errors import UserError
from adbench.model.api import ServerSpec
from adbench.model.calls import ChosenCall, Function, Growth, Rehearsal, SeenCall, TestRun
from adbench.model.cases import Axes, CaseSpec, Discovery
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.specs import Preload, Setup, is_unit_test_file
from adbench.reach import changed_code, functions
from adbench.reach.cases import listing
from adbench.reach.functions import Changed
from adbench.sources.timed import spec
from adbench.versions import data
from adbench.versions.changes import is_native

_T = TypeVar("_T")
_SECONDS_OF_TESTS = 30  # in one search, after which only functions' own likeliest tests still run
_SECONDS_FOR_MORE = 3  # of tests that call a function, after which its calls are enough
_SECONDS_OF_A_TEST, _SECONDS_OF_A_REHEARSAL = 30, 60
_LIKELY_FILES, _FILES_AT_ONCE = 2, 40  # for each function, and of the others
_FEWEST_TESTS, _MOST_TESTS = 4, 25  # that call one function
_MOST_ATTEMPTS, _MOST_CALLERS = 3, 3  # failed rehearsals of a function, and steps to a caller


@dataclass
class _Target:
    changed: Changed
    seen: dict[str, SeenCall] = field(default_factory=dict)  # by name
    tests: list[str] = field(default_factory=list)  # that called it
    seconds: float = 0  # of those
    caller: Function | None = None
    reason: str = ""  # why the last attempt to time it failed
    cases: list[CaseSpec] = field(default_factory=list)

    def has_enough(self, count: int) -> bool:
        ran = {line for each in self.seen.values() for line in each.lines}
        is_whole = len(self.tests) >= _FEWEST_TESTS and len(self.seen) >= count
        if self.changed.is_new or not self.seen:
            return len(self.tests) >= (1 if self.changed.is_new else _MOST_TESTS)
        if self.changed.lines and ran.isdisjoint(self.changed.lines):
            return len(self.tests) >= 4 * _MOST_TESTS
        is_late = len(self.tests) >= _MOST_TESTS or self.seconds > _SECONDS_FOR_MORE
        return is_late or (is_whole and self.changed.lines <= ran)


def find(
    launcher: Launcher, was: Setup, now: Setup, own: Setup | None, selection: Selection
) -> tuple[Chosen, Discovery]:
    """The cases, and what a listing of the base would have said. `own` is the base with its own
    tests, which serve where the head's cannot run on it."""
    for side in (now, was):
        if side.tree.broken:
            raise CannotLoad(side.tree.broken)
    changed = functions.changed(was.tree, now.tree, now.changed)
    search = _Search(launcher, (was, now, own or was), changed, selection.patterns)
    if changed:
        say(f"Looking for tests that call {counted(len(changed), 'changed function')}.")
        search.run()
    untimed = search.untimed() | {
        name: "it is not Python"
        for name in now.changed
        if is_native(name) and changed_code.is_product(name)
    }
    cases = list({c.name: c for each in search.targets.values() for c in each.cases}.values())
    found = replace(search.listings[1], cases=cases, declared=[c.name for c in cases], unloaded={})
    chosen = of_found(now, selection, found) if cases else Chosen([], 1, "", {}, found)
    return replace(chosen, untimed=untimed), search.listings[0]


class _Search:
    def __init__(
        self,
        launcher: Launcher,
        sides: tuple[Setup, Setup, Setup],
        changed: dict[Function, Changed],
        patterns: Sequence[str],
    ) -> None:
        self._launcher, self._sides, self._patterns = launcher, sides, tuple(patterns)
        self._changed = changed
        self.targets = {function: _Target(own) for function, own in changed.items()}
        self.listings = [Discovery([], [], {}, {})] * 2
        self._lines = frozenset(line for each in changed.values() for line in each.lines)
        self._calls_of_each = 3 if len(changed) == 1 else 2 if len(changed) <= 4 else 1
        self._files = _test_files(sides[1])
        self._batches: dict[str, tuple[str, ...]] = {}  # the files that each is collected with
        self._problems: dict[str, str] = {}  # the first in each file
        self._seconds, self._ran, self._is_complete = 0.0, Counter[bool](), False

    def run(self) -> None:
        wanted = list(self.targets)
        self._look_for(wanted)
        if self._problems and not self._ran[True]:
            problem = next(iter(self._problems.values()))
            raise CannotLoad(f"no test could be run ({problem}): see that `pytest` works here")
        for _ in range(_MOST_CALLERS + 1):
            with ThreadPoolExecutor(min(resources.usable(), 4)) as pool:
                try:
                    list(pool.map(self._rehearse_enough, wanted))
                except BaseException:
                    self._launcher.cancel()
                    raise
            if not (wanted := self._callers_of(wanted)):
                break

    def untimed(self) -> dict[str, str]:
        found = {}
        for function in self._changed:
            target = self.targets[function]
            if not self._is_timed(function):
                found[str(function)] = target.reason or self._why_unseen(function)
        return found

    def _is_timed(self, function: Function) -> bool:
        """By its own calls, or through those of a caller which run its changed lines."""
        target = self.targets[function]
        if target.changed.lines & self._timed_lines():
            return True
        for _ in range(_MOST_CALLERS):
            if not target.cases and target.caller in self.targets:
                target = self.targets[target.caller]
        return bool(target.cases)

    def _timed_lines(self) -> set[tuple[str, int]]:
        return {
            line
            for target in self.targets.values()
            for case in target.cases
            if case.name in target.seen
            for line in target.seen[case.name].lines
        }

    def _why_unseen(self, function: Function) -> str:
        if self.targets[function].tests:
            return "the tests call it only with tracers, or to see it raise an error"
        likely = functions.likeliest(self._sides[1].tree, self._problems, function)
        if likely:
            problem = self._problems[max(likely, key=likely.__getitem__)]
            return f"no test that passed calls it, and {problem}"
        if self._is_complete:
            return "no test calls it"
        return f"none of the {self._ran.total()} likeliest tests calls it: name one with --tests"

    def _look_for(self, wanted: Sequence[Function]) -> None:
        tree = self._sides[1].tree
        scores = [functions.likeliest(tree, self._files, function) for function in wanted]
        ranked = [sorted(own, key=lambda file: (-own[file], file)) for own in scores]
        order = [file for rank in zip_longest(*ranked) for file in rank if file]
        first = tuple(dict.fromkeys(file for own in ranked for file in own[:_LIKELY_FILES]))
        rest = [file for file in dict.fromkeys([*order, *self._files]) if file not in first]
        later = (tuple(rest[i : i + _FILES_AT_ONCE]) for i in range(0, len(rest), _FILES_AT_ONCE))
        for batch in filter(None, [first, *later]):
            # Other files are worth collecting only for a function that no test has called yet.
            lacking = [f for f in wanted if batch is first or not self.targets[f].tests]
            if not lacking or self._seconds > _SECONDS_OF_TESTS:
                return
            self._run_tests(batch, lacking, dict(zip(wanted, scores, strict=True)))
        self._is_complete = self._seconds <= _SECONDS_OF_TESTS

    def _run_tests(
        self,
        batch: tuple[str, ...],
        wanted: Sequence[Function],
        scores: dict[Function, dict[str, float]],
    ) -> None:
        tree = self._sides[1].tree
        own = {f: set(functions.words_for(f)) for f in wanted}
        near = {f: {functions.words_for(c)[0] for c in functions.callers(tree, f)} for f in wanted}
        words = sorted(set().union(*own.values(), *near.values()))
        with ThreadPoolExecutor(1) as helper:
            is_first, started = not self._batches, time.monotonic()
            helper.submit(self._listed, 0, batch, words)  # the base's fork server is needed next
            self._batches |= dict.fromkeys(batch, batch)
            tests = self._listed(1, batch, words)
            self._seconds += 0 if is_first else time.monotonic() - started
            variants = Counter[str]()
            place = {}
            for test in tests:  # one variant of each test goes before the second of any
                variants[stem := test.partition("[")[0]] += 1
                place[test] = variants[stem]

            def queue(function: Function) -> list[str]:
                def promise(test: str) -> tuple[float, ...]:
                    named = 2 * len(tests[test] & own[function]) + bool(
                        tests[test] & near[function]
                    )
                    return not named, place[test] > 2, -named, -scores[function].get(_file(test), 0)

                return sorted(tests, key=promise)

            self._run_queues({function: queue(function) for function in wanted}, batch)

    def _run_queues(self, queues: dict[Function, list[str]], batch: tuple[str, ...]) -> None:
        """Takes one test for each function in rotation, so that each gets its likeliest ones."""
        done: set[str] = set()
        with self._workers(1, batch, _SECONDS_OF_A_TEST) as ask:
            for turn, tests in enumerate(zip(*queues.values(), strict=True)):
                for function, test in zip(queues, tests, strict=True):
                    is_late = self._seconds > _SECONDS_OF_TESTS * (1 if turn > 1 else 3)
                    is_wanted = not self.targets[function].has_enough(self._calls_of_each)
                    if is_wanted and not is_late and test not in done:
                        done.add(test)
                        self._run_test(ask, test, frozenset(self.targets))

    def _run_test(self, ask: "_Ask", test: str, watched: frozenset[Function]) -> None:
        started = time.monotonic()
        try:
            run = ask(lambda worker: worker.run_test(test, watched, self._lines))
            if data.supply(self._sides[1].tree, run.reason)[0]:
                data.supply(self._sides[0].tree, run.reason)
                run = ask(lambda worker: worker.run_test(test, watched, self._lines))
        except Failure as failure:
            run = TestRun(reason=f"{test} did not pass: {failure}")
        seconds = time.monotonic() - started
        # A test that hangs must not use up the time of the others.
        self._seconds += min(seconds, _SECONDS_OF_TESTS / 5)
        self._ran[not run.reason] += 1
        if run.reason:
            self._problems.setdefault(_file(test), run.reason)
            return
        for function in run.called:
            target = self.targets[function]
            target.tests.append(test)
            target.seconds += seconds
            target.caller = target.caller or run.callers.get(function)
        for seen in run.calls:
            known = self.targets[seen.call.function].seen
            if seen.name not in known or _merit(seen) > _merit(known[seen.name]):
                known[seen.name] = seen

    def _callers_of(self, wanted: Sequence[Function]) -> list[Function]:
        """Those through which the functions that have no case may be timed, with their calls."""
        tests: dict[Function, list[str]] = defaultdict(list)
        for target in (self.targets[f] for f in wanted if not self._is_timed(f)):
            if target.caller and target.caller not in self.targets:
                tests[target.caller] += target.tests[:2]
        for caller, own in tests.items():
            is_new = caller.name not in functions.definitions(self._sides[0].tree, caller.file)
            self.targets[caller] = _Target(Changed(is_new=is_new))
            for test in dict.fromkeys(own):
                with self._workers(1, self._batches[_file(test)], _SECONDS_OF_A_TEST) as ask:
                    self._run_test(ask, test, frozenset([caller]))
        return list(tests)

    def _rehearse_enough(self, function: Function) -> None:
        """Each call that is kept runs the most changed lines that the earlier ones did not."""
        target, ran, failures, kept = self.targets[function], set[tuple[str, int]](), 0, 0
        if target.changed.is_new:
            if target.tests:
                target.reason = "it is new, and no caller that both versions have could be timed"
            return
        left = list(target.seen.values())
        if any(each.lines for each in left):
            left = [each for each in left if each.lines]
        varied = _varied([each.call.shapes for each in target.seen.values()])
        grown: set[str] = set()
        while left and failures < _MOST_ATTEMPTS:
            has_reverse = any(case.call and case.call.reverse for case in target.cases)
            seen = max(left, key=lambda each: _worth(each, ran, has_reverse))
            left.remove(seen)
            adds = not seen.lines <= ran or (seen.is_differentiated and not has_reverse)
            if kept >= self._calls_of_each + adds:
                break
            try:
                call = replace(seen.call, decorated=target.changed.decorated)
                growth = Growth(varied, wanted=self._patterns)
                # A gradient check is usually in float64, so it adds only its reverse pass.
                if not (kept and seen.is_differentiated and seen.lines <= ran):
                    # Calls that differ only in size would grow into much the same call.
                    is_repeat = _without_sizes(seen) in grown and seen.lines <= ran
                    cases = self._cases(call, None if is_repeat and not self._patterns else growth)
                    target.cases += cases
                    grown |= {_without_sizes(seen)} if cases[1:] else set()
                kept, ran = kept + 1, ran | seen.lines
                with suppress(Failure):
                    if seen.is_differentiated:
                        target.cases += self._cases(replace(call, reverse=True), growth)
            except Failure as failure:
                target.reason, failures = str(failure), failures + 1

    def _cases(self, call: ChosenCall, growth: Growth | None) -> list[CaseSpec]:
        try:
            head = self._rehearsal(1, call, growth)
            limit = replace(growth, within=head.grown) if growth and head.grown else None
            base = self._rehearsal(0, call, limit)
            grown = base
            if limit and base.grown and head.grown and base.grown.doublings != head.grown.doublings:
                grown = self._rehearsal(1, call, replace(limit, within=base.grown))
        except Failure as failure:
            if growth and failure.code in (Reason.CRASHED, Reason.KILLED):  # by a larger size
                return self._cases(call, None)
            raise
        if base.shapes != head.shapes or (
            base.is_direct and head.is_direct and base.name != head.name
        ):
            raise Failure(f"the base is called with other arguments, as {base.name}")
        calls = {head.name: call} | ({grown.grown_name: grown.grown} if grown.grown else {})
        return [spec("tests", n, _file(call.test), call.test, call=own) for n, own in calls.items()]

    def _rehearsal(self, side: int, call: ChosenCall, growth: Growth | None) -> Rehearsal:
        with self._workers(side, self._batches[_file(call.test)], _SECONDS_OF_A_REHEARSAL) as ask:
            try:
                return ask(lambda worker: worker.rehearse(call, growth))
            except Failure as failure:
                lead = "its call cannot be repeated" if side == 1 else "on the base"
                error = Failure(f"{lead}: {failure}", failure.code)
        if (
            side
            or self._sides[2] is self._sides[0]
            or error.code not in (Reason.ERROR, Reason.LACKING)
        ):
            raise error
        with suppress(Failure):
            return self._rehearsal(2, call, growth)
        raise error

    def _listed(
        self, side: int, batch: tuple[str, ...], words: Sequence[str]
    ) -> dict[str, frozenset[str]]:
        with self._workers(side, batch, self._sides[side].timeout) as ask:
            try:
                found = ask(lambda worker: worker.discover("", Axes()))
                tests = ask(lambda worker: worker.list_tests(words))
            except Failure as failure:
                self._problems |= dict.fromkeys(batch if side else (), str(failure))
                return {}
        if not self.listings[side].packages:
            self.listings[side] = found
        for file, (_, why) in found.unloaded.items() if side else ():
            self._problems.setdefault(file, f"{file} cannot be collected: {why}")
        return tests

    @contextmanager
    def _workers(self, side: int, batch: tuple[str, ...], timeout: float) -> Iterator["_Ask"]:
        """Asks one worker, and a new one whenever that has crashed or hung."""
        setup = self._sides[side]
        owner = replace(setup, existing=replace(setup.existing, modules=batch))
        server_spec = ServerSpec(
            *(setup.python, "cpu", False, setup.tree.origin),
            owner=owner,
            preload=Preload(setup.existing.variables),
            fork=setup.fork,
            source="tests",
            watches=True,
        )
        limits = replace(setup, timeout=min(timeout, setup.timeout))
        workers: list[Worker] = []

        def ask(question: Callable[[Worker], _T]) -> _T:
            workers[:] = workers or [self._launcher.start(server_spec, limits, ())]
            try:
                return question(workers[0])
            except Failure as failure:
                if failure.code in (Reason.CRASHED, Reason.KILLED):
                    workers.pop().stop()
                raise

        try:
            yield ask
        finally:
            for worker in workers:
                worker.stop()


class _Ask(Protocol):
    def __call__(self, question: Callable[[Worker], _T]) -> _T: ...


def _test_files(setup: Setup) -> list[str]:
    existing = setup.existing
    paths = [os.path.join(existing.folder, each.partition("::")[0]) for each in existing.tests]
    places = [PurePath(os.path.normpath(path)) for path in paths]
    found = [
        name
        for name, *_ in listing(setup.tree)
        if PurePath(name) in places
        or (is_unit_test_file(name) and any(map(PurePath(name).is_relative_to, places)))
    ]
    if not found:
        raise UserError(f"there are no tests in {' '.join(existing.tests)}: check the path")
    return sorted(found)


def _file(test: str) -> str:
    return test.partition("::")[0]


def _without_sizes(seen: SeenCall) -> str:
    return re.sub(r"=\([\d, ]*\)", lambda shape: re.sub(r"\d+", "", shape[0]), seen.name)


def _merit(seen: SeenCall) -> tuple[int, bool]:
    return len(seen.lines), seen.is_differentiated


def _worth(
    seen: SeenCall, ran: Collection[tuple[str, int]], has_reverse: bool
) -> tuple[float, ...]:
    """After the lines, the usual precision and a larger size make a call more like a real one."""
    size = sum(map(math.prod, seen.call.shapes))
    is_usual = " float64" not in seen.name and "float16" not in seen.name
    wants_reverse = seen.is_differentiated and not has_reverse and bool(ran)
    return len(seen.lines.difference(ran)), wants_reverse, is_usual, min(size, 10**6)


def _varied(calls: Sequence[Sequence[tuple[int, ...]]]) -> frozenset[tuple[int, int]]:
    """The axes whose size differs between calls that give an array as many axes."""
    sizes: dict[tuple[int, int, int], set[int]] = defaultdict(set)
    for shapes in calls:
        for index, shape in enumerate(shapes):
            for axis, size in enumerate(shape):
                sizes[index, axis, len(shape)].add(size)
    return frozenset((index, axis) for (index, axis, _), own in sizes.items() if len(own) > 1)
