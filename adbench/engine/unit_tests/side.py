"""One version's fork servers, as the search for tests uses them. The timing uses the same ones."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol, TypeVar

from adbench.engine import resources
from adbench.engine.servers import plan
from adbench.engine.workers import Launcher, Worker
from adbench.model.calls import Function, Listing, TestRun
from adbench.model.cases import Axes, Discovery
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.specs import Setup
from adbench.versions import data

_T = TypeVar("_T")
_R = TypeVar("_R")
Batch = tuple[str, ...]
"""Test files that one fork server collects together."""

_SECONDS_OF_A_TEST, _MOST_WORKERS = 30, 4
_ENDS_ITS_WORKER = (Reason.CRASHED, Reason.KILLED, Reason.TIMED_OUT)


class Ask(Protocol):
    def __call__(self, question: Callable[[Worker], _T]) -> _T: ...


class Collected(NamedTuple):
    listing: Listing
    errors: dict[str, Failure]  # by the file that could not be collected


class Side:
    def __init__(self, launcher: Launcher, setup: Setup) -> None:
        self.launcher, self.setup = launcher, setup
        self.time_limit = min(_SECONDS_OF_A_TEST, setup.timeout)

    def preload(self, batch: Batch = ()) -> None:
        self.launcher.preload([plan.of_tests(self.setup, batch)], ())

    @cached_property
    def discovery(self) -> Discovery:
        """Empty if pytest does not start."""
        with self.worker((), self.setup.timeout) as ask, suppress(Failure):
            return ask(lambda worker: worker.discover("", Axes()))
        return Discovery([], [], {}, {})

    def test_files(self) -> list[str]:
        """Raises a Failure if pytest does not start."""
        with self.worker((), self.setup.timeout) as ask:
            return ask(lambda worker: worker.list_test_files())

    def collect(self, batch: Batch, words: Sequence[str] = ()) -> Collected:
        with self.worker(batch, self.setup.timeout) as ask:
            try:
                unloaded = ask(lambda worker: worker.discover("", Axes())).unloaded
                listing = ask(lambda worker: worker.list_tests(words))
            except Failure as failure:
                return Collected(Listing({}, frozenset()), dict.fromkeys(batch, failure))
        # A folder's conftest.py takes all its files with it.
        errors = {
            file: Failure(why, code)
            for file in batch
            for name, (code, why) in unloaded.items()
            if f"{file}/".startswith(f"{name}/")
        }
        return Collected(listing, errors)

    def run(
        self, ask: Ask, test: str, functions: frozenset[Function] | None, is_brief: bool = False
    ) -> TestRun:
        try:
            found = ask(lambda worker: worker.run_test(test, functions, is_brief))
            if data.supply(self.setup.tree, found.reason)[0]:
                found = ask(lambda worker: worker.run_test(test, functions, is_brief))
        except Failure as failure:
            return TestRun(reason=str(failure), code=failure.code)
        return found

    def run_alone(
        self, test: str, batch: Batch, functions: frozenset[Function] | None, limit: float = 0
    ) -> TestRun:
        """As the first test of a new process."""
        with self.worker(batch, limit or self.time_limit) as ask:
            return self.run(ask, test, functions)

    @contextmanager
    def worker(self, batch: Batch, timeout: float) -> Iterator[Ask]:
        """Asks one worker, and a new one whenever that has crashed, hung or missed some data."""
        server_spec, workers = plan.of_tests(self.setup, batch), list[Worker]()
        limits = replace(self.setup, timeout=min(timeout, self.setup.timeout))

        def ask(question: Callable[[Worker], _T]) -> _T:
            workers[:] = workers or [self.launcher.start(server_spec, limits, ())]
            try:
                return question(workers[0])
            except Failure as failure:
                is_supplied = data.supply(self.setup.tree, str(failure))[0]
                if is_supplied or failure.code in _ENDS_ITS_WORKER:
                    workers.pop().stop()
                if not is_supplied:
                    raise
            return ask(question)

        try:
            yield ask
        finally:
            for worker in workers:
                worker.stop()


class Sides(NamedTuple):
    """Both run the head's tests. `own` is the base with its own, for where those cannot run."""

    base: Side
    head: Side
    own: Side | None

    @property
    def bases(self) -> list[Side]:
        return [self.base, *([self.own] if self.own else [])]


def most_workers() -> int:
    return min(resources.usable(), _MOST_WORKERS)


def in_parallel(launcher: Launcher, work: Callable[[_T], _R], items: Sequence[_T]) -> list[_R]:
    with ThreadPoolExecutor(most_workers()) as pool:
        try:
            return list(pool.map(work, items))
        except BaseException:
            launcher.cancel()
            raise


def file_of(test: str) -> str:
    return test.partition("::")[0]
