"""`adbench report`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from adbench import config as configuration
from adbench.commands.output import Output, present
from adbench.model.errors import UserError
from adbench.report.sources import Sources
from adbench.results.archive import Archive
from adbench.results.store import Store
from adbench.system.git import NoRepository, enclosing
from adbench.versions.changes import WorkingTree


def report(
    path: Path | None,
    base: str | None,
    head: str | None,
    output: Output,
    results: Path | None,
    threshold: float | None,
    machine: str | None,
    environment: str | None,
) -> int:
    """Result files need neither a configuration nor a repository."""
    path = path or configuration.locate(Path.cwd())
    config = configuration.load(path) if path else configuration.default(enclosing(Path.cwd()))
    if results and not results.exists():
        raise UserError(f"--results {results} does not exist: check the path")
    repo = None
    # Only the newest results of this very project need its settings to be right.
    with suppress(UserError if base or results else NoRepository):
        repo = config.repository()
    store = Store(results) if results else Store.of(config)
    archive = Archive(store, repo, machine, environment, foreign=results is not None)
    sources = Sources(archive, config.thresholds, threshold)
    if results and not results.is_dir():
        return present(sources.in_history(results, base, head), config, output, measured=False)
    working = WorkingTree(config, repo) if repo and results is None else None
    found = sources.find(base, head, dirty=bool(working and not base and working.is_dirty))
    # Revisions and files that are named stand for themselves, whatever has been edited since.
    if working and base is None and found.current.commit == working.repo.commit("HEAD").hash:
        contents = found.measured.contents if found.measured else None
        found = replace(found, outdated=working.changed_since(contents, found.current.dirty))
    return present(found, config, output, measured=False)
