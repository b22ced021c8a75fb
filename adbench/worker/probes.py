"""The figures that are taken apart from the timing. A probe that fails costs only its own.

What a probe keeps in `memo` is given to the later workers of the same version.
"""

import statistics
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from adbench.backends.framework import TORCH, Counts, Stall, imported_runtimes
from adbench.backends.step import first_line
from adbench.model.compiling import CompileLog
from adbench.model.metrics import METRICS
from adbench.model.reasons import Reason
from adbench.model.results import Figure
from adbench.worker import memory, settings, timing
from adbench.worker.project import Project
from adbench.worker.subject import Subject
from adbench.worker.workload import Built

# How far one reading may be off: a time on a GPU, and memory that holds an autotuned workspace.
_ERROR_OF_A_TIME, _ERROR_IF_AUTOTUNED = 0.02, 0.15
_CALLS_ON_A_GPU, _COUNTS = 5, Counts._fields[:3]
ATTENTION = "attention"  # the key in a memo, of the case that has just been counted
_VARIES = "the work differs from one call to the next"
_NO_FRAMEWORK = "neither torch nor JAX is using the GPU"
_NO_PEAK = "only torch's allocator has a peak that can be reset for one call"
_NO_CALLS_LEFT = "the benchmark allows too few calls"
_QUICK_SECONDS = 0.01  # a slower call is counted only once
_LONGEST_PRODUCT_SECONDS = 0.5


class Probed(NamedTuple):
    subject: Subject
    built: Built | None  # a plain call has none
    memo: dict[str, Any]
    project: Project
    compiled: CompileLog


def run(probed: Probed, only: Sequence[str] = ()) -> dict[str, Figure]:
    found: dict[str, Figure] = {}
    for probe, keys in _PROBES.items():
        applies = probed.subject.on_gpu or probe not in _OF_A_GPU
        if applies and (not only or keys[0] in only):
            try:
                found |= {key: own for key, own in probe(probed).items() if key not in found}
            except Exception as error:
                found = _skipped(keys, f"{type(error).__name__}: {first_line(error)}") | found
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
    built, peaks, note = probed.built, {}, ""
    if built:
        peaks = built.runtime.peak_memory(built.step, built.case.hardware)
        note = built.runtime.memory_note
    if not peaks:
        subject, accelerator = probed.subject, probed.subject.accelerator
        key, peak = (
            "host_memory" if subject.on_gpu or accelerator else "memory",
            memory.peak(subject),
        )
        found = {key: peak} if peak else _skipped([key], _NO_CALLS_LEFT)
        lacking = ["memory", "reserved", "device", "kernels"] if accelerator else []
        return found | _skipped(lacking, f"it can be measured on CUDA, but not on {accelerator}")
    return {name: Figure(int(n), "bytes", exact=True, reason=note) for name, n in peaks.items()}


def _gpu_memory(probed: Probed) -> dict[str, Figure]:
    """Of every framework in use, added up."""
    peaks, error = Counter[str](), _ERROR_IF_AUTOTUNED if settings.autotunes() else None
    for runtime in imported_runtimes():
        with closing(probed.subject.calls(1)) as calls:
            for call in islice(calls, 1):
                peaks.update(runtime.gpu_memory(call))
    found = {
        key: Figure(n, "bytes", error=error, exact=not (error and n)) for key, n in peaks.items()
    }
    return _skipped(["memory", "reserved"], _NO_PEAK) | found


def _device(probed: Probed) -> dict[str, Figure]:
    """A profiler sees every kernel of the process, so that of one framework will do."""
    runs, count = (
        list[list[tuple[int, int]]](),
        _CALLS_ON_A_GPU if probed.subject.seconds < _QUICK_SECONDS else 2,
    )
    with closing(probed.subject.calls(count)) as calls:
        for call in islice(calls, count):
            seen = (runtime.kernels(call) for runtime in imported_runtimes())
            runs += islice((each for each in seen if each is not None), 1)
    if not any(runs):
        return _skipped(["device", "kernels"], "no kernel was seen" if runs else _NO_FRAMEWORK)
    runs = list(filter(None, runs))  # an empty one has lost kernels
    seconds = statistics.median_low(map(_busy, runs))
    found = {"device": Figure(seconds, error=_ERROR_OF_A_TIME)}
    if len(counts := set(map(len, runs))) > 1:
        return found | _skipped(["kernels"], _VARIES)
    error = _ERROR_IF_AUTOTUNED if settings.autotunes() else None
    return found | {"kernels": Figure(counts.pop(), "count", error=error, exact=not error)}


