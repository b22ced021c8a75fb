"""Reads a project's dependency files, and finds what differs between two versions of them."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from adbench.errors import UserError

_LOCK = re.compile(r"uv\.lock|poetry\.lock|pylock(\.[^.]+)?\.toml")
_REQUIREMENTS = re.compile(r"(.*[/_.-])?(req(uirement)?s?|constraints?|deps|pins)\b.*\.(txt|in)")
_UNREAD = re.compile(
    r"(conda-)?env(ironment)?([_.-].*)?\.ya?ml|.*conda-.*lock(\.ya?ml)?|pixi\.(toml|lock)"
    r"|Pipfile(\.lock)?|pdm\.lock|setup\.(py|cfg)"
)
_OF_OTHER_CODE = re.compile(r"docs?|examples?|demos?|tutorials?|notebooks?|binder|fixtures")


Copies = tuple[Path, Path]
"""The base's and the head's copy of one file."""


class Pin(NamedTuple):
    name: str
    release: str
    indexes: tuple[str, ...] = ()  # that its file names. They may hold credentials
    links: tuple[str, ...] = ()  # likewise, pages or folders of wheels

    def __str__(self) -> str:
        return f"{self.name}=={self.release}"


@dataclass
class Declared:
    """What dependency files ask for, by the packages' normalised names."""

    pins: dict[str, Pin] = field(default_factory=dict)
    others: set[tuple[str, str]] = field(default_factory=set)  # such as ranges and git URLs

    def add(self, requirement: Requirement, *sources: tuple[str, ...]) -> None:
        if not _applies(str(requirement.marker or "")):
            return
        name = canonicalize_name(requirement.name)
        exact = [s.version for s in requirement.specifier if s.operator in ("==", "===")]
        if exact and not exact[0].endswith("*"):
            self.pins[name] = Pin(name, exact[0], *sources)
        else:
            self.others.add((name, requirement.url or str(requirement.specifier)))


@dataclass(frozen=True)
class Changes:
    base: Mapping[str, Pin]  # all the pins in the files that differ
    head: Mapping[str, Pin]
    others: list[str]  # changed dependencies that are not pins, each with its file

    @property
    def pinned(self) -> list[str]:
        """The packages that the versions pin differently, or that only one of them pins."""
        releases = [{n: pin.release for n, pin in side.items()} for side in (self.base, self.head)]
        return sorted({name for name, _ in releases[0].items() ^ releases[1].items()})


def is_dependency_file(name: str) -> bool:
    path = PurePath(name)
    if any(map(_OF_OTHER_CODE.fullmatch, path.parts[:-1])):
        return False
    is_toml = path.name == "pyproject.toml" or _LOCK.fullmatch(path.name)
    return bool(is_toml or is_requirements_file(name) or _UNREAD.fullmatch(path.name))


def is_requirements_file(name: str) -> bool:
    return bool(_REQUIREMENTS.fullmatch(name.lower().replace("_", "-")))


def changes(files: Mapping[str, Copies]) -> Changes:
    base, head, others = dict[str, Pin](), dict[str, Pin](), list[tuple[str, str]]()
    for name in sorted(files, key=_authority):
        if _UNREAD.fullmatch(PurePath(name).name):
            others.append(("", name))
            continue
        was, now = (read(path, name) for path in files[name])
        base, head = base | was.pins, head | now.pins
        others += [(package, name) for package, _ in was.others ^ now.others]
    found = Changes(base, head, [])
    unpinned = sorted({each for each in others if each[0] not in found.pinned})
    return Changes(base, head, [f"{name} in {file}" if name else file for name, file in unpinned])


def read(path: Path, name: str) -> Declared:
    """A file that does not exist asks for nothing."""
    found = Declared()
    try:
        if path.is_file() and is_requirements_file(name):
            _read_requirements(path, found)
        elif path.is_file():
            document = tomllib.loads(path.read_text("utf-8-sig"))
            (_read_lock if _LOCK.fullmatch(PurePath(name).name) else _read_project)(document, found)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{name} cannot be read ({cause}): correct it, or add --no-pins") from None
    return found


