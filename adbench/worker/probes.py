"""The figures that are taken apart from the timing. A probe that fails costs only its own.

What a probe keeps in `memo` is given to the later workers of the same version.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from adbench.backends.framework import Counts, imported_runtimes
from adbench.backends.step import first_line
from adbench.model.metrics import METRICS, labels
from adbench.model.results import Figure
from adbench.worker import timing
from adbench.worker.subject import Subject
from adbench.worker.workload import Built

_AUTOTUNED = "not exact, since the workspace follows autotuning"
_QUICK_SECONDS = 0.01  # a slower call is counted only once
_LONGEST_PRODUCT_SECONDS = 0.5


class Probed(NamedTuple):
    subject: Subject
    built: Built | None  # a plain call has none
    memo: dict[str, Any]


def run(probed: Probed, only: Sequence[str] = ()) -> dict[str, Figure]:
    found: dict[str, Figure] = {}
    for probe, keys in _PROBES.items():
        if (probed.built or probe is _work) and (not only or keys[0] in only):
            try:
                found |= probe(probed)
            except Exception as error:
                found |= _skipped(keys, f"{type(error).__name__}: {first_line(error)}")
    return found


def peak_rate(built: Built, memo: dict[str, Any]) -> float | None:
    """The best rate of a large matrix product, for a case whose own rate is known."""

    def rate(size: int) -> float:
        product = built.runtime.matrix_product(case.hardware, case.dtype, size)
        return 2 * size**3 / min(timing.elapsed(product, 1) for _ in range(5))

    case = built.case
    key = f"peak of {built.backend.framework.name} {case.device} {case.dtype}"
    if case.flops and key not in memo:
        with suppress(Exception):
            size = 8192 if case.hardware.is_gpu else 1024
            # Without BLAS, or in a dtype that the processor lacks, the full size takes minutes.
            memo[key] = rate(size // 4)
            if 2 * size**3 / memo[key] < _LONGEST_PRODUCT_SECONDS:
                memo[key] = rate(size)
    return memo.get(key)


def _memory(probed: Probed) -> dict[str, Figure]:
    """The peak of one call, without the weights, the inputs or anything that set-up left."""
    built = probed.built
    assert built
    peaks, note = (
        built.runtime.peak_memory(built.step, built.case.hardware),
        built.runtime.memory_note,
    )
    found = {name: Figure(int(n), "bytes", exact=True, reason=note) for name, n in peaks.items()}
    if built.case.hardware.is_gpu and peaks.get("memory"):
        found["memory"] = replace(found["memory"], exact=False, reason=_AUTOTUNED)
    return found


def _graph_breaks(probed: Probed) -> dict[str, Figure]:
    count = probed.built.graph_breaks if probed.built else None
    return {} if count is None else {"graph_breaks": Figure(count, "count", exact=True)}


def _work(probed: Probed) -> dict[str, Figure]:
    """The operators, floating-point operations and bytes moved in one call."""
    subject, built, _ = probed
    step, found = built.step if built else None, list[Counts]()
    for runtime in [built.runtime] if built else imported_runtimes():
        if step or runtime.counts_any_call:
            with closing(subject.calls(1 + (subject.seconds < _QUICK_SECONDS))) as calls:
                found = [counts for call in calls if (counts := runtime.count(call, step))]
    if not found or not (step or found[0].operators):
        return {}
    if len(set(found)) > 1:
        return _skipped(list(labels("work")), "the work differs from one call to the next")
    return {
        key: Figure(getattr(found[0], key), METRICS[key].unit, exact=True, reason=found[0].note)
        for key in labels("work")
    }


def _syncs(probed: Probed) -> dict[str, Figure]:
    """The calls that would stall a GPU, and the tensors that would be left on its host."""
    built = probed.built
    assert built
    # The audit runs the smallest eager form, so it serves every backend and batch size.
    case, memo = built.case, probed.memo
    case = replace(case, backend=built.backend.framework.eager, workload=case.workload.smallest())
    if (key := f"stalls of {case.name if built.custom else case}") not in memo:
        stalls, memo[key] = built.runtime.stalls(built.case, built.prepare), {}
        for name, kind in {"syncs": "sync", "host_tensors": "host tensor"}.items():
            own = [stall for stall in stalls or () if stall.kind == kind]
            sites = Counter(f"{built.project.place(s.file, s.line)} ({s.what})" for s in own)
            if stalls is not None:
                memo[key][name] = Figure(len(own), "count", exact=True, sites=dict(sites))
    return memo[key]


def _skipped(keys: Sequence[str], reason: str) -> dict[str, Figure]:
    return {key: Figure(None, METRICS[key].unit, "skipped", reason) for key in keys}


_PROBES: dict[Callable[[Probed], dict[str, Figure]], list[str]] = {
    _memory: ["memory"],
    _graph_breaks: ["graph_breaks"],
    _work: list(labels("work")),
    _syncs: ["syncs"],
}
