"""What a worker does when it is asked. It serves one case, and then ends."""

import importlib
import os
import platform
import re
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from adbench.backends.framework import FRAMEWORKS, Framework, NoGpu
from adbench.checks.agreement import Prover
from adbench.model import method, sampling
from adbench.model.api import Checked, Clocked, Inspection, Loaded, Memo, Preparation, Prepared
from adbench.model.cases import Axes, CaseSpec, Discovery
from adbench.model.failure import Failure
from adbench.model.sketches import Sketch
from adbench.sources import declaration, suites
from adbench.worker import probes, timing
from adbench.worker.compile_guard import CompileGuard
from adbench.worker.project import Project
from adbench.worker.startup import Startup
from adbench.worker.subject import Subject


def answer_requests(channel: Connection, runner: "Runner") -> None:
    with suppress(EOFError, OSError):
        while True:
            name, arguments = channel.recv()
            reply: tuple[Any, tuple[str, str] | None]
            try:
                reply = getattr(runner, name)(*arguments), None
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                failure = runner.failure(error)
                reply = None, (str(failure), failure.cause)
            channel.send(reply)


class Runner:
    """The `WorkerApi`, in the process that does the work."""

    def __init__(self, project: Project) -> None:
        self._project, self._guard = project, CompileGuard()
        self._startup: Startup | None = None

    def discover(self, matrix: str, axes: Axes) -> Discovery:
        project, notes = self._project, list[str]()
        project.opened.watch()
        found = suites.find(project.suite_module, notes)
        owners = suites.declared(found, project.place)
        cases = suites.selected(found, owners, matrix, axes, method.name(project.setup.tune_malloc))
        return Discovery(cases, list(owners), suites.missing_packages(), notes, _installed())

    def gpu(self, framework: str) -> str:
        return FRAMEWORKS[framework].runtime.gpu_name()

    def prepare(self, case: CaseSpec, how: Preparation) -> Prepared:
        project, framework = self._project, FRAMEWORKS[case.framework]
        if project.tree.broken:
            raise Failure(project.tree.broken)
        startup = self._startup = Startup(project, framework)
        if how.first:
            project.opened.watch()
        try:
            suite = getattr(project.suite_module(case.module), case.suite)
            subject = Subject(project, declaration.case_of(suite, case), how.adjustments)
            code = project.tree.digest if subject.custom else ""
            context = subject.runtime.configure(case.device, code)
            sketch = subject.start(startup.built, how.first)
        except BaseException as error:
            startup.error = error
            raise
        self._subject = subject
        if not case.device.is_gpu and subject.runtime.threads() not in (None, case.device.threads):
            raise Failure(
                f"{case.framework} computes on {subject.runtime.threads()} threads, "
                f"in a case labelled {case.device.threads}"
            )
        self._guard.settle()
        seconds, steady = subject.first_result, False
        if how.warm:
            with subject.step.mode():
                seconds, steady = timing.warm(subject.step.call, case.device.is_gpu)
            steady = self._guard.settle() and steady
        context |= _context(framework, case) | subject.context
        shared = how.first and subject.is_shared
        return Prepared(
            seconds, subject.first_result, steady, context, sketch, shared, subject.adjustments
        )

    def loaded(self) -> Loaded:
        if self._startup is None:
            return Loaded()
        return Loaded(tuple(self._project.files()), self._startup.needed(), self._startup.useful())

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
        self._subject.verify()
        self._project.prove_origin()

    def inspect(self, memo: Memo) -> Inspection:
        known = dict(memo)
        metrics = probes.run(self._subject, known)
        return Inspection(metrics, probes.peak_rate(self._subject, known), known)

    def save_weights(self, path: str) -> None:
        self._subject.save_weights(path)

    def answer(self, exact: bool, weights: str) -> Sketch:
        return self._subject.answer(exact, weights)

    def check(self, memo: Memo) -> Checked:
        subject, known = self._subject, dict(memo)
        subject.step()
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
        )

    def failure(self, error: BaseException) -> Failure:
        if isinstance(error, Failure):
            return error
        if type(error).__name__ == "Skip":  # or its twin, of the adbench under test
            return Failure(str(error), "skip")
        return Failure(str(error)) if isinstance(error, NoGpu) else self._project.failure(error)

    def _time(self, number: int, clock: timing.Clock) -> float:
        step = self._subject.step
        with step.mode():
            seconds = timing.sample(step.call, number, clock)
        self._guard.check()
        return seconds


def _context(framework: Framework, case: CaseSpec) -> dict[str, str]:
    context = {"python": platform.python_version()}
    for name in [*framework.libraries, "numpy"]:
        context[name] = str(importlib.import_module(name).__version__)
    if case.device.is_gpu:
        context |= {"gpu": framework.runtime.gpu_name(), "autotuning": "on"}
    if "OPENBLAS_CORETYPE" in os.environ:
        context["OPENBLAS_CORETYPE"] = os.environ["OPENBLAS_CORETYPE"]
    return context


def _installed() -> dict[str, str]:
    """From the names of the metadata folders, since reading their contents takes far longer."""
    found: dict[str, str] = {}
    for folder in filter(os.path.isdir, sys.path):
        for entry in os.listdir(folder):
            if named := re.fullmatch(r"([^-]+)-([^-]+)(-py.*)?\.(dist|egg)-info", entry):
                found.setdefault(named[1].lower(), named[2])
    return found | {"python": platform.python_version()}
