"""What a dependency file asks for, and from where."""

import re
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN

from adbench.versions import interpreter

_OF_AN_EXTRA = re.compile(
    r"""\bextra\s*[=!]=\s*(["']).*?\1"""
    r"""|(["'])[^"']*\2\s*([=!]=\s*extra|(not\s+)?in\s+(extras|dependency_groups))\b"""
)
_RELEASE = re.compile(VERSION_PATTERN, re.VERBOSE | re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Index:
    """A package index, or a page or folder of wheels."""

    url: str  # may hold credentials and ${VARIABLES}. Empty if only the name is known
    name: str = ""  # under which the user's settings may hold its URL or its credentials
    is_flat: bool = False  # as for --find-links
    # If it has a package but not the release, the next index is asked, as under pip.
    gives_way: bool = True

    @classmethod
    def at(
        cls, place: str, folder: Path, name: str = "", is_flat: bool = False, gives_way: bool = True
    ) -> "Index":
        """`place` is a URL, or a path from `folder`."""
        if "${" not in place and not re.match(r"[\w+]+://|file:", place):
            place = (folder / Path(place).expanduser()).resolve().as_uri()
        return cls(place, name, is_flat, gives_way)

    @property
    def address(self) -> str:
        """Without its credentials."""
        return re.sub(r"(?<=://)[^?#]*@", "", self.url).rstrip("/")

    @property
    def is_public(self) -> bool:
        return urlsplit(self.address).hostname == "pypi.org"

    def __repr__(self) -> str:
        return f"Index{(self.address, self.name, self.is_flat, self.gives_way)}"


CONFIGURED = Index("")
"""Stands for the indexes in the user's settings for uv or pip."""


@dataclass(frozen=True)
class Source:
    """Where and how a package is installed. No other index is ever asked for it."""

    indexes: tuple[Index, ...] = (CONFIGURED,)  # in the order in which they are asked
    options: tuple[str, ...] = ()  # lines of a requirements file, such as --only-binary
    trusted_hosts: tuple[str, ...] = ()
    needs_hashes: bool = False
    problem: str = ""  # why nothing can be installed from it
    for_dependencies: "Source | None" = None  # if these do not come from the same source

    @classmethod
    def of(cls, *indexes: Index) -> "Source":
        """The public index comes last, as the user's settings have it, since those may name a
        mirror."""
        private = [each for each in indexes if each != CONFIGURED and not each.is_public]
        public = [CONFIGURED] if len(private) < len(indexes) else []
        return cls(tuple(dict.fromkeys([*private, *public])))


USUAL = Source()
NO_INDEX = Source((), problem="the project takes it from a URL or a folder, not from an index")


class Pin(NamedTuple):
    name: str
    release: str
    source: Source | None = None  # None if no file has given this pin
    hashes: tuple[str, ...] = ()  # such as "sha256:...". The installed file must have one of them
    file: Index | None = None  # the wheel or archive, where a lock file names no index

    def __str__(self) -> str:
        return f"{self.name}=={self.release}"


class Weight(IntEnum):
    """How surely a pin is the one that gets installed."""

    OVERRIDDEN = 0
    OPTIONAL = 1  # in an extra or a group
    PLAIN = 2
    OVERRIDE = 3
    LOCK = 4


class Entry(NamedTuple):
    pin: Pin
    weight: Weight
    section: str = ""  # of its file, such as the name of an extra


@dataclass
class Declared:
    """One file with those that it includes. Packages go by their normalised names."""

    entries: list[Entry] = field(default_factory=list)
    others: set[tuple[str, str]] = field(default_factory=set)  # such as ranges and git URLs
    sources: dict[str, Source] = field(default_factory=dict)  # of each package that it names
    source: Source = USUAL  # of any other package
    included: set[str] = field(default_factory=set)  # files, by their paths in the repository
    installs_project: bool = False  # it has a line such as `-e .`
    error: str = ""  # why it cannot be read

    @property
    def pins(self) -> set[str]:
        return {entry.pin.name for entry in self.entries}

    def add(
        self,
        requirement: Requirement,
        source: Source,
        weight: Weight = Weight.PLAIN,
        section: str = "",
        hashes: tuple[str, ...] = (),
    ) -> None:
        if not applies(str(requirement.marker or "")):
            return
        name = canonicalize_name(requirement.name)
        source = self.sources[name] = NO_INDEX if requirement.url else source
        exact = [each.version for each in requirement.specifier if each.operator in ("==", "===")]
        if exact and _RELEASE.fullmatch(exact[0]) and source != NO_INDEX:
            self.entries.append(Entry(Pin(name, exact[0], source, hashes), weight, section))
        else:
            self.others.add((name, requirement.url or str(requirement.specifier)))


def applies(marker: str) -> bool:
    """Which extras and groups are installed is not known, so those conditions count as met."""
    any_extra = _OF_AN_EXTRA.sub("python_version >= '0'", marker)
    return not marker or Marker(any_extra).evaluate(interpreter.markers())
