"""A worker that finds cases: it lists benchmarks, and runs unit tests to see what they use."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, cast

from adbench.backends.framework import FRAMEWORKS
from adbench.model import method
from adbench.model.calls import ChosenCall, Function, Growth, Line, Listing, Rehearsal, TestRun
from adbench.model.cases import Axes, Discovery
from adbench.model.failure import Failure
from adbench.sources import suites
from adbench.sources.timed import Collection
from adbench.worker import context
from adbench.worker.project import Project

if TYPE_CHECKING:
    from adbench.sources.unit_tests.suite import UnitTests


class Finder:
    """The `FinderApi`, in the process that does the work."""

    def __init__(self, project: Project, collection: Collection | None) -> None:
        self._project, self._collection = project, collection
        self._loaded: set[str] = set()  # the project's files, before the present unit test

    def discover(self, matrix: str, axes: Axes) -> Discovery:
        project, problems, libraries, missing = self._project, dict[str, Failure](), {}, {}
        if self._collection:
            cases, problems = self._collection.cases(), self._collection.problems()
            names = [case.name for case in cases]
            if project.libraries:
                libraries = {project.source: project.libraries.found()}
        else:
            found = suites.find(project.suite_module, problems)
            owners = suites.declared(found, project.place)
            timed_by = method.name(project.setup.tune_malloc)
            cases = suites.selected(found, owners, matrix, axes, timed_by)
            names, missing = list(owners), suites.missing_packages()
        unloaded = {module: (failure.code, str(failure)) for module, failure in problems.items()}
        return Discovery(cases, names, missing, context.installed(), libraries, unloaded)

    def gpu(self, framework: str) -> str:
        return FRAMEWORKS[framework].runtime.gpu_name()

    def list_test_files(self) -> list[str]:
        return self._unit_tests().list_files()

    def list_tests(self, words: Sequence[str]) -> Listing:
        return self._unit_tests().list_tests(words)

    def run_test(self, test: str, functions: frozenset[Function] | None, is_brief: bool) -> TestRun:
        if functions is not None:
            self._observe_a_test()
        tests, observer = self._unit_tests(), self._project.observer
        return self._observed(tests.run_test(test, functions or frozenset(), observer, is_brief))

    def rehearse_test(self, test: str, observed: bool) -> TestRun:
        seen = [TestRun()]

        @contextmanager
        def observing() -> Iterator[None]:
            self._observe_a_test()
            yield
            seen.append(self._observed(TestRun()))

        self._unit_tests().rehearse_test(test, observing if observed else nullcontext)
        return seen[-1]

    def _observe_a_test(self) -> None:
        observer = self._project.observer
        if not observer.is_following:  # what a fork of the test does could not be reported
            os.register_at_fork(after_in_child=observer.stop)
            os.register_at_fork(after_in_child=lambda: sys.setprofile(None))
        observer.follow()
        self._loaded.update(map(self._project.in_repository, self._project.files()))
        observer.forget()

    def _observed(self, found: TestRun) -> TestRun:
        project, observer = self._project, self._project.observer
        locate, whole = cache(project.source_file), [each.__code__ for each in observer.compiled]
        lines = [each[:2] for each in list(observer.lines)]
        lines += [(code.co_filename, n) for code in whole for *_, n in code.co_lines() if n]
        ran = (Function(locate(code.co_filename), code.co_qualname) for code in observer.codes())
        opened = frozenset(filter(None, map(locate, list(observer.paths))))
        return replace(
            found,
            ran=frozenset(each for each in ran if each.file and each.name != "<module>"),
            lines=frozenset((locate(path), number) for path, number in lines),
            opened=opened,
            loaded=frozenset(self._loaded | opened),
            modules=frozenset(name for name in list(sys.modules) if "." not in name),
            has_children=observer.has_children,
        )

    def rehearse(
        self, call: ChosenCall, growth: Growth | None, lines: frozenset[Line]
    ) -> Rehearsal:
        return self._unit_tests().rehearse(call, growth, lines, self._project.observer)

    def _unit_tests(self) -> "UnitTests":
        return cast("UnitTests", self._collection)
