"""Proves a prepared workload right, for `adbench check`."""

from adbench.checks.agreement import Prover
from adbench.model.api import Checked, Inspection
from adbench.worker import probes
from adbench.worker.compile_guard import CompileGuard
from adbench.worker.workload import Built


def check(built: Built, guard: CompileGuard, probed: probes.Probed) -> Checked:
    built.step()
    if not built.backend.may_recompile:
        guard.settle()
        built.runtime.call_without_transfers(built.step)
        guard.check()
    built.verify()
    metrics = probes.run(probed, only=("graph_breaks", "syncs"))
    built.step.close()
    step = built.prepare(built.case, dropout=False)
    arrays = {name: value.array for name, value in step.answer().items()}
    findings = list(Prover(built.prepare, probed.memo).prove(built.case, arrays))
    return Checked(
        wrong=tuple(str(finding) for finding in findings if finding.wrong),
        unchecked=tuple(finding.against for finding in findings if finding.error is None),
        worst=max((float(f.largest) for f in findings if f.error is not None), default=None),
        inspection=Inspection(metrics, memo=probed.memo),
        gradients=built.count_gradients(arrays),
    )