def _busy(kernels: list[tuple[int, int]]) -> float:
    """Seconds in which any ran. Those of several streams may overlap."""
    total = until = 0
    for start, end in sorted(kernels):
        total, until = total + max(end - max(start, until), 0), max(until, end)
    return total / 1e9


def _graph_breaks(probed: Probed) -> dict[str, Figure]:
    count = probed.built.graph_breaks if probed.built else None
    if isinstance(count, AttributeError):
        raise count
    if count is None and "torch" in sys.modules and (probed.compiled.count or not probed.built):
        count = len(probed.compiled.graph_breaks)
    return {} if count is None else {"graph_breaks": Figure(count, "count", exact=True)}


def _work(probed: Probed) -> dict[str, Figure]:
    """The operators, floating-point operations and bytes moved in one call."""
    subject, built = probed.subject, probed.built
    step, found = built.step if built else None, list[Counts]()
    for runtime in [built.runtime] if built else imported_runtimes():
        if step or runtime.counts_any_call:
            with closing(subject.calls(1 + (subject.seconds < _QUICK_SECONDS))) as calls:
                found = [counts for call in calls if (counts := runtime.count(call, step))]
    if not found or not (step or found[0].operators):
        return {}
    if len(set(found)) > 1:
        return _skipped(_COUNTS, _VARIES)
    probed.memo[ATTENTION] = found[0].attention
    return of_counts(found[0])


def of_counts(counts: Counts) -> dict[str, Figure]:
    code = Reason.INCOMPLETE_COUNT if counts.opaque else None
    unknown = f"the counts leave out the work inside {', '.join(sorted(counts.opaque))}"
    note = "; ".join(filter(None, [counts.note, unknown if code else ""]))
    return {
        key: Figure(getattr(counts, key), METRICS[key].unit, exact=True, reason=note, code=code)
        for key in _COUNTS
    }


def _syncs(probed: Probed) -> dict[str, Figure]:
    """The calls that would stall a GPU, and the tensors that would be left on its host."""
    if not (built := probed.built):
        return _syncs_of_call(probed)
    # The audit runs the smallest eager form, so it serves every backend and batch size.
    case, memo = built.case, probed.memo
    case = replace(case, backend=built.backend.framework.eager, workload=case.workload.smallest())
    if (key := f"stalls of {case.name if built.custom else case}") not in memo:
        stalls, memo[key] = built.runtime.stalls(built.case, built.prepare), {}
        for name, kind in {"syncs": "sync", "host_tensors": "host tensor"}.items():
            own = [stall for stall in stalls or () if stall.kind == kind]
            if stalls is not None:
                memo[key][name] = with_sites(own, built.project)
    return memo[key]


def _syncs_of_call(probed: Probed) -> dict[str, Figure]:
    if "torch" not in sys.modules:
        return {}
    with closing(probed.subject.calls(1)) as calls:
        for call in islice(calls, 1):
            return {"syncs": with_sites(TORCH.runtime.stalls_of_call(call) or [], probed.project)}
    return _skipped(["syncs"], _NO_CALLS_LEFT)


def with_sites(stalls: Sequence[Stall], project: Project) -> Figure:
    sites = Counter(f"{project.place(each.file, each.line)} ({each.what})" for each in stalls)
    return Figure(len(stalls), "count", exact=True, sites=dict(sites))


def _skipped(keys: Sequence[str], reason: str) -> dict[str, Figure]:
    return {key: Figure.skipped(Reason.ERROR, reason, METRICS[key].unit) for key in keys}


_PROBES: dict[Callable[[Probed], dict[str, Figure]], list[str]] = {
    _memory: ["memory"],
    _gpu_memory: ["memory", "reserved"],
    _device: ["device", "kernels"],
    _graph_breaks: ["graph_breaks"],
    _work: list(_COUNTS),
    _syncs: ["syncs"],
}
_OF_A_GPU = (_gpu_memory, _device)
