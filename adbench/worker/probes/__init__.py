"""The figures that are taken apart from the timing: one module each.

A probe is `measure(subject, memo)`, which returns figures by name. What it keeps in `memo` is
given to the later workers of the same version. A probe that fails costs only its own figure.
"""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from adbench.backends.step import first_line
from adbench.model.results import Figure
from adbench.worker import timing
from adbench.worker.probes import work
from adbench.worker.subject import Subject

PROBES = {  # each with its figures and their units
    "memory": {"memory": "bytes"},
    "graph_breaks": {"graph_breaks": "count"},
    "work": work.UNITS,
    "syncs": {"syncs": "count"},
}
_LONGEST_PRODUCT_SECONDS = 0.5


def run(subject: Any, memo: dict[str, Any], only: Sequence[str] = ()) -> dict[str, Figure]:
    found: dict[str, Figure] = {}
    for name in only or PROBES:
        try:
            found |= import_module(f"{__name__}.{name}").measure(subject, memo)
        except Exception as error:
            reason = f"{type(error).__name__}: {first_line(error)}"
            found |= {k: Figure(None, unit, "skipped", reason) for k, unit in PROBES[name].items()}
    return found


def peak_rate(subject: Subject, memo: dict[str, Any]) -> float | None:
    """The best rate of a large matrix product, for a case whose own rate is known."""
    case = subject.case
    key = f"peak of {subject.backend.framework.name} {case.device} {case.dtype}"
    if case.flops and key not in memo:
        with suppress(Exception):
            size = 8192 if case.hardware.is_gpu else 1024
            # Without BLAS, or in a dtype that the processor lacks, the full size takes minutes.
            memo[key] = _rate(subject, size // 4)
            if 2 * size**3 / memo[key] < _LONGEST_PRODUCT_SECONDS:
                memo[key] = _rate(subject, size)
    return memo.get(key)


def _rate(subject: Subject, size: int) -> float:
    product = subject.runtime.matrix_product(subject.case.hardware, subject.case.dtype, size)
    return 2 * size**3 / min(timing.sample(product, 1) for _ in range(8))
