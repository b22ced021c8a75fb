"""Does one job, and says what it found."""

import statistics
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from adbench.engine import agreement, cold_start, explaining, figures, second_look, turns
from adbench.engine.cores import Lane
from adbench.engine.pairing import PairTimer, quiet
from adbench.engine.schedule import Job
from adbench.engine.starter import Started, Starter
from adbench.engine.workers import WorkerFailed, blaming
from adbench.model import sampling
from adbench.model.api import Inspection, Preparation
from adbench.model.arms import Arm, Contrast
from adbench.model.failure import Failure
from adbench.model.observations import Observation, Proof
from adbench.model.profiles import Explanation
from adbench.model.results import Figure, Pair
from adbench.versions.coverage import digest_in


class Sampler:
    """Safe from several threads, so long as no two have a job of the same contrast."""

    def __init__(
        self, starter: Starter, scratch: Path, memos: dict[object, dict[str, Any]]
    ) -> None:
        self._starter, self._scratch, self._memos = starter, scratch, memos
        self._timers: dict[str, PairTimer] = {}
        self._files: set[str] = set()
        self._digest = cache(digest_in)

    def observe(self, job: Job, lane: Lane) -> Observation:
        contrast = job.contrast
        if job.task == "cold":
            return cold_start.observe(self._starter, contrast, lane, self._scratch)
        if job.task in ("look", "explain"):
            return self._follow_up(job, lane)
        # A resumed contrast has its figures, but what its arms need must be found out again.
        first = contrast.name not in self._timers
        timer = self._timers.setdefault(contrast.name, PairTimer(contrast.head.case.device.threads))
        environments = _in_two_environments(contrast)
        how = Preparation(first, job.task == "time" and not timer.steady, first and environments)
        how = replace(how, huge_pages=job.task == "time" and _is_read_as_a_ratio(contrast))
        with ExitStack() as workers:
            started = self._starter.start(contrast, job.index, how, lane, workers)
            if job.task == "prove":
                seen = Observation(contrast.name, proof=self._prove(started[0]))
            elif failure := started[-1].failure:
                seen = Observation(contrast.name, head=figures.absent(contrast.head.case, failure))
            elif job.task == "trace":
                seen = Observation(contrast.name)
            elif contrast.base:
                seen = self._paired(job, started, timer)
            else:
                seen = Observation(contrast.name, head=self._alone(started[0]))
            seen = self._finished(seen, started)
        if not first:
            return seen
        new = {name for each in started for name in each.loaded.files} - self._files
        self._files |= new
        files = {name: self._digest(contrast.head.setup.tree, name) for name in sorted(new)}
        caveats = (
            f"{contrast.name}: {c}." for s in started if s.prepared for c in s.prepared.caveats
        )
        notes = (*self._starter.notes[contrast.name], *dict.fromkeys(caveats), *seen.notes)
        trees = [arm.setup.tree for arm in contrast.arms]
        used = {name for each in started for name in each.loaded.files}
        touched = environments or any(len({self._digest(t, n) for t in trees}) > 1 for n in used)
        return replace(seen, task=job.task, files=files, notes=notes, touched=touched)

    def _follow_up(self, job: Job, lane: Lane) -> Observation:
        """In workers of its own. If it fails, the row keeps its verdict."""
        contrast, explains = job.contrast, job.task == "explain"
        known = contrast.name in self._timers  # not after a resume
        how = Preparation(not known, plain=job.plain, origins=explains)
        how = replace(how, packages=explains and _in_two_environments(contrast))
        seen = Observation(contrast.name, task=job.task)
        with ExitStack() as stack:
            started = self._starter.start(contrast, job.index, how, lane, stack)
            workers = [each.worker for each in started if each.worker]
            try:
                for each in started:
                    if each.failure:
                        raise each.failure
                if explains:
                    versions = [each.prepared.packages for each in started if each.prepared]
                    found = explaining.explain(workers, job.level, job.plain, _differing(*versions))
                    return replace(seen, explanation=found)
                return replace(seen, looks=second_look.look(workers, job.level))
            except (Failure, WorkerFailed) as error:
                reason = str(error.failure if isinstance(error, WorkerFailed) else error)
                if explains:
                    return replace(seen, explanation=Explanation(failure=reason))
                return replace(seen, head=Figure(status="failed", reason=reason))

    def forget(self, job: Job) -> None:
        """For a job whose observation was thrown away."""
        if job.index == 0:
            self._timers.pop(job.contrast.name, None)
            self._files.clear()

    def _paired(self, job: Job, started: Sequence[Started], timer: PairTimer) -> Observation:
        (base, head), name = started, job.contrast.name
        if base.failure:
            return self._without_base(job, base.failure, head)
        assert base.worker and base.prepared and head.worker and head.prepared
        workers, prepared = (base.worker, head.worker), (base.prepared, head.prepared)
        if not head.prepared.repeats:
            return _stated(
                name, figures.stated(base.arm, prepared[0]), figures.stated(head.arm, prepared[1])
            )
        number = sampling.calls_per_sample(max(each.seconds + each.overhead for each in prepared))
        try:
            pair = timer.time(workers, prepared, number, job.effort)
            for worker in reversed(workers) if job.index == 0 else ():
                with blaming(worker):
                    worker.verify()
        except WorkerFailed as failed:
            if failed.worker is base.worker:
                return self._without_base(job, failed.failure, head)
            return Observation(name, head=figures.absent(head.arm.case, failed.failure))
        server = head.worker.server if base.worker.server == head.worker.server else ""
        firsts = tuple(sampling.rounded(each.first_result) for each in prepared)
        seen = Observation(name, pair=pair, server=server, first_results=firsts)
        if job.index:
            return seen

        with quiet(base.worker, timer.threads):
            now = self._inspect(head)
        was = self._inspect(base)
        differing = _differing(*(each.packages for each in prepared))
        sides = []
        for each, reply, found in zip(started, prepared, (was, now), strict=True):
            figure = figures.measured(each.arm, reply, (), number)
            context = {key: reply.packages[key] for key in differing} | {**figure.context}
            sides.append(replace(figure, metrics=found.metrics, context=context))
        seen = replace(
            seen, base=sides[0], head=sides[1], shared=head.prepared.shared, peak=now.peak
        )
        # A user's models in two frameworks have nothing in common to be compared on.
        apart = head.arm.case.frameworks and base.arm.case.framework != head.arm.case.framework
        if apart or not (base.prepared.sketch and head.prepared.sketch):
            return seen
        sketches = base.prepared.sketch, head.prepared.sketch
        answer, equalised = agreement.compare(workers, *sketches, self._scratch)
        note = (
            f"The initial weights of {name.partition('/')[0]} differ between the versions, so the "
            "answers were compared on the base's."
        )
        return replace(seen, answer=answer, notes=(note,) * equalised)

    def _finished(self, seen: Observation, started: Sequence[Started]) -> Observation:
        """A benchmark's own assertions come after its timing, and still fail its row."""
        for each, figure in zip(reversed(started), (seen.head, seen.base), strict=False):
            running = each.prepared and not (figure and figure.status != "ok")
            try:
                if each.worker and running and each.arm.case.is_existing:
                    each.worker.finish()
            except Failure as failure:
                absent = figures.absent(each.arm.case, failure)
                if each is started[-1]:
                    return Observation(seen.name, head=absent)
                head, times = seen.head, seen.pair.head if seen.pair else ()
                if head and times:
                    head = replace(head, value=statistics.median(times), samples=times)
                return Observation(seen.name, absent, head)
        return seen

    def _without_base(self, job: Job, failure: Failure, head: Started) -> Observation:
        """A base that cannot have the case is skipped. One that should have run it has failed."""
        if failure.cause == "lacking" or (failure.cause == "error" and job.contrast.is_new):
            failure = Failure(str(failure), "skip")
        base = figures.absent(head.arm.case, failure)
        return Observation(job.contrast.name, base, None if job.index else self._alone(head))

    def _alone(self, started: Started) -> Figure:
        worker, prepared, case = started.worker, started.prepared, started.arm.case
        assert worker and prepared
        if not prepared.repeats:
            return figures.stated(started.arm, prepared)
        number = sampling.calls_per_sample(
            prepared.seconds + prepared.overhead, turns.LONE_SAMPLE_SECONDS
        )
        taken = [sampling.rounded(prepared.seconds)] if prepared.steady else []
        try:
            samples = turns.take_samples(
                lambda: worker.sample(number), number, taken, prepared.overhead
            )
            worker.verify()
        except Failure as failure:
            return figures.absent(case, failure)
        figure, found = (
            figures.measured(started.arm, prepared, samples, number),
            self._inspect(started),
        )
        rates = figures.rates(case, figure.value, found.peak) if figure.value else {}
        return replace(figure, metrics={**found.metrics, **rates})

    def _inspect(self, started: Started) -> Inspection:
        assert started.worker
        memo = self._memo(started.arm)
        try:
            found = started.worker.inspect(dict(memo))
        except Failure as failure:  # the case keeps its time
            return Inspection(
                {"memory": Figure(unit="bytes", status="skipped", reason=str(failure))}
            )
        memo.update(found.memo)
        with suppress(Failure):  # later calls may have opened more
            started.loaded = started.worker.loaded()
        return found

    def _prove(self, started: Started) -> Proof:
        memo = self._memo(started.arm)
        try:
            if started.failure:
                raise started.failure
            assert started.worker and started.prepared
            checked = started.worker.check(dict(memo))
        except Failure as failure:
            return Proof(failure.status, remarks=(str(failure),))
        memo.update(checked.inspection.memo)
        status = "wrong" if checked.wrong else "unchecked" if checked.worst is None else "ok"
        remarks = (
            *(f"not checked: {reason}" for reason in checked.unchecked),
            *checked.wrong,
            *started.prepared.caveats,
        )
        return Proof(
            status,
            checked.worst,
            remarks,
            checked.inspection.metrics,
            checked.gradients,
            started.prepared.sketch,
        )

    def _memo(self, arm: Arm) -> dict[str, Any]:
        return self._memos.setdefault((arm.setup.tree.root, arm.setup.python), {})


def _stated(name: str, base: Figure, head: Figure) -> Observation:
    """Figures that benchmarks give themselves are paired like times, unless one is zero."""
    if not (base.value and head.value and base.unit == head.unit):
        return Observation(name, replace(base, exact=True), replace(head, exact=True))
    return Observation(name, base, head, Pair((base.value,), (head.value,)))


def _is_read_as_a_ratio(contrast: Contrast) -> bool:
    """True for the times of two versions. A lone or a ranked time must be what a user would get."""
    return bool(contrast.base) and not contrast.is_ranked and contrast.head.case.is_timed


def _in_two_environments(contrast: Contrast) -> bool:
    return len({arm.setup.python for arm in contrast.arms}) > 1


def _differing(base: Mapping[str, str], head: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(name for name, version in head.items() if base.get(name, version) != version)
