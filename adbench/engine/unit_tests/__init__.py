"""Finds the cases of --tests: tests that use what has changed, and calls of changed functions.

`search.py` runs tests to see which use each change. `call_rows.py` and `whole_rows.py` choose the
rows from those, `screening.py` looks for a slower test among the others, and `breakages.py` checks
the tests that failed.
"""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from adbench.engine.selection import CannotLoad, Chosen, Selection, of_found
from adbench.engine.session import Session
from adbench.engine.unit_tests import breakages, unconfined
from adbench.engine.unit_tests.call_rows import CallRows
from adbench.engine.unit_tests.findings import Candidate, Findings, with_state_kept
from adbench.engine.unit_tests.search import Lead, Search
from adbench.engine.unit_tests.side import Side, Sides, file_of
from adbench.engine.unit_tests.whole_rows import WholeRows
from adbench.model.cases import CaseSpec, Discovery
from adbench.model.edits import Edit
from adbench.model.errors import UserError
from adbench.model.failure import Failure
from adbench.model.file_kinds import is_native
from adbench.model.reasons import Reason
from adbench.model.specs import Setup
from adbench.reach import changes, functions
from adbench.reach.changes import Change
from adbench.sources.timed import spec
from adbench.system.console import counted, doing, say
from adbench.versions.tests import is_imported_by_library

_MOST_UNCONFINED = 2  # tests for each change


@dataclass(frozen=True)
class Differences:
    """What the two versions differ in, beside the files of `Setup.changed`."""

    tests: Sequence[str]  # the files that both sides take from the head
    modules: Mapping[str, bool]  # outside the tests' folders, with whether each is among those
    packages: Collection[str]  # whose releases differ


class Misjudged(Exception):
    """pytest disagrees with the names of some files on whether they are tests."""

    def __init__(self, is_test: dict[str, bool]) -> None:
        self.is_test = is_test


def find(
    session: Session,
    setups: tuple[Setup, Setup, Setup | None],
    differences: Differences,
    selection: Selection,
) -> tuple[Chosen, Discovery]:
    """The cases, and what a listing of the base would have said. `setups` are the base and the
    head, both with the head's tests, and the base with its own."""
    was, now, own = setups
    for setup in (now, was):
        if setup.tree.broken:
            raise CannotLoad(setup.tree.broken)
    launcher = session.launcher
    sides = Sides(Side(launcher, was), Side(launcher, now), Side(launcher, own) if own else None)
    found = changes.find(was.tree, now.tree, now.changed, differences.packages)
    cases, findings = list[CaseSpec](), Findings()
    if found or any(differences.modules.values()):
        say(f"Looking for tests that use {counted(len(found), 'change')}.")
        with doing("running tests, to see which of them use the changes"):
            attempt = _Attempt(sides, found, differences, selection.patterns)
            if ran := _run_refused(session, attempt):
                first, attempt = attempt, _Attempt(sides, found, differences, selection.patterns)
                for name in first.refused().keys() - attempt.refused().keys():
                    unconfined.has_helped(now, name)
        cases, findings = attempt.cases(), replace(attempt.findings(), unconfined=ran)
    empty = Discovery([], [], {}, {})
    listing = sides.head.discovery if cases else empty
    listing = replace(listing, cases=cases, declared=[case.name for case in cases], unloaded={})
    chosen = Chosen([], 1, "", {}, listing)
    if cases and not findings.settled.keys() >= {*(selection.patterns or [""])}:
        chosen = _selected(now, selection, listing)
    if selection.patterns:
        findings = findings.asked_for([case.name for case in chosen.cases])
    return replace(chosen, of_tests=findings), sides.base.discovery if cases else empty


def _selected(setup: Setup, selection: Selection, listing: Discovery) -> Chosen:
    """A call's two ways of being timed make one row, so they are selected together."""
    twins = {with_state_kept(case.name) for case in listing.cases}
    shown = [case for case in listing.cases if case.name not in twins]
    chosen = of_found(setup, selection, replace(listing, cases=shown))
    by_name = {case.name: case for case in listing.cases}
    second = [
        replace(by_name[twin], device=case.device)
        for case in chosen.cases
        if (twin := with_state_kept(case.name)) in by_name
    ]
    return replace(chosen, cases=[*chosen.cases, *second], family=chosen.family + len(second))


