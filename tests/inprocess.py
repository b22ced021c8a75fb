"""A worker inside the test process, where a fault can be planted with monkeypatch."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from adbench import Suite
from adbench.checks.agreement import Prover
from adbench.model.api import Preparation
from adbench.model.cases import Axes
from adbench.model.specs import Setup
from adbench.sources import declaration
from adbench.worker.imports import Redirect
from adbench.worker.project import Project
from adbench.worker.runner import Runner


def bench(workload, backend="torch.eager", pass_="reverse", device="cpu", dtype="fp32"):
    """The worker, and the case to ask it about."""
    axes = {"backends": [backend], "passes": [pass_], "devices": [device], "dtypes": [dtype]}
    suite = type("S", (Suite,), {"workloads": [workload], **axes})
    with mock.patch.object(Redirect, "install"):
        project = Project(Setup("python", "suites"))
    project.observer.watch = lambda: None  # its hook would stay for good
    project.suite_module = lambda name: SimpleNamespace(S=suite)
    (case,) = declaration.cases(suite, "core", Axes(), "")
    return Runner(project), case


@contextmanager
def prepared(workload, *axes, **how):
    """The worker, and what it said of the case. Compiled code is forgotten afterwards."""
    worker, case = bench(workload, *axes)
    try:
        reply = worker.prepare(case, Preparation(**{"first": True} | how))
        yield worker, reply
    finally:
        if "torch._dynamo" in sys.modules:
            sys.modules["torch"].compiler.reset()


def check(workload, *axes):
    """The worker's reply, and the findings behind it."""
    found, prove = [], Prover.prove

    def recording(*arguments):
        found.extend(prove(*arguments))
        return found

    with (
        prepared(workload, *axes, warm=False) as (worker, _),
        mock.patch.object(Prover, "prove", recording),
    ):
        return worker.check({}), found


def metrics(workload, *axes):
    return check(workload, *axes)[0].inspection.metrics


def findings(workload, *axes):
    return check(workload, *axes)[1]


def wrong(workload, *axes):
    return [finding for finding in findings(workload, *axes) if finding.wrong]
