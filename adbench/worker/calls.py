"""A `Call` as something to time, and any plain call's result as an answer."""

import inspect
from collections.abc import Callable
from typing import Any

from adbench.answers import reading
from adbench.backends import seeds, step
from adbench.backends.framework import imported_runtimes
from adbench.model.answers import Answer
from adbench.model.devices import Device
from adbench.model.failure import Failure
from adbench.sources.timed import Timed
from adbench.workloads import Call


def timed(call: Call, device: Device) -> Timed:
    def build() -> Callable[[], Any]:
        seeds.reset_all()
        try:
            return step.build(call.setup, device.kind, **call.parameters)
        except TypeError as error:
            if not str(error).startswith("the factory returned"):
                raise
            returned = str(error).removeprefix("the factory ").partition(",")[0]
            raise Failure(
                f"the setup of {call.name} {returned}: return a function with no arguments"
            ) from None

    function = build()
    if not call.fresh:
        return Timed(function)
    current = [function]
    return Timed(lambda: current[0](), before=lambda: current.__setitem__(0, build()))


def answer(result: Any, folder: str, root: str = "") -> Answer:
    runtimes = imported_runtimes()

    def to_value(part: Any) -> step.Value | None:
        return next(filter(None, (runtime.value(part) for runtime in runtimes)), None)

    return reading.of_result(result, folder, to_value, root)


def never_ran(result: Any) -> str:
    """Why the work that a call stands for is outside its time, if it is."""
    is_lazy = (
        inspect.isgenerator(result) or inspect.isasyncgen(result) or type(result) in (map, filter)
    )
    return "it returns a generator, whose body is never run: have it use that up" if is_lazy else ""