def _run_refused(session: Session, attempt: "_Attempt") -> list[str]:
    """Runs what confinement has refused, at most once in a command. Returns what it has run."""
    head, memo = attempt.sides.head.setup, session.memos.setdefault("unconfined", {})
    wanted = {
        n: is_test
        for n, is_test in attempt.refused().items()
        if unconfined.is_worth_running(head, n)
    }
    if memo or not wanted:
        return []
    memo["has run"] = True
    tests = [name for name, is_test in wanted.items() if is_test]
    unconfined.run(head, tests, [name for name in wanted if name not in tests], session.deadline)
    session.launcher.restart()  # the fork servers have met the refusals as they collected
    return list(wanted)


class _Attempt:
    """One search, with the rows that come of it."""

    def __init__(
        self, sides: Sides, found: list[Change], differences: Differences, patterns: Sequence[str]
    ) -> None:
        self.sides, self._changes = sides, found
        self._rows: dict[str, Candidate] = {}
        self._extra: dict[str, Candidate] = {}  # see `CallRows.extra`
        self._at_start: Failure | None = None  # why pytest does not start on the head
        with ThreadPoolExecutor(1) as helper:
            helper.submit(sides.base.preload)
            try:
                files = sides.head.test_files()
            except Failure as failure:
                if failure.code == Reason.NOT_INSTALLED:
                    raise UserError(str(failure)) from None
                self._at_start, self._settled = failure, breakages.at_start(sides, failure)
                return
            except BaseException:
                sides.head.launcher.cancel()
                raise
            search = self._search = self._searched(files, differences, patterns)
        self._settled = breakages.find(search)
        self._calls = CallRows(search, patterns)
        self._calls.choose()
        self._whole = WholeRows(
            search, {c.origin.test for c in self._calls.found.values()}, patterns
        )
        estimates = sides.head.setup.estimates
        if not estimates:  # a whole test cannot be grown
            self._whole.choose()
        self._rows = self._calls.found | self._whole.found
        others = (
            lead
            for lead in search.leads
            if lead.best and not (lead.change.function or lead.change.gone)
        )
        wanted = [each for each in others if estimates or self._may_show(each)]
        self._calls.choose_users([each for each in wanted if not self._rows_of(each.change)])
        self._rows |= self._calls.found
        if estimates:
            self._extra = self._calls.extra()

    def _searched(
        self, files: list[str], differences: Differences, patterns: Sequence[str]
    ) -> Search:
        head, modules = self.sides.head.setup, differences.modules
        if not files:
            where = " ".join(head.existing.tests)
            raise UserError(f"pytest collects no test file in {where}: name one with --tests FILE")
        exists = (name for name in modules if functions.parsed(head.tree, name))
        if not_tests := {name: False for name in exists if modules[name] and name not in files}:
            raise Misjudged(not_tests)
        edited = [
            test for file in differences.tests if file in files for test in self._edited(file)
        ]
        search = Search(self.sides, self._changes, files, edited, patterns)
        if self._changes:
            search.run([name for name in modules if name in files and not modules[name]])
        tests = (name for name in search.with_tests if modules.get(name) is False)
        if more := {n: True for n in tests if not is_imported_by_library(head.tree.root, n)}:
            raise Misjudged(more)
        return search

    def _edited(self, file: str) -> list[str]:
        """The tests of a file that the commit has added or changed, without their parameters."""
        base = (self.sides.own or self.sides.base).setup.tree
        before = functions.definitions(base, file)
        return [
            f"{file}::{name.replace('.', '::')}"
            for name, node in functions.definitions(self.sides.head.setup.tree, file).items()
            if functions.differs(before.get(name), node)
        ]

    def cases(self) -> list[CaseSpec]:
        return [
            spec(
                *("tests", name, file_of(row.origin.test), row.origin.test),
                call=row.call,
                collected_with=self._search.batches[file_of(row.origin.test)],
            )
            for name, row in sorted((self._rows | self._extra).items(), key=lambda item: item[0])
        ]

    def refused(self) -> dict[str, bool]:
        """What stands between a change and its rows, each with whether it is a test or a file."""
        if self._at_start:
            return {"pytest": False} if self._at_start.code == Reason.REFUSED else {}
        found: dict[str, bool] = {}
        for lead in (each for each in self._search.leads if not self._rows_of(each.change)):
            tests = [test for test in lead.best if test in self._calls.refused]
            tests += self._failed(lead, refused=True)
            found |= dict.fromkeys(tests[:_MOST_UNCONFINED], True)
            errors = self._search.errors
            found |= {
                f: False for f in lead.files if f in errors and errors[f].code == Reason.REFUSED
            }
        return found

    def findings(self) -> Findings:
        statements = [edit for change in self._changes for edit in change.edits]
        if self._at_start:
            labels = [change.label for change in self._changes]
            is_blocked = self._at_start.code != Reason.REFUSED and not self._settled
            return Findings(
                rows=dict.fromkeys(labels, ()),
                reasons=dict.fromkeys(labels, str(self._at_start)),
                blocked=labels if is_blocked else (),
                statements=statements,
                settled=self._settled,
            )
        rows, reasons, blocked = {}, {}, []
        for lead in self._search.leads:
            label, is_package = lead.change.label, not lead.change.file
            if own := self._rows_of(lead.change):
                rows[label] = own
            elif not is_package or lead.best or lead.change.users.functions:
                rows[label], (reasons[label], is_blocked) = [], self._why_untimed(lead)
                blocked += [label] if is_blocked else []
        every = self._rows | self._extra
        edits = {name: frozenset(self._edits_of(row)) for name, row in every.items()}
        origins = {name: row.origin for name, row in every.items()}
        indirect = {lead.change.label: self._may_show(lead) for lead in self._search.leads}
        for name, row in self._extra.items():
            for label in row.labels:
                indirect[label].append(name)
        return Findings(
            *(origins, edits, rows, reasons, blocked, statements, self._settled, indirect),
            extra=frozenset(self._extra),
        )

    def _may_show(self, lead: Lead) -> list[str]:
        return [name for name, row in self._rows.items() if lead.change.label in row.may_show]

    def _rows_of(self, change: Change) -> list[str]:
        return [
            name
            for name, row in self._rows.items()
            if change.label in row.labels or change.lines & row.lines
        ]

    def _edits_of(self, row: Candidate) -> list[Edit]:
        run = replace(self._search.runs[row.origin.test], lines=row.lines)
        used = (c for c in self._changes if c.label in row.labels or c.lines & row.lines)
        return [edit for change in used for edit in change.ran(run)]

    def _failed(self, lead: Lead, refused: bool) -> list[str]:
        """The tests that did not pass and may be the ones for this change, the likeliest first. One
        that was refused may have been stopped before it gave any sign of that, so it counts if no
        other test has run the change."""
        search, function = self._search, lead.change.function
        is_run = lead.best or any(function in run.ran for run in search.runs.values())
        files = () if is_run else lead.files

        def signs(test: str) -> tuple[bool, bool, bool]:
            words = search.mentions[test]
            return (
                function in search.runs[test].ran,
                bool(words & lead.own),
                bool(words & lead.near),
            )

        likely = [
            test
            for test, run in search.runs.items()
            if (run.code == Reason.REFUSED if refused else not run.passed)
            if any(signs(test)) or (run.code == Reason.REFUSED and file_of(test) in files)
        ]
        return sorted(likely, key=signs, reverse=True)

    def _why_untimed(self, lead: Lead) -> tuple[str, bool]:
        """The reason, and whether it keeps the gate from passing."""
        search, change = self._search, lead.change
        failures = [self._calls.failures.get(change.label)]
        failures += [self._whole.failures.get(test) for test in lead.tests]
        if failure := next(filter(None, failures), None):
            return str(failure), False
        if change.gone and lead.uses and not lead.on_base:
            return "no test that was tried runs the deleted code on the base", False
        if (rows := self._may_show(lead)) and lead.best:
            return f"{rows[0]} uses it only in its set-up or its first run", False
        if rows:
            return f"{rows[0]} may run it, but where adbench cannot observe that", False
        if lead.best:
            return "the commit has more changes than can be timed at once: use --tests FILE", False
        errors = {f: e for f, e in search.errors.items() if e.code != Reason.SKIPPED}
        words = lead.own or {functions.module_name(change.file)}
        tree = self.sides.head.setup.tree
        for file, error in sorted(errors.items(), key=lambda item: -lead.files.get(item[0], 0)):
            if not search.runs or not words.isdisjoint(functions.text_of(tree, file)):
                return f"{file} cannot be collected: {error}", error.code != Reason.REFUSED
        if is_native(change.file) and not tree.build:
            return "it is not Python, and the project is not built", False
        if tests := self._failed(lead, refused=False):
            cause = search.runs[tests[0]].reason
            return f"no test that passed uses it, and {tests[0]} did not pass: {cause}", False
        if not search.runs and search.has_run_out:
            return "the time ran out before any test had run", True
        is_called = any(change.function in run.ran for run in search.runs.values())
        verb = (
            "runs its changed lines" if is_called else "calls it" if change.function else "uses it"
        )
        if search.is_complete and errors:
            file, error = next(iter(errors.items()))
            return f"no test that ran {verb}, and {file} cannot be collected: {error}", False
        if search.is_complete:
            return f"no test {verb}", False
        return (
            f"none of the {len(search.runs)} likeliest tests {verb}: name one with --tests",
            False,
        )
