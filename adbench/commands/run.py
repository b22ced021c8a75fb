"""`adbench run`."""

from dataclasses import replace

from adbench.commands import INTERRUPTED, INTERRUPTED_LINE
from adbench.commands.output import Output, present
from adbench.config import Config
from adbench.engine import resuming
from adbench.engine.assembly import assemble
from adbench.engine.journal import Journal
from adbench.engine.rows import folded
from adbench.engine.schedule import Goal
from adbench.engine.selection import Chosen, Selection, choose
from adbench.engine.session import Interrupted, session
from adbench.model.reasons import Reason
from adbench.model.records import Record, Timing
from adbench.model.results import Comparison, Figure, Run, new_id
from adbench.model.specs import RowSpec, Target
from adbench.report.sources import Sources
from adbench.results.archive import Archive
from adbench.results.store import Store
from adbench.system import console
from adbench.versions.workspace import Version, workspace


def run(
    config: Config,
    selection: Selection,
    output: Output,
    resume: bool,
    cold: bool,
    jobs: int | None = None,
) -> int:
    store, interrupted = Store.of(config), False
    with workspace(config) as space, session(space.scratch, jobs) as running:
        version = Version(space.repo.commit("HEAD"))
        setup = space.setup(version)
        chosen = choose(setup, selection)
        if space.working.is_dirty:
            console.say(
                "Measuring HEAD. To measure your uncommitted changes, use `adbench compare`."
            )
        row_specs = [RowSpec(Target(case, setup)) for case in chosen.cases]
        blank = replace(version.blank_run(), declared=frozenset(chosen.found.declared))
        blank = replace(blank, not_installed=chosen.not_installed)
        figures = _stored(store, blank, chosen, config) if resume else {}
        if resume:
            console.say(f"Resuming: {len(figures)} of {len(row_specs)} cases are measured already.")

        def save(record: Record) -> None:
            """An unpaired run's journal is its commit's result file."""
            now = reached(assemble(goal.blank, folded(row_specs, journal.records).values())).figures
            new = {name: figure for name, figure in now.items() if figure != figures.get(name)}
            store.save_run(replace(blank, figures=new))
            figures.update(new)

        goal = Goal(blank=Comparison("", Run(), blank), cold_starts=int(cold))
        journal = Journal((Timing(name, head=old) for name, old in figures.items()), save)
        try:
            current = reached(running.measure(row_specs, goal, journal))
        except Interrupted as stop:
            current, interrupted = reached(stop.partial), True
            console.say(INTERRUPTED_LINE)

        if selection.shard != (1, 1) and not interrupted:
            # Hosts would overwrite each other's asv file, so each shard also leaves one of its own.
            store.save_comparison(as_shard(current, selection, chosen))
        sources = Sources(Archive(store, space.repo), config.thresholds)
        found = sources.against_ancestor(current)
        found = replace(found, changes=[c for c in found.changes if c.name in current.figures])
        status = present(found, config, output, measured=True)
        return INTERRUPTED if interrupted else status


def reached(measured: Comparison) -> Run:
    """An unpaired run, without the cases that it did not get to."""
    figures = {name: f for name, f in measured.head.figures.items() if f.code != Reason.NOT_REACHED}
    return replace(measured.head, figures=figures, notes=measured.notes)


def as_shard(run: Run, selection: Selection, chosen: Chosen, label: str = "") -> Comparison:
    """An unpaired run in the form that can be merged with other hosts': one with an empty base."""
    whole = label + chosen.key
    found = Comparison(new_id(), Run(), run, family=chosen.family, shard=selection.shard)
    return replace(found, selection=whole, is_estimate=selection.estimates)


def _stored(store: Store, blank: Run, chosen: Chosen, config: Config) -> dict[str, Figure]:
    stored = store.run(store.path_of(blank)) if store.path_of(blank).exists() else None
    return {
        case.name: old
        for case in chosen.cases
        if stored and (old := stored.figures.get(case.name))
        if old.usable and old.version == case.version and not old.quick
        if not case.device.is_gpu or ("l2" in old.context) == config.flush_l2
        if resuming.is_current(old, chosen.found.packages)
    }
