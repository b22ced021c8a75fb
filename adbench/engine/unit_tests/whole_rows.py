"""Chooses the tests that are timed whole: a few for each change, as different as can be found."""

import time
from collections import Counter
from collections.abc import Collection
from operator import methodcaller

from adbench.engine.unit_tests import screening
from adbench.engine.unit_tests.findings import Candidate
from adbench.engine.unit_tests.search import Lead, Search
from adbench.engine.unit_tests.side import file_of, in_parallel
from adbench.model.calls import TestRun
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.results import FromTest

_MOST_ROWS, _SECONDS_OF_ALL = 24, 45
_QUICK, _SLOW = 0.25, 2  # seconds of an observed test. A slow one is used only for want of another


class WholeRows:
    """`preferred` are the tests that call rows come from, against which a trade-off is judged."""

    def __init__(self, search: Search, preferred: Collection[str], wanted: Collection[str]) -> None:
        self._search, self._preferred, self._wanted = search, preferred, wanted
        self._leads = [lead for lead in search.leads if lead.tests]
        count = len(self._leads)
        self._tests_of_each = 3 if count == 1 else 2 if count <= 4 else 1
        self.found: dict[str, Candidate] = {}
        self.failures: dict[str, Failure] = {}  # by test
        self._ends = time.monotonic() + _SECONDS_OF_ALL

    def choose(self) -> None:
        """In rounds, since a test that cannot be repeated on both sides is replaced by another."""
        search = self._search
        while time.monotonic() < self._ends and (tests := self._next_tests()):
            in_parallel(search.sides.head.launcher, self._rehearse, tests)
        passed = [t for t, run in search.runs.items() if run.passed and t not in self.failures]
        for test in [t for t in passed if t in self._wanted] or self._screened(passed):
            if test not in self.found:
                self._rehearse(test)

    def _screened(self, passed: list[str]) -> list[str]:
        """Tests that use a change go first, and a long one would leave no time for others."""
        runs, users = self._search.runs, {t for lead in self._leads for t in lead.uses}
        others = [t for t in passed if t not in self.found and runs[t].seconds < _SLOW]
        others.sort(key=lambda test: (test not in users, runs[test].seconds >= _QUICK))
        chosen = [test for test in self.found if runs[test].seconds < _QUICK]
        return screening.slowest(self._search, others, chosen) if others else []

    def _next_tests(self) -> list[str]:
        chosen = list(self.found)
        while len(chosen) < _MOST_ROWS:
            offers = Counter[str]()
            for lead in self._leads:
                offers.update(dict.fromkeys(self._offers(lead, chosen), 1))
                # A change with no row yet counts for more than any number of further rows.
                if not any(test in chosen for test in lead.tests):
                    offers.update(dict.fromkeys(self._offers(lead, chosen), len(self._leads)))
            if not offers:
                break
            chosen.append(max(offers, key=lambda test: self._worth(test, offers[test], chosen)))
        return chosen[len(self.found) :]

    def _offers(self, lead: Lead, chosen: list[str]) -> list[str]:
        """The tests that would add something to what a change has."""
        runs, change = self._search.runs, lead.change
        own = [test for test in lead.tests if test in chosen]
        left = [test for test in lead.tests if test not in chosen and test not in self.failures]
        covered = {edit for test in own for edit in change.ran(runs[test])}
        return [
            test
            for test in left
            if test in self._wanted
            or not own
            or (runs[test].seconds < _SLOW and len(own) < self._tests_of_each)
            or (not covered.issuperset(change.ran(runs[test])) and len(own) <= self._tests_of_each)
        ]

    def _worth(self, test: str, changes: int, chosen: list[str]) -> tuple[float, ...]:
        runs, stem = self._search.runs, test.partition("[")[0]
        run = runs[test]
        likeness = max((_likeness(run, runs[other]) for other in chosen), default=0)
        is_variant = any(other.partition("[")[0] == stem for other in chosen)
        speed = (run.seconds < _SLOW) + (run.seconds < _QUICK)
        return (
            *(test in self._wanted, run.seconds < _SLOW, changes, test in self._preferred),
            *(speed, not is_variant, -round(likeness, 1), self._share_of_changed_code(run)),
        )

    def _share_of_changed_code(self, run: TestRun) -> float:
        """A change shows most in a test that does little else."""
        return (1 + sum(run.counts.values())) / (run.seconds + 1e-4)

    def _rehearse(self, test: str) -> None:
        base, head, _ = self._search.sides
        if time.monotonic() > self._ends:
            return
        run, bodies = self._search.runs[test], list[TestRun]()
        for side in (head, base):
            with side.worker(self._search.batches[file_of(test)], side.time_limit) as ask:
                try:
                    observed = side is head and bool(run.ran)
                    bodies.append(ask(methodcaller("rehearse_test", test, observed)))
                except Failure as failure:
                    is_plain = side is head or failure.code in (Reason.REFUSED, Reason.UNREPEATABLE)
                    cause = "cannot be timed" if is_plain else "does not pass on the base"
                    self.failures[test] = Failure(f"{test} {cause}: {failure}", failure.code)
                    return
        counts = {str(function): count for function, count in run.counts.items()}
        row = Candidate(None, FromTest(test, False, calls=counts), bodies[0].lines)
        for lead, use in zip(self._search.leads, self._search.uses(bodies[0]), strict=True):
            if test in lead.tests:
                (row.labels if lead.is_timed_by(test, use) else row.may_show).add(lead.change.label)
        self.found[test] = row


def _likeness(one: TestRun, other: TestRun) -> float:
    """The share of their functions and lines that two tests have in common."""
    first, second = ({*run.ran, *run.lines} for run in (one, other))
    return len(first & second) / (len(first | second) or 1)
