"""The tests that the head has broken: they pass on the base, and fail or never end on the head."""

from contextlib import suppress
from functools import partial

from adbench.engine.unit_tests.search import Search
from adbench.engine.unit_tests.side import Sides, file_of, in_parallel
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.results import Figure

Settled = dict[str, tuple[Figure | None, Figure]]
"""Rows that need no timing, with the base's figure and the head's."""

_MOST_CHECKED, _NEW_PROCESSES = 4, 3
_SHARE_OF_THE_LIMIT = 1 / 3  # under which the base must stay, for the head to count as slower
_FAULTS = (Reason.ERROR, Reason.LACKING, Reason.CRASHED, Reason.CHECK)


def at_start(sides: Sides, failure: Failure) -> Settled:
    """Where pytest does not even start on the head, as when conftest.py imports the project."""
    for base in sides.bases if failure.code in _FAULTS else ():
        with suppress(Failure):
            base.test_files()
            return {"pytest": (None, _failed(f"the head cannot be imported: {failure}"))}
    return {}


def find(search: Search) -> Settled:
    launcher, found = search.sides.head.launcher, Settled()
    files = [file for file, failure in search.errors.items() if failure.code in _FAULTS]
    failing = {t: run for t, run in search.runs.items() if run.code in (*_FAULTS, Reason.TIMED_OUT)}
    # Those that met the changed code go first, and one of each test function is enough.
    order = sorted(failing, key=lambda test: (not failing[test].ran & search.watched, test))
    tests = list({test.partition("[")[0]: test for test in reversed(order)}.values())[::-1]
    for check, names in ((_of_file, files), (_of_test, tests)):
        for each in in_parallel(launcher, partial(check, search), names[:_MOST_CHECKED]):
            found |= each
    return found


def _of_file(search: Search, file: str) -> Settled:
    failure = search.errors[file]
    for base in search.sides.bases:
        listing, errors = base.collect(search.batches[file])
        is_collected = file not in errors and any(file_of(test) == file for test in listing.tests)
        # A test that the commit has edited may itself need a package that is not installed.
        if is_collected and (base is search.sides.base or _names_a_change(search, failure)):
            return {file: (None, _failed(f"the head cannot be imported: {failure}"))}
    return {}


def _names_a_change(search: Search, failure: Failure) -> bool:
    return any(f"{name}:" in str(failure) for name in search.sides.head.setup.changed)


def _of_test(search: Search, test: str) -> Settled:
    base, head, _ = search.sides
    batch, limit = search.batches[file_of(test)], head.time_limit
    is_slow = search.runs[test].code == Reason.TIMED_OUT
    allowed = limit * _SHARE_OF_THE_LIMIT if is_slow else limit
    before = base.run_alone(test, batch, None, allowed)
    if not before.passed:
        return {}
    if is_slow:
        if (plain := head.run_alone(test, batch, None)).code != Reason.TIMED_OUT:
            search.note_too_slow_to_observe(test, plain)
            return {}
        reached = Figure(limit, exact=True, code=Reason.AT_LEAST)
        return {test: (Figure(max(before.seconds, 1e-6), exact=True), reached)}
    for _ in range(_NEW_PROCESSES):
        if (run := head.run_alone(test, batch, None)).code not in _FAULTS:
            return {}
    return {test: (None, _failed(f"it passes on the base, and fails on the head: {run.reason}"))}


def _failed(reason: str) -> Figure:
    return Figure(status="failed", reason=reason, code=Reason.ERROR)
