"""A suite's declaration, and the cases that follow from it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from adbench.backends import BACKENDS, CORE
from adbench.backends.step import wants_device
from adbench.model import names
from adbench.model.cases import Axes, CaseSpec
from adbench.model.devices import Device, is_device
from adbench.model.passes import CALL, CORE_PASSES, PASSES
from adbench.sources.timed import spec
from adbench.workloads import Call, Case, Custom, Workload, serialization
from adbench.workloads.case import DTYPES
from adbench.workloads.workload import telling_constants

MATRICES = ("smoke", "core", "full")


class Declaration:
    """The attributes of a `Suite`. An axis left at None has its default, which flags may replace.

    Attributes:
        workloads: What to measure: `Workload`s and `Call`s.
        backends: By default, the core backends for whose framework a workload has a model.
        passes: By default, "forward" and "reverse".
        devices: "cpu", "cpu2" and so on, or "cuda". By default, one core and the GPU if present.
        dtypes: "fp32" (the default), "bf16", "amp", "fp64" or "tf32".
        matrix: The smallest matrix that holds these cases: "smoke", "core" or "full".
        smoke: Patterns for those of the cases that belong to the "smoke" matrix too.
    """

    workloads: Sequence[Workload | Call] = ()
    backends: Sequence[str] | None = None
    passes: Sequence[str] = CORE_PASSES
    devices: Sequence[str] | None = None
    dtypes: Sequence[str] | None = None
    matrix: str = "core"
    smoke: Sequence[str] = ()

    def __init_subclass__(cls) -> None:
        if isinstance(cls.workloads, Iterator):
            cls.workloads = list(cls.workloads)
        if not _is_list_of(cls.workloads, Workload | Call):
            raise ValueError(
                f"{cls.__name__}.workloads must be a list of Workload(...) or Call(...)"
            )
        if not _is_list_of(cls.smoke, str):
            raise ValueError(f"{cls.__name__}.smoke must be a list of patterns")
        if cls.matrix not in MATRICES:
            raise ValueError(f"{cls.__name__}.matrix must be one of {', '.join(MATRICES)}")
        axes: dict[str, Any] = {"backends": BACKENDS, "passes": PASSES, "dtypes": DTYPES}
        for axis, known in (axes | {"devices": ("cpu", "cuda", "cpu2")}).items():
            values = getattr(cls, axis)
            if values is not None and not (
                _is_list_of(values, str)
                and all(v in known or (axis == "devices" and is_device(v)) for v in values)
            ):
                raise ValueError(
                    f"{cls.__name__}.{axis} is {values!r}: make it a list from {', '.join(known)}"
                )


class Member(NamedTuple):
    """A workload with one implementation, or a call."""

    workload: Workload | Call
    first: str = ""  # the name of the first implementation, where there are several
    constants: tuple[str, ...] = ()  # that tell it from a workload with the same name

    def __str__(self) -> str:
        return ", ".join([str(self.workload), *self.constants])


def members(suite: type[Declaration]) -> list[Member]:
    """Every worker calls this, so it must stay quick for a suite of a thousand workloads."""
    found = []
    telling = iter(telling_constants([w for w in suite.workloads if isinstance(w, Workload)]))
    for workload in suite.workloads:
        if isinstance(workload, Call):
            found.append(Member(workload))
            continue
        model, constants = workload.model, next(telling)
        models = model.implementations() if isinstance(model, Custom) else [model]
        first = str(models[0]) if models[1:] else ""
        found += [Member(workload.with_model(each), first, constants) for each in models]
    return found


def method_names(suite: type[Declaration]) -> list[str]:
    """The asv benchmark of each workload. asv has one version a benchmark, hence one each."""
    found: dict[str, None] = {}
    for member in members(suite):
        name = "time_" + "_".join(re.findall(r"[a-z0-9]+", str(member).lower()))
        while name in found:
            name += "_"
        found[name] = None
    return list(found)


def cases(suite: type[Declaration], matrix: str, axes: Axes, method: str) -> Iterator[CaseSpec]:
    whole = MATRICES.index(suite.matrix) <= MATRICES.index(matrix)
    module, methods = suite.__module__.partition(".")[2], method_names(suite)
    for index, member in enumerate(members(suite)):
        benchmark = ".".join(filter(None, [module, suite.__name__, methods[index]]))
        place = spec("suite", "", module, suite.__name__, index=index, benchmark=benchmark)
        if isinstance(member.workload, Call):
            found = _of_call(member.workload, place, suite, axes, method)
        else:
            found = _of_workload(member.workload, member, place, suite, axes, method)
        for case in found:
            if whole or any(names.matches(pattern, case.name) for pattern in suite.smoke):
                yield case


def case_of(suite: type[Declaration], case: CaseSpec) -> Case | Call:
    workload, _, constants = members(suite)[case.index]
    if isinstance(workload, Call):
        return workload
    return Case(workload, case.device.name, case.pass_, case.backend, case.dtype, constants)


def _of_workload(
    workload: Workload,
    member: Member,
    place: CaseSpec,
    suite: type[Declaration],
    axes: Axes,
    method: str,
) -> Iterator[CaseSpec]:
    version = serialization.version(workload, method)
    for device, dtype, pass_, backend in product(
        _axis(suite.devices, axes.devices, ("cpu", "cuda")),
        _axis(suite.dtypes, axes.dtypes, ("fp32",)),
        _axis(None if suite.passes is CORE_PASSES else suite.passes, axes.passes, CORE_PASSES),
        _axis(suite.backends, axes.backends, CORE),
    ):
        if BACKENDS[backend].supports(
            case := Case(workload, device, pass_, backend, dtype, member.constants)
        ):
            yield replace(
                place,
                name=case.name,
                device=Device(device),
                pass_=pass_,
                backend=backend,
                dtype=dtype,
                framework=BACKENDS[backend].framework.name,
                version=version,
                flops=case.flops,
                first=member.first,
                frameworks=tuple(getattr(workload.model, "frameworks", ())),
            )


def _of_call(
    call: Call, place: CaseSpec, suite: type[Declaration], axes: Axes, method: str
) -> Iterator[CaseSpec]:
    """A call that is not told its device runs on the GPU only if its suite says so."""
    version = serialization.digest([call.name, call.label, call.fresh, call.version], method)
    told = wants_device(call.setup) and "device" not in call.parameters
    for device in _axis(suite.devices, axes.devices, ("cpu", "cuda")):
        if told or device != "cuda" or suite.devices:
            name = "/".join([call.name, device, CALL, "python", call.label])
            yield replace(place, name=name, device=Device(device), version=version, source="call")


def _axis(declared: Sequence[str] | None, asked: list[str], default: Sequence[str]) -> list[str]:
    """Flags replace a default, but only narrow what a suite has chosen for itself."""
    if declared is None:
        return asked or list(default)
    return [value for value in declared if not asked or value in asked]


def _is_list_of(values: Any, kind: Any) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, kind) for value in values)
