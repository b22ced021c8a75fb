"""A suite's declaration, and the cases that follow from it."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from adbench import names
from adbench.backends import BACKENDS, CORE
from adbench.model.cases import Axes, CaseSpec
from adbench.model.devices import Device, is_device
from adbench.model.passes import CORE_PASSES, PASSES
from adbench.workloads import Case, Custom, Workload, plain
from adbench.workloads.case import DTYPES

MATRICES = ("smoke", "core", "full")


class Declaration:
    """The attributes of a `Suite`. An axis left at None has its default, which flags may replace.

    Attributes:
        workloads: What to measure.
        backends: By default, the core backends for whose framework a workload has a model.
        passes: "forward", "reverse" or both.
        devices: "cpu", "cpu2" and so on, or "cuda". By default, one core and the GPU if present.
        dtypes: "fp32" (the default), "bf16", "fp64" or "tf32".
        matrix: The smallest matrix that holds these cases: "smoke", "core" or "full".
        smoke: Patterns for those of the cases that belong to the "smoke" matrix too.
    """

    workloads: Sequence[Workload] = ()
    backends: Sequence[str] | None = None
    passes: Sequence[str] = CORE_PASSES
    devices: Sequence[str] | None = None
    dtypes: Sequence[str] | None = None
    matrix: str = "core"
    smoke: Sequence[str] = ()

    def __init_subclass__(cls) -> None:
        if isinstance(cls.workloads, Iterator):
            cls.workloads = list(cls.workloads)
        if not _is_list_of(cls.workloads, Workload):
            raise ValueError(f"{cls.__name__}.workloads must be a list of Workload(model, shape)")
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


def workloads(suite: type[Declaration]) -> list[tuple[Workload, str]]:
    """One workload for each implementation, with the name of the first where there are several."""
    found = []
    for workload in suite.workloads:
        model = workload.model
        models = model.implementations() if isinstance(model, Custom) else [model]
        found += [(workload.with_model(m), str(models[0]) if models[1:] else "") for m in models]
    return found


def method_names(suite: type[Declaration]) -> list[str]:
    """The asv benchmark of each workload. asv has one version a benchmark, hence one each."""
    found: list[str] = []
    for workload, _ in workloads(suite):
        name = "time_" + "_".join(re.findall(r"[a-z0-9]+", str(workload).lower()))
        while name in found:
            name += "_"
        found.append(name)
    return found


def cases(suite: type[Declaration], matrix: str, axes: Axes, method: str) -> Iterator[CaseSpec]:
    whole = MATRICES.index(suite.matrix) <= MATRICES.index(matrix)
    module = suite.__module__.partition(".")[2]
    combinations = list(
        product(
            _axis(suite.devices, axes.devices, ("cpu", "cuda")),
            _axis(suite.dtypes, axes.dtypes, ("fp32",)),
            suite.passes,
            _axis(suite.backends, axes.backends, CORE),
        )
    )
    methods = method_names(suite)
    for index, (workload, first) in enumerate(workloads(suite)):
        version = plain.version(workload, method)
        benchmark = ".".join(filter(None, [module, suite.__name__, methods[index]]))
        for device, dtype, pass_, backend in combinations:
            case = Case(workload, device, pass_, backend, dtype)
            wanted = whole or any(names.matches(pattern, case.name) for pattern in suite.smoke)
            if wanted and BACKENDS[backend].supports(case):
                yield CaseSpec(
                    name=case.name,
                    module=module,
                    suite=suite.__name__,
                    index=index,
                    device=Device(device),
                    pass_=pass_,
                    backend=backend,
                    dtype=dtype,
                    framework=BACKENDS[backend].framework.name,
                    benchmark=benchmark,
                    version=version,
                    flops=case.flops,
                    first=first,
                )


def case_of(suite: type[Declaration], spec: CaseSpec) -> Case:
    workload, _ = workloads(suite)[spec.index]
    return Case(workload, spec.device.name, spec.pass_, spec.backend, spec.dtype)


def _axis(declared: Sequence[str] | None, asked: list[str], default: Sequence[str]) -> list[str]:
    """Flags replace a default, but only narrow what a suite has chosen for itself."""
    if declared is None:
        return asked or list(default)
    return [value for value in declared if not asked or value in asked]


def _is_list_of(values: Any, kind: type) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, kind) for value in values)
