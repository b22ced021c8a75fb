"""One pair of workers, or one worker alone. A row's first also takes its other figures."""

import os
import shutil
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from adbench.engine import alternation, figures
from adbench.engine.job_context import JobContext
from adbench.engine.rows import Row
from adbench.engine.servers.starter import Started
from adbench.engine.tasks import answers, probing, sequential, tracing
from adbench.engine.workers import alone
from adbench.model import sampling
from adbench.model.api import ForPair, Inspection, Prepared
from adbench.model.edits import Edit
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.records import Doubt, Probe, Recheck, Timing
from adbench.model.results import Figure, Pair
from adbench.system.files import explained

# Sharing the core within a call costs each side some percent in cache misses. That cancels between
# two versions, but not between two backends, so a ranking does it only for calls in which drift
# would cost more.
_SHORTEST_SLICED, _SHORTEST_RANKED_AND_SLICED = 0.008, 0.25
_PATIENCE_WITH_A_SET_UP = 4  # times the usual limit, if untimed work takes most of it
_SECONDS_OF_A_NEW_PROCESS = 0.01  # that any first call may lose, to page faults


def run(row: Row, place: JobContext, error: float, statements: Sequence[Edit] = ()) -> Timing:
    """A pair is sampled until its ratio has about this standard `error`. `statements` are the
    changed ones, of which it may see which run."""
    folder = place.answers_folder(row.name)
    # A user's models in two frameworks have nothing in common to be compared on.
    are_apart = row.case.frameworks and len({a.case.framework for a in row.spec.targets}) > 1
    are_apart = (
        are_apart or len({target.case.dtype for target in row.spec.targets}) > 1
    )  # they round apart
    if (
        not row.spec.base
        or are_apart
        or row.case.is_whole_test
        or (row.timings and not row.doubts_answer)
    ):
        return _pair(row, place, error, "", statements)
    own = folder / str(len(row.timings))
    with explained(own):
        own.mkdir(parents=True, exist_ok=True)
    found = _pair(row, place, error, str(own), statements)
    if found.recheck == Recheck.REFUTED or not (found.recheck or row.timings):
        shutil.rmtree(folder)
    elif len(os.listdir(folder)) > 1:  # later answers are only held against the first ones
        shutil.rmtree(own)
    return found


def _pair(
    row: Row, place: JobContext, error: float, answers_folder: str, statements: Sequence[Edit]
) -> Timing:
    row_spec, first = row.spec, not row.timings
    how = ForPair(
        first,
        answers=answers_folder,
        warm=not any(each.steady for each in row.timings),
        packages=first and row_spec.in_two_environments,
        # Huge pages make calls faster, and an unpaired or ranked time must be what a user gets.
        huge_pages=bool(row_spec.base) and not row_spec.is_ranked and row.case.is_timed,
    )
    if sequential.is_needed(row, place):
        return _sequentially(row, place, how)
    if probing.is_due(row, place.round):
        # A first call that is itself the measurement must not be slowed.
        repeats = all(target.repeats for target in place.starter.targets(row_spec))
        is_known = row_spec.edits is not None or row_spec.is_ranked
        how = replace(how, probed=True, observed=repeats and not is_known)
    with place.start(row_spec, how) as sides:
        found = _timed(
            row, place, sides, alternation.Effort(error, place.clock, watch := place.watch()), how
        )
    is_full = any(each.code == Reason.GPU_FULL for each in (found.base, found.head) if each)
    if is_full and place.slot.gpu and row_spec.base and not place.has_other_jobs:
        return _sequentially(row, place, how)
    if found.pair and found.base and found.head:
        base, head = (each.with_metrics(watch.metrics()) for each in (found.base, found.head))
        found = replace(found, base=base, head=head)
    found = replace(found, notes=(*found.notes, *watch.notes(row.name)))
    if traced := sides[-1].loaded.traced:  # whose tracing time the observer has raised
        return replace(found, coverage=tracing.coverage(row, traced, statements))
    return _with_findings(row, found, sides)


