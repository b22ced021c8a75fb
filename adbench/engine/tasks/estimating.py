"""The GPU memory of both sides of a row. It is exact, so one worker of each side is enough."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from adbench.backends import BACKENDS
from adbench.engine import figures
from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.engine.servers.starter import Started
from adbench.engine.tasks import timing, tracing
from adbench.explain import difference
from adbench.model.api import Preparation
from adbench.model.cases import CaseSpec
from adbench.model.edits import Edit
from adbench.model.estimates import Estimate
from adbench.model.failure import Failure
from adbench.model.profiles import Explanation
from adbench.model.reasons import Reason
from adbench.model.records import Coverage, Estimated
from adbench.model.results import Figure
from adbench.reach import edits


def why_not(case: CaseSpec) -> str:
    """Empty unless it is known, before the case has run, that it can have no estimate."""
    if case.traits.is_process:
        return "a command runs in processes of its own, so its memory cannot be estimated"
    if not case.is_timed:
        return "it gives a figure of its own"
    if case.traits.is_workload and case.framework != "torch":
        return f"it uses {case.backend}, and only torch's memory can be estimated"
    if case.traits.is_workload and BACKENDS[case.backend].compiles:
        return Reason.NOT_ESTIMATED.text
    return ""


def run(row: Row, place: JobContext, statements: Sequence[Edit], explains: bool) -> Estimated:
    """`statements` are the changed ones, of which it sees which run."""
    if reason := why_not(row.case):
        return Estimated(row.name, head=_absent(row.case, Failure(reason, Reason.NOT_ESTIMATED)))
    how = Preparation(first=True, observed=bool(row.spec.base and statements))
    with place.start(row.spec, how) as sides:
        pass
    head, now = sides[-1], _estimate(sides[-1])
    found = Estimated(
        row.name,
        head=_figure(head),
        notes=tuple(head.notes),
        files=tracing.files(sides),
        breakdown=now.breakdown if now and not row.spec.base else None,
    )
    if not row.spec.base:
        return found
    base, was = sides[0], _estimate(sides[0])
    if now and head.loaded.traced:
        found = replace(found, coverage=tracing.coverage(row, head.loaded.traced, statements))
    if base.failure:
        return replace(found, base=_absent(row.case, timing.of_the_base(row, base.failure)))
    if not (was and now):
        return replace(found, base=_figure(base))
    if was.counts_everything != now.counts_everything:
        side = "head" if was.counts_everything else "base"
        note = f"{row.name}: only the {side} names CUDA, so all the other side's tensors count."
        found = replace(found, notes=(*found.notes, note))
    why = _explanation(row, was, now, found.coverage, found.files) if explains else None
    return replace(found, base=_figure(base), explanation=why)


def _explanation(
    row: Row, was: Estimate, now: Estimate, coverage: Coverage | None, loaded: Iterable[str]
) -> Explanation | None:
    before, after = was.peak.value, now.peak.value
    if not (before and after) or before == after:
        return None
    base, head = (target.setup.tree for target in row.spec.targets)
    reached = [edit for name in loaded for edit in edits.of_file(base, head, name)]
    if row.spec.edits is not None:
        reached = [edit for edit in reached if edit in row.spec.edits]
    elif coverage and coverage.edits is not None:
        reached = [edit for edit in reached if edit.key in coverage.edits]
    found = difference.explain([was.held], [now.held], (before, after), False, reached)
    return replace(found, traces=())


def _estimate(side: Started) -> Estimate | None:
    return None if side.failure else side.prepared.estimate


def _figure(side: Started) -> Figure:
    if side.failure:
        return _absent(side.target.case, side.failure)
    assert side.prepared.estimate
    return side.prepared.estimate.peak


def _absent(case: CaseSpec, failure: Failure) -> Figure:
    return replace(figures.absent(case, failure), unit="bytes", estimated=True)
