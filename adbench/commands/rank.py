"""`adbench rank`."""

import shlex
from dataclasses import replace

from adbench.backends import BACKENDS
from adbench.backends.framework import FRAMEWORKS
from adbench.commands import INTERRUPTED, INTERRUPTED_LINE
from adbench.commands.output import Output, present
from adbench.commands.plan import Plan
from adbench.config import Config
from adbench.engine import resuming
from adbench.engine.schedule import Goal
from adbench.engine.selection import NoCases, Selection, choose, shard
from adbench.engine.session import Interrupted, session
from adbench.model import names
from adbench.model.cases import CaseSpec, Discovery
from adbench.model.devices import Device
from adbench.model.keys import key_of
from adbench.model.results import Comparison, new_id
from adbench.model.specs import RowSpec, Target
from adbench.report import evidence
from adbench.results.store import Store
from adbench.system import console
from adbench.system.console import counted, shown
from adbench.versions.workspace import Version, workspace

BASELINE = "torch.eager"


def rank(config: Config, plan: Plan, against: str | None, output: Output) -> int:
    store = Store.of(config)
    with workspace(config) as space, session(space.scratch, plan.jobs, plan.deadline) as running:
        version = Version(space.repo.commit("HEAD"), space.working.is_dirty)
        setup = space.setup(version)
        chosen = choose(setup, replace(plan.selection, shard=(1, 1)))
        baselines = {
            case.name: baseline(case, chosen.found, against, plan.selection)
            for case in chosen.cases
        }
        ranked = [c for c in chosen.cases if (b := baselines[c.name]) and b.name != c.name]
        if not ranked:
            raise NoCases(
                f"no selected case can be compared with {against or BASELINE}: select another "
                "backend, implementation, precision or thread count, or change --against"
            )
        row_specs = [
            RowSpec(Target(case, setup), Target(baselines[case.name] or case, setup))
            for case in shard(ranked, *plan.selection.shard)
        ]
        words = ["adbench", "rank", *(["--against", against] if against else [])]
        alone = [name for name, found in baselines.items() if not found]
        blank = Comparison(
            new_id(),
            version.blank_run(),
            version.blank_run(),
            plan.thresholds,
            family=len(ranked),
            shard=plan.selection.shard,
            selection=chosen.key,
            command=f"{shlex.join(words)} {plan.selection.flags}".strip(),
            notes=(f"There is no baseline for {console.listed(alone, 3)}.",) if alone else (),
            left_out=len(chosen.not_installed) + len(alone),
            against={c.name: c.targets[0].case.name for c in row_specs},
        )
        console.say(f"Ranking {counted(len(row_specs), 'case')} of {version}.")
        goal = Goal(blank=blank, cold_starts=plan.cold_pairs, explain=plan.explain)
        key = key_of(
            words, setup.tree.digest, chosen.key, blank.shard, blank.head.machine, setup.python
        )
        if conditions := plan.selection.conditions(config):
            key = key_of(key, conditions)
        packages, interrupted = [chosen.found.packages] * 2, False

        def keep(measured: Comparison) -> Comparison:
            path = shown(store.save_comparison(measured))
            console.say(f"To show this again: adbench report {shlex.quote(path)}")
            return measured

        try:
            with resuming.journal(
                store.journals, key, packages, setup.tree, plan.resume
            ) as journal:
                measured = keep(running.measure(row_specs, goal, journal))
        except Interrupted as stop:
            measured, interrupted = keep(stop.partial), True
            console.say(INTERRUPTED_LINE)
        status = present(evidence.from_comparisons([measured]), config, output, measured=True)
        return INTERRUPTED if interrupted else status


def baseline(
    case: CaseSpec, found: Discovery, against: str | None, selection: Selection
) -> CaseSpec | None:
    """The model's first implementation, on the baseline's backend. Where the flags list several
    precisions or thread counts, it has the first precision and the fewest threads.

    A model that cannot run on the usual baseline gets the plain backend of its own framework.
    """
    name = names.parse(case.name)
    if name is None or not case.traits.is_workload:
        return None
    if selection.dtypes[1:] and (case.device.is_gpu or selection.dtypes[0] != "tf32"):
        shape, dtype = name.shape.removesuffix(f" {case.dtype}"), selection.dtypes[0]
        name = name._replace(shape=shape if dtype == "fp32" else f"{shape} {dtype}")
        case = replace(case, dtype=dtype)
    if selection.threads[1:] and not case.device.is_gpu:
        device = Device.with_threads(min(selection.threads))
        name, case = name._replace(device=device.name), replace(case, device=device)
    first = case
    if case.first:
        own = (c for c in found.cases if (c.module, c.suite) == (case.module, case.suite))
        wanted = name._replace(model=case.first, backend="")
        twins = (c for c in own if (n := names.parse(c.name)) and n._replace(backend="") == wanted)
        first = next(twins, case)
    for backend in [against] if against else [BASELINE, FRAMEWORKS[first.framework].eager]:
        framework = BACKENDS[backend].framework.name
        runs = framework in (first.frameworks or FRAMEWORKS) and framework not in found.missing
        if runs and case.pass_ in BACKENDS[backend].passes:
            text = str(name._replace(model=first.name.partition("/")[0], backend=backend))
            return replace(first, name=text, backend=backend, framework=framework)
    return None
