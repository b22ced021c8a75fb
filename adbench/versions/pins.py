"""Finds the dependency files of one version of a project, and the source of each package."""

import json
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePath

from adbench.model.errors import UserError
from adbench.model.redaction import without_secrets
from adbench.versions import lock_files, project_files, requirements_files
from adbench.versions.declared import CONFIGURED, NO_INDEX, USUAL, Declared, Pin, Source
from adbench.versions.requirements_files import Locate

__all__ = [
    "Dependencies",
    "Pin",
    "authority",
    "is_dependency_file",
    "is_requirements_file",
    "is_unread",
    "read",
]

_LOCK = re.compile(r"(uv|poetry|pdm|Pipfile)\.lock|pylock(\.[^.]+)?\.toml")
_REQUIREMENTS = re.compile(r"(.*[/_.-])?(req(uirement)?s?|constraints?|deps|pins)\b.*\.(txt|in)")
_UNREAD = re.compile(
    r"(conda-)?env(ironment)?([_.-].*)?\.ya?ml|.*conda-.*lock(\.ya?ml)?|pixi\.(toml|lock)"
    r"|Pipfile|setup\.(py|cfg)"
)
_OF_OTHER_CODE = re.compile(
    r"docs?|examples?|samples?|demos?|tutorials?|notebooks?|binder|fixtures?|test[_-]?data"
    r"|(.*[_.-])?(templates?|scaffold(s|ing)?|skeletons?|cookiecutters?)|.*\{[{%].*"
    r"|_?vendor(ed)?|third[_-]?party|node_modules|site-packages",
    re.IGNORECASE,
)


def is_dependency_file(name: str) -> bool:
    path = PurePath(name)
    if any(map(_OF_OTHER_CODE.fullmatch, path.parts[:-1])):
        return False
    is_toml = path.name == "pyproject.toml" or _is_lock(name)
    return is_toml or is_requirements_file(name) or is_unread(name)


def is_requirements_file(name: str) -> bool:
    return bool(_REQUIREMENTS.fullmatch(name.lower().replace("_", "-")))


def is_unread(name: str) -> bool:
    """Whether a change to this file can only be named."""
    return bool(_UNREAD.fullmatch(PurePath(name).name))


def read(path: Path, name: str) -> Declared:
    """One file, without those that it includes."""
    version = Dependencies([name], lambda each: path if each == name else path.parent, path.parent)
    if (found := version.file(name)).error:
        raise UserError(f"{name} cannot be read ({found.error}): correct it")
    return found


