"""A `Call` as something to time, and any plain call's result as an answer."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from adbench.backends import seeds, step
from adbench.backends.framework import FRAMEWORKS, imported_runtimes
from adbench.checks import answers, results
from adbench.model.devices import Device
from adbench.model.failure import Failure
from adbench.model.sketches import Sketch, Tolerance
from adbench.sources.timed import Timed
from adbench.workloads import Call


def timed(call: Call, device: Device) -> Timed:
    def build() -> Callable[[], Any]:
        seeds.reset()
        for runtime in imported_runtimes():
            runtime.seed()
        try:
            return step.build(call.setup, device.kind, **call.parameters)
        except TypeError as error:
            if not str(error).startswith("the factory returned"):
                raise
            returned = str(error).removeprefix("the factory ").partition(",")[0]
            raise Failure(
                f"the setup of {call.name} {returned}: return a function with no arguments"
            ) from None

    known = set(sys.modules) & FRAMEWORKS.keys()
    function = build()
    if known != set(sys.modules) & FRAMEWORKS.keys():  # its framework had not been seeded yet
        function = build()
    if not call.fresh:
        return Timed(function)
    current = [function]
    return Timed(lambda: current[0](), before=lambda: current.__setitem__(0, build()))


def sketch(result: Any, root: str = "") -> Sketch | None:
    """None for a call that returns nothing. No result is strange enough to fail its case."""
    if result is None:
        return None
    runtimes = imported_runtimes()
    try:
        read = results.Reading(
            result, lambda x: next(filter(None, (r.value(x) for r in runtimes)), None), root
        )
        found = answers.sketch(read.values, read.tolerance, {})
    except Exception as error:
        return Sketch(
            {}, Tolerance(0, 0), passed_over=f"something that raised {type(error).__name__}"
        )
    return replace(found, passed_over=read.passed_over)


def never_ran(result: Any) -> str:
    """Why the work that a call stands for is outside its time, if it is."""
    is_lazy = (
        inspect.isgenerator(result) or inspect.isasyncgen(result) or type(result) in (map, filter)
    )
    return "it returns a generator, whose body is never run: have it use that up" if is_lazy else ""


def agree(one: Sketch | None, other: Sketch | None) -> bool:
    return bool(one and other and not answers.difference(one, other))
