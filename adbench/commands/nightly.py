"""`adbench ci nightly`: one shard's comparisons for one night."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from adbench import console, judge
from adbench.commands import BROKEN, DONE
from adbench.commands.comparing import Plan, deadline, measure
from adbench.commands.run import as_shard, lone_run
from adbench.config import Config
from adbench.engine.journal import Journal
from adbench.engine.schedule import Goal
from adbench.engine.selection import Selection, choose
from adbench.engine.session import session
from adbench.errors import UserError
from adbench.model.arms import Arm, Contrast
from adbench.model.results import Comparison, Run
from adbench.report.summary import headline
from adbench.results.store import Store
from adbench.versions import build
from adbench.versions.workspace import Version, Workspace, workspace

ROLES = {
    "previous": "the last commit measured",
    "baseline": "the pinned baseline",
    "environment": "the last night's libraries",
}
_LIBRARIES = ("torch", "jax", "jaxlib", "flax", "numpy")


def label(night: str, role: str) -> str:
    return f"night {night} {role} "


def nightly(
    config: Config,
    selection: Selection,
    night: str,
    budget: float | None,
    resume: bool,
    jobs: int | None = None,
) -> int:
    """`budget` is for each comparison. A slowdown is for `publish` to report, from all shards."""
    store, done = Store(config.results), dict[str, Comparison]()
    # Tonight's other shards may have saved already, and must not change what this one does.
    nights = [c for c in store.comparisons() if c.selection.startswith("night ")]
    earlier = [c for c in nights if not c.selection.startswith(f"night {night} ")]
    with workspace(config, selection.existing) as space:
        head = Version(space.repo.commit("HEAD"))
        pinned = config.baseline and Version(space.repo.commit(config.baseline))

        def pair(role: str, base: Version) -> None:
            plan = Plan(selection, config.thresholds, resume=resume, label=label(night, role))
            with session(space.scratch, jobs, deadline(budget)) as running:
                done[role] = measure(space, running, (base, head), plan)

        measured = {comparison.head.commit for comparison in earlier}
        last = next((c for c in space.repo.log(head.commit.hash) if c.hash in measured), None)
        if last:
            pair("previous", Version(last))
        else:
            done["previous"] = _alone(space, head, selection, label(night, "previous"), store)
        if pinned and pinned != head:
            pair("baseline", pinned)
        if older := changed_libraries(earlier, done["previous"].head):
            pair("environment", replace(head, python=_environment(older, space.scratch)))
    changes = {role: judge.comparison(comparison) for role, comparison in done.items()}
    for role, own in changes.items():
        print(f"Against {ROLES[role]}: {headline(own)}")
    return BROKEN if any(c.verdict == "failed" for own in changes.values() for c in own) else DONE


def changed_libraries(earlier: Sequence[Comparison], tonight: Run) -> dict[str, str]:
    """The versions that this machine last measured with, where they are not tonight's."""
    before: dict[str, str] = {}
    for comparison in earlier:
        if comparison.head.machine.get("machine") == tonight.machine["machine"]:
            before |= comparison.head.context
    now = tonight.context
    return {
        name: before[name]
        for name in _LIBRARIES
        if name in now and before.get(name, now[name]) != now[name]
    }


def _alone(
    space: Workspace, head: Version, selection: Selection, prefix: str, store: Store
) -> Comparison:
    setup, journal = space.setup(head), Journal()
    chosen = choose(setup, selection)
    contrasts = [Contrast(Arm(case, setup)) for case in chosen.cases]
    with session(space.scratch) as running, console.progress() as advance:
        running.measure(contrasts, Goal(), journal, advance)
    current = lone_run(head.blank_run(), contrasts, journal.observations)
    measured = as_shard(current, selection, chosen, prefix)
    store.save_comparison(measured)
    return measured


def _environment(versions: Mapping[str, str], scratch: Path) -> str:
    """Tonight's environment with these versions laid over it."""
    wanted = [f"{name}=={version}" for name, version in versions.items()]
    console.say(f"Installing the last night's {', '.join(wanted)}.")
    build.make_environment(sys.executable, scratch / "env")
    python = str(scratch / "env" / "bin" / "python")
    done = subprocess.run(
        [python, "-m", "pip", "install", "--quiet", *wanted], capture_output=True, text=True
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise UserError(
            f"the last night's libraries cannot be installed ({cause}): check pip's index"
        )
    return python
