"""Turns what a worker says about a case into the figure that is stored."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from adbench.engine import resources
from adbench.model import method
from adbench.model.api import Prepared
from adbench.model.cases import CaseSpec
from adbench.model.failure import Failure
from adbench.model.reasons import Reason
from adbench.model.results import Figure
from adbench.model.specs import Target
from adbench.results import units
from adbench.system import machine


def measured(target: Target, prepared: Prepared, samples: Sequence[float], number: int) -> Figure:
    case = target.case
    context = {
        **prepared.context,
        "cpu": machine.cpu(),
        "cores": str(case.device.threads),
        "pinned": "yes" if resources.CAN_PIN else "no",
        **({"precision": case.dtype} if case.dtype else {}),
        "method": method.name(target.setup.tune_malloc),
    }
    own = units.normalised(1, prepared.unit or "seconds")
    return Figure(
        unit=own.unit,
        higher_is_better=own.higher_is_better,
        value=statistics.median(samples) if samples else None,
        samples=tuple(samples),
        number=number,
        version=case.version,
        benchmark=case.benchmark,
        context=context,
    )


def stated(target: Target, prepared: Prepared) -> Figure:
    """The figure of a benchmark that gives its own, once."""
    value = units.normalised(prepared.seconds, prepared.unit or "seconds").value or 0
    figure = replace(measured(target, prepared, [value], 1), exact=value == 0)
    return (
        figure
        if figure.usable
        else absent(target.case, Failure(f"{value:g} has no ratio", Reason.SKIPPED))
    )


def differing(base: Prepared, head: Prepared) -> tuple[str, ...]:
    """The packages that both sides have loaded, in different versions."""
    return tuple(name for name, own in head.packages.items() if base.packages.get(name, own) != own)


def settings(base: Prepared, head: Prepared) -> dict[str, tuple[str, str]]:
    """Those that the sides have set differently."""
    both = {key: (base.settings.get(key, now), now) for key, now in head.settings.items()}
    return {key: values for key, values in both.items() if values[0] != values[1]}


def absent(case: CaseSpec, failure: Failure) -> Figure:
    return Figure(
        status=failure.status,
        reason=str(failure),
        code=failure.code,
        version=case.version,
        benchmark=case.benchmark,
    )


def rates(case: CaseSpec, seconds: float, peak: float | None) -> dict[str, Figure]:
    """A built-in model's speed, and its share of the machine's matrix-multiply peak."""
    if not case.flops:
        return {}
    rate = case.flops / seconds
    found = {"gflops": Figure(rate / 1e9, "GFLOP/s", higher_is_better=True, derived=True)}
    if peak:
        found["peak_share"] = Figure(rate / peak, "share", higher_is_better=True, derived=True)
    return found
