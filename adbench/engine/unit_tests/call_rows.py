"""Chooses the calls of changed functions that get rows, and rehearses each on both sides.

A rehearsal shows that a call can be repeated, and settles how far its arguments can be grown.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from adbench.engine.unit_tests.findings import Candidate, with_state_kept
from adbench.engine.unit_tests.search import Lead, Search
from adbench.engine.unit_tests.side import Side, file_of, in_parallel
from adbench.model.calls import ChosenCall, Function, Growth, Line, Rehearsal, SeenCall, Shape
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.results import FromTest
from adbench.reach import functions

_SECONDS_OF_A_REHEARSAL, _SECONDS_OF_ALL = 30, 45
_MOST_FUNCTIONS = 12  # of a large commit. Test rows cover more of it for the same time
_MOST_USERS = 2  # of one change, whose calls are timed
_WATCHED_ENTRIES, _MOST_ENTRIES = 4, 2  # of the last functions that a test calls directly
_MOST_ATTEMPTS, _MOST_CALLERS = 3, 3  # failed rehearsals of a function, and steps to a caller


@dataclass
class _Target:
    """A changed function, or the caller through which it is timed."""

    lead: Lead
    function: Function
    seen: list[SeenCall]  # that have not been rehearsed
    caller: Function | None
    steps: int = 0  # from the changed function to this one
    kept: list[SeenCall] = field(default_factory=list)
    failures: int = 0
    varied: frozenset[tuple[int, int]] = frozenset()


class CallRows:
    def __init__(self, search: Search, patterns: Sequence[str]) -> None:
        self._search, self._patterns = search, tuple(patterns)
        self.found: dict[str, Candidate] = {}
        self._grown_from: dict[str, str] = {}  # by grown name, the first call that grew to it
        self._not_grown: dict[str, Candidate] = {}  # an estimate's calls at their own size
        self.failures: dict[str, Failure] = {}  # the last of each change, by its label
        self.refused: set[str] = set()  # the tests of the calls that confinement has refused
        leads = [lead for lead in search.leads if lead.change.function and lead.best]
        leads.sort(key=self._priority)
        self._leads, self._calls_of_each = leads[:_MOST_FUNCTIONS], 1 + (len(leads) <= 2)
        self._ends = time.monotonic() + _SECONDS_OF_ALL

    def _priority(self, lead: Lead) -> tuple[float, ...]:
        """Among edits of one size, those with a quick test, whose calls are quick to time too."""
        seconds = min(self._search.runs[test].seconds for test in lead.best)
        return lead.change.is_new, -len(lead.change.edits), seconds

    def choose(self) -> None:
        changed = ((lead, lead.change.function) for lead in self._leads)
        self._choose([self._target(lead, own, lead.best) for lead, own in changed if own])

    def choose_users(self, leads: Sequence[Lead]) -> None:
        """For changes outside any function that a test uses only once, as to fill a cache. The
        first call of a function that names one is timed."""
        self._ends, targets = time.monotonic() + _SECONDS_OF_ALL, []
        for lead in leads[:_MOST_FUNCTIONS]:
            test = lead.best[0]
            ran = sorted(lead.change.users.functions & self._search.runs[test].ran)
            targets += [self._target(lead, each, [test]) for each in ran[:_MOST_USERS]]
        self._choose(targets)

    def extra(self) -> dict[str, Candidate]:
        """More rows for an estimate, which has none for a whole test.

        A change may cost memory only after its function has returned, as when it keeps a graph or
        chooses an optimiser, so the test's own calls of the library get rows. Calls also get one at
        their own size, since large activations hide a change in the weights.
        """
        search, labels = self._search, defaultdict[str, set[str]](set)
        for lead in [lead for lead in search.leads if lead.best][:_MOST_FUNCTIONS]:
            broadest_test = max(lead.best, key=lambda test: len(search.runs[test].ran))
            labels[broadest_test].add(lead.change.label)
        self._ends, launcher = time.monotonic() + _SECONDS_OF_ALL, search.sides.head.launcher
        calls = [each for own in in_parallel(launcher, self._entries, [*labels]) for each in own]
        found = dict(self._not_grown)
        for rows in in_parallel(launcher, self._at_both_sizes, calls):
            for name, row in rows.items():
                found.setdefault(name, row).labels.update(labels[row.origin.test])
        return {name: row for name, row in found.items() if name not in self.found}

    def _entries(self, test: str) -> list[SeenCall]:
        """The last call of each that is given an array, if the function has no row yet."""
        search = self._search
        taken = {row.call.function for row in self.found.values() if row.call}
        last = [each for each in search.runs[test].entries if each not in taken][-_WATCHED_ENTRIES:]
        if not last:
            return []
        run = search.sides.head.run_alone(test, search.batches[file_of(test)], frozenset(last))
        calls = {each.call.function: each for each in run.calls if each.call.shapes}
        return sorted(calls.values(), key=lambda each: bool(self._changed(each)))[-_MOST_ENTRIES:]

    def _at_both_sizes(self, seen: SeenCall) -> dict[str, Candidate]:
        call, rows = replace(seen.call, reverse=seen.is_differentiated), dict[str, Candidate]()
        if time.monotonic() < self._ends:
            with suppress(Failure):
                growth = Growth(wanted=self._patterns)
                _, head, grown = self._on_both_sides(call, growth, frozenset(), alike=False)
                origin = FromTest(call.test, False, function=str(call.function))
                rows[head.name] = Candidate(call, origin, seen.lines)
                if grown.grown:
                    origin = replace(origin, grown=True)
                    rows[grown.grown_name] = Candidate(grown.grown, origin, seen.lines)
        return rows

    def _choose(self, targets: list[_Target]) -> None:
        """In rounds, since a call that fails is replaced by another, or by its caller."""
        launcher = self._search.sides.head.launcher
        while targets and time.monotonic() < self._ends:
            work = [(target, seen) for target in targets for seen in self._next_calls(target)]
            in_parallel(launcher, lambda each: self._rehearse(*each), work)
            left = [target for target in targets if not target.kept]
            targets = [t for t in left if t.seen and t.failures < _MOST_ATTEMPTS]
            lost = [t for t in left if t not in targets and not self._is_run(t.lead)]
            targets += filter(None, in_parallel(launcher, self._through_caller, lost))

    def _is_run(self, lead: Lead) -> bool:
        return any(lead.change.lines & each.lines for each in list(self.found.values()))

    def _target(self, lead: Lead, function: Function, tests: Sequence[str]) -> _Target:
        search, change = self._search, lead.change
        runs = [search.runs[test] for test in tests]
        if function != change.function:
            batches = (search.batches[file_of(test)] for test in tests)
            watched = frozenset([function])
            runs = [
                search.sides.head.run_alone(t, b, watched)
                for t, b in zip(tests, batches, strict=True)
            ]
        calls = [each for run in runs for each in run.calls if each.call.function == function]
        useful = [each for each in calls if change.is_run_by(each.lines)]
        # Of calls with one name, the first that runs the most changed lines is kept.
        by_name: dict[str, SeenCall] = {}
        for each in sorted(useful, key=self._merit, reverse=True):
            by_name.setdefault(each.name, each)
        is_new = function.name not in functions.definitions(
            search.sides.base.setup.tree, function.file
        )
        caller = next((run.callers[function] for run in runs if function in run.callers), None)
        target = _Target(lead, function, [] if is_new else list(by_name.values()), caller)
        return replace(target, varied=_varied([each.call.shapes for each in calls]))

    def _through_caller(self, target: _Target) -> _Target | None:
        failure = self.failures.get(target.lead.change.label)
        is_refused = failure and failure.code == Reason.REFUSED  # as its caller would be
        if not target.caller or target.steps == _MOST_CALLERS or is_refused:
            return None
        found = self._target(
            target.lead, target.caller, sorted(target.lead.best, key=self._search.is_edited)[:2]
        )
        return replace(found, steps=target.steps + 1)

    def _changed(self, seen: SeenCall) -> frozenset[Line]:
        return frozenset().union(*(lead.change.lines & seen.lines for lead in self._search.leads))

    def _needed(self, target: _Target, seen: SeenCall) -> frozenset[Line]:
        """The lines that its row has to run. Any of its own may read a changed constant."""
        change, (file, name) = target.lead.change, target.function
        node = functions.definitions(self._search.sides.head.setup.tree, file).get(name)
        if not (node and change.is_run_by(frozenset())):
            return self._changed(seen)
        own = {(file, line) for line in range(node.lineno, (node.end_lineno or 0) + 1)}
        return self._changed(seen) | (seen.lines & own)

    def _merit(self, seen: SeenCall) -> tuple[int, bool, bool]:
        """A test that the commit has left alone can be run on the base with the base's fixtures."""
        is_old = not self._search.is_edited(seen.call.test)
        return len(self._changed(seen)), seen.is_differentiated, is_old

    def _next_calls(self, target: _Target) -> list[SeenCall]:
        """Each runs the most changed lines that the earlier ones do not."""
        chosen, ran = list[SeenCall](), set[Line]()

        def is_wanted(seen: SeenCall) -> bool:
            return any(seen.name == each.removesuffix(", reverse") for each in self._patterns)

        def worth(seen: SeenCall) -> tuple[float, ...]:
            """The usual precision and a larger size make a call more like a real one. Its result
            counts too, since a count of repeats or a width may be given as a number."""
            adds_reverse = seen.is_differentiated and not any(c.is_differentiated for c in chosen)
            is_usual = " float64" not in seen.name and "float16" not in seen.name
            is_other = all(_without_sizes(seen) != _without_sizes(each) for each in chosen)
            size = min(sum(map(math.prod, seen.call.shapes)) + seen.returned, 10**6)
            lines = len(self._changed(seen) - ran)
            return is_wanted(seen), lines, adds_reverse and bool(chosen), is_other, is_usual, size

        while target.seen:
            seen = max(target.seen, key=worth)
            if len(chosen) >= self._calls_of_each + any(worth(seen)[:3]):
                break
            target.seen.remove(seen)
            chosen.append(seen)
            ran |= self._changed(seen)
        return chosen

    def _rehearse(self, target: _Target, seen: SeenCall) -> None:
        if time.monotonic() > self._ends:
            return
        change = target.lead.change
        call = replace(seen.call, decorated=change.decorated and not target.steps)
        growth = Growth(target.varied, wanted=self._patterns)
        try:
            # A gradient check is usually in float64, so it adds only its reverse pass.
            is_a_check = seen.is_differentiated and " float64" in seen.name
            has_others = any(not run.is_differentiated for run in self._calls_of(target))
            if not (is_a_check and has_others):
                self._add(target, seen, call, growth)
            target.kept.append(seen)
            with suppress(Failure):
                if seen.is_differentiated:
                    self._add(target, seen, replace(call, reverse=True), growth)
        except Failure as failure:
            self.failures[change.label] = failure
            self.refused |= {call.test} if failure.code == Reason.REFUSED else set()
            target.failures += 1

    def _calls_of(self, target: _Target) -> list[SeenCall]:
        runs = (self._search.runs[test] for test in target.lead.best)
        return [each for run in runs for each in run.calls if each.call.function == target.function]

    def _add(self, target: _Target, seen: SeenCall, call: ChosenCall, growth: Growth) -> None:
        change = target.lead.change
        base, head, grown = self._on_both_sides(call, growth, self._needed(target, seen))
        at_first = seen.lines - head.unreached
        if not change.is_run_by(at_first):
            raise Failure(
                "its call runs the changed lines only the first time that its test is run"
            )
        in_repeats = at_first - head.only_at_first
        if not change.is_run_by(in_repeats):
            why = "only the first call in a process runs the changed lines"
            grown = replace(grown, grown=None, grown_name="", why_not_grown=why)
        origin = FromTest(call.test, False, function=str(call.function), stores=head.changes_state)
        why = (grown.why_not_grown or head.why_not_grown) if not grown.grown else ""
        if grown.grown and self._grown_from.setdefault(grown.grown_name, head.name) != head.name:
            # Another call has grown to the same size, and its verdict says nothing of this one.
            small = head.name.removeprefix(origin.function)
            grown = replace(grown, grown_name=f"{grown.grown_name}, grown from {small}")
        origin = replace(origin, grown_as=grown.grown_name, why_not_grown=why)
        origin = replace(origin, statement=head.statement)
        once = bool(head.only_at_first)
        rows = {head.name: (replace(call, once=once), replace(origin, once=once))}
        if grown.grown:
            own = FromTest(call.test, True, origin.function, argument_bytes=grown.grown_bytes)
            rows[grown.grown_name] = grown.grown, replace(own, statement=grown.grown_statement)
        has_state = base.changes_state or head.changes_state
        can_keep_state = base.can_keep_state and head.can_keep_state
        if can_keep_state and (once or (has_state and not call.reverse)):
            rows[with_state_kept(head.name)] = replace(call, keeps_state=True), origin
        is_extra = self._search.sides.head.setup.estimates and grown.grown
        changes_modules = any(each.changes_modules for each in (base, head, grown))
        for name, (own_call, own) in rows.items():
            lines = in_repeats if own.grown else at_first
            row = Candidate(replace(own_call, changes_modules=changes_modules), own, lines)
            found = self._not_grown if is_extra and name == head.name else self.found
            found.setdefault(name, row).labels.add(change.label)

    def _on_both_sides(
        self,
        call: ChosenCall,
        growth: Growth | None,
        lines: frozenset[Line],
        alike: bool = True,
    ) -> tuple[Rehearsal, Rehearsal, Rehearsal]:
        """The base's, the head's, and the one that says how both can be grown. `lines` are those
        that the head's call should run. Unless `alike`, the sides' arguments need only have the
        same shapes, since the change may have chosen one of them."""
        sides = self._search.sides
        try:
            head = self._rehearsal(sides.head, call, growth, lines)
            limit = replace(growth, within=head.grown) if growth and head.grown else None
            grown = base = self._of_the_base(call, limit)
            if limit and base.grown and base.grown != head.grown:
                grown = self._rehearsal(sides.head, call, replace(limit, within=base.grown))
        except Failure as failure:
            if growth and failure.code in (Reason.CRASHED, Reason.KILLED, Reason.TIMED_OUT):
                base, head, _ = self._on_both_sides(call, None, lines, alike)
                why = "it crashes, or takes too long, with larger arguments"
                return base, head, replace(head, why_not_grown=why)
            raise
        is_renamed = alike and base.is_direct and head.is_direct and base.name != head.name
        if base.shapes != head.shapes or is_renamed:
            raise Failure(f"the base is called with other arguments, as {base.name}")
        if base.growable != head.growable:
            why = "its arguments hold other data on the base"
            grown = replace(head, grown=None, grown_name="", why_not_grown=why)
        return base, head, grown

    def _of_the_base(self, call: ChosenCall, growth: Growth | None) -> Rehearsal:
        base, _, own = self._search.sides
        try:
            return self._rehearsal(base, call, growth)
        except Failure as failure:
            with suppress(Failure):
                if own and failure.code in (Reason.ERROR, Reason.LACKING):
                    return self._rehearsal(own, call, growth)
            raise

    def _rehearsal(
        self,
        side: Side,
        call: ChosenCall,
        growth: Growth | None,
        lines: frozenset[Line] = frozenset(),
    ) -> Rehearsal:
        with side.worker(self._search.batches[file_of(call.test)], _SECONDS_OF_A_REHEARSAL) as ask:
            try:
                return ask(lambda worker: worker.rehearse(call, growth, lines))
            except Failure as failure:
                is_head = side is self._search.sides.head
                lead = "its call cannot be repeated" if is_head else "on the base"
                raise Failure(f"{lead}: {failure}", failure.code) from None


def _without_sizes(seen: SeenCall) -> str:
    return re.sub(r"\([\d, ]*\)|of \d+", lambda size: re.sub(r"\d+", "", size[0]), seen.name)


def _varied(calls: Collection[Sequence[Shape]]) -> frozenset[tuple[int, int]]:
    """The axes whose size differs between calls that give an array as many axes."""
    sizes: dict[tuple[int, int, int], set[int]] = defaultdict(set)
    for shapes in calls:
        for index, shape in enumerate(shapes):
            for axis, size in enumerate(shape):
                sizes[index, axis, len(shape)].add(size)
    return frozenset((index, axis) for (index, axis, _), own in sizes.items() if len(own) > 1)
