"""The figures of tracing and compiling, and whether compiling is worth timing with empty caches."""

from collections import Counter
from collections.abc import Sequence

from adbench.model.compiling import Compiling
from adbench.model.metrics import METRICS
from adbench.model.reasons import Reason
from adbench.model.records import CompilerRun, Timing
from adbench.model.results import Figure

# Programs differ enough to matter if this share of their operations does, and at least so many.
_OTHER_SHARE, _OTHER_OPERATIONS = 0.25, 8
_SAME_PROGRAM = "not timed, since both sides give the compiler the same program"
_NOT_TIMED = "the run ended before compiling was timed"


def metrics(timings: Sequence[Timing], runs: Sequence[CompilerRun], side: int) -> dict[str, Figure]:
    """`side` is 0 for the base, and -1 for the head or a case alone."""
    if not (first := timings[0].compiling):
        return {}
    own, records = first[side], list[Timing | CompilerRun]([*timings, *runs])
    seen = [each.compiling[side] for each in records if len(each.compiling) == len(first)]
    causes = "; ".join(own.causes)
    limit = ", ".join(own.at_the_limit)
    return {
        "trace": _seconds([each.trace for each in seen]),
        "compile": _compile(first, runs, side),
        "compilations": Figure(own.count, "count", exact=True, reason=causes),
        "recompile_limit": Figure(len(own.at_the_limit), "count", exact=True, reason=limit),
    }


def needs_cold_start(first: Sequence[Compiling], is_asked_for: bool) -> bool:
    """Whether the first pair leaves compiling unknown, although it may have changed."""
    base, head = first
    if _identity(base) == _identity(head) or (base.is_cold and head.is_cold):
        return False
    was, now = Counter(base.operations), Counter(head.operations)
    others = ((was - now) + (now - was)).total()
    # A new program misses the caches, so the first pair has paid for most of compiling it.
    metric = METRICS["compile"]
    has_risen = head.compile > max(metric.factor * base.compile, base.compile + metric.gap)
    is_large = others >= max(_OTHER_SHARE * was.total(), _OTHER_OPERATIONS)
    return is_asked_for or has_risen or is_large or base.options != head.options


def is_same_program(*sides: Compiling) -> bool:
    return len(set(map(_identity, sides))) == 1 and all(each.count for each in sides)


def _compile(first: Sequence[Compiling], runs: Sequence[CompilerRun], side: int) -> Figure:
    if cold := [run.compiling[side].compile for run in runs if run.is_cold and run.compiling]:
        return _seconds(cold)
    if first[1:] and _identity(first[0]) == _identity(first[1]):
        return Figure(status="skipped", reason=_SAME_PROGRAM, identity=_identity(first[side]))
    if all(each.is_cold for each in first):
        return _seconds([first[side].compile])
    if not first[1:]:
        reason = "a cache was used, so it was not timed"
        return Figure(status="skipped", reason=reason, identity=_identity(first[side]))
    if any(run.is_cold for run in runs) or needs_cold_start(first, is_asked_for=False):
        return Figure.skipped(Reason.NOT_REACHED, (runs and runs[-1].failure) or _NOT_TIMED)
    return Figure.skipped(Reason.SIMILAR_PROGRAMS)


def _identity(compiling: Compiling) -> str:
    return f"{compiling.programs}-{compiling.options}"


def _seconds(samples: Sequence[float]) -> Figure:
    return Figure(min(samples), samples=tuple(samples), exact=not min(samples))
