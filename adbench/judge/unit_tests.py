"""What is particular to the rows that come from unit tests, which nobody chose as benchmarks.

A `slower` row passes the gate if it is too small to matter, or if it buys a gain elsewhere.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from adbench.judge.verdicts import Change
from adbench.model.reasons import Reason

_SMALLEST_THAT_MATTERS = 5e-6  # seconds
_A_FEW_PAGE_FAULTS = 25e-6  # seconds, by which two versions' first calls can differ by chance
_REPEATS = 1000  # within which a slower first call must be repaid
_LEAST_SHARE = 0.5  # of a test's added time, that its calls must account for


def judged(changes: Sequence[Change]) -> list[Change]:
    rows = {change.name: change for change in changes}
    # Each step relies on the verdicts of the one before.
    for step in (_of_a_call, _of_a_grown_call, _of_a_test, _with_remarks):
        rows = {name: step(row, rows) if row.from_test else row for name, row in rows.items()}
    return list(rows.values())


def is_too_small_to_matter(row: Change) -> bool:
    """Even at the upper end of its interval."""
    most = (row.previous or 0) * ((row.high or math.inf) - 1)
    return bool(row.from_test) and most < _SMALLEST_THAT_MATTERS


def hides_too_little(row: Change) -> bool:
    """Whatever ordinary processes may still show of it is too small to matter."""
    loop = row.metrics.get("plain")
    most = (loop.previous or math.inf) * (loop.high - 1) if loop and loop.high else math.inf
    return most < _SMALLEST_THAT_MATTERS


def _of_a_call(row: Change, rows: Mapping[str, Change]) -> Change:
    origin = row.from_test
    assert origin
    if row.code == Reason.LOOP_UNDECIDED and hides_too_little(row):
        return replace(row, code=None, reason="any slowdown is under 5 µs")
    is_single = origin.once and not origin.keeps_state
    if is_single and row.verdict in ("slower", "faster") and abs(_added(row)) < _A_FEW_PAGE_FAULTS:
        told = "page faults alone can change a process's first call by this much"
        return replace(row, verdict="unsure", reason=_joined(told, row.reason))
    if row.verdict != "slower" or row.unit != "seconds":
        return row
    if _added(row) < _SMALLEST_THAT_MATTERS:
        return _passing(row, Reason.TOO_SMALL, "it takes under 5 µs longer")
    if not origin.is_call or origin.grown:
        return row
    if origin.grown_as in rows and rows[origin.grown_as].verdict == "faster":
        return _passing(row, Reason.TRADE_OFF, "the same call is faster with larger arguments")
    if (later := origin.other_way) and not origin.keeps_state and later.verdict == "faster":
        saved = later.previous - later.current
        if saved >= _SMALLEST_THAT_MATTERS and _REPEATS * saved >= _added(row):
            return _passing(row, Reason.TRADE_OFF, "later calls repay the slower first one")
    if origin.stores and origin.test in rows and rows[origin.test].verdict == "faster":
        return _passing(row, Reason.TRADE_OFF, "it stores something that makes its test faster")
    return row


def _of_a_grown_call(row: Change, rows: Mapping[str, Change]) -> Change:
    """It shares what the call at the test's size has shown."""
    assert row.from_test
    if not row.from_test.grown:
        return row
    small = [r for r in rows.values() if r.from_test and r.from_test.grown_as == row.name]
    if row.answer == "differs" and not any(each.answer == "differs" for each in small):
        told = f"its answer differs only on the arguments that adbench made up ({row.reason})"
        row = replace(row, answer=None, reason=told)
    if row.verdict == "slower" and any(each.passes == Reason.TRADE_OFF for each in small):
        return _passing(row, Reason.TRADE_OFF, "the call at the test's size shows the gain")
    return row


def _of_a_test(row: Change, rows: Mapping[str, Change]) -> Change:
    origin = row.from_test
    assert origin
    if origin.is_call or row.verdict != "slower" or row.passes:
        return row
    added: dict[str, float] = {}
    for call in rows.values():
        own = call.from_test
        if own and own.function in origin.calls and not own.grown and call.verdict == "slower":
            if not call.passes:
                return row
            if call.passes == Reason.TRADE_OFF:
                seconds = origin.calls[own.function] * _added(call)
                added[own.function] = max(added.get(own.function, 0), seconds)
    if sum(added.values()) < _LEAST_SHARE * _added(row):
        return row
    return _passing(row, Reason.TRADE_OFF, "the calls that make it slower are trade-offs")


def _with_remarks(row: Change, rows: Mapping[str, Change]) -> Change:
    origin, remarks = row.from_test, [row.reason] if row.reason else []
    assert origin
    if other := origin.other_way:
        ways = ["as a first call", "repeated with its state kept"]
        shown, rest = reversed(ways) if origin.keeps_state else ways
        ratio = other.current / other.previous
        remarks.append(f"timed {shown} ({rest}, its ratio is {ratio:#.3g})")
    if origin.why_not_grown:
        remarks.append(f"it has no grown row, since {origin.why_not_grown}")
    return replace(row, reason="; ".join(remarks) or None)


def _added(row: Change) -> float:
    return (row.current or 0) - (row.previous or 0)


def _passing(row: Change, kind: Reason, why: str) -> Change:
    told = f"{kind.text}, since {why}"
    return row if row.passes else replace(row, passes=kind, reason=_joined(told, row.reason))


def _joined(first: str, second: str | None) -> str:
    return f"{first}; {second}" if second else first
