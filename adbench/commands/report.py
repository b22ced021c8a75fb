"""`adbench report`."""

from contextlib import suppress
from pathlib import Path

from adbench import config as configuration
from adbench.commands.output import Output, present
from adbench.config import Config
from adbench.errors import UserError
from adbench.git import Repo
from adbench.report.sources import Sources
from adbench.results.archive import Archive
from adbench.results.store import Store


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
    config = configuration.load(path) if path else Config(Path.cwd())
    if results and not results.is_dir():
        raise UserError(f"--results {results} is not a folder: check the path")
    repo = None
    with suppress(UserError):
        repo = Repo.of(config)
    store = Store(results or config.results)
    archive = Archive(store, repo, machine, environment, foreign=results is not None)
    sources = Sources(archive, config.thresholds, threshold)
    dirty = bool(repo and not base and repo.is_dirty(config.outputs))
    return present(sources.find(base, head, dirty), config, output, measured=False)