def _sequentially(row: Row, place: JobContext, how: ForPair) -> Timing:
    def timed(side: Started) -> tuple[Started, Figure, answers.Given]:
        given = answers.Given((), None)
        try:
            figure, given = _alone(side, place)
            side.finish()
        except Failure as failure:
            figure = figures.absent(row.case, failure)
        return side, figure, given

    (was, now), (base, head), both = zip(*sequential.each(row, place, how, timed), strict=True)
    found = Timing(row.name, base, head, in_turn=True)
    if count := min(len(base.samples), len(head.samples)):
        found = replace(found, pair=Pair(base.samples[:count], head.samples[:count]))
        found = answers.judged(found, row, both, place.memos.setdefault("answers", {}))
    note = f"{row.name}: the GPU cannot hold both sides, so one ran after the other."
    return _with_findings(row, replace(found, notes=(*found.notes, note)), [was, now])


def _with_findings(row: Row, found: Timing, sides: Sequence[Started]) -> Timing:
    row_spec = row.spec
    compiled = tuple(filter(None, (side.ready and side.ready[1].compiling for side in sides)))
    if len(compiled) == len(sides) and any(c.trace for c in compiled) and not row_spec.is_ranked:
        found = replace(found, compiling=compiled)
    if row.timings:
        return found
    caveats = (f"{row.name}: {c}." for s in sides if s.ready for c in s.ready[1].caveats)
    notes = (*sides[-1].notes, *dict.fromkeys(caveats), *found.notes)
    tunes = any(side.ready[1].autotunes for side in sides if side.ready)
    touched = row_spec.in_two_environments or tracing.differ(sides)
    found = replace(found, importing=tuple(s.ready[1].importing if s.ready else 0 for s in sides))
    return replace(found, files=tracing.files(sides), notes=notes, touched=touched, autotunes=tunes)


def _timed(
    row: Row,
    place: JobContext,
    sides: Sequence[Started],
    effort: alternation.Effort,
    how: ForPair,
) -> Timing:
    """A benchmark's own assertions come after its timing, and still fail its row."""
    base, head = sides[0], sides[-1]
    found = None
    try:
        if base is not head and not (base.failure or head.failure):
            found = _paired(row, place, sides, effort)
            if how.probed and found.pair and all(side.prepared.repeats for side in sides):
                try:
                    found = replace(found, probe=probing.probe(row, place, sides, found.pair))
                except (
                    Failure
                ) as failure:  # the pair still counts, and ordinary processes try again
                    if failure.status == "skipped":
                        raise
                    return replace(found, probe=Probe(frozenset([Doubt.CONDITIONS])))
        elif head.failure or not row.timings:
            found = Timing(row.name, head=_alone(head, place)[0])
        for side in reversed(sides):
            side.finish()
        if base.failure:
            raise base.failure
    except Failure as failure:
        if base is head or not base.owns(failure):
            return Timing(row.name, head=figures.absent(row.case, failure))
        if not (found or row.timings):  # the head has yet to be timed alone
            base.failure = failure
            return _timed(row, place, sides, effort, how)
        return _without_base(row, failure, found or Timing(row.name))
    assert found
    return found


def of_the_base(row: Row, failure: Failure) -> Failure:
    """If the base lacks what the case needs, it is skipped. Any other error there is a failure."""
    if failure.code == Reason.LACKING or (failure.code == Reason.ERROR and row.spec.is_new):
        return Failure(str(failure), Reason.SKIPPED)
    return failure


def _without_base(row: Row, failure: Failure, found: Timing) -> Timing:
    head, failure = found.head, of_the_base(row, failure)
    if head and found.pair:
        head = replace(head, value=statistics.median(found.pair.head), samples=found.pair.head)
    return Timing(row.name, figures.absent(row.case, failure), head)


