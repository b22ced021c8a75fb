"""Turns commits, or the working tree, into setups that workers can run."""

import math
import os
import pkgutil
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from filelock import FileLock

from adbench.config import Config
from adbench.model.errors import UserError
from adbench.model.file_kinds import is_native
from adbench.model.keys import key_of
from adbench.model.results import Run
from adbench.model.specs import Existing, Setup, Tree
from adbench.system import files, machine
from adbench.system.console import listed, say
from adbench.system.files import explained
from adbench.system.git import Commit, GitError, Repo
from adbench.versions import benchmarks, build, cache, checkout, data, packages, pin_changes, tests
from adbench.versions.benchmarks import Benchmarks
from adbench.versions.changes import WorkingTree
from adbench.versions.index import NotInstallable
from adbench.versions.interpreter import project_python
from adbench.versions.pin_changes import Changes
from adbench.versions.pins import Dependencies, Pin, is_dependency_file


@dataclass(frozen=True)
class Version:
    """A commit, or the working tree on top of it, under some Python."""

    commit: Commit
    dirty: bool = False
    python: str = field(default_factory=project_python)
    pins: tuple[Pin, ...] = ()  # if there are any, `python` is a cached one with these releases
    parent_python: str = field(
        default_factory=project_python
    )  # from which that takes everything else
    requested: tuple[Pin, ...] = ()  # those of the pins that come from flags, and not from files

    @property
    def given_python(self) -> str:
        """The one that the user knows."""
        return self.parent_python if self.pins else self.python

    @property
    def code(self) -> "Version":
        """The same files, whatever the environment."""
        return Version(self.commit, self.dirty)

    def __str__(self) -> str:
        python = "" if self.given_python == project_python() else f" under {self.given_python}"
        pins = f" on {listed(list(map(str, self.pins)), 3)}" if self.pins else ""
        return ("the working tree" if self.dirty else self.commit.hash[:8]) + python + pins

    def blank_run(self) -> Run:
        hash_, date, subject = self.commit
        return Run(hash_, self.dirty, date, subject, machine.describe(), machine.ENVIRONMENT)


