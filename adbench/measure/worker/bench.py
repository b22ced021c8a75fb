"""What a worker can be asked to do. It holds one prepared case at a time."""

import functools
import gc
import importlib
import inspect
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from adbench.backends import BACKENDS
from adbench.backends.step import Step, Value
from adbench.checks import CheckFailed, answers, distance, hardware, memory, sanity
from adbench.checks.agreement import Prover
from adbench.checks.compile_guard import CompileGuard
from adbench.measure import timing
from adbench.measure.cases.declaration import case_of
from adbench.measure.side import Axes, Entry
from adbench.measure.worker.discovery import discover
from adbench.measure.worker.project import Project
from adbench.workloads import Case, Custom


@dataclass
class _Prepared:
    entry: Entry
    case: Case
    step: Step
    guard: CompileGuard
    graph_breaks: int | None = None


class Bench:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._prover = Prover(project.prepare)
        self._current: _Prepared | None = None
        self._audits: dict[Case, list[dict[str, str]]] = {}

    def discover(self, matrix: str, axes: dict[str, Any]) -> dict[str, Any]:
        return discover(self._project, matrix, Axes(**axes))

    def gpu(self, framework: str) -> str:
        return hardware.gpu_name(framework)

    def preload(self, modules: list[str]) -> None:
        """Imports, and hides all that is alive from the collector, which would walk it often."""
        gc.disable()
        try:
            for name in modules:
                importlib.import_module(name)
        finally:
            gc.freeze()
            gc.enable()

    def prepare(
        self, entry: dict[str, Any], sketch: bool = False, warm: bool = True
    ) -> dict[str, Any]:
        """Builds, compiles, checks and warms a case. Unwarmed, "seconds" is an upper bound."""
        known = Entry(**entry)
        case = self._load(known)
        built: list[Any] = []
        started = time.perf_counter()
        current, values = self._first_call(known, case, _watched(case, built.append))
        reply: dict[str, Any] = {"first_result": time.perf_counter() - started}
        model = case.workload.model
        if sketch and not (isinstance(model, Custom) and model.random):
            reply["sketch"] = answers.sketch(self._without_dropout(current, values))
            reply["tolerance"] = distance.tolerance(case)
        del values
        current.guard.settle()
        reply |= {"seconds": reply["first_result"], "steady": False}
        if warm:
            with current.step.mode():
                seconds, steady = timing.warm(current.step.call, gpu=case.device == "cuda")
            reply |= {"seconds": seconds, "steady": current.guard.settle() and steady}
        shared = bool(built) and not self._is_projects(built[0])
        return reply | {"context": self._context(known), "shared": shared}

    def sample(self, number: int) -> float:
        return timing.rounded(self._time(number, time.perf_counter))

    def clocked(self) -> tuple[float, float, float, int]:
        """One call's start, end, CPU time and page faults, for a driver that pauses it often."""
        readings = []

        def clock() -> float:
            readings.append((time.monotonic(), time.process_time(), timing.page_faults()))
            return readings[-1][0]

        self._time(1, clock)
        (start, cpu_before, faults_before), (end, cpu, faults) = readings
        return start, end, cpu - cpu_before, faults - faults_before

    def inspect(self) -> dict[str, Any]:
        """The prepared case's other figures. Asked for once its timing is over."""
        assert self._current
        entry, case, step = self._current.entry, self._current.case, self._current.step
        figures: dict[str, Any] = {"graph_breaks": self._current.graph_breaks}
        # A model that these probes cannot follow still has its time.
        with _optional(figures, "memory"):
            figures |= memory.peaks(step, entry.framework, case.device)
        if entry.framework == "torch":
            with _optional(figures, "stalls"):
                figures["stalls"] = self._audit(case)
        return figures

    def check(self, entry: dict[str, Any]) -> dict[str, Any]:
        known = Entry(**entry)
        case = self._load(known)
        current, values = self._first_call(known, case, case)
        current.step()
        current.guard.settle()
        with _no_transfers(known.framework):
            current.step()
        current.guard.check()
        reply: dict[str, Any] = {"graph_breaks": current.graph_breaks}
        if known.framework == "torch":
            with _optional(reply, "stalls"):
                reply["stalls"] = self._audit(case)
        values = self._without_dropout(current, values)
        model = case.workload.model
        if known.first and isinstance(model, Custom) and not model.random:
            reply["has_weights"] = current.step.has_weights
            reply |= {"sketch": answers.sketch(values), "tolerance": distance.tolerance(case)}
        arrays = {name: value.array for name, value in values.items()}
        return reply | {"findings": list(self._prover.prove(case, arrays))}

    def peak(self, framework: str, device: str, dtype: str) -> float:
        """The best rate of a large matrix product, in operations a second."""
        return _peak(framework, device, dtype)

    def release(self) -> None:
        if self._current:
            self._current.step.close()
            self._current = None

    def _time(self, number: int, clock: timing.Clock) -> float:
        assert self._current
        with self._current.step.mode():
            seconds = timing.sample(self._current.step.call, number, clock)
        self._current.guard.check()
        return seconds

    def _load(self, entry: Entry) -> Case:
        """Forgets the last case, and imports what this one needs."""
        self.release()
        if self._project.tree.broken:
            raise CheckFailed(self._project.tree.broken)
        gc.collect()
        self.preload(BACKENDS[entry.backend].imports(entry.pass_)[:1])
        return case_of(getattr(self._project.suite_module(entry.module), entry.suite), entry)

    def _first_call(
        self, entry: Entry, case: Case, to_build: Case
    ) -> tuple[_Prepared, dict[str, Value]]:
        step = self._project.prepare(to_build)
        current = self._current = _Prepared(entry, case, step, CompileGuard(case))
        values = step.answer()
        current.graph_breaks = current.guard.prove_compiled()
        self._project.prove_origin()
        sanity.check_values(case, values)
        if case.device != "cuda":
            sanity.check_threads(entry.framework, entry.threads)
        return current, values

    def _without_dropout(self, current: _Prepared, values: dict[str, Value]) -> dict[str, Value]:
        if not current.step.is_random():
            return values
        return self._project.prepare(current.case, dropout=False).answer()

    def _audit(self, case: Case) -> list[dict[str, str]]:
        from adbench.checks import syncs

        key = replace(case, backend="torch.eager", workload=case.workload.smallest())
        if key not in self._audits:
            self._audits[key] = [
                {"kind": kind, "what": what, "place": self._project.place(file, line)}
                for kind, what, file, line in syncs.audit(case, self._project.prepare)
            ]
        return self._audits[key]

    def _is_projects(self, model: Any) -> bool:
        """False for a model that both sides of a comparison get from the same place."""
        definition = model if inspect.isroutine(model) else type(model)
        in_suites = definition.__module__.partition(".")[0] == self._project.suites.name
        return self._project.in_use and not in_suites

    def _context(self, entry: Entry) -> dict[str, str]:
        libraries = {"torch": ["torch"], "jax": ["jax", "jaxlib", "flax"]}.get(entry.framework, [])
        context = {"python": platform.python_version()}
        for name in [*libraries, "numpy"]:
            context[name] = str(importlib.import_module(name).__version__)
        if entry.device == "cuda":
            context |= {"gpu": hardware.gpu_name(entry.framework), "autotuning": "on"}
        if "OPENBLAS_CORETYPE" in os.environ:
            context["OPENBLAS_CORETYPE"] = os.environ["OPENBLAS_CORETYPE"]
        return context


@functools.cache
def _peak(framework: str, device: str, dtype: str) -> float:
    size = 8192 if device == "cuda" else 1024
    product = hardware.matrix_product(framework, device, dtype, size)
    return 2 * size**3 / min(timing.sample(product, 1) for _ in range(8))


def _watched(case: Case, see: Callable[[Any], None]) -> Case:
    """The same case, with factories that show what they build."""
    model = case.workload.model
    if not isinstance(model, Custom):
        return case

    def watch(factory: Any) -> Any:
        @functools.wraps(factory, updated=())
        def build(**keywords: Any) -> Any:
            see(built := factory(**keywords))
            return built

        return build

    factories = {framework: watch(getattr(model, framework)) for framework in model.frameworks}
    return replace(case, workload=case.workload.with_model(replace(model, **factories)))


@contextmanager
def _optional(figures: dict[str, Any], name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        figures.setdefault("unknown", {})[name] = f"{type(error).__name__}: {cause}"


def _no_transfers(framework: str) -> Any:
    return sys.modules["jax"].transfer_guard("disallow") if framework == "jax" else nullcontext()
