"""Reads the releases in a lock file, each with its own index and hashes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.tags import Tag, sys_tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version as Release

from adbench.versions.declared import (
    NO_INDEX,
    USUAL,
    Declared,
    Entry,
    Index,
    Pin,
    Source,
    Weight,
    applies,
)
from adbench.versions.project_files import Indexes, Table, as_list, suits_this_python

Locked = tuple[str, Pin | str]
"""A package's name with its pin, or with where it comes from if that is not an index. A part of the
project itself has an empty string."""


def declared(packages: Iterable[Locked]) -> Declared:
    found = Declared()
    for given, pin in packages:
        name = canonicalize_name(given)
        if isinstance(pin, Pin):
            Release(pin.release)  # raises if the file is damaged
            found.entries.append(Entry(pin._replace(name=name), Weight.LOCK))
            found.sources[name] = pin.source or USUAL
        else:
            found.sources[name] = NO_INDEX
            if pin:
                found.others.add((name, pin))
    return found


def of_uv(lock: Table, folder: Path) -> Iterator[Locked]:
    for package in lock.get("package", ()):
        name, origin = package["name"], package.get("source", {})
        if not any(map(applies, package.get("resolution-markers") or [""])):
            continue
        if origin.keys() & {"editable", "virtual", "directory"}:
            yield name, ""
        elif origin and "registry" not in origin:
            yield name, str(origin)
        else:
            files = [*package.get("wheels", ()), *as_list(package.get("sdist", []))]
            is_flat = any("/" not in file.get("path", "/") for file in files)
            source = USUAL
            if origin:
                source = Source.of(Index.at(origin["registry"], folder, is_flat=is_flat))
            yield name, Pin(name, package["version"], source, _hashes(files))


def of_poetry(lock: Table, folder: Path) -> Iterator[Locked]:
    for package in lock.get("package", ()):
        name, origin = package["name"], package.get("source", {})
        markers = package.get("markers", "")
        if isinstance(markers, dict):  # a group that has no marker always needs the package
            markers = [markers.get(group, "") for group in package.get("groups", markers)]
        if not any(map(applies, as_list(markers))):
            continue
        if not suits_this_python(package.get("python-versions", "")):
            continue
        if origin.get("type", "legacy") != "legacy":
            yield name, "" if origin["type"] == "directory" else str(origin)
            continue
        source = USUAL
        if origin:
            source = Source.of(Index.at(origin["url"], folder, origin.get("reference", "")))
        files = package.get("files") or lock.get("metadata", {}).get("files", {}).get(name, ())
        yield name, Pin(name, package["version"], source, _hashes(files))


def of_pdm(lock: Table, indexes: Indexes) -> Iterator[Locked]:
    """Its indexes stand in the pyproject.toml beside it."""
    for package in lock.get("package", ()):
        name = package["name"]
        if not applies(package.get("marker", "")):
            continue
        if package.keys() & {"git", "hg", "url", "path"}:
            yield (
                name,
                " ".join(package.get(key, "") for key in ("git", "hg", "url", "revision")).strip(),
            )
        else:
            hashes = _hashes(package.get("files", ()))
            yield name, Pin(name, package["version"], indexes.source_of(name), hashes)


def of_pipenv(lock: Table, folder: Path) -> Iterator[Locked]:
    tables = lock.get("_meta", {}).get("sources", ())
    urls = {each["name"]: re.sub(r"\$(\w+)", r"${\1}", each["url"]) for each in tables}
    indexes = {name: Index.at(url, folder, name) for name, url in urls.items()}
    for name, package in (
        each for key in sorted({*lock} - {"_meta"}) for each in lock[key].items()
    ):
        if not applies(package.get("markers", "")):
            continue
        if package.keys() & {"git", "hg", "file", "path"} or "version" not in package:
            yield name, "" if "path" in package else str(package)
            continue
        index = package.get("index") or next(iter(indexes), "")
        source = Source.of(indexes.get(index, Index("", index)))
        hashes = tuple(sorted(package.get("hashes", ())))
        yield name, Pin(name, package["version"].lstrip("="), source, hashes)


def of_pylock(lock: Table, folder: Path) -> Iterator[Locked]:
    for package in lock.get("packages", ()):
        name = package["name"]
        if not applies(package.get("marker", "")):
            continue
        if "directory" in package:
            yield name, ""
        elif "version" not in package or package.keys() & {"vcs", "archive"}:
            yield name, str(package.get("vcs") or package.get("archive") or package)
        else:
            wheels, archives = package.get("wheels", []), as_list(package.get("sdist", []))
            pin = Pin(name, package["version"], USUAL, _hashes([*wheels, *archives]))
            if "index" in package:
                pin = pin._replace(source=Source.of(Index.at(package["index"], folder)))
            elif files := [*_suitable(wheels), *archives]:
                pin = pin._replace(file=Index.at(_place(files[0]), folder))
            elif wheels:
                pin = pin._replace(
                    source=replace(USUAL, problem="no locked wheel suits this Python")
                )
            yield name, pin


def _hashes(files: Sequence[Table]) -> tuple[str, ...]:
    """None if a file has none, since that file may be the one for this machine."""
    found = [
        [file["hash"]] if "hash" in file else [":".join(h) for h in file.get("hashes", {}).items()]
        for file in files
    ]
    return tuple(sorted({each for own in found for each in own})) if all(found) else ()


def _suitable(wheels: Sequence[Table]) -> list[Table]:
    """Those for this Python, the most specific first."""
    by_tag: dict[Tag, Table] = {}
    for wheel in wheels:
        name = wheel.get("name") or unquote(urlsplit(_place(wheel)).path).rpartition("/")[2]
        by_tag |= dict.fromkeys(parse_wheel_filename(name)[3], wheel)
    return [by_tag[tag] for tag in sys_tags() if tag in by_tag]


def _place(file: Table) -> str:
    return file.get("url") or file["path"]
