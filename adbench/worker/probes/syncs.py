"""The calls that would stall a GPU, and the tensors that would be left on its host."""

from collections import Counter
from dataclasses import replace
from typing import Any

from adbench.model.results import Figure
from adbench.worker.subject import Subject

_KINDS = {"syncs": "sync", "host_tensors": "host tensor"}


def measure(subject: Subject, memo: dict[str, Any]) -> dict[str, Figure]:
    # The audit runs the smallest eager form, so it serves every backend and batch size.
    case = subject.case
    case = replace(case, backend=subject.backend.framework.eager, workload=case.workload.smallest())
    if (key := f"stalls of {case.name if subject.custom else case}") not in memo:
        memo[key] = _audit(subject)
    return memo[key]


def _audit(subject: Subject) -> dict[str, Figure]:
    stalls = subject.runtime.stalls(subject.case, subject.prepare)
    found = {}
    for name, kind in _KINDS.items() if stalls is not None else ():
        own = [stall for stall in stalls or () if stall.kind == kind]
        sites = Counter(f"{subject.project.place(s.file, s.line)} ({s.what})" for s in own)
        found[name] = Figure(len(own), "count", exact=True, sites=dict(sites))
    return found
