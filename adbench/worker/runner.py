"""A worker that prepares one case, and then times, inspects or profiles it as it is asked."""

import math
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from adbench.answers import comparison
from adbench.backends import seeds
from adbench.backends.framework import FRAMEWORKS, imported_runtimes, keep_origins
from adbench.model import sampling
from adbench.model.answers import Answer
from adbench.model.api import (
    Checked,
    Computed,
    Conditions,
    ForPair,
    Inspection,
    Loaded,
    Memo,
    Preparation,
    Prepared,
)
from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.model.profiles import Footprint, Layer, Loop, Profile, Profiling
from adbench.model.reasons import Reason
from adbench.model.specs import Preload
from adbench.sources import declaration
from adbench.sources.timed import Collection, Elsewhere, Timed
from adbench.worker import (
    calls,
    checking,
    context,
    cuda,
    heap,
    memory,
    ordinary,
    probes,
    settings,
    timing,
)
from adbench.worker.compile_guard import CompileGuard
from adbench.worker.compiling import CompileWatch
from adbench.worker.conversation import Conversation
from adbench.worker.profiling import LayerMarks, Profiler
from adbench.worker.project import Project
from adbench.worker.startup import Startup
from adbench.worker.subject import Subject
from adbench.worker.timing import REAL
from adbench.worker.workload import Built
from adbench.workloads import Call, Case

_SLOWEST_SECOND_ANSWER = 0.25  # seconds of a call
_REQUESTS_THAT_CALL = {
    *("sample", "computed", "inspect", "footprint", "loop"),
    *("profile", "profile_of", "find_layers"),
}


