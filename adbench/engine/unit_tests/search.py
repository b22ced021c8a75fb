"""Runs the head's likeliest tests, and sees which of them use each change."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, groupby, islice, zip_longest
from typing import NamedTuple

from packaging.utils import canonicalize_name

from adbench.engine.unit_tests.hints import Hints
from adbench.engine.unit_tests.side import Batch, Sides, file_of, in_parallel, most_workers
from adbench.model.calls import Function, TestRun
from adbench.model.failure import Failure
from adbench.model.file_kinds import is_native
from adbench.reach import functions
from adbench.reach.changes import Change, Use
from adbench.system.console import counted, say
from adbench.versions import packages
from adbench.versions.tests import is_product

# The search ends this long after the first files have been collected, and a little later for each
# further change. Tuned on the commits of tools/projects/no_benchmarks.py.
_SECONDS, _SECONDS_FOR_EACH_CHANGE, _MOST_SECONDS = 15, 1, 40
_SECONDS_FOR_MORE, _TRIES_FOR_MORE = 2, 100  # once a change has its first test
_SECONDS_FOR_DELETED_CODE = 6  # likewise, until a test has run it on the base
_SECONDS_FOR_UNLIKELY_TESTS = 3  # of the first files, before those of other files get their turn
_FEW_TESTS = 5  # that are taken from the hints, or tried for a package that nothing imports
_LIKELY_FILES, _FILES_AT_ONCE, _MOST_FIRST_FILES = 2, 16, 40
_MOST_NAMED_USERS = 20
_SECONDS_BETWEEN_MESSAGES = 5


class _Trial(NamedTuple):
    test: str
    is_brief: bool


class _Rank(NamedTuple):
    """Of a test for one change. The likeliest sorts first."""

    is_not_first: bool
    is_not_hinted: bool
    is_not_named_or_edited: bool
    tie_breakers: tuple[float, ...]

    @property
    def is_unlikely(self) -> bool:
        return self.is_not_first and self.is_not_hinted and self.is_not_named_or_edited


@dataclass
class Lead:
    """What has been found for one change."""

    change: Change
    own: set[str]  # the words by which a test would name it
    near: set[str]  # and those by which it would name something that uses it
    users: frozenset[Function]  # which are these
    files: dict[str, float]  # the likely test files, with their scores
    hinted: list[str]  # tests that ran it, or its users, in an earlier search
    uses: dict[str, Use] = field(default_factory=dict)  # by test, of those that passed
    unseen: list[str] = field(default_factory=list)  # tests that may use it where nothing observes
    on_base: set[str] = field(default_factory=set)  # tests that run its deleted functions there
    tried: int = 0
    first_found: tuple[int, float] | None = None  # the tries and the time by then

    @property
    def best(self) -> list[str]:
        """The tests that most surely use it."""
        most = max(self.uses.values(), default=Use.NONE)
        return sorted(self.on_base) or [test for test, use in self.uses.items() if use == most]

    def is_timed_by(self, test: str, use: Use) -> bool:
        """`use` is that of the test's body when it is repeated."""
        is_used = test in (self.on_base if self.change.gone else self.uses)
        return is_used and use >= self.uses.get(test, Use.NONE)

    @property
    def tests(self) -> list[str]:
        """From which its test rows are chosen."""
        return self.best or self.unseen

    def has_all_lines(self, runs: dict[str, TestRun]) -> bool:
        ran = {edit for test in self.best for edit in self.change.ran(runs[test])}
        return ran.issuperset(self.change.edits)

    def has_enough(self, runs: dict[str, TestRun]) -> bool:
        change = self.change
        if not change.file and not change.users.functions:  # a package that the code never imports
            return self.tried >= _FEW_TESTS
        if not self.first_found:
            return False
        tries, since = self.tried - self.first_found[0], time.monotonic() - self.first_found[1]
        if change.gone and not self.on_base:  # nothing in a test's text shows an implicit call
            return since > _SECONDS_FOR_DELETED_CODE
        spent = max(tries / _TRIES_FOR_MORE, since / _SECONDS_FOR_MORE)
        return spent >= 2 or (spent >= 1 and self.has_all_lines(runs))


