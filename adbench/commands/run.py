"""`adbench run`."""

from dataclasses import replace

from adbench import console
from adbench.commands import INTERRUPTED
from adbench.commands.output import Output, present
from adbench.config import Config
from adbench.measure import cold as cold_start
from adbench.measure import single
from adbench.measure.cases.selection import Selection, choose
from adbench.measure.versions.workspace import Version, workspace
from adbench.report.sources import Sources
from adbench.results.archive import Archive
from adbench.results.model import Figure
from adbench.results.store import Store


def run(config: Config, selection: Selection, output: Output, resume: bool, cold: bool) -> int:
    store, figures, interrupted = Store(config.results), dict[str, Figure](), False
    with workspace(config) as space:
        version = Version(space.repo.commit("HEAD"))
        side = space.side(version)
        chosen = choose(side, selection)
        if space.repo.is_dirty(config.outputs):
            console.say(
                "Measuring HEAD. To measure your uncommitted changes, use `adbench compare`."
            )
        blank = replace(version.blank_run(), declared=frozenset(chosen.declared))

        def keep(new: dict[str, Figure]) -> None:
            figures.update(new)
            store.save_run(replace(blank, figures=new))

        stored = (
            store.run(store.path_of(blank)) if resume and store.path_of(blank).exists() else None
        )
        for entry in chosen.entries:
            old = stored and stored.figures.get(entry.name)
            if old and old.usable and old.version == entry.version and not old.quick:
                figures[entry.name] = old
        if resume:
            console.say(
                f"Resuming: {len(figures)} of {len(chosen.entries)} cases are measured already."
            )
        try:
            with console.progress() as advance:
                todo = [entry for entry in chosen.entries if entry.name not in figures]
                for entry, figure in single.measure(side, todo, advance):
                    keep({entry.name: figure})
            if cold:
                with console.progress() as advance:
                    for new in cold_start.add(
                        side, chosen.entries, figures, space.scratch, advance
                    ):
                        keep(new)
        except KeyboardInterrupt:
            interrupted = True
            console.say("Interrupted. What was measured is saved: add --resume to carry on.")

    current = replace(blank, figures=figures).only(entry.name for entry in chosen.entries)
    if selection.shard != (1, 1) and not interrupted:
        # Hosts would overwrite each other's asv file, so each shard also leaves one of its own.
        store.save_comparison(single.as_shard(current, selection, chosen))
    sources = Sources(Archive(store, space.repo), config.thresholds)
    found = sources.against_ancestor(current)
    found = replace(found, changes=[change for change in found.changes if change.name in figures])
    status = present(found, config, output, measured=True)
    return INTERRUPTED if interrupted else status
