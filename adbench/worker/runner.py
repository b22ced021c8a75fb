"""What a worker does when it is asked. It serves one case, and then ends."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from adbench.backends.framework import FRAMEWORKS, keep_origins
from adbench.checks import answers
from adbench.checks.agreement import Prover
from adbench.model import method, sampling
from adbench.model.api import Checked, Clocked, Inspection, Loaded, Memo, Preparation, Prepared
from adbench.model.cases import Axes, CaseSpec, Discovery
from adbench.model.failure import Failure
from adbench.model.profiles import Footprint, Loop, Profile, Profiling
from adbench.model.sketches import Sketch
from adbench.sources import declaration, suites
from adbench.sources.timed import Collection, Timed
from adbench.worker import calls, context, heap, plain, probes, timing
from adbench.worker.compile_guard import CompileGuard
from adbench.worker.conversation import Conversation
from adbench.worker.profiling import Profiler
from adbench.worker.project import Project
from adbench.worker.startup import Startup
from adbench.worker.subject import Subject
from adbench.workloads import Call, Case

_REQUESTS_THAT_CALL = ("sample", "clocked", "inspect", "footprint", "loop", "profile")


class Runner:
    """The `WorkerApi`, in the process that does the work."""

    def __init__(
        self,
        project: Project,
        collection: Collection | None = None,
        conversation: Conversation | None = None,
    ) -> None:
        self._project, self._collection, self._conversation = project, collection, conversation
        self._guard = CompileGuard()
        self._startup: Startup | None = None
        self._subject: Subject | calls.CallSubject | None = None
        self._profiler: Profiler | None = None

    def discover(self, matrix: str, axes: Axes) -> Discovery:
        project, notes = self._project, list[str]()
        if self._collection:
            cases, notes = self._collection.cases(), self._collection.problems()
            return Discovery(cases, [case.name for case in cases], {}, notes, context.installed())
        found = suites.find(project.suite_module, notes)
        owners = suites.declared(found, project.place)
        cases = suites.selected(found, owners, matrix, axes, method.name(project.setup.tune_malloc))
        return Discovery(cases, list(owners), suites.missing_packages(), notes, context.installed())

    def gpu(self, framework: str) -> str:
        return FRAMEWORKS[framework].runtime.gpu_name()

    def prepare(self, case: CaseSpec, how: Preparation) -> Prepared:
        project = self._project
        if project.tree.broken:
            raise Failure(project.tree.broken)
        startup = self._startup = Startup(project, FRAMEWORKS[case.framework])
        if how.first:
            project.opened.watch()
        if how.plain:
            heap.shuffle()
        elif project.setup.tune_malloc:
            heap.hold_steady()
            if how.huge_pages:
                heap.use_huge_pages()
        if how.origins:
            keep_origins()
        if case.is_existing:
            return self._run_existing(case, how)
        try:
            if case.source == "call":
                project.configure_on_import(case.device)
            wanted = declaration.case_of(
                getattr(project.suite_module(case.module), case.suite), case
            )
            if isinstance(wanted, Call):
                return self._prepare_call(wanted, case, how, startup.built)
            return self._prepare_workload(wanted, case, how, startup.built)
        except BaseException as error:
            startup.error = error
            raise

    def loaded(self) -> Loaded:
        files = tuple(self._project.files())
        if self._startup is None or self._collection:
            return Loaded(files)
        return Loaded(
            files, self._startup.needed(), self._startup.useful(), self._startup.frameworks()
        )

    def sample(self, number: int) -> float:
        return sampling.rounded(self._time(number, time.perf_counter))

    def clocked(self) -> Clocked:
        readings = []

        def clock() -> float:
            readings.append((time.monotonic(), time.process_time(), timing.page_faults()))
            return readings[-1][0]

        self._time(1, clock)
        (start, cpu_before, faults_before), (end, cpu, faults) = readings
        return Clocked(start, end, cpu - cpu_before, faults - faults_before)

    def verify(self) -> None:
        if isinstance(self._subject, Subject):
            self._subject.verify()
        self._project.prove_origin()

    def finish(self) -> None:
        """Only another tool's benchmark has anything left to do, and it answers this itself."""

    def inspect(self, memo: Memo) -> Inspection:
        if not isinstance(self._subject, Subject):
            timed = self._subject and not self._subject.timed.unit
            return Inspection(probes.run(self._subject, {}, only=["work"]) if timed else {})
        known = dict(memo)
        metrics = probes.run(self._subject, known)
        return Inspection(metrics, probes.peak_rate(self._subject, known), known)

    def footprint(self) -> Footprint:
        assert self._subject
        held, before = plain.held(), self._project.held_before
        resident = None if held is None or before is None else max(held - before, 0)
        leak = plain.leak(self._subject.calls, self._subject.seconds)
        return Footprint(leak, resident, self._project.import_clock.seconds)

    def loop(self, seconds: float, fresh: bool) -> Loop:
        assert self._subject
        return plain.loop(self._subject.calls, seconds, fresh)

    def profile(self, how: Profiling) -> Profile:
        assert self._subject
        if self._profiler is None:
            spare = isinstance(self._subject, Subject) or math.isinf(self._subject.left)
            self._profiler = Profiler(self._project, self._subject.calls, spare, how.libraries)
        return self._profiler.profile(how)

    def save_weights(self, path: str) -> None:
        self._workload().save_weights(path)

    def answer(self, exact: bool, weights: str) -> Sketch:
        return self._workload().answer(exact, weights)

    def check(self, memo: Memo) -> Checked:
        if not isinstance(self._subject, Subject):
            return Checked((), ("a plain call has nothing to be held against",), None, Inspection())
        subject, known = self._subject, dict(memo)
        subject.step()
        if not subject.backend.may_recompile:
            self._guard.settle()
            subject.runtime.call_without_transfers(subject.step)
            self._guard.check()
        subject.verify()
        metrics = probes.run(subject, known, only=("graph_breaks", "syncs"))
        subject.step.close()
        step = subject.prepare(subject.case, dropout=False)
        arrays = {name: value.array for name, value in step.answer().items()}
        findings = list(Prover(subject.prepare, known).prove(subject.case, arrays))
        return Checked(
            wrong=tuple(str(finding) for finding in findings if finding.wrong),
            unchecked=tuple(finding.against for finding in findings if finding.error is None),
            worst=max((float(f.largest) for f in findings if f.error is not None), default=None),
            inspection=Inspection(metrics, memo=known),
            gradients=subject.count_gradients(arrays),
        )

    def _prepare_workload(
        self, wanted: Case, case: CaseSpec, how: Preparation, on_built: Callable[[], None]
    ) -> Prepared:
        subject = Subject(self._project, wanted, how.adjustments, renewable=how.plain)
        code = self._project.tree.digest if subject.custom else ""
        configured = subject.runtime.configure(case.device, code)
        sketch = subject.start(on_built, how.first)
        self._subject, threads = subject, subject.runtime.threads()
        if not case.device.is_gpu and threads not in (None, case.device.threads):
            raise Failure(
                f"{case.framework} computes on {threads} threads, "
                f"in a case labelled {case.device.threads}"
            )
        caveats = subject.caveats if how.first else ()
        guard = CompileGuard() if subject.backend.may_recompile else self._guard
        guard.settle()
        seconds, steady = subject.first_result, False
        if how.warm:
            seconds, steady = timing.warm(lambda: subject.time(1), case.device.is_gpu)
            steady = guard.settle() and steady
        subject.seconds = seconds
        found = self._prepared(case, how, seconds, steady, configured | subject.context)
        shared = how.first and subject.is_shared
        return replace(
            found, sketch=sketch, shared=shared, adjustments=subject.adjustments, caveats=caveats
        )

    def _prepare_call(
        self, call: Call, case: CaseSpec, how: Preparation, on_built: Callable[[], None]
    ) -> Prepared:
        started = time.perf_counter()
        timed = calls.timed(call, case.device)
        on_built()
        subject = calls.CallSubject(timed, time.perf_counter() - started)
        sketch = calls.sketch(subject.result) if how.first and not call.random else None
        caveats: tuple[str, ...] = ()
        if sketch:
            again = calls.sketch(calls.CallSubject(calls.timed(call, case.device)).result)
            if not again or answers.difference(sketch, again):
                sketch, caveats = (
                    None,
                    ("its result differs from one set-up to the next, so it is not compared",),
                )
        return replace(self._prepared_call(subject, case, how), sketch=sketch, caveats=caveats)

    def _run_existing(self, case: CaseSpec, how: Preparation) -> Any:
        """The benchmark answers `prepare` from inside itself, and returning answers `finish`."""
        collection, conversation, self._subject = self._collection, self._conversation, None
        assert collection and conversation
        served = False

        def serve(timed: Timed) -> tuple[Any, float]:
            nonlocal served
            subject, served = self._subject, True
            if isinstance(subject, calls.CallSubject):
                subject.take(timed)
            else:
                subject = calls.CallSubject(timed, time.perf_counter() - started)
                conversation.reply(self._prepared_call(subject, case, how))
            # It is only run again once a sample is wanted, or that would fall in the other's turn.
            while (request := conversation.next_request()) != "finish":
                if request in _REQUESTS_THAT_CALL and not subject.left:
                    break
                conversation.answer(self, self._project.failure)
            subject.finish()
            return subject.result, subject.seconds

        while True:
            started, served = time.perf_counter(), False
            collection.run(case, serve)
            if not served:
                raise Failure("the test never used its benchmark", "skip")
            if conversation.next_request() == "finish":
                return None

    def _prepared_call(
        self, subject: calls.CallSubject, case: CaseSpec, how: Preparation
    ) -> Prepared:
        self._project.prove_origin()
        self._subject, timed = subject, subject.timed
        steady = how.warm and subject.warm(case.device.is_gpu)
        found = self._prepared(case, how, subject.seconds, steady, self._project.context)
        return replace(found, overhead=subject.overhead, unit=timed.unit, repeats=timed.repeats)

    def _prepared(
        self, case: CaseSpec, how: Preparation, seconds: float, steady: bool, own: dict[str, str]
    ) -> Prepared:
        assert self._subject
        loaded = context.loaded() if how.packages else {}
        return Prepared(
            seconds,
            self._subject.first_result,
            steady,
            own | context.of_case(case),
            packages=loaded,
        )

    def _workload(self) -> Subject:
        if not isinstance(self._subject, Subject):
            raise Failure("a plain call has no other form")
        return self._subject

    def _time(self, number: int, clock: timing.Clock) -> float:
        assert self._subject
        seconds = self._subject.time(number, clock)
        self._guard.check()
        return seconds
