"""One workload as an asv timing benchmark.

asv's process only drives a worker, as `adbench run` does. Each call that asv times takes one
sample there, and moves the benchmark's `timer` on by the seconds per call that the worker saw.
"""

import atexit
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cache
from typing import Any

from asv_runner.benchmarks.mark import SkipNotImplemented

from adbench.asv_bridge import handover, lending
from adbench.measure import cores, figures, single, timing
from adbench.measure.cases.declaration import entries, workloads
from adbench.measure.cases.selection import runnable
from adbench.measure.process import Asked, Failure
from adbench.measure.side import Axes, Entry, Side
from adbench.measure.worker.discovery import missing_packages


@cache
def benchmark(suite: Any, method: str) -> Any:
    cases = {e.name: e for e in _entries(suite) if e.benchmark.endswith(f".{method}")}
    if not cases:
        return None
    session = _Session(handover.side(suite))

    def time_case(case: str) -> None:
        session.sample(cases[case])

    def setup(case: str) -> None:
        session.prepare(cases[case])  # asv calls this before every sample

    first = next(iter(cases.values()))
    vars(time_case).update(
        setup=setup,
        timer=lambda: session.clock,
        params=[list(cases)],
        param_names=["case"],
        pretty_name=str(workloads(suite)[first.workload][0]),
        version=first.version,
        number=1,
        rounds=1,
        warmup_time=0,
        repeat=(single.FEWEST, single.MOST, single.SECONDS),
        timeout=10 * session.side.timeout,  # the worker's own limit gives the better message
    )
    return time_case


@cache
def _entries(suite: Any) -> list[Entry]:
    side = handover.side(suite)
    declared = list(entries(suite, handover.matrix(), Axes(), timing.method(side.tune_malloc)))
    if handover.RUNNABLE not in os.environ:
        return runnable(side, declared, missing_packages())[0]
    usable = json.loads(os.environ[handover.RUNNABLE])
    return [entry for entry in declared if [entry.framework, entry.device] in usable]


class _Session:
    """The worker of the one case that an asv process runs."""

    def __init__(self, side: Side) -> None:
        self.side, self.clock = side, 0.0
        self._worker: Asked | None = None
        self._samples: list[float] = []

    def prepare(self, entry: Entry) -> None:
        if self._worker:
            return
        stack = ExitStack()
        atexit.register(stack.close)
        lease = stack.enter_context(cores.lease(entry.threads))
        self._worker = stack.enter_context(lending.borrowed(self.side, entry, lease.timing))
        with _reporting(entry):
            self._prepared = self._worker.ask("prepare", entry=asdict(entry))
        self._source = single.samples_of(self._worker, self._prepared)
        stack.callback(self._finish, entry)

    def sample(self, entry: Entry) -> None:
        samples, self._samples = self._samples, []  # a failure leaves none to report
        with _reporting(entry):
            samples.append(next(self._source))
        self._samples, self.clock = samples, self.clock + samples[-1]

    def _finish(self, entry: Entry) -> None:
        assert self._worker
        if self._samples:
            number = single.calls_per_sample(self._prepared)
            figure = figures.measured(entry, self.side, self._prepared, self._samples, number)
            figure = single.finish(self._worker, entry, figure, single.Peaks())
            handover.post(entry.name, replace(figure, samples=()))


@contextmanager
def _reporting(entry: Entry) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        handover.post(entry.name, figures.absent(entry, failure))
        if failure.status == "skipped":
            raise SkipNotImplemented(str(failure)) from None
        sys.exit(f"{entry.name}: {failure}")
