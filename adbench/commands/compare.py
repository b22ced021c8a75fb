"""`adbench compare`."""

import hashlib
import math
import os
import shlex
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

from adbench import console
from adbench.commands import INTERRUPTED
from adbench.commands.output import Output, present
from adbench.config import Config, Thresholds
from adbench.errors import UserError
from adbench.measure import cold
from adbench.measure.cases import devices
from adbench.measure.cases.selection import Selection, choose
from adbench.measure.paired import rounds
from adbench.measure.paired.journal import journal
from adbench.measure.versions.workspace import Version, Workspace, workspace
from adbench.report import evidence
from adbench.report.numbers import counted
from adbench.report.sources import Sources
from adbench.results.archive import Archive
from adbench.results.model import Comparison, new_id
from adbench.results.store import Store


@dataclass(frozen=True)
class Plan:
    """How to compare, whatever the two versions are."""

    selection: Selection
    thresholds: Thresholds
    deadline: float = math.inf
    resume: bool = False
    cold_pairs: int = 0
    label: str = ""  # tells apart comparisons that are otherwise alike, such as two nights'
    suites: Path | None = None  # in place of the head's


class Interrupted(KeyboardInterrupt):
    def __init__(self, partial: Comparison) -> None:
        self.partial = partial


def deadline(budget: float | None) -> float:
    """A few seconds are kept back for writing the report."""
    return time.monotonic() + budget - min(5, budget / 10) if budget else math.inf


def compare(
    config: Config,
    revisions: tuple[str | None, str | None],
    pythons: tuple[str | None, str | None],
    plan: Plan,
    output: Output,
) -> int:
    store, interrupted = Store(config.results), False
    with workspace(config) as space:
        base, head = _versions(space, *revisions, same_by_default=any(pythons))
        base, head = (
            replace(version, python=_interpreter(python)) if python else version
            for version, python in zip((base, head), pythons, strict=True)
        )
        try:
            measured = measure(space, base, head, plan, store)
            store.export(measured)
        except Interrupted as stop:
            measured, interrupted = stop.partial, True
            console.say("Interrupted. What was measured is saved: add --resume to carry on.")
    found = Sources(Archive(store, space.repo), config.thresholds).with_history(
        evidence.from_comparisons([measured])
    )
    status = present(found, config, output, measured=True)
    return INTERRUPTED if interrupted else status


def measure(space: Workspace, base: Version, head: Version, plan: Plan, store: Store) -> Comparison:
    """Measures the two versions together, and stores the comparison."""
    suites = plan.suites or space.suites_of(head)
    if suites is None:
        console.say(f"{head.commit.hash[:8]} has no suites, so the working tree's are used.")
    sides = space.side(base, suites), space.side(head, suites)
    chosen = choose(sides[1], plan.selection)
    entries = chosen.entries
    if any(entry.device == "cuda" for entry in entries) and devices.gpu_is_exclusive():
        raise UserError(
            "the GPU is in exclusive mode, so two workers cannot share it: "
            "run `nvidia-smi -c DEFAULT`, or use --device cpu or `adbench run`"
        )
    console.say(f"Comparing {head} with {base}: {counted(len(entries), 'case')}.")
    declared = frozenset(chosen.declared)
    environments = base.python != head.python
    contents = [sides[0].tree.digest, sides[1].tree.digest, chosen.key]
    blank = Comparison(
        id=new_id(),
        base=replace(base.blank_run(), declared=declared),
        head=replace(head.blank_run(), declared=declared),
        thresholds=plan.thresholds,
        family=chosen.family,
        shard=plan.selection.shard,
        selection=plan.label + _digest(*contents, environments and (base.python, head.python)),
        command=_command(base, head, plan, space.config),
        environments=environments,
    )
    key = _digest(blank.selection, blank.shard, blank.head.machine, base.python, head.python)
    with journal(store.journals, key, plan.resume) as record:
        if plan.resume:
            console.say(f"Resuming after {counted(len(record.visits), 'saved pair')}.")
        try:
            with console.progress() as advance:
                rounds.measure(sides, entries, blank, record, advance, plan.deadline)
            measured = rounds.assemble(blank, entries, record.visits)
            if plan.cold_pairs:
                with console.progress() as advance:
                    measured = cold.add_pairs(
                        sides,
                        entries,
                        measured,
                        plan.cold_pairs,
                        space.scratch,
                        advance,
                        plan.deadline,
                    )
        except KeyboardInterrupt:
            partial = rounds.assemble(blank, entries, record.visits)
            raise Interrupted(replace(partial, notes=("This run was interrupted.",))) from None
        shared = {visit.name.partition("/")[0] for visit in record.visits if visit.shared}
        measured = replace(measured, id=new_id(), notes=_notes(measured, shared))
        store.save_comparison(measured)
    return measured


def _versions(
    space: Workspace, base: str | None, head: str | None, same_by_default: bool
) -> tuple[Version, Version]:
    repo = space.repo
    first = last = None
    if base and ".." in base:
        if head:
            raise UserError(f"{base} is already a range: leave out {head}, or write A...B")
        first, last = repo.span(base)
    elif base:
        first, last = repo.commit(base), repo.commit(head) if head else None
    current = (
        Version(last) if last else Version(repo.commit("HEAD"), repo.is_dirty(space.config.outputs))
    )
    if first:
        return Version(first), current
    if same_by_default:
        return current, current
    return Version(current.commit if current.dirty else repo.parent(current.commit)), current


def _interpreter(given: str) -> str:
    """A Python, or an environment's folder. Symlinks stay, since they make it that environment."""
    found = shutil.which(os.path.join(given, "bin", "python") if os.path.isdir(given) else given)
    if found is None:
        raise UserError(f"there is no Python at {given}: give an interpreter or its environment")
    return os.path.abspath(found)


def _command(base: Version, head: Version, plan: Plan, config: Config) -> str:
    words = ["adbench", "compare"]
    words += [version.commit.hash[:8] for version in (base, head) if not version.dirty]
    if base.python != head.python:
        words += ["--base-python", base.python, "--head-python", head.python]
    if plan.thresholds.default != config.thresholds.default:
        words += ["--threshold", f"{100 * plan.thresholds.default:g}%"]
    return f"{shlex.join(words)} {plan.selection.flags}".strip()


def _notes(measured: Comparison, shared: set[str]) -> tuple[str, ...]:
    notes = []
    if shared and not measured.environments:
        notes.append(
            f"Both sides share the definition of {', '.join(sorted(shared))}, since it is in the "
            "suites or outside the project. Only changes to project code that it calls can be seen."
        )
    if unreached := sum(f.reason == rounds.NOT_REACHED for f in measured.head.figures.values()):
        notes.append(f"The budget ran out before {counted(unreached, 'case')}: raise --budget.")
    return tuple(notes)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