def requirement_lists(project: Mapping[str, Any]) -> Iterator[Iterable[Any]]:
    """Those of a pyproject.toml, the most binding last."""
    table, uv = project.get("project", {}), project.get("tool", {}).get("uv", {})
    yield from project.get("dependency-groups", {}).values()
    yield from table.get("optional-dependencies", {}).values()
    yield table.get("dependencies", ())
    yield from (uv.get(f"{kind}-dependencies", ()) for kind in ("dev", "constraint", "override"))


def _authority(name: str) -> tuple[bool, int, bool, str]:
    """Where two files pin one package, the later in this order wins."""
    path = PurePath(name)
    return bool(_LOCK.fullmatch(path.name)), -len(path.parts), path.suffix == ".txt", name


def _read_requirements(path: Path, found: Declared) -> None:
    from pip_requirements_parser import RequirementsFile

    file = RequirementsFile.from_file(str(path))
    options = [line.options for line in file.options]
    indexes = [url for own in options for url in own.get("extra_index_urls", ())]
    indexes += [own["index_url"] for own in options if "index_url" in own]
    links = [url for own in options for url in own.get("find_links", ())]
    for each in file.requirements:
        if each.req and not each.link:
            each.req.marker = each.marker
            found.add(Requirement(str(each.req)), _private(indexes), tuple(links))
        else:
            found.others.add((canonicalize_name(each.name or "a URL"), each.dumps()))
    found.others |= {(f"the line {each.line!r}", "") for each in file.invalid_lines}


def _read_project(project: Mapping[str, Any], found: Declared) -> None:
    tool = project.get("tool", {})
    sources, poetry = tool.get("uv", {}).get("sources", {}), tool.get("poetry", {})
    urls = {each.get("name"): each["url"] for each in tool.get("uv", {}).get("index", ())}
    for text in (each for own in requirement_lists(project) for each in own):
        if isinstance(text, str):  # and not another group that is included
            source = sources.get((requirement := Requirement(text)).name)
            index = urls.get(source.get("index")) if isinstance(source, dict) else None
            found.add(requirement, _private([index or ""]))
    found.others |= {(canonicalize_name(name), str(source)) for name, source in sources.items()}
    for group in [*poetry.get("group", {}).values(), poetry]:
        for name, given in group.get("dependencies", {}).items():
            text = given.get("version", "") if isinstance(given, dict) else str(given)
            # To Poetry, a bare version is an exact one.
            if name != "python" and (exact := re.fullmatch(r"=*\s*(\d[\w.+!]*)", text)):
                found.add(Requirement(f"{name}=={exact[1]}"))
            else:
                found.others.add((canonicalize_name(name), str(given)))
    if "pixi" in tool:
        found.others.add(("pixi's table", str(tool["pixi"])))


def _read_lock(lock: Mapping[str, Any], found: Declared) -> None:
    """The formats of uv, Poetry and PEP 751 differ only in the names of a few keys."""
    for package in lock.get("package", lock.get("packages", ())):
        name, source = canonicalize_name(package["name"]), package.get("source", {})
        markers = package.get("resolution-markers") or package.get("markers") or ""
        markers = package.get("marker", markers)
        markers = list(markers.values()) if isinstance(markers, dict) else markers
        if not any(map(_applies, [markers] if isinstance(markers, str) else markers)):
            continue
        is_local = source.keys() & {"editable", "virtual", "directory"} or "directory" in package
        index = source.get("registry") or package.get("index", "")
        index = source["url"] if source.get("type") == "legacy" else index
        elsewhere = package.get("vcs") or package.get("archive") or (source if not index else "")
        if is_local or source.get("type") == "directory":  # a part of the project itself
            continue
        if elsewhere or "version" not in package:
            found.others.add((name, str(elsewhere)))
        else:
            found.pins[name] = Pin(name, package["version"], _private([index]))


def _applies(marker: str) -> bool:
    """Which extras and groups are installed is not known, so those conditions count as met."""
    if not marker or re.search(r"\b(extras?|dependency_groups)\b", marker):
        return True
    return Marker(marker).evaluate()


def _private(indexes: Iterable[str]) -> tuple[str, ...]:
    """Without the public default, for which the user may have set up a mirror."""
    return tuple(url for url in indexes if url and urlsplit(url).hostname != "pypi.org")
