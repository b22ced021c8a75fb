"""Turns commits, or the working tree, into setups that workers can run."""

import hashlib
import os
import pkgutil
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from adbench import machine
from adbench.config import Config
from adbench.console import say
from adbench.files import explained
from adbench.git import Commit, Repo
from adbench.model.arms import Setup, Tree
from adbench.model.results import Run
from adbench.versions import build, cache, checkout, data
from adbench.versions.changes import WorkingTree, digests

_OWN_SUITES = ".adbench-own-suites"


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
        self.working = WorkingTree(config, repo)
        self._made: dict[Version, Tree] = {}
        self._suites_from: dict[Version, Version | None] = {}
        suites = config.suites.resolve()
        self._suites = suites.relative_to(repo.root) if repo.root in suites.parents else None

    def setup(self, version: Version, suites_from: Version | None = None) -> Setup:
        """With another version's suites, or by default the working tree's.

        They take the place of the version's own, so that paths built from their `__file__` lead to
        this version.
        """
        setup, tree = in_place(self.config, self.repo), self.tree(version)
        if self._suites is not None:
            if self._suites_from[version] != suites_from:
                with explained(self.scratch):
                    self._replace_suites(version, suites_from)
            setup = replace(setup, suites=str(tree.root / self._suites))
        return replace(setup, python=version.python, tree=tree)

    def with_own_suites(self, version: Version, setup: Setup) -> Setup | None:
        """The same setup with the version's own suites, if it has any and they are others."""
        own, given = (
            digests(folder, (str(path.relative_to(folder)) for path in folder.rglob("*.py")))
            for folder in (self._own_suites(version), Path(setup.suites))
        )
        return (
            replace(setup, suites=str(self._own_suites(version))) if own and own != given else None
        )

    def has_suites(self, version: Version) -> bool:
        return any(self._own_suites(version).rglob("*.py"))

    def changed(self, base: Version, head: Version) -> list[str]:
        """The files in which two versions differ, apart from the suites, which they share."""
        names = {*self.repo.differing(base.commit, head.commit)}
        names |= {*self.working.edits} if base.dirty != head.dirty else set()
        return sorted(name for name in names if not self.is_suite(name))

    def is_suite(self, name: str) -> bool:
        return self._suites is not None and name.startswith(f"{self._suites}/")

    def tree(self, version: Version) -> Tree:
        if version not in self._made:
            with explained(self.scratch):
                self._made[version] = self._check_out(version)
            self._suites_from[version] = version
        return self._made[version]

    def _own_suites(self, version: Version) -> Path:
        if self._suites is None:
            return self.config.suites.resolve()
        folder = self.tree(version).root / self._suites
        return folder if self._suites_from[version] == version else folder.with_name(_OWN_SUITES)

    def _replace_suites(self, version: Version, source: Version | None) -> None:
        assert self._suites is not None
        root, origin, store = Path(self.tree(version).root), self.repo.root, self.scratch / "data"
        folder = root / self._suites
        if self._suites_from[version] == version and folder.exists():
            folder.rename(folder.with_name(_OWN_SUITES))
        shutil.rmtree(folder, ignore_errors=True)
        if source is None:
            checkout.copy_folder(origin, origin / self._suites, root, store)
            checkout.own_links(origin, root, store, folder)
        elif source == version:
            folder.with_name(_OWN_SUITES).rename(folder)
        else:
            shutil.copytree(self._own_suites(source), folder, symlinks=True)
        self._suites_from[version] = source

    def _check_out(self, version: Version) -> Tree:
        root, store = self.scratch / f"{len(self._made):03}", self.scratch / "data"
        digest = version.commit.hash
        if version.dirty:
            digest = _digest(digest, self.working.edits)
            checkout.snapshot(self.working, root, store)
        else:
            checkout.export(self.repo.root, digest, root)
        checkout.own_links(self.repo.root, root, store, root)
        tree = replace(_tree(self.config, self.repo, root), digest=digest, data=str(store))
        return self._built(version, tree) if self.config.builds else tree

    def _built(self, version: Version, tree: Tree) -> Tree:
        config, root = self.config, Path(tree.root)
        recipe = (config.build_command, config.install_command, config.repo_subdir)
        key = _digest(tree.digest, recipe, version.python, _installed(version.python))
        folder = cache.root() / "builds" / key
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not (folder / "done").exists():
                say(f"Building {version}.")
                failure = self._build(version, root, folder)
                if failure and data.fetch_all(tree, root):  # it may have missed a large input
                    failure = self._build(version, root, folder)
                if failure:
                    return replace(tree, broken=f"the build failed: {failure}")
            (folder / "done").touch()  # also marks the build as recently used
        checkout.add_built(folder / "checkout", root)
        built = _tree(config, self.repo, root, build.site_packages(folder))
        return replace(built, digest=tree.digest, data=tree.data, build=str(folder))

    def _build(self, version: Version, root: Path, folder: Path) -> build.BuildFailed | None:
        for leftover in ("checkout", "env", "wheels"):
            shutil.rmtree(folder / leftover, ignore_errors=True)
        shutil.copytree(root, folder / "checkout", symlinks=True)
        try:
            build.build(self.config, folder, version.commit.hash, version.python)
        except build.BuildFailed as failure:
            return failure
        return None


@contextmanager
def workspace(config: Config) -> Iterator[Workspace]:
    repo = Repo.of(config)
    with cache.scratch(config.cache_gb) as scratch:
        yield Workspace(config, repo, scratch)


def in_place(config: Config, repo: Repo) -> Setup:
    """The working tree where it is, unbuilt."""
    return Setup(
        python=sys.executable,
        suites=str(config.suites.resolve()),
        tree=_tree(config, repo, repo.root),
        package=config.suites.resolve().name,
        timeout=config.timeout,
        memory_gb=config.memory_gb,
        tune_malloc=config.tune_malloc,
        fork=config.fork,
    )


def _tree(config: Config, repo: Repo, root: Path, installed: Path | None = None) -> Tree:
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
        paths=tuple(map(str, paths)),
        packages=tuple(sorted(packages)),
        is_adbench=(repo.root / "adbench" / "backends" / "entry.py").is_file(),
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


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
