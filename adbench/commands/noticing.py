"""Finds the existing benchmarks that use the GPU, where no flag has said which do."""

from dataclasses import replace

from adbench import console
from adbench.engine import devices
from adbench.engine.selection import Chosen
from adbench.engine.session import Session
from adbench.engine.tasks import tracing
from adbench.model.arms import Arm, Setup
from adbench.model.devices import GPU
from adbench.model.records import Trace


def with_devices(chosen: Chosen, setup: Setup, session: Session) -> Chosen:
    """Each is started once, with the GPU held for it."""
    cases = [replace(case, device=GPU) for case in chosen.cases if case.is_existing and case.suite]
    cases = [case for case in cases if case.source != "command"]  # which always has all the cores
    if setup.existing.device or not (cases and devices.has_driver()):
        return chosen
    console.say("Finding out which benchmarks use the GPU. --device would spare that.")
    records = session.survey((Arm(case, setup) for case in cases), tracing.of_files)
    on_cpu = {r.name for r in records if isinstance(r, Trace) and not r.uses_gpu}
    moved = {case.name: case for case in cases if case.name not in on_cpu}
    return replace(chosen, cases=[moved.get(case.name, case) for case in chosen.cases])