class Workspace:
    def __init__(self, config: Config, repo: Repo, scratch: Path, existing: Existing) -> None:
        self.config, self.repo, self.scratch = config, repo, scratch
        self.working = WorkingTree(config, repo)
        self._in_place = in_place(config, repo, existing)
        self.benchmarks = Benchmarks(repo, self._in_place)
        borrows = existing.sources and not config.builds
        self.lent = self.working.built_in_place if borrows else []
        self._made: dict[tuple[Version, Version | None], Tree] = {}
        self._numbers = count()  # of the copies
        self._dependencies: dict[Version, Dependencies] = {}

    def setup(self, version: Version, suites_from: Version | None = None) -> Setup:
        """With another version's suites and benchmarks, or by default the working tree's.

        They take the place of the version's own, so that paths built from their `__file__` lead to
        this version.
        """
        if suites_from and not self.benchmarks_differ(version, suites_from):
            suites_from = version
        tree, setup = self._tree(version, suites_from), self._in_place

        def moved(folder: str) -> str:
            is_inside = self.repo.root in Path(folder).parents
            return (
                os.path.join(tree.root, os.path.relpath(folder, self.repo.root))
                if is_inside
                else folder
            )

        existing = replace(setup.existing, asv_folder=moved(setup.existing.asv_folder))
        return replace(
            setup, python=version.python, tree=tree, suites=moved(setup.suites), existing=existing
        )

    def with_pins(
        self,
        version: Version,
        pins: Iterable[Pin],
        locked: Mapping[str, Pin] = {},
        loaded: Collection[str] = (),
        deadline: float = math.inf,
    ) -> Version:
        """With these in place of any earlier pins of the same packages. A pin that no file gave
        comes from the index that this version names for its package. Raises NotInstallable."""
        if not (merged := {pin.name: pin for pin in [*version.pins, *pins]}):
            return version
        declared = self.dependencies(version)
        own = tuple(pin if pin.source else declared.with_source(pin) for pin in merged.values())
        parent, project = version.given_python, self.repo.root / self.config.repo_subdir
        python = packages.environment(
            parent, own, project, locked, loaded, declared.sources, deadline
        )
        return replace(version, python=python, pins=own, parent_python=parent)

    def with_requested(
        self, version: Version, pins: Sequence[Pin], deadline: float = math.inf
    ) -> Version:
        try:
            return replace(self.with_pins(version, pins, deadline=deadline), requested=tuple(pins))
        except NotInstallable as error:
            named, fix = ", ".join(map(str, pins)), "check the release and your package index"
            raise UserError(f"{named} cannot be installed ({error}): {fix}") from None

    def dependencies(self, version: Version) -> Dependencies:
        if version.code in self._dependencies:
            return self._dependencies[version.code]
        if version.dirty:
            names = {*self.repo.tracked(), *self.working.untracked}
        else:
            names = {*self.repo.files(version.commit)}

        def locate(name: str) -> Path:
            """An included file that git ignores, such as one with a login, serves all versions."""
            if version.dirty or name not in names:
                return self.repo.root / name
            if not (path := self.scratch / "dependencies" / version.commit.hash / name).exists():
                with suppress(GitError):
                    files.write(path, self.repo.contents(version.commit, name))
            return path

        found = Dependencies(names, locate, self.repo.root, self.config.repo_subdir)
        return self._dependencies.setdefault(version.code, found)

    def pin_changes(self, base: Version, head: Version, files: Sequence[str]) -> Changes:
        """`files` are the dependency files that differ."""
        if not files:
            return Changes()
        was, now = map(self.dependencies, (base, head))
        return pin_changes.changes(was, now, files, packages.releases(head.given_python))

    def dependency_files(self, base: Version, head: Version) -> list[str]:
        """Those that differ, under any name if another includes them."""
        differing = {*self.differing(base, head)}
        differing |= {*self.working.untracked} if base.dirty != head.dirty else set()
        included = self.dependencies(head).included if differing else set()
        return sorted(name for name in differing if name in included or is_dependency_file(name))

    def has_benchmarks(self, version: Version) -> bool:
        names = self.benchmarks.files(Path(self._tree(version, version).root))
        return not self.benchmarks.places or any(name.endswith(".py") for name in names)

    @property
    def has_own_benchmarks(self) -> bool:
        """Whether the working tree has any."""
        return any(name.endswith(".py") for name in self.benchmarks.files(self.repo.root))

    def benchmarks_differ(self, first: Version, second: Version) -> bool:
        return any(map(self.benchmarks.holds, self.differing(first, second)))

    def keep_libraries_apart(self, base: Version, head: Version) -> None:
        """Before any benchmarks are laid over a version: a library module that only looks like a
        test has to stay each version's own."""
        existing = self._in_place.existing
        for name in self.differing(base, head) if existing.pytest or existing.tests else ():
            is_known = name in self.benchmarks.is_test
            if name.endswith(".py") and self.benchmarks.holds(name) and not is_known:
                root = self._tree(head, head).root
                if not Path(root, name).exists():
                    root = self._tree(base, base).root
                if self.benchmarks.is_in_a_folder(name):
                    is_library = tests.is_imported_by_library(root, name)
                else:
                    is_library = tests.is_product(root, name)
                self.benchmarks.is_test |= {name: False} if is_library else {}

    def refresh(self, keeping: Version) -> list[str]:
        """Looks at the working tree anew, and forgets all copies but those of one commit that are
        still right. Returns their roots, which the caller removes once nothing runs in them."""
        before, self.working = self.working, WorkingTree(self.config, self.repo)
        changed = {name for name, _ in before.edits.items() ^ self.working.edits.items()}
        has_new_benchmarks = any(map(self.benchmarks.holds, changed))
        stale = [
            (version, suites)
            for version, suites in self._made
            if version.code != keeping.code or (has_new_benchmarks and suites != version)
        ]
        self._dependencies = {v: own for v, own in self._dependencies.items() if v == keeping.code}
        return [self._made.pop(key).root for key in stale]

    def reclassify(self, is_test: Mapping[str, bool]) -> None:
        """The copies over which tests were laid are made again."""
        self.benchmarks.is_test |= is_test
        self._made = {key: tree for key, tree in self._made.items() if key[0] == key[1]}

    def differing_modules(self, base: Version, head: Version) -> list[str]:
        """Outside the folders of tests, where only pytest can say which of them are tests."""
        return [
            name
            for name in self.differing(base, head)
            if name.endswith(".py") and os.path.basename(name) != "conftest.py"
            if not (self.benchmarks.is_in_a_folder(name) or name in self.benchmarks.is_test)
        ]

    def changed(self, base: Version, head: Version) -> list[str]:
        """The files in which two versions differ, apart from the benchmarks, which they share."""
        return [name for name in self.differing(base, head) if not self.benchmarks.holds(name)]

    def differing(self, first: Version, second: Version) -> list[str]:
        names = {*self.repo.differing(first.commit, second.commit)}
        if first.dirty != second.dirty:
            names |= {*self.working.edits, *filter(self.benchmarks.holds, self.working.untracked)}
        return sorted(names)

    def _tree(self, version: Version, suites_from: Version | None) -> Tree:
        if not self.config.builds:  # only a build depends on the environment
            version, suites_from = version.code, suites_from and suites_from.code
        if (key := (version, suites_from)) not in self._made:
            source = None
            if suites_from and suites_from != version:
                source = Path(self._tree(suites_from, suites_from).root)
            with explained(self.scratch):
                tree = self._made[key] = self._check_out(version)
                absent = [n for n in self.benchmarks.options if not Path(tree.root, n).exists()]
                checkout.copy_files(self.repo.root, absent, Path(tree.root), Path(tree.data))
                if suites_from != version:
                    self.benchmarks.lay(source, Path(tree.root), Path(tree.data))
        return self._made[key]

    def _check_out(self, version: Version) -> Tree:
        root, store = self.scratch / f"{next(self._numbers):03}", self.scratch / "data"
        digest = version.commit.hash
        if version.dirty:
            digest = key_of(digest, self.working.edits)
            checkout.snapshot(self.working, root, store)
        else:
            checkout.export(self.repo.root, digest, root)
        checkout.own_links(self.repo.root, root, store, data.files_under(root, root))
        tree = replace(_tree(self.config, self.repo, root), digest=digest, data=str(store))
        return (
            self._built(version, tree) if self.config.builds else self._as_installed(version, tree)
        )

    def _as_installed(self, version: Version, tree: Tree) -> Tree:
        """Existing benchmarks run with no set-up, so they get the working tree's own extensions,
        as long as this version has the sources that those were built from."""
        if not self.lent:
            return tree
        present = Version(self.repo.commit("HEAD"), dirty=True)
        differing = self.differing(version, present) if any(map(is_native, self.lent)) else []
        if native := list(filter(self.working.may_be_compiled, differing)):
            fix = 'give asv.conf.json a "build_command"'
            return replace(
                tree, broken=f"{version} needs building, since {native[0]} differs: {fix}"
            )
        for name in self.lent:
            if (copy := Path(tree.root, name)).parent.is_dir() and not copy.exists():
                shutil.copy(self.repo.root / name, data.vacated(Path(tree.root), name))
        return tree

    def _built(self, version: Version, tree: Tree) -> Tree:
        config, root = self.config, Path(tree.root)
        recipe = (config.build_command, config.install_command, config.repo_subdir)
        key = key_of(tree.digest, recipe, version.python, _installed(version.python))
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
        built = _tree(config, self.repo, root, build.site_packages(folder / "env"))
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
def workspace(config: Config, existing: Existing | None = None) -> Iterator[Workspace]:
    repo = config.repository()
    with cache.scratch(config.cache_gb) as scratch:
        yield Workspace(config, repo, scratch, existing or Existing())


def in_place(config: Config, repo: Repo, existing: Existing | None = None) -> Setup:
    """The working tree where it is, unbuilt."""
    return Setup(
        python=project_python(),
        suites=str(config.suites.resolve()),
        tree=_tree(config, repo, repo.root),
        existing=benchmarks.located(existing or Existing(), config, repo),
        timeout=config.timeout,
        memory_gb=config.memory_gb,
        tune_malloc=config.tune_malloc and not config.estimates,
        fork=config.fork,
        flush_l2=config.flush_l2,
        estimates=config.estimates,
    )


def _tree(config: Config, repo: Repo, root: Path, installed: Path | None = None) -> Tree:
    paths = _import_paths(root / config.repo_subdir)
    if installed and any(installed.iterdir()):
        paths = [installed, *paths]
    # The working tree's names count too: one that this version lacks must not come from there.
    folders = map(str, [*paths, *_import_paths(repo.root / config.repo_subdir)])
    names = {module.name for module in pkgutil.iter_modules(folders)}
    names -= {"adbench", config.suites.name, *sys.stdlib_module_names}
    return Tree(
        root=str(root),
        origin=str(repo.root),
        paths=tuple(map(str, paths)),
        packages=tuple(sorted(names)),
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
