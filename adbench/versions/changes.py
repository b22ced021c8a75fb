"""The uncommitted changes, and which of them can affect a measurement."""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path, PurePath

from adbench.config import Config
from adbench.model.file_kinds import is_code, is_inert, is_native
from adbench.model.results import Contents
from adbench.system.git import Repo

_BUILD_FILES = {
    *("setup.py", "setup.cfg", "pyproject.toml", "Makefile", "CMakeLists.txt", "meson.build"),
    *("Cargo.toml", "Cargo.lock"),
}
_STORED = (".json", ".details", ".comparison", ".journal")
_HASHED_BYTES = 16 * 2**20  # a larger file is known by its size and age


def digest(path: Path) -> str:
    """Changes with the contents. It is empty for a file that does not exist."""
    if path.is_symlink() and not path.is_file():
        contents = os.fsencode(path.readlink())
    elif (path / ".git").exists():
        inner = Repo(path)
        files = digests(path, [*inner.modified(), *inner.untracked()])
        contents = repr((inner.commit("HEAD").hash, files)).encode()
    elif not path.is_file():
        return ""
    elif (details := path.stat()).st_size > _HASHED_BYTES:
        contents = repr((details.st_size, details.st_mtime_ns)).encode()
    else:
        contents = path.read_bytes()
    return hashlib.sha256(contents).hexdigest()[:16]


def digests(root: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: digest(root / name) for name in sorted(names)}


class WorkingTree:
    """As it was when first asked about. What adbench and asv write is no change to it."""

    def __init__(self, config: Config, repo: Repo) -> None:
        self.config, self.repo = config, repo

    @cached_property
    def modified(self) -> list[str]:
        config = self.config
        stored, site = (
            self._prefixes([config.results, config.reports]),
            self._prefixes([config.site]),
        )
        return [
            name
            for name in self.repo.modified()
            if not (name.startswith(stored) and (name.endswith(_STORED) or "/report." in name))
            if is_code(name) or not name.startswith(site)
        ]

    @cached_property
    def untracked(self) -> list[str]:
        # A folder with tracked code is the project's own, even if it is called env or results.
        outputs = tuple(
            prefix
            for prefix in self._prefixes(self.config.outputs)
            if not any(name.startswith(prefix) and is_code(name) for name in self.tracked)
        )
        return [name for name in self.repo.untracked() if not name.startswith(outputs)]

    @cached_property
    def tracked(self) -> frozenset[str]:
        return frozenset(self.repo.tracked())

    @cached_property
    def built_in_place(self) -> list[str]:
        """What installing the project has left in its packages: extensions and a version file.

        An extension that was compiled from a Python file beside it would hide changes to that.
        """
        return [
            str(path)
            for path in map(PurePath, self.repo.ignored("*.so", "*version.py"))
            if str(path.with_name("__init__.py")) in self.tracked
            if str(path.with_name(path.name.partition(".")[0] + ".py")) not in self.tracked
        ]

    @cached_property
    def edits(self) -> dict[str, str]:
        """A digest of each uncommitted file that may be part of the code.

        Stray output, such as that of `adbench compare > log.txt`, is not among them.
        """
        sources = [name for name in self.untracked if self._is_source(name)]
        return digests(self.repo.root, [*self.modified, *sources])

    @property
    def is_dirty(self) -> bool:
        return bool(self.edits)

    def bearing(self, names: Iterable[str], used: Collection[str]) -> list[str]:
        """The changed files, among `names`, that can affect cases which have `used` those files.

        Python files are seen when they load. Others may be read by compiled code or by a build.
        """

        def bears(name: str) -> bool:
            if name in used or name.removeprefix("src/") in used:
                return True
            if is_inert(name):
                return False
            if name.endswith(".py"):
                gone = not (self.repo.root / name).exists()
                return gone or (self.config.builds and name in self.tracked)
            return self.config.builds or name in self.tracked or is_code(name)

        return list(filter(bears, names))

    def contents(self, used: Collection[str], dirty: bool) -> Contents:
        data = digests(self.repo.root, set(self.untracked) & set(used)) if dirty else {}
        return Contents(data | self.edits if dirty else {}, tuple(sorted(used)))

    def changed_since(self, then: Contents | None, dirty: bool) -> list[str]:
        """The files that make this other code than a stored comparison's head."""
        if then is None:  # stored by a release that did not say
            return list(self.edits) or (["the uncommitted files"] if dirty else [])
        now: Mapping[str, str] = self.contents(then.used, dirty=True).uncommitted
        names = sorted(
            n for n in {*now, *then.uncommitted} if now.get(n) != then.uncommitted.get(n)
        )
        return self.bearing(names, then.used)

    def may_be_compiled(self, name: str) -> bool:
        """True for a native source, for what lies beside one or is named in one, and for the
        instructions of a build."""
        path, sources = PurePath(name), [PurePath(n) for n in self.tracked if is_native(n)]
        if is_native(name) or path.name in _BUILD_FILES:
            return True
        if path.suffix == ".py" or is_inert(name):
            return False
        recipes = [
            PurePath(other) for other in self.tracked if PurePath(other).name in _BUILD_FILES
        ]
        readers = filter(Path.is_file, (self.repo.root / each for each in [*sources, *recipes]))
        is_beside = any(source.parent == path.parent for source in sources)
        return is_beside or any(os.fsencode(path.name) in each.read_bytes() for each in readers)

    def _is_source(self, name: str) -> bool:
        in_package = ((self.repo.root / name).parent / "__init__.py").exists()
        # A build may read anything, but a text file at the top is most likely saved output.
        is_output = name.endswith(".txt") and "/" not in name and name != "CMakeLists.txt"
        for_build = self.config.builds and not (is_inert(name) or is_output)
        return is_code(name) or in_package or for_build

    def _prefixes(self, folders: Iterable[Path]) -> tuple[str, ...]:
        inside = [path for path in map(Path.resolve, folders) if self.repo.root in path.parents]
        return tuple(f"{path.relative_to(self.repo.root)}/" for path in inside)
