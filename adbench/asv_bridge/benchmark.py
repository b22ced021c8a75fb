"""One workload as an asv timing benchmark.

The case's samples are fetched in `setup`. Each call that asv then times moves the benchmark's
`timer` on by one of them.
"""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from asv_runner.benchmarks import benchmark_types
from asv_runner.benchmarks.mark import SkipNotImplemented
from asv_runner.benchmarks.time import TimeBenchmark

from adbench.asv_bridge import handover, measuring
from adbench.model import method
from adbench.model.cases import Axes, CaseSpec
from adbench.model.specs import Target
from adbench.sources import declaration, suites

_members = cache(declaration.members)


class _TimeBenchmark(TimeBenchmark):
    """asv also looks for `setup`, `teardown`, `repeat` and the like in a benchmark's class and
    module. In a suite those names are the user's own."""

    def __init__(self, name: str, func: Any, sources: list[Any]) -> None:
        super().__init__(name, func, [func] if func.__module__ == __name__ else sources)


benchmark_types.insert(0, _TimeBenchmark)


@cache
def benchmark(suite: Any, name: str) -> Any:
    cases = {case.name: case for case in _cases(suite) if case.benchmark.endswith(f".{name}")}
    if not cases:
        return None
    setup, first = handover.setup(suite), next(iter(cases.values()))
    clock, waiting = 0.0, list[float]()

    def measure(case: str) -> None:
        """asv calls this before every sample. It only wants more than there are if told to."""
        if not waiting:
            waiting.extend(_samples(Target(cases[case], setup)))
            vars(time_case)["repeat"] = len(waiting)

    def time_case(case: str) -> None:
        nonlocal clock
        clock += waiting.pop(0)

    vars(time_case).update(
        setup=measure,
        timer=lambda: clock,
        params=[list(cases)],
        param_names=["case"],
        pretty_name=str(_members(suite)[first.index]),
        version=first.version,
        number=1,
        rounds=1,
        warmup_time=0,
        timeout=10 * setup.timeout,  # the worker's own limit gives the better message
    )
    return time_case


@cache
def _cases(suite: Any) -> list[CaseSpec]:
    setup = handover.setup(suite)
    found = list(
        declaration.cases(suite, handover.matrix(), Axes(), method.name(setup.tune_malloc))
    )
    if handover.RUNNABLE not in os.environ:
        from adbench.engine.selection import runnable

        return runnable(setup, found, suites.missing_packages())[0]
    usable = json.loads(os.environ[handover.RUNNABLE])
    return [case for case in found if [case.framework, case.device.name] in usable]


def _samples(target: Target) -> Iterator[float]:
    figure = measuring.measure(target)
    handover.post(target.case.name, replace(figure, samples=()))
    if figure.status == "skipped":
        raise SkipNotImplemented(figure.reason)
    if figure.status == "failed":
        sys.exit(f"{target.case.name}: {figure.reason}")
    yield from figure.samples
