"""Has workers prove cases right. Nothing is timed, so they run side by side."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

from adbench import names
from adbench.checks import answers
from adbench.checks.agreement import Finding
from adbench.checks.distance import Tolerance
from adbench.console import Advance
from adbench.measure import cores
from adbench.measure.cases.selection import by_process, cost
from adbench.measure.process import Failure, Worker
from adbench.measure.side import Entry, Side

_MOST_AT_ONCE = 4  # a float64 reference can take 3 GB


@dataclass
class Proof:
    status: str  # "ok", "wrong", "failed", "skipped" or "unchecked"
    worst: float | None = None
    remarks: list[str] = field(default_factory=list)
    graph_breaks: int | None = None
    stalls: list[dict[str, str]] = field(default_factory=list)
    reply: dict[str, Any] = field(default_factory=dict)


def prove(side: Side, entries: Sequence[Entry], advance: Advance) -> dict[str, Proof]:
    # One worker for all cases of a model, which share their reference and their float64 proof.
    jobs: dict[tuple[int, str], list[Entry]] = {}
    for index, group in enumerate(by_process(entries)):
        for entry in group:
            jobs.setdefault((index, entry.name.partition("/")[0]), []).append(entry)
    proofs: dict[str, Proof] = {}
    workers: list[Worker] = []
    stopping, total = threading.Event(), sum(map(cost, entries))

    def work(job: list[Entry]) -> None:
        with (
            cores.lease(job[0].threads) as lease,
            Worker(side, job[0].device, lease.timing) as worker,
        ):
            workers.append(worker)
            for entry in job:
                if not stopping.is_set():
                    advance(entry.name, sum(cost(e) for e in entries if e.name in proofs) / total)
                    proofs[entry.name] = _prove(worker, entry)

    widest = max((entry.threads for entry in entries), default=1)
    with ThreadPoolExecutor(min(_MOST_AT_ONCE, max(1, cores.usable() // widest))) as pool:
        try:
            list(pool.map(work, sorted(jobs.values(), key=lambda job: -sum(map(cost, job)))))
        finally:
            stopping.set()
            for worker in workers:
                worker.kill()
    for entry in entries:
        _against_first(entry, entries, proofs)
    return {entry.name: proofs[entry.name] for entry in entries}


def _prove(worker: Worker, entry: Entry) -> Proof:
    try:
        reply = worker.ask("check", entry=asdict(entry))
    except Failure as failure:
        return Proof(failure.status, remarks=[str(failure)])
    findings = [Finding(*finding) for finding in reply["findings"]]
    errors = [finding.largest for finding in findings if finding.error is not None]
    remarks = [f"not checked: {f.against}" for f in findings if f.error is None]
    remarks += [f"no sync audit: {reason}" for reason in reply.get("unknown", {}).values()]
    remarks += [
        f"{f.array} is off by {f.error:.2g} against {f.against}, where {f.bound:.1g} is allowed"
        for f in findings
        if f.wrong
    ]
    status = "wrong" if any(f.wrong for f in findings) else "ok" if errors else "unchecked"
    return Proof(
        status,
        max(errors, default=None),
        remarks,
        reply["graph_breaks"],
        reply.get("stalls", []),
        reply,
    )


def _against_first(entry: Entry, entries: Sequence[Entry], proofs: dict[str, Proof]) -> None:
    """Compares one of several implementations with the first, on the first backend that has it."""
    name, proof = names.parse(entry.name), proofs[entry.name]
    if not name or entry.first in ("", name.model) or "sketch" not in proof.reply:
        return
    wanted = name._replace(model=entry.first, backend="")
    firsts = [
        other
        for other in entries
        if (parsed := names.parse(other.name)) and parsed._replace(backend="") == wanted
        if "sketch" in proofs[other.name].reply
    ]
    first = max(firsts, key=lambda other: other.framework == entry.framework, default=None)
    if first is None:
        proof.remarks.append(f"not checked against {entry.first}, which gave no answer here")
    elif first.framework != entry.framework and proof.reply["has_weights"]:
        proof.remarks.append(
            f"not checked against {entry.first}: frameworks draw different weights"
        )
    else:
        sketches = proofs[first.name].reply["sketch"], proof.reply["sketch"]
        if gap := answers.difference(*sketches, Tolerance(*proof.reply["tolerance"])):
            proof.status = "wrong"
            proof.remarks.append(f"against {entry.first}, {gap}")
