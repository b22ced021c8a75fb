"""A worker's bench inside the test process, where a fault can be planted with monkeypatch."""

from dataclasses import asdict
from types import SimpleNamespace

from adbench import Suite
from adbench.checks.agreement import Finding
from adbench.measure.cases import declaration
from adbench.measure.side import Axes, Side
from adbench.measure.worker.bench import Bench
from adbench.measure.worker.project import Project


def bench(workload, backend="torch.eager", pass_="reverse", device="cpu"):
    """The bench, and the entry to ask it about."""
    axes = {"backends": [backend], "passes": [pass_], "devices": [device]}
    suite = type("S", (Suite,), {"workloads": [workload], **axes})
    project = Project(Side("python", "suites"))
    project.suite_module = lambda name: SimpleNamespace(S=suite)
    (entry,) = declaration.entries(suite, "core", Axes(), "")
    return Bench(project), asdict(entry)


def check(workload, *axes):
    worker, entry = bench(workload, *axes)
    try:
        return worker.check(entry)
    finally:
        worker.release()


def findings(workload, *axes):
    return [Finding(*finding) for finding in check(workload, *axes)["findings"]]


def wrong(workload, *axes):
    return [finding for finding in findings(workload, *axes) if finding.wrong]
