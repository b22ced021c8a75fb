"""The exit status of `--gate`. A row passes only on evidence, or for a reason that was intended."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from adbench.judge import unit_tests
from adbench.judge.verdicts import Change
from adbench.model.metrics import LARGE_RISES
from adbench.model.reasons import Reason
from adbench.model.results import Figure

TOO_VAGUE = 1.5
"""An unsure row that may be this much slower has not been compared."""

DEFAULT_FIGURES = ("time", "answer", "recompile_limit")
_COPIES_OF_THE_ARGUMENTS = 4
_LEAST_RISE = LARGE_RISES["memory"]


class Status(IntEnum):
    PASSED = 0
    WORSE = 1
    BROKEN = 3
    NOT_COMPARED = 4


@dataclass(frozen=True)
class Rules:
    figures: Sequence[str] | None = None  # the "gate" setting
    rule_out: float | None = None  # a slowdown of this share must have been excluded


@dataclass(frozen=True)
class Outcome:
    """Everything that stands in the way of a pass. Each list holds the names of rows."""

    failed: Sequence[str] = ()
    worse: Sequence[tuple[str, str]] = ()  # with the figure that got worse
    not_compared: Sequence[str] = ()
    unmeasured: Sequence[tuple[str, str]] = ()  # with the gated figure that is missing
    vague: Mapping[str, float] = field(default_factory=dict)  # with the share not ruled out

    @property
    def status(self) -> Status:
        if self.failed:
            return Status.BROKEN
        if self.worse:
            return Status.WORSE
        if self.not_compared or self.unmeasured or self.vague:
            return Status.NOT_COMPARED
        return Status.PASSED


def decide(
    rows: Sequence[Change],
    figures: Mapping[str, Figure],
    rules: Rules,
    missing_shards: Sequence[str] = (),
    without_a_row: Sequence[str] = (),
) -> Outcome:
    """`figures` are the head's. `without_a_row` is what else was selected, but not compared."""
    gated = DEFAULT_FIGURES if rules.figures is None else rules.figures
    has_evidence = any(row.compared or row.is_spared for row in rows)
    return Outcome(
        failed=[*missing_shards, *(row.name for row in rows if row.verdict == "failed")],
        worse=[(row.name, key) for row in rows if not row.accepted for key in worse(row, rules)],
        not_compared=[
            *without_a_row,
            *(row.name for row in rows if not (row.compared or (has_evidence and row.is_excused))),
        ],
        unmeasured=[
            (row.name, key)
            for row in rows
            for key in dict.fromkeys([*gated, *(_in_doubt(row) if rules.figures is None else ())])
            if row.compared and _is_unmeasured(key, row, figures.get(row.name, Figure()))
        ],
        vague={row.name: limit for row in rows if (limit := _not_ruled_out(row, gated, rules))},
    )


def worse(row: Change, rules: Rules) -> list[str]:
    """The gated figures of this row that got worse."""
    found = [key for key, metric in row.metrics.items() if metric.verdict == "slower"]
    if row.estimated:  # a list of timed figures must not switch off the estimate's own
        rise = (row.current or 0) - (row.previous or 0)
        peak = ["estimated GPU memory"] if row.verdict == "slower" and rise >= _LEAST_RISE else []
        return peak + [key for key in rules.figures or () if key in found]
    found += ["time"] if row.verdict == "slower" and not row.passes else []
    if row.answer == "differs" and not row.from_test:  # there, the tests decide what is right
        found.append("answer")
    if rules.figures is not None:
        return [key for key in rules.figures if key in found]
    return [key for key in found if key in DEFAULT_FIGURES or _has_risen_far(row, key)]


def _has_risen_far(row: Change, key: str) -> bool:
    """A grown call is small beside a real one, so its memory is held against its arguments."""
    metric, origin = row.metrics[key], row.from_test
    if key == "memory" and origin and origin.argument_bytes:
        gap = _COPIES_OF_THE_ARGUMENTS * origin.argument_bytes
        return row.verdict != "faster" and is_a_large_rise(metric, gap)
    return is_a_large_rise(metric)


def is_a_large_rise(metric: Change, gap: float = 0) -> bool:
    now, before = metric.current or 0, metric.previous or 0
    return now >= 1.5 * before and now - before >= (gap or LARGE_RISES.get(metric.name, math.inf))


def _in_doubt(row: Change) -> list[str]:
    """The figures that may have risen enough to fail the default gate, and are not settled."""
    known = [] if row.accepted else [row.metrics[key] for key in LARGE_RISES if key in row.metrics]
    return [
        each.name
        for each in known
        if each.code == Reason.NOT_REACHED or (each.verdict == "unsure" and is_a_large_rise(each))
    ]


def _not_ruled_out(row: Change, gated: Sequence[str], rules: Rules) -> float | None:
    if row.accepted or row.estimated or not row.compared or unit_tests.is_too_small_to_matter(row):
        return None
    if rules.rule_out and row.possible_slowdown > rules.rule_out:
        return rules.rule_out
    return TOO_VAGUE - 1 if "time" in gated and is_too_vague(row) else None


def is_too_vague(row: Change) -> bool:
    """An unpaired interval is wide by assumption, so only its ratio counts."""
    worst = max(row.ratio or 0, (row.high or 0) if row.pairs else 0)
    return row.verdict == "unsure" and worst >= TOO_VAGUE


def _is_unmeasured(key: str, row: Change, figure: Figure) -> bool:
    if key == "answer":
        return row.answer_in_doubt and not (row.accepted or row.from_test)
    if key in row.metrics:
        metric = row.metrics[key]
        is_open = metric.verdict == "unsure" and key in LARGE_RISES and is_a_large_rise(metric)
        return is_open or metric.verdict in ("skipped", "failed", "new", "incomparable")
    return _applies(key, row, figure)


def _applies(key: str, row: Change, figure: Figure) -> bool:
    """Whether a row that adbench timed should have had a figure that it lacks."""
    context = figure.context
    is_whole_test = row.from_test and not row.from_test.is_call
    if "method" not in context or figure.unit != "seconds" or is_whole_test:
        return False
    is_plain_call = "precision" not in context  # a workload has a figure wherever that applies
    if key in ("graph_breaks", "syncs", "host_tensors"):
        return is_plain_call and "torch" in context
    if key in ("operators", "flops", "traffic"):
        return is_plain_call and "jax" in context
    return key in ("memory", "first_result")