class Dependencies:
    """Those of a version that has the files `names`. The working tree is at `root`, and the project
    in its `folder`."""

    def __init__(
        self, names: Collection[str], locate: Locate, root: Path, folder: str = ""
    ) -> None:
        self._names, self._locate, self._root, self._folder = names, locate, root, PurePath(folder)
        self._read: dict[str, Declared] = {}

    @cached_property
    def names(self) -> set[str]:
        """Of the files that the project may be installed from."""
        found = set(filter(self._is_own, self._names))
        for name in [each for each in found if PurePath(each).name == "pyproject.toml"]:
            found |= self.file(name).included
        return found

    @cached_property
    def included(self) -> set[str]:
        """With the files that these include, under any name."""
        listing = (name for name in self.names if not (_is_lock(name) or is_unread(name)))
        return self.names.union(*(self.file(name).included for name in listing))

    @cached_property
    def files(self) -> dict[str, Declared]:
        """The one with the most authority comes first."""
        names = sorted(sorted(self.names), key=authority, reverse=True)
        files = {name: self.file(name) for name in names if not is_unread(name)}
        return {name: _as_included(name, files) for name in files}

    @cached_property
    def sources(self) -> Mapping[str, Source]:
        """For each package that a file names. One file may pin it, and another name its index."""
        found: dict[str, Source] = {}
        locked = set[str]()
        around = (file.source for file in self.files.values() if file.installs_project)
        of_project = next((source for source in around if source != USUAL), USUAL)
        for name, file in self.files.items():
            usual = of_project if PurePath(name).name == "pyproject.toml" else USUAL
            if "constraint" in name:  # which is only ever used beside another file
                usual = self._general
            for package, source in file.sources.items():
                source, known = usual if source == USUAL else source, found.get(package)
                is_open = known in (USUAL, NO_INDEX) and source != NO_INDEX
                if known is None or (is_open and package not in locked):
                    found[package] = source
            if _is_lock(name):
                locked |= file.sources.keys()
        return found

    def with_source(self, pin: Pin) -> Pin:
        """A pin that names no index gets the one from which the project takes that package."""
        if pin.source not in (None, USUAL) or pin.file:
            return pin
        source = self.sources.get(pin.name, self._general)
        if source == NO_INDEX:
            source = self._general
        # Only a file can give hashes.
        return pin._replace(source=replace(source, needs_hashes=False))

    def is_main(self, name: str) -> bool:
        """Whether this file is at the top of the project or of the repository."""
        return PurePath(name).parent in (self._folder, PurePath())

    def file(self, name: str) -> Declared:
        if name not in self._read:
            try:
                self._read[name] = self._parsed(name)
            except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
                cause = without_secrets(str(error)).partition("\n")[0]
                self._read[name] = Declared(error=cause or type(error).__name__)
        return self._read[name]

    @cached_property
    def _general(self) -> Source:
        """For a package that no file names."""
        usual = ("requirements.txt", "pyproject.toml")
        main = (f for n, f in self.files.items() if self.is_main(n) and PurePath(n).name in usual)
        return next((file.source for file in main if file.source != USUAL), USUAL)

    def _is_own(self, name: str) -> bool:
        path = PurePath(name)
        inside = path.relative_to(self._folder) if self._folder in path.parents else path
        return is_dependency_file(str(inside))

    def _parsed(self, name: str) -> Declared:
        path, own = self._locate(name), PurePath(name)
        folder = self._root / own.parent
        if not path.is_file():
            return Declared()
        if own.name == "Pipfile.lock":
            return lock_files.declared(lock_files.of_pipenv(json.loads(path.read_bytes()), folder))
        if own.name == "pyproject.toml":
            found = project_files.read(_toml(path), folder)
            found.included = {os.path.normpath(own.parent / each) for each in found.included}
            return found
        if own.name == "pdm.lock":
            project = self._locate(str(own.with_name("pyproject.toml")))
            indexes = project_files.Indexes(_toml(project) if project.is_file() else {}, folder)
            return lock_files.declared(lock_files.of_pdm(_toml(path), indexes))
        if _is_lock(name):
            readers = {"uv.lock": lock_files.of_uv, "poetry.lock": lock_files.of_poetry}
            reader = readers.get(own.name, lock_files.of_pylock)
            return lock_files.declared(reader(_toml(path), folder))
        return requirements_files.read(name, self._locate, self._root)


def authority(name: str) -> tuple[bool, int, bool]:
    """Of two files that name one package, the project is more likely to install the greater."""
    path = PurePath(name)
    return _is_lock(name), -len(path.parts), path.suffix == ".txt"


def _as_included(name: str, files: Mapping[str, Declared]) -> Declared:
    """A file with no main index of its own takes the options of a file that includes it."""
    own = files[name]
    around = [f.source for n, f in files.items() if n != name and name in f.included]
    around = [source for source in around if source not in (own.source, USUAL)]
    if not around or CONFIGURED not in own.source.indexes:
        return own
    source = min(around, key=lambda each: CONFIGURED in each.indexes)
    return replace(
        own,
        entries=[each._replace(pin=each.pin._replace(source=source)) for each in own.entries],
        sources={n: known if known == NO_INDEX else source for n, known in own.sources.items()},
        source=source,
    )


def _is_lock(name: str) -> bool:
    return bool(_LOCK.fullmatch(PurePath(name).name))


def _toml(path: Path) -> project_files.Table:
    return tomllib.loads(path.read_text("utf-8-sig"))
