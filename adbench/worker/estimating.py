"""A worker that estimates a case's GPU memory, in place of preparing it to be timed."""

import asyncio
import inspect
import linecache
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from adbench.backends import seeds
from adbench.backends.framework import Estimator, Stack, Usage
from adbench.backends.step import Skip
from adbench.model.api import Preparation, Prepared
from adbench.model.cases import CaseSpec
from adbench.model.devices import GPU
from adbench.model.estimates import NAMES_CUDA, Estimate, Kind, MemoryBreakdown, Share
from adbench.model.failure import Failure
from adbench.model.profiles import Cost, Frame, Work
from adbench.model.reasons import Reason
from adbench.model.results import Figure
from adbench.sources.timed import Timed
from adbench.worker import calls, context, line_profile, probes
from adbench.worker.runner import Runner
from adbench.workloads import Call, Case
from adbench.workloads.serialization import to_plain

_MOST_POINTS, _MOST_LINES, _MOST_REMARKS = 400, 30, 3


class EstimatingRunner(Runner):
    def _prepare_workload(
        self, wanted: Case, case: CaseSpec, how: Preparation, on_built: Callable[[], None]
    ) -> Prepared:
        with self._naming_doubts():
            options = {"device": GPU.kind, "estimated": True}
            step = self._project.entry_point()(to_plain(wanted), options)
            if isinstance(step, str):
                raise Skip(step)
            on_built()
            return self._estimated(Timed(step.call, step.before, mode=step.mode), case, how)

    def _prepare_call(
        self, call: Call, case: CaseSpec, how: Preparation, on_built: Callable[[], None]
    ) -> Prepared:
        with self._naming_doubts():
            timed = calls.timed(call, GPU)
            on_built()
            return self._estimated(timed, case, how)

    def _run_existing(self, case: CaseSpec, how: Preparation) -> Any:
        """A benchmark never gets to its assertions, since it has no values to check."""
        collection, conversation = self._collection, self._conversation
        assert collection and conversation

        def serve(timed: Timed) -> Any:
            try:
                with self._naming_doubts():
                    conversation.reply(self._estimated(timed, case, how))
            except Exception as error:
                failure = self._project.failure(error)
                conversation.reply(None, (str(failure), failure.code))
            while True:
                conversation.answer(self, self._project.failure)

        seeds.reset_all()
        with self._naming_doubts():
            collection.run(case, serve)
        raise Failure("the test never used its benchmark", Reason.SKIPPED)

    def _estimated(self, timed: Timed, case: CaseSpec, how: Preparation) -> Prepared:
        estimator = self._project.estimator
        if timed.unit or timed.elsewhere:
            raise Failure("it is not a call that can be repeated here", Reason.NOT_ESTIMATED)
        if estimator is None and "jax" in sys.modules:
            raise _without_torch()
        if estimator is None:  # the call itself may import torch
            with _round(timed) as call:
                call()
            if (estimator := self._project.estimator) is None:
                raise _without_torch()
        with _round(timed) as call:
            if not estimator.first_call(call, NAMES_CUDA in how.adjustments):
                raise Failure(code=Reason.NAMES_CUDA)
        self._project.observer.stop()  # whose frames would keep tensors alive
        with _round(timed) as call:
            usage = estimator.second_call(call)
        self._project.prove_origin()
        if estimator.has_run_compiled_code():
            raise Failure(Reason.NOT_ESTIMATED.text, Reason.NOT_ESTIMATED)
        if not estimator.has_run_operators():
            raise _without_torch()
        return Prepared(0, 0, identity=timed.identity, estimate=self._told(estimator, usage, case))

    @contextmanager
    def _naming_doubts(self) -> Iterator[None]:
        """An error that follows a made-up value may be no fault of the project's."""
        try:
            yield
        except Exception as error:
            estimator, failure = self._project.estimator, self._project.failure(error)
            if estimator and failure.code == Reason.ERROR and estimator.doubts():
                told = f"{self._doubts(estimator)}, and then it raised {failure}"
                raise Failure(told, Reason.UNKNOWN_VALUES) from None
            raise

    def _told(self, estimator: Estimator, usage: Usage, case: CaseSpec) -> Estimate:
        project, doubts = self._project, self._doubts(estimator)
        assumed = [f"it assumes that {what}" for what in self._placed(usage.assumptions)]
        assumed += ["it leaves out what JAX holds"] if _has_started_jax() else []
        remarks = "; ".join(filter(None, [doubts, *assumed]))
        peak = Figure(
            max(usage.levels),
            "bytes",
            exact=True,
            estimated=True,
            reason=remarks,
            code=Reason.UNKNOWN_VALUES if doubts else None,
            version=case.version,
            context=context.of_case(case),
            metrics={
                **probes.of_counts(usage.counts),
                "syncs": probes.with_sites(usage.syncs, project),
                "copies": probes.with_sites(usage.copies, project),
            },
        )
        costs = ((Work("memory"), each.stack, Cost(0, each.size)) for each in usage.held)
        note = f"{remarks[0].upper()}{remarks[1:]}." if remarks else ""
        return Estimate(
            peak,
            line_profile.of_stacks(project, costs),
            replace(self._breakdown(usage), note=note),
            usage.counts_everything,
        )

    def _breakdown(self, usage: Usage) -> MemoryBreakdown:
        kinds, layers, lines = dict.fromkeys(Kind, 0), Counter[str](), Counter[tuple[str, int]]()
        innermost = cache(self._innermost)
        for each in usage.held:
            kinds[each.kind] += each.size
            if each.layer is not None:
                layers[each.layer] += each.size
            if each.stack:
                lines[innermost(each.stack)[:2]] += each.size
        step = -(-len(usage.levels) // _MOST_POINTS)
        return MemoryBreakdown(
            {str(kind): size for kind, size in sorted(kinds.items(), key=lambda item: -item[1])},
            tuple(Share(name, size, usage.classes[name]) for name, size in layers.most_common()),
            tuple(
                Share(self._project.place(*line), size, linecache.getline(*line).strip()[:200])
                for line, size in lines.most_common(_MOST_LINES)
            ),
            tuple(max(usage.levels[i : i + step]) for i in range(0, len(usage.levels), step)),
        )

    def _doubts(self, estimator: Estimator) -> str:
        found = [
            (f"{what} depends on values that were not computed", at)
            for what, at in estimator.doubts()
        ]
        return "; ".join(self._placed(found))

    def _placed(self, remarks: Sequence[tuple[str, Stack]]) -> list[str]:
        places: dict[str, dict[str, None]] = {}
        for what, stack in remarks:
            own = places.setdefault(what, {})
            own |= {self._project.place(*self._innermost(stack)[:2]): None} if stack else {}
        return [
            f"{what} (at {', '.join(list(own)[:_MOST_REMARKS])})" if own else what
            for what, own in places.items()
        ]

    def _innermost(self, stack: Stack) -> Frame:
        """Of the project, or else of any library but torch."""
        return next((f for f in stack if self._project.source_file(f.file)), stack[0])


@contextmanager
def _round(timed: Timed) -> Iterator[Callable[[], None]]:
    def call() -> None:
        if inspect.iscoroutine(result := timed.call()):
            result = asyncio.run(result)
        if reason := calls.never_ran(result):
            raise Failure(reason)

    with timed.mode():
        if timed.before:
            timed.before()
        yield call
        if timed.after:
            timed.after()


def _has_started_jax() -> bool:
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(bridge and bridge.backends_are_initialized())


def _without_torch() -> Failure:
    what = "it uses JAX" if "jax" in sys.modules else "it runs no torch operator"
    return Failure(f"{what}, and only torch's memory can be estimated", Reason.NOT_ESTIMATED)