class Search:
    """`edited` are the tests that the commit has added or changed, and `wanted` those of -k."""

    def __init__(
        self,
        sides: Sides,
        changes: Sequence[Change],
        files: Sequence[str],
        edited: Collection[str],
        wanted: Collection[str],
    ) -> None:
        self.sides, self._tree, self._files = sides, sides.head.setup.tree, files
        self._edited, self._wanted, self._hints = edited, wanted, Hints(self._tree.origin)
        self.leads = [self._lead(change) for change in changes]
        self.watched = frozenset(change.function for change in changes if change.function)
        self.runs: dict[str, TestRun] = {}
        self.batches: dict[str, Batch] = {}  # by each file in them
        self.errors: dict[str, Failure] = {}  # by the file that cannot be collected
        self.with_tests: set[str] = set()  # the files in which pytest has found a test
        self.mentions: dict[str, frozenset[str]] = {}  # by test
        self.is_complete = False  # no test was left untried for want of time
        self.has_run_out = False  # of time, with tests still to try
        self._lock, self._taken = threading.Lock(), set[_Trial]()
        self._ends = self._next_message = 0.0
        self._orders: dict[Batch, dict[str, int]] = {}  # of the tests of each collected batch
        self._postponed: set[Batch] = set()  # with unlikely tests that have not been tried

    def run(self, also: Collection[str] = ()) -> None:
        """`also` are files that must be collected, whether or not they look promising."""
        with ThreadPoolExecutor(1) as helper:
            for batch, seconds in self._batches(also):
                if self._ends and time.monotonic() > self._ends:
                    self.has_run_out = True
                    break
                if not self.batches:  # the base's fork server is needed next
                    helper.submit(self.sides.base.preload, batch)
                self._try(batch, seconds)
        is_partial = any(run.is_partial for run in self.runs.values())
        has_all_files = self.batches.keys() >= {*self._files}
        self.is_complete = has_all_files and not (self.has_run_out or is_partial)
        useful = {test for lead in self.leads for test in lead.best}
        self._hints.remember(dict(sorted(self.runs.items(), key=lambda run: run[0] in useful)))

    def _lead(self, change: Change) -> Lead:
        users = sorted(change.users.functions)[:_MOST_NAMED_USERS]
        own = {name for name in change.users.names if name.isidentifier()}
        if change.function:
            own |= {*functions.words_for(change.function)}
            users += functions.callers(self._tree, change.function)
        near = {word for user in users for word in functions.words_for(user)[:1]}
        home = change.file or next((user.file for user in users), "")
        scores = functions.likeliest(self._tree, self._files, home, own, near)
        known = [change.function] if change.function else users
        hinted = [test for test in self._hints.tests_of(known) if file_of(test) in self._files]
        return Lead(change, own, near, frozenset(users), scores, hinted[:_FEW_TESTS])

    def _batches(self, also: Collection[str]) -> Iterator[tuple[Batch, float]]:
        """Each with the seconds for tests that give no sign of a change, which must leave time for
        likelier tests in other files. Later batches are only for changes that have no test yet."""

        def lacking() -> list[Lead]:
            return [lead for lead in self.leads if not self._has_enough(lead, True)]

        def uncollected(files: list[str]) -> Batch:
            new = (file for file in dict.fromkeys(files) if file not in self.batches)
            return tuple(islice(new, _FILES_AT_ONCE))

        def in_turn(leads: Sequence[Lead], most: int | None) -> list[str]:
            ranked = [
                sorted(each.files, key=lambda f: (-each.files[f], f))[:most] for each in leads
            ]
            return [file for rank in zip_longest(*ranked) for file in rank if file]

        named = [*self._wanted, *self._edited, *(t for lead in self.leads for t in lead.hinted[:2])]
        first = [file for file in map(file_of, named) if file in self._files]
        first = list(dict.fromkeys([*first, *in_turn(self.leads, _LIKELY_FILES)]))
        if batch := (*also, *(file for file in first[:_MOST_FIRST_FILES] if file not in also)):
            yield batch, _SECONDS_FOR_UNLIKELY_TESTS
        if batch := uncollected(in_turn(lacking(), None)):
            yield batch, 0
        for batch in self._orders:
            if batch in self._postponed and lacking():
                yield batch, math.inf
        while lacking() and (batch := uncollected([*in_turn(lacking(), None), *self._files])):
            yield batch, math.inf

    def _has_enough(self, lead: Lead, or_any: bool = False) -> bool:
        return (or_any and bool(lead.first_found)) or lead.has_enough(self.runs)

    def _collect(self, batch: Batch) -> None:
        words = sorted({word for lead in self.leads for word in lead.own | lead.near})
        listing, errors = self.sides.head.collect(batch, words)
        self.batches |= dict.fromkeys(batch, batch)
        self.errors |= errors
        self.with_tests |= listing.files
        self.mentions |= listing.tests
        self._orders[batch] = _in_order_of_variants(list(listing.tests))

    def _try(self, batch: Batch, for_unlikely: float) -> None:
        is_first = not self.batches
        if batch not in self._orders:
            self._collect(batch)
        if is_first:
            seconds = min(_SECONDS + _SECONDS_FOR_EACH_CHANGE * len(self.leads), _MOST_SECONDS)
            self._ends = time.monotonic() + seconds
            self._next_message = time.monotonic() + _SECONDS_BETWEEN_MESSAGES
        leads = [lead for lead in self.leads if is_first or not lead.first_found]
        order, unlikely_until = self._orders[batch], time.monotonic() + for_unlikely
        queues = {id(lead): self._queue(lead, order) for lead in leads}

        def left(lead: Lead) -> Iterator[_Trial]:
            """A test that was still running when its turn came again is taken up at the end."""
            for trial in chain(queues[id(lead)], self._in_full(lead, order)):
                is_late = not lead.first_found and time.monotonic() >= unlikely_until
                if is_late and self._rank(lead, trial.test, order).is_unlikely:
                    self._postponed.add(batch)
                    return
                yield trial

        def work(_: int) -> None:
            base, head, _own = self.sides
            limit = head.time_limit
            with head.worker(batch, limit) as ask, base.worker(batch, limit) as ask_base:
                while trial := self._next(leads, left):
                    self._note(trial.test, head.run(ask, trial.test, self.watched, trial.is_brief))
                    if self._is_wanted_on_the_base(trial.test):
                        seen = base.run(ask_base, trial.test, frozenset(), trial.is_brief)
                        self._note_base(trial.test, seen)

        in_parallel(self.sides.head.launcher, work, range(most_workers()))

    def _rank(self, lead: Lead, test: str, order: dict[str, int]) -> _Rank:
        module = functions.module_name(lead.change.file or "")
        words, is_early = self.mentions[test], order[test] < 2
        # One test of a whole registry of models has each model's name as a parameter.
        is_parameter = bool(module) and module in test.partition("[")[2]
        named = 2 * len(words & lead.own) + bool(words & lead.near) + is_parameter
        is_edited = self.is_edited(test)
        is_first = test in self._wanted or (is_edited and is_early)
        ties = not is_early, -named, -lead.files.get(file_of(test), 0), order[test]
        return _Rank(not is_first, test not in lead.hinted, not (named or is_edited), ties)

    def _queue(self, lead: Lead, order: dict[str, int]) -> Iterator[_Trial]:
        """A long test is observed to its end only once the others like it have shown nothing."""
        ranks = {test: self._rank(lead, test, order) for test in order}
        ranked = sorted(order, key=ranks.__getitem__)
        for _, alike in groupby(ranked, lambda test: ranks[test].is_unlikely):
            tests = list(alike)
            yield from (_Trial(test, is_brief=True) for test in tests)
            yield from self._in_full(lead, tests)

    def _in_full(self, lead: Lead, tests: Iterable[str]) -> Iterator[_Trial]:
        for test in tests:
            is_covered = lead.uses and lead.has_all_lines(self.runs)
            if not is_covered and test in self.runs and self.runs[test].is_partial:
                yield _Trial(test, is_brief=False)

    def _next(
        self, leads: Sequence[Lead], queue: Callable[[Lead], Iterator[_Trial]]
    ) -> _Trial | None:
        """For the change that has had the fewest tries, so that each gets its likeliest tests."""
        with self._lock:
            open_ = [lead for lead in leads if not self._has_enough(lead)]
            for lead in sorted(open_, key=lambda lead: (bool(lead.first_found), lead.tried)):
                if trial := next((each for each in queue(lead) if each not in self._taken), None):
                    if time.monotonic() > self._ends:
                        self.has_run_out = True
                        return None
                    lead.tried += 1
                    self._taken.add(trial)
                    return trial
        return None

    def _note(self, test: str, run: TestRun) -> None:
        with self._lock:
            if test not in self.runs:
                self.runs[test] = run
            elif run.passed:  # a second, longer look may take too long
                run = self.runs[test] = _with_first_look(run, self.runs[test])
            if run.passed:
                self._match(test, run)
            if time.monotonic() > self._next_message:
                self._next_message = time.monotonic() + _SECONDS_BETWEEN_MESSAGES
                found = sum(bool(lead.uses) for lead in self.leads)
                say(
                    f"Tried {counted(len(self.runs), 'test')}, which use {found} of "
                    f"{counted(len(self.leads), 'change')}."
                )

    def _is_wanted_on_the_base(self, test: str) -> bool:
        lacking = (e for e in self.leads if e.change.gone and len(e.on_base) < _FEW_TESTS)
        return any(lacking) and self.runs[test].passed

    def _note_base(self, test: str, run: TestRun) -> None:
        with self._lock:
            for lead in self.leads:
                if lead.change.gone & run.lines and run.passed:
                    if not lead.on_base:
                        lead.first_found = lead.tried, time.monotonic()
                    lead.on_base.add(test)

    def note_too_slow_to_observe(self, test: str, run: TestRun) -> None:
        self.runs[test] = run
        for lead in self.leads if run.passed else ():
            lead.unseen += [test] if self.mentions[test] & (lead.own | lead.near) else []

    def _match(self, test: str, run: TestRun) -> None:
        for lead, use in zip(self.leads, self.uses(run), strict=True):
            if use:
                lead.uses[test] = use
                lead.first_found = lead.first_found or (lead.tried, time.monotonic())
            elif run.has_children and (self.mentions[test] & lead.own or run.ran & lead.users):
                lead.unseen.append(test)

    def uses(self, run: TestRun) -> Iterator[Use]:
        """Of each change."""
        tree, words, runs_library = self._tree, set[str](), False
        for file, name in run.ran:
            if _is_product(tree.root, file):
                runs_library = True
            elif node := functions.definitions(tree, file).get(name):
                words |= functions.mentions(node)
        loaded = _packages(self.sides.head.setup.python, run.modules) if self._has_packages else ()
        for lead in self.leads:
            change = lead.change
            if change.file:
                is_built = is_native(change.file) and bool(tree.build)
                is_loaded = change.file in run.loaded or is_built
            else:
                is_loaded = change.label in loaded
            use = change.use(run, words, is_loaded)
            yield use if use > Use.NEARBY or runs_library else Use.NONE

    @property
    def _has_packages(self) -> bool:
        return any(not lead.change.file for lead in self.leads)

    def is_edited(self, test: str) -> bool:
        return test.partition("[")[0] in self._edited


def _with_first_look(run: TestRun, first: TestRun) -> TestRun:
    """A test's second run may meet the caches that its first has filled, and so run less."""
    return replace(
        run,
        ran=run.ran | first.ran,
        lines=run.lines | first.lines,
        opened=run.opened | first.opened,
        calls=(*run.calls, *first.calls),
        callers={**first.callers, **run.callers},
    )


_is_product = cache(is_product)


@cache
def _packages(python: str, modules: frozenset[str]) -> set[str]:
    return packages.owners(python, modules) | set(map(canonicalize_name, modules))


def _in_order_of_variants(tests: Sequence[str]) -> dict[str, int]:
    """Each test's place among those with other parameters. The last comes second, since a new
    parameter is usually added at the end."""
    totals, counts = Counter(test.partition("[")[0] for test in tests), Counter[str]()
    order = {}
    for test in tests:
        counts[stem := test.partition("[")[0]] += 1
        is_first, is_last = counts[stem] == 1, counts[stem] == totals[stem]
        order[test] = 0 if is_first else 1 if is_last else counts[stem]
    return order