class Runner:
    """The `RunnerApi`, in the process that does the work."""

    _subject: Subject

    def __init__(
        self,
        project: Project,
        collection: Collection | None = None,
        conversation: Conversation | None = None,
    ) -> None:
        self._project, self._collection, self._conversation = project, collection, conversation
        self._guard, self._compilers = CompileGuard(), CompileWatch(project)
        self._layers: LayerMarks | None = None
        self._startup: Startup | None = None
        self._built: Built | None = None
        self._elsewhere: Elsewhere | None = None
        self._profiler: Profiler | None = None
        self._answers_folder, self._is_whole_test = "", False
        self._variables_set: set[str] = set()  # by another tool's benchmark, as it runs
        self._first_answer: Answer | None = None  # of a plain call

    def prepare(self, case: CaseSpec, how: Preparation) -> Prepared:
        project, self._profiler = self._project, None
        self._answers_folder, self._first_answer = how.answers, None
        self._is_whole_test = case.is_whole_test
        if project.tree.broken:
            raise Failure(project.tree.broken)
        if project.setup.traces:  # again, in a process that is kept for its fixtures
            project.observer.follow()
        if how.first or how.observed:
            project.observer.watch()
            project.observer.in_case = True
        if how.ordinary:
            heap.shuffle()
        elif project.setup.tune_malloc and case.is_timed and case.traits.is_collected:
            heap.settle()
        elif project.setup.tune_malloc and case.is_timed:
            heap.hold_steady()
            if isinstance(how, ForPair) and how.huge_pages:
                heap.use_huge_pages()
        if how.needs_origins:
            keep_origins()
        self._compilers.begin(how)
        if case.traits.is_collected:
            project.observer.on_variable = self._variables_set.add
            return self._run_existing(case, how)
        seeds.watch()
        startup = self._startup = Startup(project, FRAMEWORKS[case.framework])
        try:
            if not case.traits.is_workload:
                project.configure_on_import(case.device, how.ordinary, seeded=True)
            suite = getattr(project.suite_module(case.module), case.suite)
            startup.suite_loaded()
            if isinstance(wanted := declaration.case_of(suite, case), Call):
                return self._prepare_call(wanted, case, how, startup.built)
            return self._prepare_workload(wanted, case, how, startup.built)
        except BaseException as error:
            startup.error = error
            raise

    def loaded(self) -> Loaded:
        project, startup = self._project, self._startup
        if self._elsewhere:
            return self._elsewhere.loaded()
        used = Loaded(
            tuple(project.files()),
            modules=project.library_modules(),
            has_children=project.observer.has_children,
            traced=project.traced(),
            uses_gpu=cuda.is_started(),
        )
        if startup is None:
            names = sorted(n for n in self._variables_set if n.endswith("_NUM_THREADS"))
            pools = tuple((name, os.environ[name]) for name in names if name in os.environ)
            used = replace(used, own_order=Preload(pools=pools))
            return replace(
                used, needed=Preload(is_first=True) if project.imports.shadowed() else None
            )
        used = replace(used, own_order=startup.own_order())
        return replace(
            used, needed=startup.needed(), useful=startup.useful(), frameworks=startup.frameworks()
        )

    def sample(self, number: int) -> float:
        seconds = self._subject.sample(number)
        self._guard.check()
        if seconds <= 0:
            raise Failure("its timer did not move during a sample: give it a finer one")
        return sampling.rounded(seconds)

    def computed(self) -> Computed:
        before, seconds = timing.page_faults(), self._subject.sample(1, REAL.process_time)
        self._guard.check()
        return Computed(sampling.rounded(seconds), timing.page_faults() - before)

    def verify(self) -> str | None:
        drift = self._built.verify() if self._built else None
        if first := self._first_answer:
            last = self._answer(self._subject.once_more(), self._subject.timed)
            drift = comparison.difference(first, last) or ""
            os.unlink(last.file)
        self._project.prove_origin()
        return drift

    def finish(self) -> bool:
        """Only another tool's benchmark has anything left to do, and it answers this itself."""
        return False

    def inspect(self, memo: Memo) -> Inspection:
        if self._elsewhere:
            return Inspection({"memory": self._elsewhere.memory()})
        if self._subject.timed.unit or self._is_whole_test:
            return Inspection()
        metrics = probes.run(self._probed(known := dict(memo)))
        peak = probes.peak_rate(self._built, known) if self._built else None
        attention = known.pop(probes.ATTENTION, frozenset())
        return Inspection(metrics, peak, known, attention)

    def footprint(self) -> Footprint:
        held, before = ordinary.held(), self._project.held_before
        resident = None if held is None or before is None else max(held - before, 0)
        pools = (
            (n, each.runtime.threads()) for n, each in FRAMEWORKS.items() if sys.modules.get(n)
        )
        threads = {name: count for name, count in pools if count}
        importing = self._project.import_clock.seconds
        grown = ordinary.growth(self._subject)
        return replace(grown, resident=resident, importing=importing, threads=threads)

    def loop(self, seconds: float, fresh: bool) -> Loop:
        # The heap of a confined worker is mostly the tests that pytest has collected.
        if not self._project.confinement:
            settings.unfreeze()
        return ordinary.loop(self._subject, seconds, fresh)

    def profile(self, how: Profiling) -> Profile:
        if self._elsewhere:
            return self._elsewhere.profile()
        if not self._profiler:
            self._profiler = Profiler(self._project, self._subject, how.libraries, self._layers)
        return self._profiler.profile(how)

    def profile_of(self, figure: str) -> Profile:
        if self._elsewhere:
            return self._elsewhere.profile(figure)
        # XLA allocates for a whole program at once, and only the program says which line needs it.
        is_in_xla = "jax" in sys.modules and self._compilers.log.count
        if figure == "memory" and not (is_in_xla and self._compilers.has_sizes):
            return memory.profile(self._subject, self._project)
        return self._compilers.profile(figure)

    def find_layers(self) -> dict[str, Layer]:
        if self._elsewhere:
            return {}
        marks, call = LayerMarks(), lambda: self._subject.time(1) if self._subject.left else None
        found = {k: n for r in imported_runtimes() for k, n in r.find_layers(call, marks).items()}
        self._layers, self._profiler = marks if found else None, None
        return found

    def save_weights(self, path: str) -> None:
        self._workload().save_weights(path)

    def answer(self, exact: bool, weights: str) -> Answer:
        return self._workload().answer(exact, weights)

    def check(self, memo: Memo) -> Checked:
        if not (built := self._built):
            return Checked(
                (), ("a Call has no reference to be checked against",), None, Inspection()
            )
        return checking.check(built, self._guard, self._probed(dict(memo)))

    def _prepare_workload(
        self, wanted: Case, case: CaseSpec, how: Preparation, on_built: Callable[[], None]
    ) -> Prepared:
        built = Built(
            self._project,
            wanted,
            how.adjustments,
            how.ordinary or how.is_probed,
            how.alike,
            how.answers,
        )
        code = self._project.tree.digest if built.custom else ""
        configured = built.runtime.configure(case.device, code, how.ordinary)
        answer = built.start(on_built, how.first, self._compilers)
        self._built, threads = built, built.runtime.threads()
        if not (case.device.is_gpu or how.ordinary) and threads not in (None, case.device.threads):
            raise Failure(
                f"{case.framework} computes on {threads} threads, "
                f"in a case labelled {case.device.threads}"
            )
        caveats = built.caveats if how.first else ()
        guard = CompileGuard() if built.backend.may_recompile else self._guard
        guard.settle()
        subject = Subject(built.timed(), built.first_result)
        found = self._ready(subject, case, how, configured | built.context)
        return replace(
            found,
            steady=guard.settle() and found.steady,
            answers=(answer,) if answer else (),
            shared=how.first and built.is_shared,
            adjustments=built.adjustments,
            caveats=(*caveats, *found.caveats),
        )

    def _prepare_call(
        self, call: Call, case: CaseSpec, how: Preparation, on_built: Callable[[], None]
    ) -> Prepared:
        started = REAL.perf_counter()
        subject = Subject(calls.timed(call, case.device), REAL.perf_counter() - started)
        on_built()
        self._first_call(subject)
        if reason := calls.never_ran(subject.result):
            raise Failure(reason)
        answers = () if call.random else self._first_answers(subject)
        self._project.prove_origin()
        return replace(self._ready(subject, case, how, self._project.context), answers=answers)

    def _first_call(self, subject: Subject) -> None:
        self._compilers.end_set_up()
        subject.begin()
        self._compilers.note_first_result()

    def _probed(self, memo: dict[str, Any]) -> probes.Probed:
        return probes.Probed(self._subject, self._built, memo, self._project, self._compilers.log)

    def _first_answers(self, subject: Subject) -> tuple[Answer, ...]:
        """The second call's too, which shows a wrong update of whatever state the call has."""
        timed = subject.timed
        if not self._answers_folder or timed.unit:
            return ()
        first = self._first_answer = self._answer(subject.result, timed)
        if timed.only_sample or math.isfinite(timed.rounds):  # its own tool counts the calls
            return (first,)
        if subject.seconds > _SLOWEST_SECOND_ANSWER and not self._guard.has_compiled():
            return (first,)
        return first, self._answer(subject.once_more(), timed)

    def _answer(self, result: Any, timed: Timed) -> Answer:
        given = timed.arguments() if timed.arguments else {}
        with self._project.observer.unwatched():
            return calls.answer(result, self._answers_folder, self._project.tree.root, given)

    def _run_existing(self, case: CaseSpec, how: Preparation) -> Any:
        """The benchmark answers `prepare` from inside itself, and returning answers `finish`."""
        collection, conversation, runs = self._collection, self._conversation, 0
        assert collection and conversation

        def serve(timed: Timed) -> tuple[Any, float]:
            nonlocal runs
            runs, self._elsewhere = runs + 1, timed.elsewhere
            if runs > 1:
                self._subject.take(timed)
            else:
                subject = Subject(timed, REAL.perf_counter() - started)
                self._first_call(subject)
                self._project.prove_origin()
                answers = self._first_answers(subject)
                caveats = tuple(filter(None, [calls.never_ran(subject.result)]))
                found = self._ready(subject, case, how, self._project.context)
                conversation.reply(replace(found, answers=answers, caveats=caveats + found.caveats))
            # The benchmark is run again only once a sample is wanted, or that would disturb the
            # other side's sample.
            while (request := conversation.next_request()) != "finish":
                if request in _REQUESTS_THAT_CALL and not self._subject.left:
                    break
                conversation.answer(self, self._project.failure)
            self._subject.finish()
            return self._subject.result, self._subject.seconds

        while True:
            started, before = REAL.perf_counter(), runs
            collection.run(case, serve)
            if runs == before:
                raise Failure("the test never used its benchmark", Reason.SKIPPED)
            if conversation.next_request() == "finish":
                break
        if not (keep := collection.is_worth_keeping()):
            collection.tear_down()
        return keep

    def _ready(
        self, subject: Subject, case: CaseSpec, how: Preparation, own: dict[str, str]
    ) -> Prepared:
        subject.flushes = self._project.setup.flush_l2 and cuda.is_started()
        is_plain_call, remarks = not (self._built or case.is_whole_test), list[str]()
        if how.first and is_plain_call:
            keeps_state = bool(case.call and case.call.keeps_state)
            remarks = calls.settle(subject, self._compilers.log, keeps_state)
        compiling = None if case.is_whole_test else self._compilers.summary(is_plain_call)
        compiling_found = self._elsewhere.compiling(how) if self._elsewhere else compiling
        self._compilers.log.reads_programs = False
        if how.observed and self._project.observer.is_following:
            calls.make_a_few(subject)
            self._project.observer.stop()
        self._subject, found = subject, subject.ready(how.warm, case.device.is_gpu)
        own = own | context.of_case(case) | ({"l2": "flushed"} if subject.flushes else {})
        own |= {"accelerator": subject.accelerator} if subject.accelerator else {}
        if problem := self._compilers.log.problem:
            remarks.append(
                f"compiling cannot be measured with this framework's release ({problem})"
            )
        caveats = settings.caveats() + self._guard.caveats + remarks if how.first else []
        modules = self._elsewhere.loaded().modules if self._elsewhere else sys.modules.keys()
        loaded = context.holding(modules - {*self._project.tree.packages}) if how.packages else {}
        overridden = dict(self._built.step.overridden) if self._built else {}
        state = settings.current() | overridden if how.first or how.needs_origins else {}
        found = replace(found, caveats=tuple(caveats), autotunes=settings.autotunes())
        found = replace(found, importing=self._project.import_clock.seconds)
        if how.is_probed:
            own_state = settings.current(), self._project.variables_set(), threading.active_count()
            has_children = self._project.observer.has_children
            found = replace(found, conditions=Conditions(*own_state, has_children))
        return replace(
            found, context=own, packages=loaded, settings=state, compiling=compiling_found
        )

    def _workload(self) -> Built:
        if not self._built:
            raise Failure("a plain call has no other form")
        return self._built
