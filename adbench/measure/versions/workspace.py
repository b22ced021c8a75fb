"""Turns commits, or the working tree, into sides that workers can run."""

import hashlib
import os
import pkgutil
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from adbench import machine
from adbench.config import Config
from adbench.console import say
from adbench.files import explained
from adbench.git import Commit, Repo
from adbench.measure import cache
from adbench.measure.side import Side, Tree
from adbench.measure.versions import build, checkout
from adbench.results.model import Run


@dataclass(frozen=True)
class Version:
    """A commit, or the working tree on top of it, under some Python."""

    commit: Commit
    dirty: bool = False
    python: str = sys.executable

    def __str__(self) -> str:
        python = "" if self.python == sys.executable else f" under {self.python}"
        return ("the working tree" if self.dirty else self.commit.hash[:8]) + python

    def blank_run(self) -> Run:
        hash_, date, subject = self.commit
        return Run(hash_, self.dirty, date, subject, machine.describe(), machine.ENVIRONMENT)


class Workspace:
    def __init__(self, config: Config, repo: Repo, scratch: Path) -> None:
        self.config, self.repo, self.scratch = config, repo, scratch
        self._made: dict[Version, Tree] = {}

    def side(self, version: Version, suites: Path | None = None) -> Side:
        """With the working tree's suites, unless others are given."""
        side = in_place(self.config, self.repo)
        return replace(
            side,
            python=version.python,
            suites=str(suites or side.suites),
            tree=self.tree(version),
        )

    def suites_of(self, version: Version) -> Path | None:
        """The version's own suites, if it has any."""
        suites = self.config.suites.resolve()
        if self.repo.root not in suites.parents:
            return suites
        copy = Path(self.tree(version).root) / suites.relative_to(self.repo.root)
        return copy if any(copy.rglob("*.py")) else None

    def tree(self, version: Version) -> Tree:
        if version not in self._made:
            with explained(self.scratch):
                self._made[version] = self._check_out(version)
        return self._made[version]

    def _check_out(self, version: Version) -> Tree:
        config, root = self.config, self.scratch / f"{len(self._made):03}"
        if version.dirty:
            digest = checkout.snapshot(self.repo, root, config.outputs)
        else:
            digest = version.commit.hash
            checkout.export(self.repo.root, digest, root)
        if not (config.build_command or config.install_command):
            return _tree(config, self.repo, root, digest)

        from filelock import FileLock

        recipe = (config.build_command, config.install_command, config.repo_subdir)
        key = repr((digest, recipe, version.python, _installed(version.python)))
        folder = cache.root() / "builds" / hashlib.sha256(key.encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not (folder / "done").exists():
                say(f"Building {version}.")
                for leftover in ("checkout", "env", "wheels"):
                    shutil.rmtree(folder / leftover, ignore_errors=True)
                shutil.move(root, folder / "checkout")
                try:
                    build.build(config, folder, version.commit.hash, version.python)
                except build.BuildFailed as failure:
                    tree = _tree(config, self.repo, folder / "checkout", digest)
                    return replace(tree, broken=f"the build failed: {failure}")
            (folder / "done").touch()  # also marks the build as recently used
        return _tree(config, self.repo, folder / "checkout", digest, build.site_packages(folder))


@contextmanager
def workspace(config: Config) -> Iterator[Workspace]:
    repo = Repo.of(config)
    with cache.scratch(config.cache_gb) as scratch:
        yield Workspace(config, repo, scratch)


def in_place(config: Config, repo: Repo) -> Side:
    """The working tree where it is, unbuilt."""
    return Side(
        python=sys.executable,
        suites=str(config.suites.resolve()),
        tree=_tree(config, repo, repo.root),
        timeout=config.timeout,
        memory_gb=config.memory_gb,
        tune_malloc=config.tune_malloc,
    )


def _tree(
    config: Config, repo: Repo, root: Path, digest: str = "", installed: Path | None = None
) -> Tree:
    paths = _import_paths(root / config.repo_subdir)
    if installed and any(installed.iterdir()):
        paths = [installed, *paths]
    # The working tree's names count too: one that this version lacks must not come from there.
    folders = map(str, [*paths, *_import_paths(repo.root / config.repo_subdir)])
    packages = {module.name for module in pkgutil.iter_modules(folders)}
    packages -= {"adbench", config.suites.name, *sys.stdlib_module_names}
    return Tree(
        root=str(root),
        origin=str(repo.root),
        paths=list(map(str, paths)),
        packages=sorted(packages),
        digest=digest,
        is_adbench=(repo.root / "adbench" / "backends" / "entry.py").is_file(),
    )


def _import_paths(project: Path) -> list[Path]:
    source = project / "src"
    return (
        [source, project]
        if source.is_dir() and not (source / "__init__.py").exists()
        else [project]
    )


def _installed(python: str) -> list[str]:
    """The frameworks beside an interpreter. An extension built against one version needs it."""
    prefix = Path(os.path.abspath(python)).parent.parent
    patterns = [f"lib/*/site-packages/{name}-*.dist-info" for name in ("torch", "jaxlib", "numpy")]
    return sorted(path.name for pattern in patterns for path in prefix.glob(pattern))