def _paired(
    row: Row, place: JobContext, sides: Sequence[Started], effort: alternation.Effort
) -> Timing:
    workers, prepared = [side.worker for side in sides], [side.prepared for side in sides]
    if prepared[0].identity != prepared[1].identity:
        sides[0].failure = Failure(
            "this version has a benchmark of that name, but with other parameters", Reason.LACKING
        )
        raise sides[0].failure
    is_shared = workers[0].server and sides[0].ancestor == sides[1].ancestor
    found = Timing(row.name, server=workers[1].server if is_shared else "")
    earlier = place.memos.setdefault("answers", {})
    if all(each.repeats for each in prepared):
        shortest = _SHORTEST_RANKED_AND_SLICED if row.spec.is_ranked else _SHORTEST_SLICED
        times, steady = None, False
        if all(each.can_slice and each.seconds >= shortest for each in prepared):
            # A worker that skipped its warm-up knows only the time of its first call.
            warmed = not any(each.steady for each in row.timings)
            whole = [each.seconds if warmed else 0 for each in prepared]
            times = alternation.in_slices(workers, whole, effort)
            steady = bool(times) and all(each.steady for each in prepared)
        # Starting a new pair would cost more than sampling on.
        if any(each.overhead > each.seconds for each in prepared):
            effort = effort._replace(clock=lambda: place.clock() / _PATIENCE_WITH_A_SET_UP)
        spin = row.case.device.threads > 1
        times = times or alternation.one_by_one(
            workers, alternation.numbers(prepared), effort, spin
        )
        if any(_is_cold(each, own) for each, own in zip(prepared, times, strict=True)):
            times = Pair(*((sampling.rounded(each.seconds),) for each in prepared))
        firsts = tuple(sampling.rounded(each.first_result) for each in prepared)
        found = replace(found, pair=times, steady=steady, first_results=firsts)
        if row.timings and not row.doubts_answer:
            return found
        given = [answers.Given.by(side) for side in reversed(sides)][::-1]
        found = found if row.timings else _with_figures(found, place, sides)
        return answers.judged(found, row, given, earlier, workers)
    found = answers.judged(found, row, [answers.Given(p.answers, None) for p in prepared], earlier)
    # Figures that a process gives once are paired like times, unless one is zero.
    base, head = (figures.stated(side.target, side.prepared) for side in sides)
    if not (base.value and head.value and base.unit == head.unit):
        return Timing(row.name, replace(base, exact=True), replace(head, exact=True))
    return replace(found, base=base, head=head, pair=Pair((base.value,), (head.value,)))


def _is_cold(prepared: Prepared, later: Sequence[float]) -> bool:
    """Whether the one call that its own tool would time does far more than later ones do."""
    usual = 1.5 * statistics.median(later) + _SECONDS_OF_A_NEW_PROCESS
    return prepared.is_one_shot and prepared.seconds > usual


def _with_figures(found: Timing, place: JobContext, sides: Sequence[Started]) -> Timing:
    (base, head), workers = sides, [side.worker for side in sides]
    with alone(head.worker, workers):
        now = _inspect(head, place)
    was, differing = _inspect(base, place), figures.differing(base.prepared, head.prepared)
    settings = figures.settings(base.prepared, head.prepared)
    numbers, both = alternation.numbers([base.prepared, head.prepared]), []
    for side, inspected, number in zip(sides, (was, now), numbers, strict=True):
        figure = figures.measured(side.target, side.prepared, (), number)
        context = {key: side.prepared.packages[key] for key in differing} | {**figure.context}
        context |= {key: side.prepared.settings[key] for key in settings}
        both.append(replace(figure, metrics=inspected.metrics, context=context))
    if was.attention and now.attention and was.attention != now.attention:
        before, after = (" and ".join(sorted(each.attention)) for each in (was, now))
        note = f"{found.name}: on a GPU, attention would now use {after}. Before, it used {before}."
        is_on_cpu = not head.target.case.device.is_gpu
        found = replace(found, notes=(f"{note} Try --estimate-gpu.",) if is_on_cpu else ())
    return replace(found, base=both[0], head=both[1], shared=head.prepared.shared, peak=now.peak)


def _alone(side: Started, place: JobContext) -> tuple[Figure, answers.Given]:
    worker, prepared = side.worker, side.prepared
    if not prepared.repeats:
        return figures.stated(side.target, prepared), answers.Given(prepared.answers, None)
    (number,) = alternation.numbers([prepared])
    samples = alternation.unpaired(worker, prepared, place.clock)
    given = answers.Given.by(side)
    figure, found = figures.measured(side.target, prepared, samples, number), _inspect(side, place)
    rates = figures.rates(side.target.case, figure.value, found.peak) if figure.value else {}
    return figure.with_metrics({**found.metrics, **rates}), given


def _inspect(side: Started, place: JobContext) -> Inspection:
    memo = place.memo(side.target)
    try:
        found = side.worker.inspect(dict(memo))
    except Failure as failure:  # the case keeps its time
        return Inspection({"memory": Figure.skipped(failure.code, str(failure), "bytes")})
    memo.update(found.memo)
    with suppress(Failure):  # later calls may have opened more
        side.loaded = side.worker.loaded()
    return found
